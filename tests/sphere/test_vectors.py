"""The vector transform, against autograd and torch-harmonics."""

import numpy as np
import pytest
import torch

from neurosphere.nn import spherical_gradient
from neurosphere.sphere import Grid, VectorTransform, degrees, from_torch_harmonics, to_torch_harmonics
from neurosphere.sphere.harmonics import list_harmonics
from tests.equivariance import TOLERANCES, relative_error
from tests.sphere.devices import assert_same_on, on_other_devices

CASES = [
    (Grid.gauss(16), 15),
    (Grid.gauss(6, 11), 4),
    (Grid.equiangular(17), 14),
    (Grid.equiangular(8, kind="driscoll-healy"), 5),
    (Grid.healpix(8, nested=True), 15),
    (Grid.icosahedral(2), 7),
]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("grid", "lmax"), CASES, ids=str)
def test_analysis_undoes_synthesis_up_to_the_highest_degree_allowed(grid, lmax, dtype):
    transform = VectorTransform(grid, lmax)
    coefficients = torch.randn(3, 2, transform.n_coefficients, dtype=dtype) * torch.tensor(degrees(lmax) > 0)
    assert relative_error(transform(transform.synthesis(coefficients)), coefficients) < TOLERANCES[dtype]
    with pytest.raises(ValueError, match=f"at most {lmax} for vectors"):
        VectorTransform(grid, lmax + 1)


def test_the_gradient_is_that_of_autograd_at_the_poles_too():
    grid, coefficients = Grid.equiangular(9, 16), torch.randn(25).double()
    slopes = spherical_gradient(
        lambda u: torch.stack(list_harmonics(*u.unbind(-1), 4), -1) @ coefficients, torch.tensor(grid.points)
    )
    longitudes = np.tile(np.arange(16) * np.pi / 8, 9)
    east = np.column_stack([-np.sin(longitudes), np.cos(longitudes), 0 * longitudes])
    expected = (slopes.detach().numpy() * [east, np.cross(grid.points, east)]).sum(-1)
    assert relative_error(VectorTransform(grid, 4).gradient(coefficients), expected) < 1e-12


@pytest.mark.parametrize(
    ("grid", "kind", "lmax"),
    [(Grid.gauss(16), "legendre-gauss", 15), (Grid.equiangular(33, 64), "equiangular", 14)],
    ids=str,
)
def test_both_directions_agree_with_torch_harmonics(grid, kind, lmax):
    library = pytest.importorskip("torch_harmonics")
    options, ours = {"lmax": lmax + 1, "mmax": lmax + 1, "grid": kind}, VectorTransform(grid, lmax)
    # Theirs has southward and eastward components, and the coefficients of two potentials, scaled in float32.
    factors = torch.tensor(degrees(lmax) * (degrees(lmax) + 1.0)) * torch.tensor([[-1], [1]])
    winds = torch.randn(3, 2, *grid.shape).double()
    theirs = library.RealVectorSHT(*grid.shape, **options)(torch.stack([-winds[:, 1], winds[:, 0]], 1))
    coefficients = ours.analysis(winds)
    assert relative_error(coefficients, from_torch_harmonics(theirs) * factors) < 1e-6
    south, east = library.InverseRealVectorSHT(*grid.shape, **options)(
        to_torch_harmonics((coefficients / factors).nan_to_num(0, 0, 0))
    ).unbind(1)
    assert relative_error(ours.synthesis(coefficients), torch.stack([east, -south], 1).flatten(-2)) < 1e-6


@on_other_devices
def test_follows_the_device(device):
    transform = VectorTransform(Grid.gauss(4), 3)
    assert_same_on(device, transform.analysis, torch.randn(2, 32))
    assert_same_on(device, transform.gradient, torch.randn(16))
