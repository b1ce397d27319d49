"""What releases wrote, in stored/, opens whole. Add a folder for each new format version; change none."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from nibabel.freesurfer import write_annot
from numpy.testing import assert_allclose

from neurosphere.cortex import Parcellator
from neurosphere.cortex.demo import fsaverage5, write_rotated_subject
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.pipeline import enhance
from neurosphere.fod.training.pairs import read_pair
from neurosphere.parallel import Workers
from neurosphere.training.checkpoints import RunState
from tests.commands import bench, cortex, fod


def holding(name):
    """A version's folder has only the files whose format changed with it."""
    folders = sorted(path.parent for path in Path(__file__).with_name("stored").glob(f"*/{name}"))
    assert folders
    return pytest.mark.parametrize("stored", folders, ids=lambda path: path.name)


def expected(stored):
    return json.loads((stored / "expected.json").read_bytes())


@holding("pairs")
def test_a_model_gives_what_it_gave_on_a_pair(stored):
    pair = read_pair(stored / "pairs/sim-0-0000")
    found = enhance(pair.voxels, load_model(stored / "fod.safetensors"), Workers(1))
    assert_allclose(found.fod.mean(axis=0), expected(stored)["mean_fod"], atol=1e-5)
    assert_allclose(pair.har.coefficients.mean(axis=0), expected(stored)["mean_answer"], atol=1e-6)


@holding("checkpoint.safetensors")
def test_a_checkpoint_resumes(stored, tmp_path):
    shutil.copy(stored / "checkpoint.safetensors", tmp_path)
    fod.run("train", stored / "pairs", "--recipe", stored / "recipe.toml", "-o", tmp_path)
    history = json.loads((tmp_path / "training.json").read_bytes())["history"]
    assert history[: len(expected(stored)["history"])] == expected(stored)["history"]
    assert history[-1]["step"] == 6


@holding("experiments")
@pytest.mark.parametrize("name", ["mnist", "qm7", "swe", "weather"])
def test_an_experiment_that_was_killed_after_a_step_goes_on_from_it(
    stored, name, data, tmp_path, monkeypatch
):
    pytest.importorskip("torch_harmonics")
    shutil.copytree(stored / "experiments" / name, tmp_path, dirs_exist_ok=True)
    restore, steps = RunState.restore, []

    def watched(state, path):
        restore(state, path)
        steps.append(state.step)

    monkeypatch.setattr(RunState, "restore", watched)
    command = name, "--preset", "smoke", "--data", data / "benchmarks", "-o", tmp_path
    assert "other settings" in bench.invoke(*command, "--set", "steps=9").output
    bench.run(*command)
    assert steps == [1]


def banded_subject(folder):
    """fsaverage5, labelled in three bands of its sulcal depth."""
    write_rotated_subject(folder, 0)
    (folder / "label").mkdir()
    bands, colours = np.digitize(fsaverage5("lh").sulc, [-0.3, 0.3]), 200 * np.eye(3, 4, dtype=int)
    write_annot(folder / "label/lh.bands.annot", bands, colours, ["crown", "wall", "fundus"])
    return folder


@holding("cortex-checkpoint.safetensors")
def test_a_cortex_checkpoint_resumes(stored, tmp_path):
    shutil.copy(stored / "cortex-checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    settings = "--atlas", "bands", "--hemi", "lh", "--recipe", stored / "cortex.toml"
    cortex.run("train", banded_subject(tmp_path / "banded"), *settings, "-o", tmp_path)
    history = json.loads((tmp_path / "training.json").read_bytes())["history"]
    assert history[: len(expected(stored)["cortex_history"])] == expected(stored)["cortex_history"]
    assert history[-1]["step"] == 6


@holding("cortex.safetensors")
def test_a_parcellation_model_gives_the_labels_that_it_gave(stored):
    (labels,) = Parcellator.load(stored / "cortex.safetensors").predict([fsaverage5("lh")])
    assert_allclose(np.bincount(labels), expected(stored)["region_sizes"], atol=15)


@holding("study")
def test_a_study_stays_finished_and_is_summed_up(stored, tmp_path):
    for name in "study", "derivative":
        shutil.copytree(stored / name, tmp_path / name)
    (sidecar,) = tmp_path.glob("derivative/sub-01/dwi/*neurosphere_param-fod*.json")
    record, report = json.loads(sidecar.read_bytes()), "sub-01_desc-fod_report.html"
    sidecar.with_name(report).write_bytes(bytes(record["Outputs"][report]))  # too large to keep
    arguments = "bids", tmp_path / "study", tmp_path / "derivative"
    assert "finished already" in fod.run(
        *arguments, "participant", "--model", stored / "fod.safetensors", "--dry-run"
    )
    fod.run(*arguments, "group")
    (table,) = tmp_path.glob("derivative/group/*.tsv")
    (row,) = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
    assert row["status"] == "finished"
    for name, value in record["Quality"].items():
        assert value is None or float(row[name]) == pytest.approx(value, rel=1e-3)
