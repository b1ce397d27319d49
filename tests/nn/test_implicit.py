"""The three implicit networks, and derivatives along the sphere."""

import numpy as np
import pytest
import torch

from neurosphere.nn import HerglotzNet, Siren, SphericalSiren, spherical_gradient, spherical_laplacian
from neurosphere.nn.encodings import HarmonicEncoding
from neurosphere.sphere import Grid, SphericalTransform, degrees, laplacian, real_harmonics
from tests.equivariance import relative_error

NETWORKS = [HerglotzNet, Siren, SphericalSiren]
WITH_POLES = torch.from_numpy(Grid.equiangular(5).points)


@pytest.mark.parametrize(("build", "count"), list(zip(NETWORKS, [30_601, 30_700, 22_401], strict=True)))
def test_the_papers_parameter_counts(build, count):
    network = build()
    assert sum(parameter.numel() for parameter in network.parameters()) == count
    assert network(torch.randn(4, 5, 3)).shape == (4, 5, 1)


@pytest.mark.parametrize(("build", "first"), list(zip(NETWORKS, [0.06**0.5, 1 / 2, 1 / 121], strict=True)))
def test_weights_start_by_sirens_rule(build, first):
    network = build()
    largest = [layer.weight.abs().max().item() for layer in network.hidden]
    np.testing.assert_allclose(largest, [first] + [0.06**0.5] * (len(largest) - 1), rtol=0.02)


@pytest.mark.parametrize("build", NETWORKS)
def test_a_state_dict_restores_the_function_at_any_radius(build):
    first, second, points = build(2), build(2), torch.randn(7, 3)
    second.load_state_dict(first.state_dict())
    assert relative_error(second(6371 * points), first(points)) < 1e-4


@pytest.mark.parametrize("build", NETWORKS)
def test_gradcheck_through_the_laplacian(build):
    network = build(hidden=[4, 4], **({"lmax": 2} if build is SphericalSiren else {})).double()
    names, weights = zip(*network.named_parameters(), strict=True)

    def apply(points, *weights):
        def function(u):
            return torch.func.functional_call(network, dict(zip(names, weights, strict=True)), u)

        return function(points), spherical_gradient(function, points), spherical_laplacian(function, points)

    points = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(apply, (points, *weights), fast_mode=True)


def test_harmonics_are_eigenfunctions_at_the_poles_too():
    expected = -degrees(3) * (degrees(3) + 1) * real_harmonics(WITH_POLES.numpy(), 3)
    assert relative_error(spherical_laplacian(HarmonicEncoding(3), WITH_POLES), expected) < 1e-13


def test_the_gradient_of_a_linear_function_is_its_tangent_part():
    slopes = torch.randn(2, 3).double()
    expected = slopes - (WITH_POLES @ slopes.T)[..., None] * WITH_POLES[:, None]
    assert relative_error(spherical_gradient(lambda u: u @ slopes.T, 3 * WITH_POLES), expected) < 1e-14
    assert relative_error(spherical_gradient(lambda u: u @ slopes[0], WITH_POLES), expected[:, 0]) < 1e-14


@pytest.mark.parametrize("build", [lambda: HerglotzNet(omega0=3), lambda: SphericalSiren(lmax=3, omega0=1)])
def test_autograd_agrees_with_the_spectral_laplacian(build):
    network, transform = build().double().requires_grad_(False), SphericalTransform(Grid.gauss(48), 47)
    coefficients = transform(network(torch.from_numpy(transform.grid.points))[:, 0])
    expected = real_harmonics(WITH_POLES.numpy(), 47) @ laplacian(coefficients.numpy())
    assert relative_error(spherical_laplacian(network, WITH_POLES)[:, 0], expected) < 1e-8


def test_sirens_laplacian_is_the_one_in_angles():
    network, step = Siren().double(), 1e-5

    def point(theta, phi):
        return torch.tensor([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])

    centre, north, south, west, east = (
        network(point(1 + i * step, 4 + j * step)) for i, j in [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
    )
    bends = north + south - 2 * centre + (west + east - 2 * centre) / np.sin(1) ** 2
    expected = bends / step**2 + (south - north) / (2 * step * np.tan(1))
    assert relative_error(spherical_laplacian(network, point(1, 4)), expected) < 1e-5


@pytest.mark.parametrize("build", NETWORKS)
def test_only_siren_is_singular_at_the_pole(build):
    network, angles = build().double(), torch.arange(8).double() + 0.5

    def size(radius):
        ring = torch.stack([radius * angles.cos(), radius * angles.sin(), torch.ones(8)], dim=-1)
        return spherical_laplacian(network, ring).abs().max()

    growth = size(1e-5) / size(1e-3)
    assert growth > 1e3 if build is Siren else growth < 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_derivatives_work_with_gradients_off(mode):
    network = HerglotzNet(2, hidden=[4]).double()
    for derivative in spherical_gradient, spherical_laplacian:
        with mode():
            result = derivative(network, WITH_POLES.clone())
        assert not result.requires_grad
        torch.testing.assert_close(result, derivative(network, WITH_POLES))
    assert not WITH_POLES.requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HerglotzNet()(torch.zeros(5, 2)), r"\(\.\.\., 3\), received \(5, 2\)"),
        (lambda: HerglotzNet(hidden=100), "one width or more.*received 100"),
        (lambda: HerglotzNet(n_atoms=0), "n_atoms of at least 1, received 0"),
        (lambda: Siren(omega0=0), "positive, finite omega0, received 0"),
        (lambda: spherical_gradient(lambda u: u.T, WITH_POLES), r"\(50,\).*received \(3, 50\)"),
        (lambda: spherical_laplacian(lambda u: u.detach(), WITH_POLES), "received detached"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("build", [HerglotzNet, Siren, SphericalSiren])
def test_weights_bring_their_frequency_scale(build):
    first, second, points = build(omega0=6.1), build(), torch.randn(5, 3)
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(points), first(points))
