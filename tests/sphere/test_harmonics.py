"""The basis, against scipy and known truth."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import sph_harm_y

from neurosphere.sphere import (
    Grid,
    degrees,
    infer_lmax,
    laplacian,
    n_coefficients,
    orders,
    power_spectrum,
    real_harmonics,
)

POINTS = Grid.from_points(
    np.vstack([np.random.default_rng(0).normal(size=(20, 3)), np.eye(3), -np.eye(3)])
).points


@pytest.mark.parametrize(("lmax", "even"), [(0, False), (9, False), (9, True), (100, False)])
def test_agrees_with_scipy(lmax, even):
    x, y, z = POINTS.T[..., None]
    m = orders(lmax, even=even)
    harmonics = sph_harm_y(degrees(lmax, even=even), abs(m), np.arccos(z), np.arctan2(y, x))
    expected = np.where(m < 0, harmonics.imag, harmonics.real) * np.where(m == 0, 1, np.sqrt(2))
    np.testing.assert_allclose(real_harmonics(POINTS, lmax, even=even), expected, atol=1e-11)


def test_addition_theorem_holds_at_degree_256():
    expected = (2 * np.arange(257) + 1) / (4 * np.pi)
    np.testing.assert_allclose(power_spectrum(real_harmonics(POINTS, 256)) / expected, 1, rtol=1e-10)


@pytest.mark.parametrize("even", [False, True])
def test_coefficients_lie_where_the_convention_says(even):
    degree, order = degrees(12, even=even), orders(12, even=even)
    index = degree * (degree + 1) // (2 if even else 1) + order
    assert list(index) == list(range(n_coefficients(12, even=even)))


@pytest.mark.parametrize("even", [False, True])
def test_only_whole_degrees_have_an_lmax(even):
    counts = {n_coefficients(lmax, even=even): lmax for lmax in range(0, 21, 2 if even else 1)}
    for count in range(max(counts)):
        if count in counts:
            assert infer_lmax(count, even=even) == counts[count]
        else:
            with pytest.raises(ValueError, match=f"Expected whole degrees.*received {count}"):
                infer_lmax(count, even=even)


@pytest.mark.parametrize(
    ("points", "lmax", "error", "message"),
    [
        (POINTS, -1, ValueError, "at least 0, received -1"),
        (POINTS, 2.0, TypeError, "integer for lmax, received 2.0"),
        (POINTS, True, TypeError, "received True"),
        (POINTS.T, 2, ValueError, r"\(\.\.\., 3\), received \(3, 26\)"),
    ],
)
def test_bad_input_is_refused(points, lmax, error, message):
    with pytest.raises(error, match=message):
        real_harmonics(points, lmax)


def test_power_sums_to_the_integral_of_the_square():
    grid, coefficients = Grid.gauss(9), np.random.default_rng(0).normal(size=(2, 45))
    values = coefficients @ real_harmonics(grid.points, 8, even=True).T
    np.testing.assert_allclose(power_spectrum(coefficients, even=True).sum(-1), values**2 @ grid.weights)


def test_laplacian_of_z_squared():
    grid = Grid.gauss(4)
    basis, z = real_harmonics(grid.points, 2), grid.points[:, 2]
    np.testing.assert_allclose(basis @ laplacian((z**2 * grid.weights) @ basis), 2 - 6 * z**2)


def test_what_needs_only_numpy_does_not_import_torch():
    program = (
        "import sys, neurosphere.sphere.harmonics;"
        "from neurosphere.sphere import Grid, MeshResampler, power_spectrum, rotate, to_dipy;"
        "from neurosphere.diagnostics import FrequencyMonitor, relu_coefficients;"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
