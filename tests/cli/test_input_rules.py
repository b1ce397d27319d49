"""Rules of input that hold in every command."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosphere.cortex.demo import write_rotated_subject
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.io import write_scan
from tests.commands import cortex, fod, stored
from validation.bids_study import FOD, add_scan, describe, small_scan

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 12345\n"


def labelled(scan, bval):
    """With its b=0 volumes at ``bval``, and unit vectors there."""
    b0 = scan.gradients.bvals <= 80
    directions = np.where(b0[:, None], [1, 0, 0], scan.gradients.directions)
    bvals = np.where(b0, bval, scan.gradients.bvals)
    return replace(scan, gradients=replace(scan.gradients, directions=directions, bvals=bvals))


@pytest.mark.parametrize("command", ["predict", "csd", "responses", "prepare"])
def test_b0_labelled_100_gives_the_same_files_with_the_threshold(tmp_path, command):
    subject = random_subject(np.random.default_rng(3), 8)
    scan, words = (subject.scan, ["--shell", subject.bval]) if command == "prepare" else (small_scan(3), [])
    for bval in 0, 100:
        write_scan(labelled(scan, bval), tmp_path / f"b{bval}/sub-01/ses-a/dwi")
    fod.assert_refused([command, tmp_path / "b100/sub-01"], tmp_path / "out", "See --b0-threshold.")
    fod.run(command, tmp_path / "b0/sub-01", *words, "-o", tmp_path / "clean")
    fod.run(command, tmp_path / "b100/sub-01", *words, "--b0-threshold", 100, "-o", tmp_path / "out")
    files = [path for path in (tmp_path / "clean").rglob("*") if path.suffix in (".gz", ".txt", ".npy")]
    assert files
    for path in files:
        assert (tmp_path / "out" / path.relative_to(tmp_path / "clean")).read_bytes() == path.read_bytes()
    if command in ("predict", "csd"):
        settings = json.loads((tmp_path / "out/wmfod.json").read_bytes())["settings"]
        assert (settings["b0_threshold"], settings["bvec_rule"]) == (100, "fsl")
    if command == "prepare":
        assert (tmp_path / "out/sub-01/ses-a").is_dir()


def test_a_studys_task_gets_the_hint_and_the_threshold(tmp_path):
    for bval in 0, 100:
        add_scan(describe(tmp_path / "study"), f"sub-{bval}", labelled(small_scan(3), bval))
    words = "bids", tmp_path / "study", tmp_path / "out", "participant"
    assert fod.invoke(*words).output.endswith("See --b0-threshold.\n")
    fod.run(*words, "--b0-threshold", 100, "--participant-label", 100)
    assert_array_equal(*(stored(tmp_path / f"out/sub-{b}/dwi/sub-{b}{FOD}.nii.gz") for b in (0, 100)))


@pytest.mark.parametrize(
    ("program", "words", "pointer"),
    [
        (fod, ["predict", "scan", "--model", "m.safetensors"], "m.safetensors"),
        (fod, ["predict", "fod.mif", "--from-fod"], "fod.mif"),
        (fod, ["train", "pairs"], "pairs/sim-0-0000/voxels.npy"),
        (fod, ["train", "pairs", "--recipe", "r.toml"], "r.toml"),
        (cortex, ["predict", "subject"], "subject/surf/lh.sphere"),
        (cortex, ["predict", "subject", "--model", "m.safetensors"], "m.safetensors"),
        (cortex, ["train", "manifest.tsv"], "manifest.tsv"),
    ],
)
def test_a_git_lfs_pointer_is_named_as_one(tmp_path, monkeypatch, request, program, words, pointer):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(request.config.rootpath / "tests/release/stored/version-1/pairs", "pairs")
    if "scan" in words:
        write_scan(small_scan(3), "scan")
    if "subject" in words:
        write_rotated_subject(tmp_path / "subject", 0)
    (tmp_path / pointer).write_text(POINTER)
    program.assert_refused(words, tmp_path / "out", pointer, "git lfs pull")
