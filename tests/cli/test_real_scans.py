"""``predict`` with its default settings, on real scans that no model was trained on, and on ``philips``."""

import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel

from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.io import read_scan, write_image
from tests.commands import run, stored

# ACC and the peak error may be 0.004 and 0.3° worse than 0.2.0's. Tighter bounds would choose the weights.
LIMITS = {
    "cube": {
        "acc_wm": 0.7861,
        "acc_brain": 0.70,
        "peak_error_deg": 17.05,
        "extra_peaks": 0.40,
        "afd_error": 0.25,
    },
    "column": {
        "acc_wm": 0.8922,
        "acc_brain": 0.60,
        "peak_error_deg": 10.72,
        "extra_peaks": 0.19,
        "afd_error": 0.30,
    },
}
# Limits that the shipped model misses (docs/accuracy.md), each with SS3T-CSD's best, blurred or not.
MISSED = {("column", "acc_brain"): 0.584, ("column", "extra_peaks"): 0.22, ("column", "afd_error"): 0.465}


@pytest.fixture(scope="module", params=LIMITS)
def scored(request, data, mrtrix, tmp_path_factory):
    folder, out = data / "dmri" / request.param, tmp_path_factory.mktemp("scored")
    assert "Warning" not in run("predict", folder / "single_shell", "-o", out)
    scorer = [sys.executable, data.parent / "tools/score_fod.py", out / "wmfod.nii.gz", folder]
    return folder, out, json.loads(subprocess.check_output(scorer))


@pytest.mark.parametrize("name", LIMITS["cube"])
def test_accuracy_by_an_independent_scorer(scored, name):
    folder, _, scores = scored

    def meets(limit):
        return scores[name] >= limit if name.startswith("acc") else scores[name] <= limit

    if not meets(limit := LIMITS[folder.name][name]) and (folder.name, name) in MISSED:
        assert meets(MISSED[folder.name, name])
        pytest.xfail(f"{scores[name]} misses {limit}")
    assert meets(limit)


def test_evaluate_agrees_with_that_scorer(scored, tmp_path):
    folder, out, scores = scored
    run("evaluate", out, folder / "reference", "-o", tmp_path / "scores.json")
    ours = json.loads((tmp_path / "scores.json").read_bytes())["prediction"]["summary"]
    for name, region, measure, tolerance in [
        ("acc_wm", "wm", "acc", 1e-4),
        ("acc_brain", "brain", "acc", 1e-4),
        ("afd_error", "brain", "afd_error", 1e-4),
        ("peak_error_deg", "wm", "peak_error_deg", 0.3),
        ("extra_peaks", "wm", "extra_peaks", 0.02),
    ]:
        assert ours[region][measure]["mean"] == pytest.approx(scores[name], abs=tolerance)


@pytest.fixture(scope="module", params=["siemens-axial", "siemens-oblique", "philips"])
def head(request, data, tmp_path_factory):
    """Also gives each voxel's offset from the brain's centre. For speed, only one head is predicted whole."""
    source, out = data / "dmri" / request.param, tmp_path_factory.mktemp("head")
    scan, options = read_scan(source), []
    brain = brain_mask(scan)
    places = nib.affines.apply_affine(scan.affine, np.moveaxis(np.indices(brain.shape), 0, -1))
    offsets = places - places[brain].mean(axis=0)
    if request.param != "siemens-oblique":
        middle = brain & (abs(offsets - [0, 0, 12]) < [30, 45, 18]).all(axis=-1)
        write_image(out / "middle.nii", middle, scan.affine)
        options = ["--mask", out / "middle.nii"]
    assert "may be wrong" not in run("predict", source, *options, "-o", out)
    return source, out, offsets


def test_the_great_tracts_run_the_right_way(head):
    """Regions come from position and anisotropy alone, which no error of frame can move."""
    scan, mask = read_scan(head[0]), stored(head[1] / "mask.nii.gz") > 0
    gtab = gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)
    anisotropy = TensorModel(gtab, fit_method="OLS").fit(scan.data[mask]).fa
    x, y, z = head[2][mask].T
    fods = stored(head[1] / "wmfod.nii.gz")[mask]
    dense = (fods[:, 0] > 0.15) & (anisotropy > 0.5)
    callosum = dense & (abs(x) < 4) & (abs(y) < 45) & (z > 0)
    corticospinal = dense & (abs(abs(x) - 22) < 5) & (abs(y) < 10) & (abs(z - 8) < 12)
    for region, axis in (callosum, 0), (corticospinal, 2):
        assert region.sum() > 20
        assert (np.abs(find_peaks(fods[region])[0][:, 0]).argmax(axis=1) == axis).mean() > 0.7


def test_fibres_agree_with_mrtrix_tensors_and_tckgen_tracks_them(head, mrtrix, tmp_path):
    source, out, _ = head
    fod, mask = out / "wmfod.nii.gz", out / "mask.nii.gz"
    table = ["-fslgrad", source / "dwi.bvec", source / "dwi.bval"]
    mrtrix("dwi2tensor", source / "dwi.nii.gz", *table, "-mask", mask, tmp_path / "tensor.nii")
    mrtrix("tensor2metric", tmp_path / "tensor.nii", "-vector", tmp_path / "vector.nii")
    fods, vectors = (
        nib.as_closest_canonical(nib.load(p)).get_fdata() for p in (fod, tmp_path / "vector.nii")
    )
    anisotropy = np.linalg.norm(vectors, axis=-1)
    single = (anisotropy > 0.6) & (fods[..., 0] > 0.15)
    cosines = abs((find_peaks(fods[single])[0][:, 0] * vectors[single]).sum(axis=1)) / anisotropy[single]
    assert np.median(cosines) > np.cos(np.radians(8))

    mrtrix("tckgen", fod, tmp_path / "tracks.tck", "-seed_image", mask, "-select", 200)
    assert len(nib.streamlines.load(tmp_path / "tracks.tck").streamlines) == 200
