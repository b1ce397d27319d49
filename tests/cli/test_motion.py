"""Moved scans through the commands."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from nibabel.affines import apply_affine
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import affine_transform

from neurosphere.fod import CsdModel
from neurosphere.fod.options import FodOptions
from neurosphere.fod.outputs.names import PREPROCESSED_FILES
from neurosphere.fod.preprocess.findings import Action, Fault
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import Gradients, read_scan, write_scan
from neurosphere.io.records import RECORD
from tests.commands import assert_refused, invoke, names, run, stored
from tests.fod.heads import poses, random_walk, scan_head, table
from validation.bids_study import FOD, describe

WALK = random_walk(16)
COLUMNS = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


@pytest.fixture(scope="module")
def still():
    return scan_head(table())


@pytest.fixture(scope="module")
def moved():
    scan = scan_head(table(), poses(WALK))
    scan.data[:, :, 14, 9] *= 0.3
    return scan


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_preprocess_gives_the_still_scan_back(still, moved, tmp_path):
    write_scan(moved, tmp_path / "in")
    out = tmp_path / "out"
    assert "slice 14 of volume 9" in run("preprocess", tmp_path / "in", "-o", out)
    assert names(out) - {RECORD} == set(PREPROCESSED_FILES)
    clean = read_scan(out)
    before, after = (np.abs(each.data - still.data)[clean.mask].mean() for each in (moved, clean))
    assert after < 0.5 * before
    seen = np.einsum("nji,nj->ni", poses(WALK)[:, :3, :3], moved.gradients.directions)
    assert_allclose(clean.gradients.directions, seen, atol=0.02)
    found = np.array([[float(row[name]) for name in COLUMNS] for row in rows(out / "motion.tsv")])
    assert np.median(abs(found * np.repeat([1, 180 / np.pi], 3) - WALK)) < 0.3
    assert [(row["volume"], row["slice"]) for row in rows(out / "outliers.tsv")] == [("9", "14")]
    assert json.loads((out / "dwi.json").read_bytes())["quality"]["max_displacement"] > 3
    result = invoke("preprocess", out, "-o", out, "--force")
    assert (result.exit_code, "is an input" in result.output) == (1, True)


def test_a_still_scan_is_untouched(still):
    assert_array_equal(preprocess(still).to_scan().data, still.data)


def test_motion_that_is_not_corrected_is_named(moved):
    found = preprocess(moved, FodOptions(motion_correction=False))
    assert found.scan.data is moved.data
    assert "not aligned" in found.warnings[0]
    gtab = gradient_table(moved.gradients.bvals, bvecs=moved.gradients.directions)
    mask = found.masked.mask & (np.indices(moved.data.shape[:3])[2] == 20)
    with pytest.warns(UserWarning, match="correct_motion"):
        CsdModel(gtab, affine=moved.affine, frame="scanner").fit(moved.data, mask)


def test_a_few_displaced_volumes_are_left_out_if_they_are_not_corrected():
    jumps = np.zeros((16, 6))
    jumps[[4, 11], 1] = 5
    found = preprocess(scan_head(table(), poses(jumps)), FodOptions(motion_correction=False))
    assert [(each.volume, each.fault, each.action) for each in found.findings.outliers] == [
        (volume, Fault.DISPLACED, Action.LEFT_OUT) for volume in (4, 11)
    ]


def test_a_flipped_table_is_corrected_before_it_is_rotated(data):
    scan = read_scan(data / "dmri/siemens-axial")
    (pose,), centre = poses(np.array([[0, 0, 0, 0, 0, 8.0]])), np.eye(4)
    centre[:3, 3] = apply_affine(scan.affine, np.array(scan.data.shape[:3]) / 2)
    back = np.linalg.inv(centre @ pose @ np.linalg.inv(centre) @ scan.affine) @ scan.affine
    for volume in range(1, 21):
        scan.data[..., volume] = affine_transform(scan.data[..., volume], back, order=1)
    flipped = scan.gradients.directions @ pose[:3, :3].T * [1, -1, 1]
    found = preprocess(replace(scan, gradients=Gradients(flipped, scan.gradients.bvals)))
    assert "(x, -y, z)" in found.findings.table_error.change
    cosines = (found.scan.gradients.directions * scan.gradients.directions).sum(axis=1)
    assert abs(cosines[1:]).min() > np.cos(np.radians(1.5))


def test_a_scan_that_cannot_be_aligned_is_refused(still, tmp_path):
    data = still.data.copy()
    data[..., 0] = data[::-1, ::-1, ::-1, 0]
    write_scan(replace(still, data=data), tmp_path / "in")
    words = ["csd", tmp_path / "in", "--quiet"]
    assert_refused(words, tmp_path / "out", "cannot be aligned", "motion-correction")


def test_a_raw_study_is_corrected_and_its_motion_tabled(still, moved, tmp_path):
    root, out = describe(tmp_path / "raw", None), tmp_path / "out"
    folder = root / "sub-1/dwi"
    for name, scan in ("sub-1_dir-AP", moved), ("sub-1_dir-PA", still.select([0, 0])):
        write_scan(scan, folder)
        for path in folder.glob("dwi.*"):
            path.rename(folder / f"{name}_{path.name}")
    assert "only b=0 volumes: sub-1_dir-PA" in run("bids", root, out, "participant")
    assert "1 of 1 would be run" in run(
        "bids", root, out, "participant", "--dry-run", "--no-motion-correction"
    )
    stem = out / "sub-1/dwi/sub-1_dir-AP"
    assert len(rows(stem.with_name(f"{stem.name}_motion.tsv"))) == 16
    assert json.loads(stem.with_name(f"{stem.name}{FOD}.json").read_bytes())["Resampled"]
    run("bids", root, out, "group")
    (row,) = rows(out / "group/quality.tsv")
    assert 1 < float(row["mean_displacement"]) < float(row["max_displacement"])

    fa, md, b0 = (stored(f"{stem}_model-tensor_param-{name}_dwimap.nii.gz") for name in ("fa", "md", "b0"))
    core = np.s_[12:22, 15:25, 11:19]
    gtab = gradient_table(still.gradients.bvals, bvecs=still.gradients.directions)
    expected = TensorModel(gtab).fit(still.data[core])
    assert fa[core].mean() == pytest.approx(expected.fa.mean(), rel=0.1)
    assert md[core].mean() == pytest.approx(expected.md.mean(), rel=0.03)
    assert_allclose(b0, still.data[..., 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("files", "axis", "warned"),
    [
        ({}, None, False),
        ({"sub-1/dwi/sub-1_dwi.json": '{"PhaseEncodingDirection": "j-"}'}, 1, False),
        ({"sub-1/dwi/sub-1_dwi.json": '\ufeff{"PhaseEncodingAxis": "i"}'}, 0, False),
        ({"sub-1/dwi/sub-1_dwi.json": "{}", "dwi.json": '{"PhaseEncodingDirection": "k"}'}, 2, False),
        ({"acq-other_dwi.json": '{"PhaseEncodingDirection": "k"}'}, None, False),
        ({"sub-1/dwi/sub-1_dwi.json": '{"PhaseEncodingDirection": ["j"]}'}, None, True),
        ({"sub-1/dwi/sub-1_dwi.json": '{"PhaseEnc'}, None, True),
    ],
)
def test_the_phase_encoding_axis_is_read_or_inherited(still, tmp_path, files, axis, warned):
    folder = tmp_path / "sub-1/dwi"
    write_scan(replace(still, data=still.data[15:18, 15:18, 15:18]), folder)
    for path in folder.glob("dwi.*"):
        path.rename(folder / f"sub-1_{path.name}")
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    scan = read_scan(folder)
    assert (scan.phase_axis, bool(scan.warnings)) == (axis, warned)
