"""Intensity normalisation, against a known field and beside MRtrix3's mtnormalise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.fod.csd.deconvolve import ss3t_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.normalise import bias_field, shows_bias
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.io import read_on_grid, read_scan, write_image

PURE = 1 / np.sqrt(4 * np.pi)


def brain():
    """Positions in mm within an ellipsoid, tissue amounts that vary from its centre outwards, and a field."""
    positions = np.mgrid[-70:71:5, -90:91:5, -60:61:5].reshape(3, -1).T.astype(float)
    radius = np.linalg.norm(positions / [70, 90, 60], axis=1)
    positions, radius = positions[radius < 1], radius[radius < 1]
    shares = np.random.default_rng(0).gamma(
        np.column_stack([2.1 - 2 * radius, 0.1 + radius, 0.3 + 0 * radius])
    )
    x, y, z = positions.T / 80
    field = 2.5 * np.exp(0.3 * x - 0.2 * y * z + 0.25 * z**2 + 0.15 * y**3)
    return positions, PURE * shares / shares.sum(axis=1, keepdims=True), field


def test_a_known_field_is_found_though_tissues_are_out_of_balance():
    positions, amounts, field = brain()
    assert_allclose(bias_field(amounts * [1.25, 1, 0.8] * field[:, None], positions), field, rtol=0.01)


def test_lesions_and_empty_voxels_do_not_pull_the_field():
    positions, amounts, field = brain()
    amounts *= np.random.default_rng(1).normal(1, 0.03, (len(amounts), 1))
    amounts[np.linalg.norm(positions - [30, 20, 10], axis=1) < 20] *= 0.3
    amounts[::17] = 0
    assert_allclose(bias_field(amounts * field[:, None], positions), field, rtol=0.02)


def test_an_absent_tissue_is_harmless():
    positions, amounts, field = brain()
    amounts = np.column_stack([amounts[:, 0], np.zeros(len(amounts)), amounts[:, 1:].sum(axis=1)])
    assert_allclose(bias_field(amounts * field[:, None], positions), field, rtol=0.01)


def test_the_field_turns_with_the_head():
    positions, amounts, field = brain()
    amounts *= field[:, None] * np.random.default_rng(1).normal(1, 0.05, (len(amounts), 1))
    moved = Rotation.random(rng=0).apply(positions) + 100
    assert_allclose(bias_field(amounts, moved), bias_field(amounts, positions), rtol=1e-4)


def test_a_single_slice_gets_a_field_within_its_plane():
    positions, amounts, _ = brain()
    positions, amounts = positions[positions[:, 2] == 0], amounts[positions[:, 2] == 0]
    field = np.exp(positions[:, 0] / 200 + (positions[:, 1] / 150) ** 2)
    assert_allclose(bias_field(amounts * field[:, None], positions), field, rtol=0.01)


@pytest.mark.parametrize("radius", [1, 16])
def test_a_small_crop_gets_one_factor(radius):
    positions, amounts, field = brain()
    crop = np.abs(positions).max(axis=1) < radius
    found = bias_field((amounts * field[:, None])[crop], positions[crop])
    assert np.ptp(found) == 0
    assert_allclose(found[0], 2.5, rtol=0.03)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_ramp_across_or_through_a_slab_is_found(axis):
    positions, amounts, field = brain()
    slab = abs(positions[:, 2]) < 11
    positions, amounts = positions[slab] * [1, 1, 0.5], amounts[slab]
    field = field[slab] * np.exp(0.4 * positions[:, axis] / np.ptp(positions[:, axis]))
    assert_allclose(bias_field(amounts * field[:, None], positions), field, rtol=0.01)


def test_only_a_head_or_a_slab_shows_its_bias(data):
    head = read_scan(data / "dmri/siemens-axial")
    mask, mouse = brain_mask(head), np.diag([0.15, 0.15, 0.15, 1])
    assert [shows_bias(mask[:, :, 16:stop], head.affine) for stop in (17, 21, 36)] == [False, True, True]
    assert shows_bias(mask.repeat(2, 0).repeat(2, 1), mouse)
    for name in "cube", "column", "slices":
        crop = read_scan(data / "dmri" / name / "single_shell")
        assert not shows_bias(crop.mask, crop.affine)


def test_without_tissue_nothing_is_scaled():
    assert_array_equal(bias_field(np.zeros((4, 3)), np.eye(4, 3)), np.ones(4))


def test_a_real_head_agrees_with_mtnormalise(data, mrtrix, tmp_path):
    scan = read_scan(data / "dmri" / "siemens-axial")
    mask = brain_mask(scan)
    responses, _ = estimate_responses(scan, mask)
    mask[1::2] = mask[:, 1::2] = False  # a quarter of the voxels is ample for a smooth field
    amounts = ss3t_csd(scan.data[mask], scan.gradients, responses).amounts
    volume, arguments = np.zeros(mask.shape), []
    for tissue, amount in enumerate(amounts.T):
        volume[mask] = amount
        arguments += [tmp_path / f"{tissue}.nii", tmp_path / f"{tissue}-normalised.nii"]
        write_image(arguments[-2], volume, scan.affine)
    write_image(tmp_path / "mask.nii", mask, scan.affine)
    options = ["-mask", tmp_path / "mask.nii", "-check_norm", tmp_path / "field.nii", "-nthreads", 0]
    mrtrix("mtnormalise", *arguments, *options)
    expected = read_on_grid(tmp_path / "field.nii", mask.shape, scan.affine)[mask]
    assert expected.max() > 1.5 * expected.min()
    assert_allclose(bias_field(amounts, np.argwhere(mask) @ scan.affine[:3, :3].T), expected, rtol=0.02)
