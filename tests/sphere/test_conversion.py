"""Agreement with dipy, healpy and torch-harmonics, through the conversions."""

import sys

import healpy
import numpy as np
import pytest
import torch
from dipy.core.sphere import Sphere
from dipy.reconst.shm import sh_to_sf

from neurosphere import sphere
from neurosphere.sphere import Grid, SphericalTransform, n_coefficients, real_harmonics
from tests.equivariance import relative_error


def noise(lmax, even=False):
    return np.random.default_rng(0).normal(size=(2, n_coefficients(lmax, even=even)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("basis", ["descoteaux07", "tournier07"])
def test_dipy_draws_the_same_function(basis, legacy, even):
    points, ours = Grid.healpix(2).points, noise(6, even)
    theirs = sphere.to_dipy(ours, basis=basis, legacy=legacy, even=even)
    values = sh_to_sf(
        theirs, Sphere(xyz=points), sh_order_max=6, basis_type=basis, legacy=legacy, full_basis=not even
    )
    assert relative_error(values, ours @ real_harmonics(points, 6, even=even).T) < 1e-12
    assert relative_error(sphere.from_dipy(theirs, basis=basis, legacy=legacy, even=even), ours) < 1e-14


@pytest.mark.parametrize("nested", [False, True])
def test_healpy_agrees_both_ways(nested):
    transform, ours = SphericalTransform(Grid.healpix(16, nested=nested), 32), noise(32)[0]
    ring_map = healpy.alm2map(sphere.to_healpy(ours), 16)
    image = healpy.reorder(ring_map, r2n=True) if nested else ring_map
    assert relative_error(transform.synthesis(torch.from_numpy(ours)), image) < 1e-11
    theirs = sphere.from_healpy(healpy.map2alm(ring_map, lmax=32, iter=20))
    assert relative_error(transform.analysis(torch.from_numpy(image)), theirs) < 1e-10


def test_power_spectrum_is_healpys():
    ours = noise(10)[0]
    expected = healpy.alm2cl(sphere.to_healpy(ours)) * (2 * np.arange(11) + 1)
    np.testing.assert_allclose(sphere.power_spectrum(ours), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="torch-harmonics is built for Linux only")
@pytest.mark.parametrize(
    ("kind", "grid", "lmax"),
    [("legendre-gauss", Grid.gauss(40), 39), ("equiangular", Grid.equiangular(41), 20)],
)
def test_torch_harmonics_agrees_both_ways(kind, grid, lmax):
    pytest.importorskip("torch_harmonics")
    from torch_harmonics import InverseRealSHT, RealSHT

    options = {"lmax": lmax + 1, "mmax": lmax + 1, "grid": kind}
    transform, ours = SphericalTransform(grid, lmax), torch.from_numpy(noise(lmax))
    images = InverseRealSHT(*grid.shape, **options)(sphere.to_torch_harmonics(ours))
    assert relative_error(transform.synthesis(ours), images.flatten(-2)) < 1e-9
    theirs = sphere.from_torch_harmonics(RealSHT(*grid.shape, **options)(images))
    assert relative_error(transform.analysis(images.flatten(-2)), theirs) < 1e-9


@pytest.mark.parametrize("library", ["dipy", "healpy", "torch_harmonics"])
def test_tensors_keep_their_precision_and_gradients(library):
    there, back = getattr(sphere, f"to_{library}"), getattr(sphere, f"from_{library}")
    tensor = torch.randn(2, 45 if library == "dipy" else 49, requires_grad=True)
    assert relative_error(there(tensor), there(tensor.detach().numpy())) < 1e-6
    restored = back(there(tensor))
    torch.testing.assert_close(restored, tensor)
    torch.testing.assert_close(torch.autograd.grad(restored.sum(), tensor)[0], torch.ones_like(tensor))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sphere.to_dipy(np.ones(45), basis="mrtrix"), ValueError, "'tournier07', received 'mrtrix'"),
        (lambda: sphere.to_healpy(np.ones(45)), ValueError, "36 or 49, received 45"),
        (lambda: sphere.to_healpy(1.0), ValueError, "received a scalar"),
        (lambda: sphere.from_healpy(np.ones(6)), TypeError, "complex alm, received float64"),
        (lambda: sphere.from_healpy(np.ones(7, complex)), ValueError, r"received \(7,\)"),
        (lambda: sphere.from_torch_harmonics(np.ones((4, 5), complex)), ValueError, r"received \(4, 5\)"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
