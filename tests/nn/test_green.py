"""The closed forms and `IntegralOperator`, against g(u) = ∫ G(u, R) f(Rn) dR summed over Euler angles."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import eval_legendre, spherical_in

from neurosphere.nn import GSNO, AnisotropicOperator, EquivariantOperator, IntegralOperator, InvariantOperator
from neurosphere.sphere import Grid, SphericalTransform, degrees, orders, real_harmonics
from tests.equivariance import assert_equivariant, relative_error

LMAX = 4
DEGREES = np.arange(LMAX + 1)
RANDOM = np.random.default_rng(0)
POINTS = Grid.from_points(RANDOM.normal(size=(12, 3))).points
SIGNAL, KERNEL = RANDOM.normal(size=(2, 25))


def series(coefficients, points):
    return real_harmonics(points, LMAX) @ coefficients


def integrate(green):
    """Equation 8 at POINTS, for ``green(rotations)`` of shape (n_rotations, n_points); dR sums to 4π."""
    heights, weights = np.polynomial.legendre.leggauss(8)
    turns = 2 * np.pi * np.arange(16) / 16
    rotations = Rotation.from_euler("ZYZ", list(product(turns, np.arccos(heights), turns))).as_matrix()
    measure = np.tile(np.repeat(weights, 16), 16) * 2 * np.pi / 16**2
    return (measure * series(SIGNAL, rotations @ [0, 0, 1])) @ green(rotations)


def apply(operator, weight):
    operator.double().weight.data.view(-1)[:] = torch.as_tensor(weight)
    return series(operator(torch.from_numpy(SIGNAL)[None])[0].detach().numpy(), POINTS)


def test_equivariant_closed_form():
    # The kernel has every order, and only m = 0 may matter.
    expected = integrate(lambda rotations: series(KERNEL, POINTS @ rotations))
    weight = np.sqrt(4 * np.pi / (2 * DEGREES + 1)) * KERNEL[orders(LMAX) == 0]
    assert relative_error(apply(EquivariantOperator(1, 1, LMAX), weight), expected) < 1e-12


def test_invariant_closed_form():
    expected = integrate(lambda rotations: np.tile(series(KERNEL, POINTS), (len(rotations), 1)))
    assert relative_error(apply(InvariantOperator(1, 1, LMAX), KERNEL), expected) < 1e-12


def test_isotropic_invariant_closed_form():
    expected = integrate(lambda rotations: np.full((len(rotations), len(POINTS)), (4 * np.pi) ** -0.5))
    assert relative_error(apply(InvariantOperator(1, 1, LMAX, isotropic=True), 1.0), expected) < 1e-12


@pytest.mark.parametrize("per_degree", [False, True])
def test_anisotropic_closed_form(per_degree):
    operator = AnisotropicOperator(1, 1, LMAX, per_degree=per_degree)
    operator.axes.data.normal_()
    axes = np.broadcast_to(Grid.from_points(operator.axes.detach().numpy()).points, (LMAX + 1, 3))

    def green(rotations):
        return sum(
            (2 * degree + 1) / (4 * np.pi) * eval_legendre(degree, rotations @ axis @ POINTS.T)
            for degree, axis in enumerate(axes)
        )

    assert relative_error(apply(operator, 1.0), integrate(green)) < 1e-12


def lopsided(points, rotations):
    """Of degree 6 in u and in R, with no symmetry."""
    return (0.3 + rotations[:, :, 0] @ points.T + rotations[:, 1, 2, None] + 0.5 * points[:, 1]) ** 6


class Lopsided(IntegralOperator):
    def green(self, points, rotations):
        return lopsided(points, rotations)


class Fisher(IntegralOperator):
    def __init__(self, *sizes, even=False):
        super().__init__(*sizes, even=even, green_lmax=16)
        self.sharpness = torch.nn.Parameter(torch.tensor(2.0))

    def green(self, points, rotations):
        return torch.exp(self.sharpness * (rotations[:, :, 2] @ points.T - 1))


def test_any_greens_function_is_integrated_exactly():
    operator = Lopsided(1, 1, 6).double()
    operator.weight.data.fill_(1)
    output = operator(torch.from_numpy(np.pad(SIGNAL, (0, 24)))[None])[0].detach().numpy()
    assert relative_error(real_harmonics(POINTS, 6) @ output, integrate(partial(lopsided, POINTS))) < 1e-12


def test_green_lmax_removes_aliasing():
    coarse, exact, finer = (apply(Lopsided(1, 1, LMAX, green_lmax=top), 1.0) for top in (4, 6, 9))
    assert relative_error(exact, finer) < 1e-12 < 1e-4 < relative_error(coarse, finer)


def test_a_greens_function_of_u_alone_broadcasts():
    class Height(IntegralOperator):
        def green(self, points, rotations):
            return points[:, 2]

    expected = POINTS[:, 2] * SIGNAL[0] * np.sqrt(4 * np.pi)
    assert relative_error(apply(Height(1, 1, LMAX), 1.0), expected) < 1e-12


@pytest.mark.parametrize("even", [False, True])
def test_a_fisher_kernel_scales_each_degree_by_a_bessel_function(even):
    operator = Fisher(1, 1, LMAX, even=even).double()
    gains = operator(torch.ones(1, operator.n_coefficients).double())[0] / operator.weight[0]
    expected = 4 * np.pi * np.exp(-2) * spherical_in(degrees(LMAX, even=even), 2.0)
    assert relative_error(gains, expected) < 1e-10


def test_an_integral_operator_is_as_equivariant_as_its_greens_function():
    signals = torch.randn(2, 25).double()
    assert_equivariant(Fisher(2, 3, LMAX).double(), signals)
    with pytest.raises(AssertionError, match="not equivariant"):
        assert_equivariant(Lopsided(2, 3, LMAX).double(), signals)


def test_gsno_fuses_a_new_greens_function_and_learns_its_parameters():
    grid = Grid.gauss(5)
    block = GSNO(2, 3, LMAX, grid, branches=["equivariant", "invariant", Fisher]).double()
    values = torch.randn(2, len(grid)).double()
    signals, fused = SphericalTransform(grid, LMAX)(values), block.operator
    expected = fused.mix @ torch.cat([branch(signals) for branch in fused.branches])
    assert relative_error(fused(signals), expected) < 1e-12

    def output(sharpness):
        return torch.func.functional_call(block, {"operator.branches.2.sharpness": sharpness}, values)

    sharpness = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(output, sharpness, fast_mode=True)
    assert relative_error(output(sharpness + 1), output(sharpness)) > 1e-3


def test_a_greens_function_of_the_wrong_shape_is_refused():
    class Mistaken(IntegralOperator):
        def green(self, points, rotations):
            return points @ rotations

    with pytest.raises(ValueError, match=r"\(15, 15\), received \(15, 15, 3\)"):
        Mistaken(1, 1, 2)(torch.ones(1, 9))
