"""What releases wrote, in stored/, opens whole. Add a folder for each new format version; change none."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from nibabel.freesurfer import write_annot
from numpy.testing import assert_allclose

from neurosphere.cortex import Parcellator
from neurosphere.cortex.demo import fsaverage5, write_rotated_subject
from neurosphere.cortex.networks import store as cortex_models
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.pipeline import enhance
from neurosphere.fod.training.pairs import read_pair
from neurosphere.parallel import Workers
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.files import read_stored, write_stored
from neurosphere.training.migrations import FORMER_SHIPPED_CHECKSUM
from neurosphere.training.runs import LEGACY_MODEL_FILE
from tests.commands import bench, cortex, fod
from tests.release.stored import FIRST, SECOND, STORED, THIRD


def holding(name):
    """A version's folder has only the files whose format changed with it."""
    folders = sorted(path.parent for path in STORED.glob(f"*/{name}"))
    assert folders
    return pytest.mark.parametrize("stored", folders, ids=lambda path: path.name)


def expected(stored, name="expected.json"):
    return json.loads((stored / name).read_bytes())


@holding("pairs")
def test_a_model_gives_what_it_gave_on_a_pair(stored):
    pair = read_pair(stored / "pairs/sim-0-0000")
    found = enhance(pair.voxels, load_model(stored / "fod.safetensors"), Workers(1))
    assert_allclose(found.fod.mean(axis=0), expected(stored)["mean_fod"], atol=1e-5)
    assert_allclose(pair.har.coefficients.mean(axis=0), expected(stored)["mean_answer"], atol=1e-6)


@pytest.mark.parametrize("start", ["signal", "fod"])
def test_a_model_that_needs_no_exact_fit_gives_what_it_gave(start):
    voxels = read_pair(SECOND / "pairs/sim-0-0000").voxels
    voxels = voxels if start == "signal" else replace(voxels, measurements=None)
    found = enhance(voxels, load_model(THIRD / "fod.safetensors"), Workers(1))
    assert_allclose(found.tissues.coefficients.mean(axis=0), expected(THIRD)[start], atol=1e-5)


def test_a_pair_keeps_its_shells_and_what_is_known_of_its_target():
    pair = read_pair(SECOND / "distilled-pair")
    assert [shell.bval for shell in pair.voxels.measurements.gradients.shells] == [0, 1860, 2850]
    assert pair.distilled and np.array_equal(pair.hidden, np.eye(2, 44))
    assert pair.har.coefficients.mean() == pytest.approx(0.007676624, rel=1e-5)


@pytest.mark.parametrize("name", expected(FIRST, "predictions.json"))
def test_a_network_that_no_longer_trains_gives_what_it_gave(name, tmp_path):
    voxels, known = read_pair(FIRST / "pairs/sim-0-0000").voxels, expected(FIRST, "predictions.json")[name]
    load_model(FIRST / name).save(tmp_path / name)
    for path in FIRST / name, tmp_path / name:
        found = enhance(voxels, load_model(path), Workers(1))
        assert_allclose(found.fod.mean(axis=0), known["mean_fod"], atol=1e-6)
        assert found.confidence.mean() == pytest.approx(known["mean_confidence"], abs=1e-5)
    fod.assert_refused(
        ["train", FIRST / "pairs", "--init", FIRST / name], tmp_path / "out", "no longer trains"
    )


def history(folder):
    return json.loads((folder / "training.json").read_bytes())["history"]


def train_from_checkpoint(stored, folder):
    shutil.copy(stored / "checkpoint.safetensors", folder)
    return fod.run("train", min(stored, SECOND) / "pairs", "--recipe", stored / "recipe.toml", "-o", folder)


@holding("checkpoints.json")
def test_a_checkpoint_resumes_and_ends_where_its_release_did(stored, tmp_path):
    train_from_checkpoint(stored, tmp_path)
    known = expected(stored, "checkpoints.json")["checkpoint.safetensors"]
    assert history(tmp_path)[: len(known["history"])] == known["history"]
    assert history(tmp_path)[-1] == pytest.approx(known["last"], abs=2e-5)


def test_tuning_that_began_from_the_former_shipped_model_goes_on(tmp_path):
    stored = read_stored(SECOND / "checkpoint.safetensors", "checkpoint", "fod")
    stored.description["identity"]["starting model"] = FORMER_SHIPPED_CHECKSUM
    write_stored(tmp_path / "checkpoint.safetensors", "checkpoint", "fod", stored.description, stored.arrays)
    settings = "--steps", 6, "--set", "split.validation=0", "--set", "data.shares=[1.0]"
    fod.run("train", SECOND / "pairs", "--init", "shipped", *settings, "-o", tmp_path)
    known = expected(SECOND, "checkpoints.json")["checkpoint.safetensors"]
    assert history(tmp_path)[-1] == pytest.approx(known["last"], abs=2e-5)


def test_a_checkpoint_of_a_network_that_no_longer_trains_becomes_a_model(tmp_path):
    assert "Warning: " in train_from_checkpoint(FIRST, tmp_path)
    voxels = read_pair(FIRST / "pairs/sim-0-0000").voxels
    found = enhance(voxels, load_model(tmp_path / LEGACY_MODEL_FILE), Workers(1)).fod.mean(axis=0)
    assert_allclose(
        found, expected(FIRST, "predictions.json")["checkpoint.safetensors"]["mean_fod"], atol=1e-6
    )
    assert b"sim-0-0000" not in (tmp_path / LEGACY_MODEL_FILE).read_bytes()
    assert load_model(tmp_path).predicts_tissues and history(tmp_path)[-1]["step"] == 6


@holding("experiments")
@pytest.mark.parametrize("name", ["mnist", "qm7", "swe", "weather"])
def test_an_experiment_that_was_killed_after_a_step_goes_on_from_it(
    stored, name, data, tmp_path, monkeypatch
):
    pytest.importorskip("torch_harmonics")
    shutil.copytree(stored / "experiments" / name, tmp_path, dirs_exist_ok=True)
    restore, steps = TrainingState.restore, []

    def watched(state, path):
        restore(state, path)
        steps.append(state.step)

    monkeypatch.setattr(TrainingState, "restore", watched)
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


def train_cortex_from_checkpoint(stored, folder):
    shutil.copy(stored / "cortex-checkpoint.safetensors", folder / "checkpoint.safetensors")
    settings = "--atlas", "bands", "--hemi", "lh", "--recipe", stored / "cortex.toml"
    return cortex.run("train", banded_subject(folder / "banded"), *settings, "-o", folder)


@holding("checkpoints.json")
def test_a_cortex_checkpoint_resumes(stored, tmp_path):
    train_cortex_from_checkpoint(stored, tmp_path)
    known = expected(stored, "checkpoints.json")["cortex-checkpoint.safetensors"]
    assert history(tmp_path)[: len(known["history"])] == known["history"]
    assert history(tmp_path)[-1] == pytest.approx(known["last"], abs=0.01)


def test_a_cortex_checkpoint_that_no_longer_trains_becomes_a_model_with_the_studys_names(tmp_path):
    assert "no use for network.atoms, alignment.template_steps" in train_cortex_from_checkpoint(
        FIRST, tmp_path
    )
    for path, names in (
        (tmp_path / LEGACY_MODEL_FILE, ["crown", "wall", "fundus"]),
        (FIRST / "cortex-checkpoint.safetensors", ["1", "2", "3"]),
    ):
        parcellator = Parcellator.load(path)
        assert parcellator.names_ == {"lh": ["unknown", *names]}
        assert_allclose(
            np.bincount(parcellator.predict([fsaverage5("lh")])[0]), [0, 3445, 2907, 3890], atol=15
        )
    sizes = cortex_models.load_model(tmp_path).network.sizes
    assert (sizes.backbone, sizes.registration, sizes.degrees) == ("gsno", "none", (4,))


def test_a_cortex_ensemble_gives_what_it_gave():
    parcellator, left = Parcellator.load(SECOND / "cortex-ensemble.safetensors"), [fsaverage5("lh")]
    assert_allclose(np.bincount(parcellator.predict(left)[0]), [0, 3415, 3570, 3257], atol=15)
    assert parcellator.predict_proba(left)[0].max(axis=1).mean() == pytest.approx(0.9517, abs=0.002)


@holding("cortex.safetensors")
def test_a_parcellation_model_gives_the_labels_that_it_gave(stored, tmp_path):
    Parcellator.load(stored / "cortex.safetensors").save(tmp_path / "cortex.safetensors")
    for folder in stored, tmp_path:
        (labels,) = Parcellator.load(folder / "cortex.safetensors").predict([fsaverage5("lh")])
        assert_allclose(np.bincount(labels), expected(stored)["region_sizes"], atol=15)


@holding("study")
def test_a_study_stays_finished_and_is_summed_up(stored, tmp_path):
    for name in "study", "derivative":
        shutil.copytree(stored / name, tmp_path / name)
    (sidecar,) = tmp_path.glob("derivative/sub-01/dwi/*neurosphere_param-fod*.json")
    record, report = json.loads(sidecar.read_bytes()), "sub-01_desc-fod_report.html"
    sidecar.with_name(report).write_bytes(bytes(record["Outputs"][report]))  # too large to keep
    arguments = "bids", tmp_path / "study", tmp_path / "derivative"
    again = *arguments, "participant", "--model", stored / "fod.safetensors", "--dry-run"
    assert "finished already" in fod.run(*again)
    assert "would run" in fod.run(*again, "--normalise")
    fod.run(*arguments, "group")
    (table,) = tmp_path.glob("derivative/group/*.tsv")
    (row,) = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
    assert row["status"] == "finished"
    for name, value in record["Quality"].items():
        assert value is None or float(row[name]) == pytest.approx(value, rel=1e-3)
