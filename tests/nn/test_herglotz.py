"""The encoding, and what the Herglotz-NET paper claims of it."""

import math

import numpy as np
import pytest
import torch
from scipy.special import factorial, factorial2

from neurosphere.nn import HerglotzEncoding, HerglotzNet, SphericalSiren
from neurosphere.sphere import Grid, SphericalTransform, power_spectrum
from tests.equivariance import relative_error

TRANSFORM = SphericalTransform(Grid.gauss(48), 47)
POINTS = torch.from_numpy(TRANSFORM.grid.points)


def power(values):
    """The power in each degree of real or complex functions, given as (n_points, n_functions)."""
    parts = torch.view_as_real(values.detach().to(torch.complex128)).permute(2, 1, 0)
    return power_spectrum(TRANSFORM(parts)).sum(0).numpy()


def atoms(encoding, points):
    return torch.complex(*encoding(points).chunk(2, dim=-1))


def test_atoms_follow_equation_4():
    encoding = HerglotzEncoding(5, omega0=3)
    encoding.bias.data.normal_(std=0.1)
    a, w, b = (torch.complex(*p.unbind(1)) for p in (encoding.vectors, encoding.weight, encoding.bias))
    expected = torch.exp(3 * (w * (POINTS.to(a.dtype) @ a.T) + b))
    assert relative_error(atoms(encoding, POINTS.float()), expected) < 1e-5


def test_vectors_start_as_the_paper_draws_them():
    vectors = HerglotzEncoding(4000).vectors
    assert relative_error(vectors @ vectors.mT, torch.eye(2).expand(4000, 2, 2) / 4) < 1e-4
    parts = vectors.flatten(1)
    assert relative_error(parts.T @ parts / 4000, torch.eye(6) / 12) < 0.07
    assert parts.mean(0).abs().max() < 0.02


def test_atoms_are_harmonic_in_space():
    encoding = HerglotzEncoding(6).double()
    encoding.bias.data.normal_(std=0.1)
    for point in torch.randn(3, 3).double():
        hessians = torch.func.jacrev(torch.func.jacrev(encoding))(point)
        laplacians = hessians.diagonal(dim1=1, dim2=2).sum(-1)
        assert (laplacians.abs() < 1e-12 * hessians.norm(dim=(1, 2))).all()


@pytest.mark.parametrize("degree", [0, 1, 2, 7, 20])
def test_lemma_1_a_power_lies_in_one_degree(degree):
    vectors = HerglotzEncoding(3).vectors.double()
    unit = math.sqrt(2) * torch.complex(*vectors.unbind(1))
    spectrum = power((POINTS.to(unit.dtype) @ unit.T) ** degree)
    exact = 4 * np.pi * factorial(degree) / factorial2(2 * degree + 1)
    np.testing.assert_allclose(spectrum[:, degree], exact, rtol=1e-5)
    assert np.delete(spectrum, degree, axis=1).max() < 1e-11 * exact
    assert spectrum.max() <= 4 * np.pi * (2 * degree + 1) * (1 + 1e-9)


def test_an_atoms_spectrum_is_bounded_and_peaks_well_before_the_paper_says():
    encoding = HerglotzEncoding(4).double()
    sizes = torch.tensor([0.3, 0.7, 1.1, 1.5]).double()
    encoding.weight.data = sizes[:, None] * torch.nn.functional.normalize(encoding.weight.data, dim=-1)
    spectrum = power(atoms(encoding, POINTS))
    degree, reach = np.arange(1, 16), 10 * sizes.numpy()[:, None] / math.sqrt(2)  # ω₀ |w| ‖a‖

    bound = 4 * np.pi / np.e**2 * (np.e * reach / degree) ** (2 * degree)
    assert (spectrum[:, degree] / (2 * degree + 1) < bound).all()
    exact = 4 * np.pi * reach ** (2 * degree) / (factorial(degree) * factorial2(2 * degree + 1))
    np.testing.assert_allclose(spectrum[:, degree], exact, rtol=1e-4)

    np.testing.assert_allclose(degree[bound.argmax(-1)], reach[:, 0], atol=1)
    np.testing.assert_allclose(spectrum.argmax(-1), 10 * sizes / 2, atol=1)


@pytest.mark.parametrize(("order", "n_hidden", "lmax"), [(2, 1, 5), (2, 3, 2), (3, 2, 2)])
def test_theorem_1_is_sharp_for_harmonic_features(order, n_hidden, lmax):
    network = SphericalSiren(lmax=lmax, hidden=[8] * n_hidden, activation=lambda z: z + z**order).double()
    (spectrum,), limit = power(network(POINTS)), order**n_hidden * lmax
    assert spectrum[limit + 1 :].sum() < 1e-25 * spectrum.sum()
    assert spectrum[limit] > 1e6 * spectrum[limit + 1 :].sum()


def test_theorem_1_holds_for_atoms_up_to_their_tail():
    network = HerglotzNet(n_atoms=6, omega0=1, hidden=[8, 8], activation=lambda z: z + z**2).double()
    features = power(network.encoding(POINTS)).sum(0)
    first_limit = np.flatnonzero(features > 1e-8 * features.sum())[-1]
    (spectrum,) = power(network(POINTS))
    assert spectrum[4 * first_limit + 1 :].sum() < 1e-16 * spectrum.sum()
    assert (
        spectrum[first_limit + 1 :].sum()
        > 100 * features[first_limit + 1 :].sum() / features.sum() * spectrum.sum()
    )
