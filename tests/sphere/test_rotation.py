"""Wigner-D matrices, against turning the points themselves."""

import healpy
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from neurosphere.sphere import Grid, from_healpy, n_coefficients, real_harmonics, rotate, to_healpy, wigner_d
from tests.equivariance import relative_error

POINTS = Grid.from_points(np.random.default_rng(0).normal(size=(6, 3))).points
GENERAL = Rotation.random(rng=0).as_matrix()
MATRICES = {
    "general": GENERAL,
    "mirror": -GENERAL,
    "identity": np.eye(3),
    "about z": Rotation.from_euler("z", 1.0).as_matrix(),
    "nearly about z": Rotation.from_euler("zyz", [1.0, 1e-9, 2.0]).as_matrix(),
    "upside down": Rotation.from_euler("zyz", [1.0, np.pi, 0.3]).as_matrix(),
}


@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_a_peak_moves_with_the_rotation(matrix, even):
    turned = rotate(real_harmonics(POINTS, 9, even=even), matrix, even=even)
    assert relative_error(turned, real_harmonics(POINTS @ matrix.T, 9, even=even)) < 1e-12


def test_stable_at_degree_256():
    first, second = Rotation.random(2, rng=1)
    matrix = wigner_d(first, 256)
    before, after = real_harmonics([POINTS, first.apply(POINTS)], 256)[..., -513:]
    assert relative_error(before @ matrix.T, after) < 1e-11
    assert relative_error(matrix @ matrix.T, np.eye(513)) < 1e-11
    assert relative_error(matrix @ wigner_d(second, 256), wigner_d(first * second, 256)) < 1e-11


def test_agrees_with_healpy():
    coefficients = np.random.default_rng(0).normal(size=n_coefficients(40))
    alm = to_healpy(coefficients)
    healpy.rotate_alm(alm, matrix=GENERAL)
    assert relative_error(rotate(coefficients, GENERAL), from_healpy(alm)) < 1e-11


def test_rotations_broadcast():
    matrices, coefficients = Rotation.random(3, rng=0).as_matrix(), torch.randn(2, 1, 16)
    turned = rotate(coefficients, torch.from_numpy(matrices))
    assert (turned.shape, turned.dtype) == ((2, 3, 16), torch.float32)
    assert relative_error(turned[1, 2], rotate(coefficients[1, 0], matrices[2])) < 1e-6
    assert relative_error(wigner_d(matrices, 3)[2], wigner_d(matrices[2], 3)) < 1e-14


def test_gradcheck():
    coefficients = torch.randn(16, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda c: rotate(c, GENERAL), coefficients)


@pytest.mark.parametrize(
    ("rotation", "message"),
    [
        (np.eye(4), r"\(\.\.\., 3, 3\), received \(4, 4\)"),
        (2 * np.eye(3), "orthogonal matrix, received"),
        (np.full((3, 3), np.nan), "orthogonal matrix, received"),
        (Rotation.random(3, rng=0), r"batch shape \(2,\), received \(3, 3, 3\)"),
    ],
)
def test_bad_rotations_are_refused(rotation, message):
    with pytest.raises(ValueError, match=message):
        rotate(np.ones((2, 9)), rotation)
