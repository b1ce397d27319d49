"""``simulate``, ``prepare``, ``train`` and ``evaluate``."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from neurosphere.fod.networks.store import load_model
from neurosphere.fod.training.pairs import find_pairs, read_pair
from neurosphere.fod.training.run import settle_recipe
from neurosphere.io import read_scan, write_image, write_scan
from neurosphere.io.records import RECORD
from neurosphere.training import loop
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.runs import RESULT_FILES
from tests.commands import assert_refused, invoke, names, run, stored

PIPELINES = Path(__file__).parents[2] / "pipelines"
SMALL = ["--set", "network.channels=8", "--set", "network.hidden=8", "--set", "network.blocks=1"]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    run("simulate", "--subjects", 5, "--size", 8, "--seed", 99, "-o", folder)
    return folder


@pytest.fixture(scope="module")
def hcp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hcp") / "HCP"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", str(folder), "--size", "8"])
        runpy.run_path(str(PIPELINES / "hcp_stand_in.py"), run_name="__main__")
    run("prepare", folder, "--shell", 1000, "--directions", 32, "-o", folder.with_name("pairs"))
    return folder


def summary(folder):
    return json.loads((folder / "training.json").read_bytes())


def same_weights(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_simulation_depends_on_the_seed_alone_and_keeps_what_exists(pairs, tmp_path):
    run("simulate", "--subjects", 1, "--size", 8, "--seed", 99, "-o", tmp_path, "--threads", 1)
    assert "kept 1" in run("simulate", "--subjects", 2, "--size", 8, "--seed", 99, "-o", tmp_path)
    for folder in find_pairs(tmp_path):
        assert_array_equal(
            read_pair(folder).har.coefficients, read_pair(pairs / folder.name).har.coefficients
        )


def test_with_no_recipe_it_trains_the_shipped_network_on_pairs_of_any_shells(tmp_path):
    run("simulate", "--subjects", 3, "--size", 11, "-o", tmp_path / "pairs")
    assert [read_pair(each).single_shell for each in find_pairs(tmp_path / "pairs")] == [True, False, True]
    words = ["train", tmp_path / "pairs", "--steps", 2, "--set"]
    run(*words, "split.validation=['sim-0-0001']", "-o", tmp_path / "out")
    assert summary(tmp_path / "out")["split"]["train"] == ["sim-0-0000", "sim-0-0002"]
    model = load_model(tmp_path / "out")
    assert model.predicts_tissues and model.network.architecture == load_model(None).network.architecture
    assert_refused([*words, "split.validation=['sim-0-0003']"], tmp_path / "other", "sim-0-0003")


def test_prepare_cuts_a_short_scan_out_of_the_long_one(hcp, tmp_path):
    pair = read_pair(find_pairs(hcp.with_name("pairs"))[0])
    scan, measured = read_scan(hcp / pair.subject), pair.voxels.measurements
    assert [(shell.bval, len(shell.volumes)) for shell in measured.gradients.shells] == [(0, 1), (1000, 32)]
    cosines = measured.gradients.directions[1:] @ measured.gradients.directions[1:].T
    assert np.degrees(np.arccos(abs(np.triu(cosines, 1)).max())) > 14
    sources = (measured.gradients.directions[1:] @ scan.gradients.directions.T).argmax(axis=1)
    assert_array_equal(measured.signals[:, 1:], scan.data[scan.mask][:, sources])
    assert isinstance(pair.har.coefficients.base.base, np.memmap)

    run("csd", hcp / pair.subject, "-o", tmp_path)
    fit = stored(tmp_path / "wmfod.nii.gz")[scan.mask]
    assert_allclose(pair.har.wm, fit * pair.har.density.sum() / fit[:, 0].sum(), atol=1e-4)


def test_prepare_outlives_a_bad_subject(hcp, tmp_path):
    study = tmp_path / "study"
    shutil.copytree(hcp / "stand-in-00", study / "good")
    write_scan(read_scan(study / "good").single_shell(1000), study / "bad")
    result = invoke("prepare", study, "-o", tmp_path / "pairs")
    assert result.exit_code == 1
    assert "has one shell" in result.output
    assert "1 of 2 subjects failed: bad" in result.output
    assert names(tmp_path / "pairs") == {"good"}
    assert_refused(["prepare", study / "good", "--directions", 91], tmp_path / "out", "90 directions", "91")


@pytest.mark.parametrize("change", ["network.signal=true", "network.signal=false", "data.from_fod=0"])
def test_training_from_scratch_learns_and_its_model_predicts(pairs, hcp, tmp_path, change):
    changes = "--set", change, "--set", "training.learning_rate=0.01"
    run("train", pairs, *SMALL, *changes, "--steps", 60, "-o", tmp_path / "run")
    assert names(tmp_path / "run") == {*RESULT_FILES, RECORD}
    found = summary(tmp_path / "run")
    assert found["history"][-1]["acc_wm"] > max(0.6, found["history"][0]["acc_wm"] + 0.1)
    assert [len(found["split"][part]) for part in ("train", "validation", "test")] == [4, 1, 0]
    scan = hcp / "stand-in-00"
    run("predict", scan, "--shell", 1000, "--lar", "--model", tmp_path / "run", "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out/wmfod.json").read_bytes())["model"]["name"].startswith(str(tmp_path))
    again = ["predict", tmp_path / "out/lar_wmfod.nii.gz", "--from-fod", "--model", tmp_path / "run"]
    assert invoke(*again, "-o", tmp_path / "again").exit_code == (1 if change == "data.from_fod=0" else 0)


def test_a_killed_run_resumes_to_the_same_weights(pairs, tmp_path, monkeypatch):
    command = ["train", pairs, *SMALL, "--steps", 8, "--device", "cpu"]
    run(*command, "-o", tmp_path / "whole")
    run(*command, "--seed", 1, "-o", tmp_path / "other")
    save, steps = TrainingState.save, []

    def save_and_die(state, path):
        save(state, path)
        steps.append(state.step)
        if state.step == 4:
            sys.exit(137)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(TrainingState, "save", save_and_die)
    assert invoke(*command, "-o", tmp_path / "broken").exit_code == 137
    changed = invoke(*command, "--seed", 1, "-o", tmp_path / "broken")
    assert (changed.exit_code, "another training.seed" in changed.output) == (1, True)
    recut = shutil.copytree(pairs, tmp_path / "recut")
    np.load(next(recut.rglob("voxels.npy")), mmap_mode="r+")["lar"] *= 2
    assert "another set of scans" in invoke("train", recut, *command[2:], "-o", tmp_path / "broken").output
    (tmp_path / "broken/training.json").touch()  # as if the killed run was to replace an older one
    run(*command, "-o", tmp_path / "broken", "--force")
    assert steps == list(range(1, 9))
    assert same_weights(tmp_path / "broken", tmp_path / "whole")
    assert not same_weights(tmp_path / "other", tmp_path / "whole")
    (tmp_path / "other/checkpoint.safetensors").write_bytes(b"damaged")
    monkeypatch.undo()
    run(*command, "-o", tmp_path / "other", "--force")
    assert same_weights(tmp_path / "other", tmp_path / "whole")


def test_fine_tuning_starts_from_the_shipped_model(pairs, tmp_path):
    run("train", pairs, "--init", "shipped", "--steps", 2, "-o", tmp_path / "run")
    found = summary(tmp_path / "run")
    held_out = pairs / found["split"]["validation"][0]
    run("evaluate", held_out, "-o", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_bytes())["model"]["summary"]
    assert found["history"][0]["acc_wm"] == pytest.approx(scores["wm"]["acc"]["mean"], abs=1e-4)
    assert_refused(["train", pairs, "--init", "shipped", *SMALL], tmp_path / "out", "network.", "shipped")


def test_a_tuned_model_keeps_its_range_only_if_it_rehearsed(hcp, tmp_path):
    words = "train", hcp.with_name("pairs") / "stand-in-00", "--init", "shipped", "--steps", 1
    run(*words, "-o", tmp_path / "rehearsed")
    run(*words, "--set", "data.rehearsal=0", "-o", tmp_path / "narrow")
    shipped, rehearsed, narrow = (
        load_model(each).coverage.ranges for each in (None, tmp_path / "rehearsed", tmp_path / "narrow")
    )
    assert rehearsed["bval"] == shipped["bval"] and rehearsed["directions"] == shipped["directions"]
    assert narrow["bval"] == pytest.approx((1000, 1000), abs=20) and narrow["directions"] == (32, 32)


def test_the_shipped_network_can_be_tuned_with_the_signal_hidden():
    recipe, start = settle_recipe({"network": {"signal": False}}, "shipped", "recipe")
    assert (recipe.network.signal, start.checksum) == (False, load_model(None).checksum)


@pytest.mark.parametrize("key", ["backbone=stacked", "backbone=equivariant", "kind=fodnet"])
def test_the_hcp_recipe_runs_on_a_stand_in(hcp, tmp_path, key):
    changes = [f"network.{key}", "network.channels=8", "data.scans=2", "data.voxels=4"]
    changes += ["network.patch=3"] if "fodnet" in key else []
    options = [word for change in changes for word in ("--set", change)]
    recipe = ["--recipe", PIPELINES / "hcp.toml", "--steps", 2]
    assert "±" in run("train", hcp.with_name("pairs"), *recipe, *options, "-o", tmp_path)
    found = summary(tmp_path)
    assert found["recipe"]["network"]["backbone"] == key.partition("=")[2]
    assert found["subjects"] == {"train": 20, "validation": 5, "test": 5}
    assert {name for part in found["split"].values() for name in part} == names(hcp)
    assert list(found["test"]["model"]["subjects"]) == found["split"]["test"]


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        (
            "[training]\nstepz = 5",
            "training.stepz: there is no such setting; choose from steps, learning_rate",
        ),
        ("[network]\nwidth = 5", "width: there is no such setting; choose from backbone, signal"),
        ("[training]\nsteps = 0", "training.steps"),
        ("[training\n", "not a TOML recipe"),
        ("[network]\nbackbone = 'unet'", "'fodnet'"),
    ],
)
def test_a_bad_recipe_is_refused(pairs, tmp_path, recipe, cause):
    (tmp_path / "r.toml").write_text(recipe)
    assert_refused(["train", pairs, "--recipe", tmp_path / "r.toml"], tmp_path / "out", "r.toml", cause)


def test_bad_pairs_are_refused(pairs, tmp_path):
    assert_refused(["train", tmp_path], tmp_path / "out", "no prepared data")
    pair = shutil.copytree(find_pairs(pairs)[0], tmp_path / "pair")
    (pair / "voxels.npy").write_bytes((pair / "voxels.npy").read_bytes()[:5000])
    assert_refused(["train", pair], tmp_path / "out", pair, "damaged")
    (pair / "pair.json").write_text('{"format_version": 3}')
    assert_refused(["train", pair], tmp_path / "out", pair, "version 3")


def test_there_may_be_more_pairs_than_a_shell_allows_open_files(pairs, tmp_path):
    for number in range(60):
        shutil.copytree(find_pairs(pairs)[0], tmp_path / str(number))
    script = "import sys, pathlib, neurosphere.fod.training.pairs as p; "
    script += "print(len(p.open_pairs(pathlib.Path(sys.argv[1]))))"
    limited = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh", sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(limited).strip() == b"60"


def test_evaluate_gives_mean_and_sd_over_subjects(tmp_path):
    """Each prediction is its reference plus a perpendicular error, so its ACC is known."""
    expected = {"a": 0.6, "b": 0.8, "c": 1.0}
    for name, acc in expected.items():
        true, found = np.zeros((2, 3, 3, 3, 45))
        true[..., [0, 3]], found[..., [0, 3, 5]] = [0.3, 1], [0.6, acc, np.sqrt(1 - acc**2)]
        for folder, image in ("true", true), ("found", found):
            (tmp_path / folder / name).mkdir(parents=True)
            write_image(tmp_path / folder / name / "wmfod.nii.gz", image, np.eye(4))
        write_image(tmp_path / "true" / name / "wm_mask.nii.gz", np.indices((3, 3, 3))[0] > 0, np.eye(4))
    _, wm, brain = run("evaluate", tmp_path / "found", tmp_path / "true", "--quiet").splitlines()
    assert wm.split()[3:8] == ["3", "54", "0.800", "±", "0.200"]
    assert brain.split()[3:8] == ["3", "81", "0.800", "±", "0.200"]

    shutil.rmtree(tmp_path / "true/c")
    result = invoke("evaluate", tmp_path / "found", tmp_path / "true")
    assert result.exit_code == 1
    assert "0.700 ± 0.141" in result.output
    assert str(tmp_path / "true/c") in result.output
