"""``neurosphere-bench`` with the preset smoke."""

import json
import sys
from hashlib import sha256

import numpy as np
import pytest

from neurosphere.io.records import RECORD
from neurosphere.training import loop
from neurosphere.training.checkpoints import TrainingState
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
    save, saves = TrainingState.save, []

    def dying(state, path):
        save(state, path)
        saves.append(state.step)
        if len(saves) == 6:
            raise ValueError("killed")

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(TrainingState, "save", dying)
    assert bench.invoke(*command, "-o", tmp_path / "broken").exit_code == 1
    assert names(tmp_path / "broken") == {"neurosphere-unfinished"}
    assert "other settings or data" in bench.invoke(*command, "--seed", 1, "-o", tmp_path / "broken").output
    bench.run(*command, "-o", tmp_path / "broken", "--force")
    assert saves == [1, 2, 3, 4] * 4  # two models, upright and rotated
    assert results(tmp_path / "whole")["seconds"] >= 0
    assert results(tmp_path / "broken") == results(tmp_path / "whole") | {"seconds": None}


def test_muon_takes_other_steps_and_no_checkpoint_of_adamw(data, tmp_path, monkeypatch):
    command = ["qm7", "--preset", "smoke", "--data", data / "benchmarks", "--set", "models=[GSNO]", "-o"]
    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", lambda *_: sys.exit(137))
        assert bench.invoke(*command, tmp_path / "adamw").exit_code == 137
    assert "other settings" in bench.invoke(*command, tmp_path / "adamw", "--set", "muon=true").output
    bench.run(*command, tmp_path / "adamw")
    bench.run(*command, tmp_path / "muon", "--set", "muon=true")
    first, second = (results(tmp_path / name)["metrics"]["GSNO"][0]["rmse"] for name in ("adamw", "muon"))
    assert first != second


def test_a_run_does_not_resume_on_other_data_nor_touch_other_files(data, tmp_path, monkeypatch):
    table, out = np.loadtxt(data / "benchmarks/earth/srtmp300.msl", max_rows=2145), tmp_path / "out"
    (out / "unfinished").mkdir(parents=True)
    (out / "unfinished/thesis.txt").touch()
    command = ["earth", "--preset", "smoke", "--data", tmp_path / "earth", "-o", out]

    def save(factor):
        (tmp_path / "earth").mkdir(exist_ok=True)
        np.savetxt(tmp_path / "earth/a.msl", table * [1, 1, 1, factor], "%d %d %g %g")

    save(1)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", lambda *_: sys.exit(137))
        assert bench.invoke(*command).exit_code == 137
    save(-1)
    assert "other settings or data" in bench.invoke(*command).output
    bench.run(*command, "--force")
    assert results(out)["data"] == {"a.msl": sha256((tmp_path / "earth/a.msl").read_bytes()).hexdigest()}
    assert (out / "unfinished/thesis.txt").exists()
    (out / "results.json").unlink()
    assert "earth-laplacian.png already exists" in bench.invoke(*command).output
    assert names(out) == {"unfinished", "earth-laplacian.png"} | {RECORD}


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("earth", "steps", "such as steps=500; got 'steps'"),
        ("earth", "training.steps=5", "no such setting; choose from steps, batch"),
        ("earth", "rates=0.01", "a list, such as [0.01]"),
        ("earth", "lmax=200", "ends at degree 300, and the test needs 400"),
        ("qm7", "models=[]", "models is empty"),
        ("qm7", "models=[GSNO, Other]", "no model 'Other'"),
    ],
)
def test_a_bad_setting_is_refused_with_advice_that_works(data, tmp_path, name, change, cause):
    bench.assert_refused([name, "--data", data / "benchmarks", "--set", change], tmp_path / "out", cause)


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


@pytest.mark.parametrize("recorded", [True, False])
def test_a_forced_run_removes_the_earlier_figures_and_none_of_the_user(data, tmp_path, recorded):
    options = "--preset", "smoke", "--data", data / "benchmarks", "-o", tmp_path, "--force"
    bench.run("qm7", *options, "--set", "models=['MLP']")
    (tmp_path / "qm7-mine.png").touch()
    if not recorded:
        (tmp_path / RECORD).unlink()
    bench.run("mnist", *options, "--set", "models=['CNN']")
    assert names(tmp_path) == {"results.json", "mnist-digits.png", "qm7-mine.png", RECORD}
