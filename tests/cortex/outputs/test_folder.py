"""``predict`` changes only what it owns, and never joins two people."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel import freesurfer

from neurosphere.io.records import RECORD
from tests.commands import cortex, names


def hemispheres(out):
    return json.loads((out / "parcellation.json").read_bytes())["hemispheres"]


def forget_records(out):
    """Leave the folder as the releases without records did."""
    newer = (f"lh.{kind}" for kind in ("cortex.label", "area", "thickness", "volume", "inflated"))
    for name in RECORD, ".lh.summary.json", *newer:
        (out / name).unlink(missing_ok=True)
    sidecar = json.loads((out / "parcellation.json").read_bytes())
    for each in sidecar["hemispheres"].values():
        del each["person"]
    (out / "parcellation.json").write_text(json.dumps(sidecar))


@pytest.mark.parametrize("recorded", [True, False])
def test_two_people_with_one_folder_name_are_not_merged(make_subject, quick, tmp_path, recorded):
    first, second, out = make_subject("sub-01/ses-1"), make_subject("sub-02/ses-1"), tmp_path / "out"
    cortex.run("predict", first, "--hemi", "lh", *quick, "-o", out)
    if not recorded:
        forget_records(out)
    assert (
        "holds a hemisphere of" in cortex.invoke("predict", second, "--hemi", "rh", *quick, "-o", out).output
    )
    cortex.run("predict", first, "--hemi", "rh", *quick, "-o", out)
    assert list(hemispheres(out)) == ["lh", "rh"]
    assert "\nlh\t3\t3\t" in (out / "regions.tsv").read_text()
    (out / "notes.txt").write_text("mine")
    cortex.run("predict", second, "--hemi", "rh", *quick, "-o", out, "--force")
    assert list(hemispheres(out)) == ["rh"]
    assert not [name for name in names(out) if "lh." in name]
    assert (out / "notes.txt").exists()


def test_a_forced_run_keeps_the_other_hemisphere_and_clears_its_own_stale_files(
    make_subject, quick, tmp_path
):
    subject, out = make_subject("bert"), tmp_path / "out"
    grid = nib.MGHImage(
        np.zeros((45, 55, 45), "u1"), nib.affines.from_matvec(4 * np.eye(3), [-90, -126, -72])
    )
    grid.to_filename(tmp_path / "grid.mgz")
    cortex.run(
        "predict", subject, *quick, "--volume", tmp_path / "grid.mgz", "--transform", "identity", "-o", out
    )
    shutil.copy(quick[1], tmp_path / "lh.other.annot")
    cortex.run(
        "predict", subject, "--hemi", "lh", "--atlas", tmp_path / "lh.other.annot", "-o", out, "--force"
    )
    assert {"rh.thirds.annot", "lh.other.annot"} <= names(out)
    assert not {"lh.thirds.annot", "thirds.nii.gz"} & names(out)
    assert 'alt="Right lateral labels of thirds' in (out / "report.html").read_text(encoding="utf-8")


def test_a_hemisphere_outlives_the_loss_of_the_tables(make_subject, quick, tmp_path):
    subject, out = make_subject("bert"), tmp_path / "out"
    cortex.run("predict", subject, "--hemi", "lh", *quick, "-o", out)
    for name in "parcellation.json", "regions.tsv":  # as a kill of the second run leaves them
        (out / name).unlink()
    cortex.run("predict", subject, "--hemi", "rh", *quick, "-o", out)
    assert list(hemispheres(out)) == ["lh", "rh"]
    assert (out / "lh.sphere.reg").exists()


@pytest.mark.parametrize("recorded", [True, False])
def test_our_own_sphere_is_no_input_once_the_white_surface_is_edited(make_subject, quick, recorded):
    surf = make_subject("bert", ["white"]) / "surf"
    words = "predict", surf, "--hemi", "lh", *quick, "-o", surf, "--force"
    cortex.run(*words)
    if not recorded:
        forget_records(surf)
    before, (vertices, faces) = (
        freesurfer.read_morph_data(surf / "lh.curv"),
        freesurfer.read_geometry(surf / "lh.white"),
    )
    freesurfer.write_geometry(surf / "lh.white", 1.1 * vertices, faces, "edited")
    cortex.run(*words)
    assert hemispheres(surf)["lh"]["made"] == ["sphere", "curv", "sulc"]
    assert freesurfer.read_morph_data(surf / "lh.curv") == pytest.approx(before / 1.1, abs=1e-3)


def test_resample_never_replaces_its_input(make_subject, quick):
    subject = make_subject("bert", ["white", "sphere", "curv", "sulc", "thickness"])
    before = (path := subject / "surf/lh.thickness").read_bytes()
    words = "resample", "thickness", "--subject", subject, "--hemi", "lh", "--target", "fsaverage5"
    assert "is an input" in cortex.invoke(*words, "-o", path, "--force").output
    assert path.read_bytes() == before


def test_a_registration_is_made_once_and_then_reused(make_subject, quick, tmp_path, monkeypatch):
    subject, out = make_subject("bert"), tmp_path / "out"
    cortex.run("predict", subject, "--hemi", "lh", *quick, "-o", out)
    monkeypatch.delattr("neurosphere.cortex.pipeline.register_to_fsaverage")
    words = "--hemi", "lh", "--target", "fsaverage5", "--fwhm", 5, "-o"
    routes = (
        [out / "lh.thickness"],
        ["thickness", "--subject", out],
        ["thickness", "--subject", subject, "--registration", out],
    )
    for number, route in enumerate(routes):
        assert "the subject's white" in cortex.run("resample", *route, *words, tmp_path / f"{number}.npy")
        assert np.load(tmp_path / f"{number}.npy") == pytest.approx(np.load(tmp_path / "0.npy"), abs=1e-3)
    before = (out / "lh.sphere.reg").read_bytes()
    cortex.run("predict", subject, "--hemi", "lh", *quick, "--registration", out, "-o", out, "--force")
    assert (out / "lh.sphere.reg").read_bytes() == before
    shutil.copy(subject / "surf/lh.white", subject / "surf/lh.sphere.reg")
    cortex.assert_refused(
        ["predict", subject, "--hemi", "lh", "--registration", subject], tmp_path / "b", "not a sphere"
    )
