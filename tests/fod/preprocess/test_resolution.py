"""Upsampled scans, as SciPy and MRtrix3 make them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.preprocess.regridding import AcquiredGrid
from neurosphere.fod.preprocess.resolution import find_lattices
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import read_image, read_scan, write_image, write_scan
from neurosphere.parallel import Workers
from tests.commands import run, stored
from tests.fod.heads import centred, poses, random_walk, scan_head, table

TABLE = table()
SHAPE = (16, 18, 12)


@pytest.fixture(scope="module")
def crop():
    scan = scan_head(TABLE, affine=centred(3 * np.eye(3), SHAPE), shape=SHAPE)
    return replace(scan, mask=np.ones(SHAPE, dtype=bool))


def upsample(scan, factors, order=1, degrees=(0, 0, 0)):
    """About the centre of the image, which is tilted by ``degrees``."""
    old = np.array(scan.data.shape[:3])
    shape = np.rint(old * factors).astype(int)
    axes = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() / factors
    matrix = from_matvec(axes, (old - 1) / 2 - axes @ (shape - 1) / 2)
    volumes = [
        ndimage.affine_transform(each, matrix, output_shape=shape, order=order, mode="nearest")
        for each in np.moveaxis(scan.data, 3, 0)
    ]
    mask = None if scan.mask is None else np.ones(shape, dtype=bool)
    return replace(scan, data=np.stack(volumes, axis=-1), affine=scan.affine @ matrix, mask=mask)


def spacings(scan):
    return [each.spacing for each in find_lattices(scan)]


@pytest.mark.parametrize(
    ("factors", "order", "error"),
    [((1.2, 1.67, 3), 1, 1e-3), ((2, 2, 2), 0, 1e-3), ((1, 1, 2.4), 1, 1e-3), ((1.5, 2, 1.33), 3, 0.01)],
)
def test_interpolation_along_the_axes_is_undone(crop, factors, order, error):
    fine = upsample(crop, np.array(factors), order)
    found = AcquiredGrid(find_lattices(fine)).reduce(fine, Workers(1))
    assert np.std(found.data - crop.data) < error * crop.data.mean()
    assert_allclose(found.affine, crop.affine, atol=0.3)


@pytest.mark.parametrize("order", [1, 3])
def test_the_spacing_is_found_on_a_rotated_grid(crop, order):
    assert spacings(upsample(crop, 1.8, order, (9, -6, 12))) == pytest.approx([1.8] * 3, rel=0.05)


def test_zero_filling_is_found_in_its_plane(crop):
    data = np.abs(signal.resample(signal.resample(crop.data, 32, axis=0), 36, axis=1))
    assert spacings(replace(crop, data=data)) == pytest.approx([2, 2, 1], rel=0.15)


def test_other_repeating_or_smooth_patterns_are_no_upsampling(crop):
    interleaved = crop.data.copy()
    interleaved[:, :, ::2, 3:] *= 0.6
    clean = scan_head(TABLE, affine=crop.affine, shape=SHAPE, noise=0).data
    for data in crop.data, interleaved, clean, np.tile(crop.data[:7, :9], (5, 4, 3, 1)):
        assert find_lattices(replace(crop, data=data)) is None
    assert find_lattices(upsample(crop, 1, 1, (9, -6, 12))) is None


@pytest.mark.parametrize("name", ["cube/single_shell", "column/multi_shell", "philips-32", "xa30/AP"])
def test_real_scans_are_taken_as_they_are(data, name):
    assert find_lattices(read_scan(data / "dmri" / name)) is None


def test_only_what_was_damaged_differs_from_the_given_values(crop):
    damaged = crop.data.copy()
    damaged[:, :, 5, 7] *= 0.4
    fine, sound = upsample(replace(crop, data=damaged), 2), upsample(crop, 2)
    source = preprocess(fine)
    (outlier,) = source.findings.outliers
    assert outlier.volume == 7 and outlier.slice in (10, 11)
    found = source.to_scan().data
    assert np.abs(found - sound.data)[:, :, 9:13, 7].mean() < 0.06 * sound.data[..., 7].mean()
    found[:, :, 9:13, 7] = fine.data[:, :, 9:13, 7]
    assert_array_equal(found, fine.data)
    assert not preprocess(sound).warnings


def test_motion_is_undone_in_an_upsampled_head_without_a_mask():
    still, moved = (
        upsample(scan_head(TABLE, rigid), np.array([1, 1, 2])) for rigid in (None, poses(random_walk(16)))
    )
    source = preprocess(moved)
    assert source.resampled and source.acquired_edges == [3, 3, 3]
    before, after = (np.std((each.data - still.data)[source.masked.mask]) for each in (moved, source.scan))
    assert after < 0.6 * before


def test_a_denoised_and_upsampled_scan_gives_the_prediction_of_its_acquired_voxels(data, mrtrix, tmp_path):
    scan = read_scan(data / "dmri/column/single_shell")
    write_scan(scan := replace(scan, data=scan.data[:, :, 12:26], mask=None), native := tmp_path / "native")
    write_scan(scan, fine := tmp_path / "fine")
    mrtrix("dwidenoise", fine / "dwi.nii.gz", native / "dwi.nii.gz", "-force")
    mrtrix("mrgrid", native / "dwi.nii.gz", "regrid", "-voxel", 1.25, fine / "dwi.nii.gz", "-force")
    for folder in native, fine:
        image, affine = read_image(folder / "dwi.nii.gz")
        write_image(folder / "mask.nii.gz", np.ones(image.shape[:3], dtype=bool), affine)
        assert "Warning" not in run("predict", folder, "-o", folder / "out")
    mrtrix("mrgrid", native / "out/wmfod.nii.gz", "regrid", "-voxel", 1.25, tmp_path / "expected.nii")
    expected, found = stored(tmp_path / "expected.nii"), stored(fine / "out/wmfod.nii.gz")
    dense = expected[..., 0] > 0.1
    assert acc(found[dense], expected[dense]).mean() > 0.995
    assert found[dense, 0].mean() == pytest.approx(expected[dense, 0].mean(), rel=0.01)
    confidences = [stored(folder / "out/confidence.nii.gz").mean() for folder in (native, fine)]
    assert confidences[1] == pytest.approx(confidences[0], abs=0.005)
    assert json.loads((fine / "out/wmfod.json").read_bytes())["acquired_voxel_edges"] == [2.5] * 3
    assert "upsampled from 2.5 × 2.5 × 2.5 mm" in (fine / "out/report.html").read_text(encoding="utf-8")
