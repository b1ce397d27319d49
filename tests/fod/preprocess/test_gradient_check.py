"""The check of the gradient table, on real scans whose tables are right."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from neurosphere.fod.options import FodOptions
from neurosphere.fod.preprocess.gradient_check import check_table, signal_shapes
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import Gradients, read_scan
from neurosphere.io.diffusion.gradient_files import bvec_to_scanner

MISTAKES = {
    "-x, y, z": np.diag([-1.0, 1, 1]),
    "x, -y, z": np.diag([1.0, -1, 1]),
    "x, y, -z": np.diag([1.0, 1, -1]),
    "y, x, z": np.eye(3)[[1, 0, 2]],
    "x, z, y": np.eye(3)[[0, 2, 1]],
}


@pytest.fixture(scope="module")
def scans(data):
    names = "siemens-oblique", "cube/single_shell", "column/single_shell"
    return {name.partition("/")[0]: preprocess(read_scan(data / "dmri" / name)).masked for name in names}


def with_table(scan, matrix):
    return replace(scan, gradients=Gradients(scan.gradients.directions @ matrix.T, scan.gradients.bvals))


def check(scan):
    return check_table(signal_shapes(scan), scan.mask, scan.affine, correct=True)


@pytest.mark.parametrize("name", ["siemens-oblique", "cube", "column"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_bvecs_is_named_and_undone(scans, name, mistake):
    frame = polar(bvec_to_scanner(scans[name].affine))[0]
    matrix = frame @ MISTAKES[mistake] @ frame.T
    error = check(with_table(scans[name], matrix))
    assert f"({mistake}) in a .bvec file" in error.change
    assert error.corrected
    assert_allclose(abs(np.trace(error.matrix @ matrix)), 3)


@pytest.mark.parametrize("rotation", [(20, 0, 0), (0, -20, 0), (0, 0, 20), (30, 40, -10)])
def test_a_rotation_is_undone_in_a_head_and_left_in_a_crop(scans, rotation):
    matrix = Rotation.from_rotvec(rotation, degrees=True).as_matrix()
    error = check(with_table(scans["siemens-oblique"], matrix))
    assert error.corrected
    assert abs(np.trace(error.matrix @ matrix)) > 1 + 2 * np.cos(np.radians(3))
    error = check(with_table(scans["cube"], matrix))
    assert not (error and error.corrected)


def test_no_crop_of_a_sound_head_is_corrected(scans):
    scan, rng = scans["siemens-oblique"], np.random.default_rng(0)
    grid = np.moveaxis(np.indices(scan.mask.shape), 0, -1)
    for centre in rng.choice(np.argwhere(scan.mask), 20):
        error = check(scan.within((abs(grid - centre) <= rng.integers(3, 11, 3)).all(axis=-1)))
        assert not (error and error.corrected)


def test_a_single_slice_cannot_tell_which_axis_is_flipped(scans):
    scan = scans["siemens-oblique"]
    frame = polar(bvec_to_scanner(scan.affine))[0]
    one = scan.within(np.indices(scan.mask.shape)[2] == 18)
    for mistake in "-x, y, z", "x, -y, z":
        error = check(with_table(one, frame @ MISTAKES[mistake] @ frame.T))
        assert not (error and error.corrected)


def test_a_rule_that_is_given_is_obeyed(data):
    scan = with_table(read_scan(data / "dmri/column/single_shell"), MISTAKES["x, -y, z"])
    found = preprocess(scan, FodOptions(bvec_rule="fsl"))
    assert_allclose(found.masked.gradients.directions, scan.gradients.directions)
    assert "used as given" in found.warnings[0]
