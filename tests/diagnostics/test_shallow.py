"""ReLU's spectrum and the shallow network's theory, against quadrature and autograd."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from scipy.integrate import fixed_quad
from scipy.special import sph_harm_y

from neurosphere.diagnostics import FrequencyMonitor, ShallowReluNetwork, relu_coefficients
from neurosphere.sphere import Grid, SphericalTransform, degrees
from tests.equivariance import relative_error
from tests.sphere.devices import needs_cuda

SAMPLES = Grid.from_points(np.random.default_rng(0).normal(size=(100, 3)))
VARIANTS = pytest.mark.parametrize(("train_directions", "bias"), list(product([False, True], repeat=2)))


@pytest.fixture(scope="module")
def fine():
    return SphericalTransform(Grid.gauss(200), 6)


def angles(points):
    return np.arccos(points[:, 2]), np.arctan2(points[:, 1], points[:, 0])


def trigonometric(points):
    theta, phi = angles(points)
    return np.sin(theta) * np.cos(3 * phi) + np.sin(3 * theta) * np.cos(5 * phi)


def evaluate(network, grid):
    return network(torch.from_numpy(grid.points))[:, 0]


def descent(network, grid, target):
    """Minus autograd's gradient of the loss, by the name of each learned parameter."""
    learned = {name: p for name, p in network.named_parameters() if p.requires_grad}
    loss = (evaluate(network, grid) - torch.from_numpy(target)).square() @ torch.from_numpy(grid.weights) / 2
    return dict(zip(learned, torch.autograd.grad(-loss, list(learned.values())), strict=True))


def test_relus_coefficients_are_not_the_papers():
    known = [0.886227, 1.023327, 0.495416, 0, -0.110778, 0, 0.049927]
    np.testing.assert_allclose(relu_coefficients(6), known, atol=5e-7)
    series = relu_coefficients(400)
    assert abs(series[3::2]).max() < 1e-15
    assert series[200] / series[400] == pytest.approx(4, rel=0.01)
    assert np.sum(series**2) == pytest.approx(2 * np.pi / 3, rel=1e-7)


def test_relus_coefficients_with_a_bias_agree_with_quadrature():
    biases, degree = [-1.5, -0.6, 0, 0.3, 1, 2], np.arange(21)[:, None]

    def integrate(bias):
        def integrand(z):
            return 2 * np.pi * (z + bias) * sph_harm_y(degree, 0, np.arccos(z), 0).real

        return fixed_quad(integrand, np.clip(-bias, -1, 1), 1, n=12)[0]

    np.testing.assert_allclose(relu_coefficients(20, bias=biases), [integrate(b) for b in biases], atol=1e-13)


@pytest.mark.parametrize("bias", [False, True])
def test_the_networks_coefficients_are_those_of_its_values(bias, fine):
    network = ShallowReluNetwork(20, bias=bias).double()
    network.directions.data *= torch.rand(20, 1) + 0.5
    assert relative_error(network.coefficients(6), fine(evaluate(network, fine.grid))) < 1e-5


@VARIANTS
def test_each_predicted_rate_is_what_autograds_step_does(train_directions, bias):
    network = ShallowReluNetwork(20, train_directions=train_directions, bias=bias).double()
    network.directions.data *= torch.rand(20, 1) + 0.5
    target = trigonometric(SAMPLES.points)
    rates, velocities = network.coefficient_rates(SAMPLES, target, 8), descent(network, SAMPLES, target)
    assert len(velocities) == 1 + train_directions + (train_directions and bias)

    def after(name, time):
        moved = copy.deepcopy(network)
        moved.get_parameter(name).data += time * velocities[name]
        return moved.coefficients(8)

    for name, rate in rates._asdict().items():
        if name in velocities:
            assert relative_error(rate, (after(name, 1e-5) - after(name, -1e-5)) / 2e-5) < 1e-7
        else:
            assert not rate.any()


@VARIANTS
def test_the_total_rate_agrees_with_autograd_alone(train_directions, bias, fine):
    network = ShallowReluNetwork(20, train_directions=train_directions, bias=bias).double()
    network.amplitudes.data.normal_()
    target = trigonometric(SAMPLES.points)
    velocities = descent(network, SAMPLES, target)

    def spectrum(*parameters):
        weights = dict(zip(velocities, parameters, strict=True))
        return fine(torch.func.functional_call(network, weights, torch.from_numpy(fine.grid.points))[:, 0])

    start = tuple(map(network.get_parameter, velocities))
    _, expected = torch.autograd.functional.jvp(spectrum, start, tuple(velocities.values()))
    assert relative_error(network.coefficient_rates(SAMPLES, target, 6).total, expected) < 1e-3


@pytest.mark.parametrize("start", [-1.0, 1.0])
def test_aligned_neurons_follow_equation_24_and_converge_from_either_side(start):
    network, grid = ShallowReluNetwork(5).double(), Grid.gauss(8)
    network.directions.data[:] = torch.tensor([0, 0, 1])
    network.amplitudes.data[:] = start
    rates = network.coefficient_rates(grid, np.zeros(len(grid)), 6).total
    expected = np.zeros(49)
    expected[np.arange(7) * np.arange(1, 8)] = -5 * (2 * np.pi / 3 * 5 * start) * relu_coefficients(6)
    assert relative_error(rates, expected) < 1e-13
    assert rates @ network.coefficients(6) < 0


def test_without_biases_the_papers_odd_target_is_out_of_reach():
    grid = Grid.healpix(8)
    target = trigonometric(grid.points)

    def unexplained(network):
        features = np.maximum(grid.points @ network.directions.numpy().T + network.biases.numpy(), 0)
        return np.var(features @ np.linalg.lstsq(features, target)[0] - target) / np.var(target)

    network = ShallowReluNetwork(200)
    assert abs(network.coefficients(9)[np.isin(degrees(9), [3, 5, 7, 9])]).max() < 1e-15
    assert unexplained(network) > 0.99
    assert unexplained(ShallowReluNetwork(200, bias=True)) < 0.2


def test_the_high_frequency_start_follows_its_pattern_at_the_points():
    network, (theta, phi) = ShallowReluNetwork().double(), angles(SAMPLES.points)
    network.initialise_high_frequency(SAMPLES.points)
    assert np.corrcoef(evaluate(network, SAMPLES).detach(), np.sin(10 * theta) * np.cos(10 * phi))[0, 1] > 0.8


def test_a_high_frequency_start_upsets_the_order_of_learning():
    def agreement(seed, high_frequency):
        torch.manual_seed(seed)
        network, monitor = ShallowReluNetwork(train_directions=True).double(), FrequencyMonitor(10)
        if high_frequency:
            network.initialise_high_frequency(SAMPLES.points)
        optimiser = torch.optim.SGD(network.parameters(), 1e-3)
        for step in range(1001):
            if step % 50 == 0:
                monitor.record(step, network.coefficients(10))
            optimiser.zero_grad()
            evaluate(network, SAMPLES).square().mean().backward()
            optimiser.step()
        return monitor.agreement()

    usual, upset = (np.mean([agreement(seed, start) for seed in range(3)]) for start in (False, True))
    assert usual > 0.8 > upset


@needs_cuda
def test_the_theory_and_the_monitor_read_from_cuda():
    network, target = ShallowReluNetwork(train_directions=True), torch.from_numpy(SAMPLES.points[:, 2] ** 2)
    moved = copy.deepcopy(network).cuda()
    network.initialise_high_frequency(SAMPLES.points)
    moved.initialise_high_frequency(torch.from_numpy(SAMPLES.points).cuda())
    expected = network.coefficient_rates(SAMPLES, target, 4).total
    assert relative_error(moved.coefficient_rates(SAMPLES, target.cuda(), 4).total, expected) < 1e-6
    monitor = FrequencyMonitor(4)
    monitor.record(0, torch.from_numpy(expected).cuda())
    np.testing.assert_allclose(monitor.errors[0], abs(expected))


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match=r"\(100,\) on Grid.*received \(100, 1\)"):
        ShallowReluNetwork().coefficient_rates(SAMPLES, np.zeros((100, 1)), 4)
    with pytest.raises(ValueError, match=r"\(\.\.\., 3\), received \(5, 2\)"):
        ShallowReluNetwork()(torch.zeros(5, 2))
    with pytest.raises(ValueError, match="lmax of at least 0, received -1"):
        relu_coefficients(-1)
