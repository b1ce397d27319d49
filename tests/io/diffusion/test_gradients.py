"""Gradients reach scanner axes as MRtrix3 brings them there, and group into its shells."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io import Gradients, read_on_grid, read_scan, write_scan

STRIDES = ["1,2,3,4", "-1,2,3,4", "-1,-2,3,4", "2,1,3,4", "3,-1,2,4", "-2,-3,-1,4"]


def fslgrad(folder):
    return "-fslgrad", folder / "dwi.bvec", folder / "dwi.bval"


def mrtrix_table(mrtrix, image, *options):
    return np.loadtxt(mrtrix("mrinfo", image, *options, "-dwgrad").splitlines())


def test_fsl_flips_x_only_in_a_right_handed_image(subject):
    for x_step in (2.0, -2.0):
        subject.affine = np.diag([x_step, 2, 2, 1])
        assert_allclose(read_scan(subject.save()).gradients.directions, subject.bvecs * [-1, 1, 1])


def test_all_48_oblique_storage_orders_agree_with_mrinfo(subject, mrtrix):
    original = subject.affine.copy()
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        subject.affine[:3, :3] = original[:3, order] * signs
        folder = subject.save()
        expected = mrtrix_table(mrtrix, folder / "dwi.nii.gz", *fslgrad(folder))
        assert_allclose(read_scan(folder).gradients.directions, expected[:, :3], atol=1e-5)


@pytest.mark.parametrize("strides", STRIDES)
@pytest.mark.parametrize("name", ["dwi.nii.gz", "dwi.mif"])
def test_a_scan_restored_by_mrconvert_is_the_same_scan(subject, tmp_path, mrtrix, name, strides):
    original = read_scan(subject.folder)
    bvec, bval, grad = (tmp_path / f"exported.{suffix}" for suffix in ("bvec", "bval", "txt"))
    source = subject.folder / "dwi.nii.gz", *fslgrad(subject.folder)
    mrtrix("mrconvert", *source, tmp_path / name, "-strides", strides, "-export_grad_fsl", bvec, bval)
    mrtrix("mrinfo", *source, "-export_grad_mrtrix", grad)
    for files in ({}, {"bval": bval, "bvec": bvec}, {"grad": grad}):
        scan = read_scan(tmp_path / name, **files)
        assert_allclose(scan.gradients.directions, original.gradients.directions, atol=1e-5)
    assert_array_equal(read_on_grid(tmp_path / name, subject.data.shape, subject.affine), subject.data)


@pytest.mark.parametrize("x_sign", [1, -1])
def test_mrtrix_reads_a_written_scan(subject, tmp_path, mrtrix, x_sign):
    subject.affine[:, 0] *= x_sign
    subject.save_image("mask.nii.gz", np.uint8(subject.data[..., 0] > 1000))
    scan = read_scan(subject.save())
    write_scan(scan, folder := tmp_path / "written")
    table = mrtrix_table(mrtrix, folder / "dwi.nii.gz", *fslgrad(folder))
    assert_allclose(table[:, :3], scan.gradients.directions, atol=1e-5)
    assert_allclose(table[:, 3], subject.bvals, atol=0.01)
    assert_array_equal(nib.load(folder / "dwi.nii.gz").dataobj, subject.data)
    assert_array_equal(nib.load(folder / "mask.nii.gz").dataobj, subject.data[..., 0] > 1000)


@pytest.mark.parametrize(
    "case", ["cube/multi_shell", "column/multi_shell", "siemens-axial", "siemens-oblique", "philips"]
)
def test_real_scans_agree_with_mrinfo(data, mrtrix, case):
    folder = data / "dmri" / case
    scan, source = read_scan(folder), (folder / "dwi.nii.gz", *fslgrad(folder))
    table = mrtrix_table(mrtrix, *source)
    weighted = table[:, 3] > 10
    assert_allclose(scan.gradients.directions[weighted], table[weighted, :3], atol=1e-5)
    shells = [",".join(map(str, shell.volumes)) for shell in scan.gradients.shells]
    assert shells == mrtrix("mrinfo", *source, "-shell_indices").split()
    assert not scan.warnings


def test_jittered_shells_are_found_in_any_order():
    rng = np.random.default_rng(2)
    for _ in range(30):
        nominal = rng.permutation(np.repeat([0, 300, 1000, 1250, 3000], rng.integers(3, 20, 5)))
        bvals = np.abs(nominal + rng.uniform(-35, 35, len(nominal)))
        shells = Gradients.from_table(rng.normal(size=(len(bvals), 3)), bvals).shells
        assert shells[0].bval == 0
        for shell, bval in zip(shells, np.unique(nominal), strict=True):
            assert_array_equal(shell.volumes, np.flatnonzero(nominal == bval))


def test_repeated_and_opposite_directions_count_once():
    vectors = [[0, 0, 0], [1, 0, 0], [-1, 0, 0], [1, 0.01, 0], [0, 1, 0], [0, 0, 1]]
    gradients = Gradients.from_table(vectors, [0] + 5 * [1000])
    assert gradients.count_directions(gradients.shells[1]) == 3
