"""``neurosphere-cortex train`` and ``crossval``, on warped copies of fsaverage5."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from nibabel.freesurfer import write_geometry
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.labelling import parcellate
from neurosphere.cortex.networks.network import CortexNetwork
from neurosphere.cortex.networks.store import choose_model, load_model
from neurosphere.cortex.registration.warps import warp_points
from neurosphere.cortex.training.run import settle_recipe
from neurosphere.io.meshes.labels import write_labels
from neurosphere.io.meshes.maps import write_vertex_map
from neurosphere.io.records import RECORD
from neurosphere.training import loop
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.runs import RESULT_FILES
from neurosphere.training.settings import read_tables
from tests.commands import cortex, names
from tests.cortex.warps import random_displacement
from tests.release.stored import SECOND
from tests.training.exits import run_in_two_processes

PIPELINES = Path(__file__).parents[2] / "pipelines"
ATLAS = "labels.DKT31.manual"


def settings(*changes):
    return [word for change in changes for word in ("--set", change)]


GSNO = "network.backbone=gsno", "network.nside=16", "network.channels=16", "network.degrees=[16, 8]"
SMALL = ["--atlas", ATLAS, *settings(*GSNO)]
UNALIGNED = [*SMALL, *settings("network.registration=none", "augmentation.warp=0"), "--hemi", "lh"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for hemi in "lh", "rh":
        average = fsaverage5(hemi)
        labels = parcellate(average, choose_model(None, "aparc", "cpu")).labels
        for number in range(1, 10):
            surf, label = (folder / f"warped-{number}" / inner for inner in ("surf", "label"))
            for inner in surf, label:
                inner.mkdir(parents=True, exist_ok=True)
            vertices = warp_points(
                torch.from_numpy(average.sphere.vertices), random_displacement(rng, 4)
            ).numpy()
            write_geometry(surf / f"{hemi}.sphere", 100 * vertices, average.sphere.faces, "a test")
            for name, values in ("curv", average.curv), ("sulc", average.sulc):
                write_vertex_map(
                    surf / f"{hemi}.{name}", values + 0.2 * values.std() * rng.normal(size=len(values))
                )
            write_labels(label / f"{hemi}.{ATLAS}.annot", labels)
    return folder


def manifest(study, path, subjects=(1, 2, 3), hemi="lh"):
    lines = ["subject\themi\tsphere\tlabels\tcurv\tsulc"]
    for number in subjects:
        files = ["surf/lh.sphere", f"label/lh.{ATLAS}.annot", "surf/lh.curv", "surf/lh.sulc"]
        lines.append(
            "\t".join([f"person-{number}", hemi, *(str(study / f"warped-{number}" / each) for each in files)])
        )
    path.write_text("\n".join(lines))
    return path


def summary(folder):
    return json.loads((folder / "training.json").read_bytes())


def test_a_model_trained_from_a_manifest_labels_a_new_subject(study, tmp_path):
    changes = settings("split.test=['person-3']")
    model = tmp_path / "model"
    cortex.run("train", manifest(study, tmp_path / "m.tsv"), *SMALL, *changes, "--steps", 10, "-o", model)
    assert names(model) == {*RESULT_FILES, RECORD}
    assert summary(model)["test"]["dice"]["mean"] > 0.85
    assert b"person-3" not in (model / "model.safetensors").read_bytes()
    cortex.run(
        "predict", study / "warped-9", "--hemi", "lh", "--model", model, "-o", tmp_path / "out/warped-9"
    )
    by_files = cortex.run("evaluate", tmp_path / "out", study, "--atlas", ATLAS, "--quiet")
    assert by_files == cortex.run("evaluate", study / "warped-9", "--model", model, "--quiet")


def test_the_network_learns_without_a_prior(study, tmp_path):
    changes = settings("network.prior=false", "training.learning_rate=0.03", "training.warmup=5")
    changes += settings("augmentation.maps=0")
    cortex.run("train", study, *UNALIGNED, *changes, "--steps", 120, "-o", tmp_path)
    first, *_, last = summary(tmp_path)["history"]
    assert first["dice"] < 0.1 < 0.7 < last["dice"]


def test_the_unet_labels_both_hemispheres_without_registration(study, tmp_path):
    changes = settings(
        "network.registration=none", "network.nside=16", "network.widths=[8, 8]", "split.test=1"
    )
    cortex.run("train", study, "--atlas", ATLAS, *changes, "--steps", 2, "-o", tmp_path)
    assert summary(tmp_path)["test"]["dice"]["mean"] > 0.6
    assert (load_model(tmp_path).uses_registration, set(load_model(tmp_path).tables)) == (False, {"lh", "rh"})


def test_by_default_it_starts_from_the_shipped_network_and_is_calibrated(study, tmp_path):
    command = ["train", manifest(study, tmp_path / "m.tsv"), "--atlas", "mine", "--steps", 2, "--quiet"]
    cortex.run(*command, *settings("split.validation=1", "split.test=1"), "-o", tmp_path / "model")
    assert summary(tmp_path / "model")["test"]["dice"]["mean"] > 0.85
    model, shipped = load_model(tmp_path / "model"), choose_model(None, "aparc", "cpu")
    assert model.description.training[:-1] == shipped.description.training
    assert model.description.temperature not in (1, shipped.description.temperature)
    cortex.run("train", manifest(study, tmp_path / "one.tsv", [1]), "--steps", 1, "-o", tmp_path / "alone")
    assert load_model(tmp_path / "alone").description.temperature == shipped.description.temperature
    assert torch.allclose(
        *(each.network.members[0].backbone.output.weight for each in (model, shipped)), atol=0.01
    )
    stored = Path(__file__).parents[1] / "release/stored/version-1/cortex.safetensors"
    cortex.assert_refused([*command, "--init", stored], tmp_path / "out", "no longer trains")
    cortex.assert_refused([*command, "--set", "network.widths=[8]"], tmp_path / "out", "widths", "--init")


@pytest.mark.parametrize("method", [UNALIGNED, []], ids=["GSNO", "U-Net"])
def test_a_killed_run_resumes_to_the_same_weights(study, tmp_path, monkeypatch, method):
    command = ["train", manifest(study, tmp_path / "m.tsv", [1]), *method, "--steps", 4, "--device", "cpu"]
    save = TrainingState.save
    cortex.run(*command, "-o", tmp_path / "whole")

    def save_and_die(state, path):
        save(state, path)
        if state.step == 2:
            sys.exit(137)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(TrainingState, "save", save_and_die)
    assert cortex.invoke(*command, "-o", tmp_path / "broken").exit_code == 137
    cortex.run(*command, "-o", tmp_path / "broken")
    whole, broken = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken"))
    for name, weights in whole.items():
        assert_array_equal(broken[name], weights)


@pytest.mark.parametrize("method", [UNALIGNED, []], ids=["GSNO", "U-Net"])
def test_it_trains_in_two_processes(study, tmp_path, method):
    program = Path(sys.executable).with_name("neurosphere-cortex")
    command = [program, "train", manifest(study, tmp_path / "m.tsv", [1]), *method, "--steps", 3]
    result = run_in_two_processes(
        [*command, "--device", "cpu", "--processes", 2, "-o", tmp_path / "model"], tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert names(tmp_path / "model") == {*RESULT_FILES, RECORD}
    assert summary(tmp_path / "model")["history"][-1]["step"] == 3


@pytest.mark.parametrize(("name", "millions"), [("gsno-64", 1.03), ("gsno-128", 2.85), ("equivariant", 1.10)])
def test_the_papers_recipes_have_its_sizes_and_run(study, tmp_path, name, millions):
    path = PIPELINES / f"mindboggle-{name}.toml"
    network = CortexNetwork([settle_recipe(read_tables(path), path).network], {"lh": range(32)})
    assert sum(each.numel() for each in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.05)
    cortex.run(
        "train", manifest(study, tmp_path / "m.tsv"), *SMALL, "--recipe", path, "--steps", 1, "-o", tmp_path
    )


def test_crossval_tests_each_subject_once_and_keeps_finished_folds(study, tmp_path):
    command = [
        "crossval",
        study,
        *SMALL,
        "--recipe",
        PIPELINES / "mindboggle-gsno-64.toml",
        "--folds",
        2,
        "--steps",
        1,
    ]
    printed = cortex.run(*command, "-o", tmp_path, "--quiet")
    first, second = (summary(tmp_path / f"fold-{number}")["split"] for number in (1, 2))
    assert sorted(first["test"] + second["test"]) == sorted(names(study))
    assert sorted(first["train"] + first["validation"]) == second["test"]
    assert len(json.loads((tmp_path / "scores.json").read_bytes())["hemispheres"]) == 18
    for path in tmp_path.glob("*.*"):
        path.unlink()
    assert "another recipe" in cortex.invoke(*command, "--seed", 1, "-o", tmp_path).output
    assert cortex.run(*command, "-o", tmp_path, "--quiet") == printed


def test_a_rerun_notices_other_curvature_and_white_surfaces_and_names_what_it_skips(study, tmp_path):
    data, average = tmp_path / "data", fsaverage5("lh", white=True)
    for name in "warped-1", "warped-2":
        shutil.copytree(study / name, data / name)
    (data / "unfinished/surf").mkdir(parents=True)
    command = ["crossval", data, *UNALIGNED, "--steps", 1, "--folds", 2, "-o", data / "out"]
    assert "labelled white surface: unfinished." in cortex.run(*command)
    assert "same people" in cortex.run("evaluate", data, "--model", data / "out/fold-1")
    for path in data.glob("out/*.*"):
        path.unlink()
    curv = data / "warped-1/surf/lh.curv"
    write_vertex_map(curv, average.curv)
    assert "fold-1 comes from another" in cortex.invoke(*command).output
    shutil.copy(study / curv.relative_to(data), curv)
    write_geometry(curv.with_name("lh.white"), average.white.vertices, average.white.faces, "a test")
    assert "fold-1 comes from another" in cortex.invoke(*command).output


def test_crossval_leaves_no_fold_of_a_run_with_more(study, tmp_path):
    command = [
        "crossval",
        manifest(study, tmp_path / "m.tsv"),
        *UNALIGNED,
        "--steps",
        1,
        "-o",
        tmp_path / "out",
    ]
    cortex.run(*command, "--folds", 3)
    start = ["--init", tmp_path / "out/fold-3"]
    assert "is an input" in cortex.invoke(*command, "--folds", 2, *start, "--force").output
    cortex.run(*command, "--folds", 2, "--force")
    assert {path.name for path in tmp_path.glob("out/*/")} == {"fold-1", "fold-2"}


@pytest.mark.parametrize("option", ["--init={}", "--set=unet.start={}/model.safetensors"])
def test_the_starting_model_is_never_replaced(study, tmp_path, option):
    model = Path(shutil.copy(SECOND / "cortex.safetensors", tmp_path / "model.safetensors"))
    command = ["train", manifest(study, tmp_path / "m.tsv", [1]), option.format(tmp_path), "--steps", 1]
    result = cortex.invoke(*command, "-o", tmp_path, "--force")
    assert (result.exit_code, "is an input" in result.output) == (1, True)
    assert model.read_bytes() == (SECOND / "cortex.safetensors").read_bytes()


def test_bad_studies_are_refused(study, tmp_path):
    out, path = tmp_path / "out", tmp_path / "m.tsv"
    cortex.assert_refused(["train", study], out, "warped-1/label/lh.aparc.annot does not exist")
    cortex.assert_refused(["train", tmp_path], out, "no subject")
    cortex.assert_refused(["train", manifest(study, path, hemi="top")], out, path, "line 2", "'top'")
    cortex.assert_refused(["train", manifest(study, path, (1, 1))], out, path, "person-1 2 times")
    cortex.assert_refused(["train", manifest(study, path), "--atlas", "../x"], out, "atlas name")
    cortex.assert_refused(["train", path, "--set", "network.degrees=[99]"], out, "64", "99")
    cortex.assert_refused(["crossval", path, "--quiet"], out, "9 folds", "there are 3")
