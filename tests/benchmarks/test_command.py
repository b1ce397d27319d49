"""``neurosphere-bench`` with the preset smoke."""

import json

import pytest

from neurosphere.training import loop
from neurosphere.training.checkpoints import RunState
from tests.commands import bench, names

pytest.importorskip("torch_harmonics")


def results(folder):
    return json.loads((folder / "results.json").read_bytes())


@pytest.mark.parametrize("name", ["earth", "frequency", "mnist", "swe", "weather", "qm7"])
def test_each_writes_its_results_and_figures(data, tmp_path, name):
    printed = bench.run(name, "--preset", "smoke", "--data", data / "benchmarks", "-o", tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".png"}
    assert results(tmp_path).keys() >= {"settings", "seed", "hardware", "metrics"}
    text = json.dumps(results(tmp_path), allow_nan=False)
    assert '"parameters"' in text
    assert printed.count("\n|") > 3


def test_a_killed_run_resumes_to_the_same_results(data, tmp_path, monkeypatch):
    command = ["mnist", "--preset", "smoke", "--data", data / "benchmarks", "--set", "models=['CNN', 'SFNO']"]
    bench.run(*command, "-o", tmp_path / "whole")
    save, saves = RunState.save, []

    def dying(state, path):
        save(state, path)
        saves.append(state.step)
        if len(saves) == 6:
            raise ValueError("killed")

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(RunState, "save", dying)
    assert bench.invoke(*command, "-o", tmp_path / "broken").exit_code == 1
    assert names(tmp_path / "broken") == {"unfinished"}
    assert "another unfinished run" in bench.invoke(*command, "--seed", 1, "-o", tmp_path / "broken").output
    bench.run(*command, "-o", tmp_path / "broken")
    assert saves == [1, 2, 3, 4] * 2
    assert results(tmp_path / "broken") == results(tmp_path / "whole")


@pytest.mark.parametrize(
    ("name", "file", "origin"),
    [
        ("earth", "srtmp300.msl", "SHTOOLS"),
        ("mnist", "t10k-images-idx3-ubyte.gz", "lecun"),
        ("qm7", "qm7.npz", "quantum-machine.org"),
        ("weather", "era5_msl_vo850.nc", "copernicus"),
    ],
)
def test_a_missing_or_cut_file_is_named_with_its_origin(data, tmp_path, name, file, origin):
    bench.assert_refused([name], tmp_path / "out", "--data", origin)
    bench.assert_refused([name, "--data", tmp_path], tmp_path / "out", tmp_path / name, origin)
    (tmp_path / name).mkdir()
    (tmp_path / name / file).write_bytes((data / "benchmarks" / name / file).read_bytes()[:5000])
    bench.assert_refused([name, "--data", tmp_path], tmp_path / "out", file, origin)
