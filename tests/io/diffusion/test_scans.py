"""Scans as labs have them give the clean scan, and faulty ones a line that names the file and the cause."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io import read_scan


def assert_same(scan, clean, warning=None):
    assert_array_equal(scan.data, clean.data)
    assert_allclose(scan.gradients.directions, clean.gradients.directions, atol=1e-12)
    assert [shell.bval for shell in scan.gradients.shells] == [0, 1000]
    assert len(scan.warnings) == bool(warning)
    assert all(warning in text for text in scan.warnings)


@pytest.mark.parametrize("bval", [0.001, 5, 15, 60])
@pytest.mark.parametrize("vector", [[0, 0, 0], [0.6, 0, 0.8], [np.nan] * 3])
def test_b0_may_be_written_loosely_and_lie_anywhere(subject, bval, vector):
    subject.keep(np.roll(np.arange(13), 5))
    clean = read_scan(subject.save())
    subject.bvals[5], subject.bvecs[5] = bval, vector
    assert_same(read_scan(subject.save()), clean)


def test_vectors_are_normalised_and_b_is_kept(subject):
    clean = read_scan(subject.folder)
    subject.bvecs *= 0.7
    assert_same(read_scan(subject.save()), clean, "normalised")


def test_a_trace_volume_is_left_out(subject):
    clean = read_scan(subject.folder)
    subject.append(subject.data[..., 1:].mean(axis=-1), 1000, [0, 0, 0])
    assert_same(read_scan(subject.save()), clean, "derived trace")


def test_a_bright_volume_with_a_zero_vector_is_b0(subject):
    clean = read_scan(subject.folder)
    subject.bvals[0] = 1000
    assert_same(read_scan(subject.save()), clean, "Read as b=0")


def test_volumes_are_judged_where_a_large_scan_has_signal(subject):
    data = np.zeros((100, 100, 20, 13), dtype=np.float32)
    data[:, :, 1] = subject.data[0, 0, 0]
    subject.data, subject.bvals[0] = data, 1000
    assert read_scan(subject.save()).gradients.shells[0].volumes.tolist() == [0]


def test_a_stray_volume_is_left_out(subject):
    clean = read_scan(subject.folder)
    subject.append(subject.data[..., 1] / 2, 2000, [1, 0, 0])
    subject.keep(np.r_[0:4, 13, 4:13])
    assert_same(read_scan(subject.save()), clean, "volume 4 ")


def test_a_gap_gets_the_mean_of_its_shell(subject):
    subject.data[1, 2, 3, 4], subject.data[0, 0, 0] = np.inf, np.nan
    scan = read_scan(subject.save())
    assert scan.data[1, 2, 3, 4] == pytest.approx(np.delete(subject.data[1, 2, 3], [0, 4]).mean())
    assert not scan.data[0, 0, 0].any()
    assert "NaN or infinite" in scan.warnings[0]


def test_a_table_out_of_order_is_warned_of(subject):
    subject.data = np.roll(subject.data, 1, axis=-1)
    assert "order of the volumes" in read_scan(subject.save()).warnings[0]


def test_a_blank_volume_is_warned_of(subject):
    subject.data[..., 12] = 0
    assert "no signal in 1 of the 12 volumes" in read_scan(subject.save()).warnings[0]


def test_one_of_several_shells_must_be_chosen(subject, refused):
    clean = read_scan(subject.folder)
    for volume in range(1, 8):
        subject.append(subject.data[..., volume] / 2, 2000, subject.bvecs[volume])
    scan = read_scan(subject.save())
    refused(scan.single_shell, "dwi.nii.gz", "b=1000 (12 volumes), b=2000 (7 volumes)", setting="shell")
    refused(lambda: scan.single_shell(1500), "dwi.nii.gz", "no shell at b=1500")
    assert_same(scan.single_shell(990), clean)
    few = scan.select(np.arange(17))
    assert_same(few.single_shell(), clean, "too few directions: b=2000")
    refused(lambda: few.single_shell(2000), "dwi.nii.gz", "too few directions at b=2000")


@pytest.mark.parametrize(
    ("volumes", "file", "cause"),
    [
        (np.arange(1, 13), "dwi.bval", "no b=0 volume"),
        ([0, 0], "dwi.bval", "no diffusion-weighted volume"),
        (np.arange(6), "dwi.nii.gz", "too few directions at b=1000 (5 distinct)"),
        ([0, *[1, 2, 3] * 4], "dwi.nii.gz", "(3 distinct)"),
        ([0], "dwi.nii.gz", "single volume"),
    ],
)
def test_too_little_data_is_refused(subject, refused, volumes, file, cause):
    subject.keep(volumes)
    refused(lambda: read_scan(subject.save()), file, cause)


@pytest.mark.parametrize(
    ("field", "change", "file", "cause"),
    [
        ("data", lambda data: data[..., :-1], "dwi.nii.gz", "has 12 volumes but"),
        ("data", np.zeros_like, "dwi.nii.gz", "no signal at b=0"),
        ("bvals", lambda bvals: bvals[:-1], "dwi.bval", "has 12 values"),
        ("bvals", lambda bvals: bvals / 1000, "dwi.bval", "s/mm²"),
        ("bvals", lambda bvals: bvals * 1e6, "dwi.bval", "s/mm²"),
        ("bvals", np.negative, "dwi.bval", "b-value of -1000"),
        ("bvecs", lambda bvecs: bvecs[:, :2], "dwi.bvec", "3 rows or 3 columns"),
        ("bvecs", np.zeros_like, "dwi.bvec", "zero or NaN vector"),
        ("bvecs", lambda bvecs: np.vstack([bvecs[:-1], [np.nan] * 3]), "dwi.bvec", "volume 12"),
        ("bvecs", lambda bvecs: np.vstack([bvecs[:7], 0.7 * bvecs[7:]]), "dwi.bvec", "several shells"),
        ("bvecs", lambda bvecs: bvecs * [1, 1, 0], "dwi.nii.gz", "in one plane"),
    ],
)
def test_mismatched_files_are_refused(subject, refused, field, change, file, cause):
    setattr(subject, field, change(getattr(subject, field)))
    refused(lambda: read_scan(subject.save()), file, cause)


def test_confused_gradient_options_are_refused(subject, tmp_path, refused):
    bval, bvec, grad = subject.folder / "dwi.bval", subject.folder / "dwi.bvec", tmp_path / "table.txt"
    np.savetxt(grad, np.column_stack([subject.bvals, subject.bvecs]))
    refused(lambda: read_scan(subject.folder, bval=bvec, bvec=bval), bvec, "swapped")
    refused(lambda: read_scan(subject.folder, grad=bvec), bvec, "x y z b")
    refused(lambda: read_scan(subject.folder, grad=grad), grad, "b-values first")
    refused(lambda: read_scan(subject.folder, grad=grad, bval=bval), "two gradient tables")


def test_a_mask_beside_the_signal_is_refused(subject, refused):
    subject.data[0] = 0
    subject.save_image("mask.nii.gz", np.uint8(subject.data[..., 0] == 0))
    refused(lambda: read_scan(subject.save()), "no signal", "mask.nii.gz")


def test_reading_loads_no_heavy_library():
    code = "import sys, neurosphere.io; print(*{'torch', 'matplotlib', 'numba', 'dipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_all_three_counts_are_given(subject, refused):
    subject.bvals, subject.bvecs = subject.bvals[:12], subject.bvecs[:11]
    refused(lambda: read_scan(subject.save()), "13 volumes", "12 values", "11 vectors")


def test_b0_labelled_100_needs_the_threshold_and_is_then_zero(subject, refused):
    clean = read_scan(subject.folder)
    subject.bvals[0], subject.bvecs[0] = 100, [1, 0, 0]
    for threshold in None, 90:
        refused(
            lambda threshold=threshold: read_scan(subject.save(), b0_threshold=threshold),
            f"lowest b is 100, above the b=0 threshold of {threshold or 80}",
            setting="b0_threshold",
        )
    scan = read_scan(subject.folder, b0_threshold=100)
    assert_same(scan, clean)
    assert_array_equal(scan.gradients.bvals, clean.gradients.bvals)


def test_a_lowered_threshold_keeps_weak_weighting_out_of_b0(subject, refused):
    clean = read_scan(subject.folder)
    assert_same(read_scan(subject.folder, b0_threshold=0), clean)
    subject.append(0.9 * subject.data[..., 0], 50, [1, 0, 0])
    assert_same(read_scan(subject.save(), b0_threshold=10), clean, "b of up to 50")
    subject.bvals[0] = 20
    refused(lambda: read_scan(subject.save(), b0_threshold=10), "lowest b is 20", setting="b0_threshold")


def test_a_threshold_that_takes_in_a_shell_is_warned_of(subject):
    subject.append(0.7 * subject.data[..., 0], 300, [1, 0, 0])
    assert "real diffusion weighting" in read_scan(subject.save(), b0_threshold=500).warnings[0]


@pytest.mark.parametrize("threshold", [-1, 1000, np.nan, np.inf])
def test_a_senseless_threshold_is_refused(subject, refused, threshold):
    refused(
        lambda: read_scan(subject.folder, b0_threshold=threshold), "expected a b=0", setting="b0_threshold"
    )
