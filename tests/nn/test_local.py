"""The local operator against its formula and against calculus, and the symmetry of it and of its U-Net."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from neurosphere.nn import LocalOperator, SphericalUNet
from neurosphere.sphere import Grid, MeshResampler, SphericalTransform, laplacian, rotate
from tests.equivariance import assert_equivariant, equivariance_error, on_grid, relative_error, vectors

D = np.array([0.48, -0.6, 0.64])


def terms_of(grid, values, **options):
    """Each c_k, (n_terms, n_points)."""
    count = 2 + 2 * options.get("order", 1)
    operator = LocalOperator(1, count, grid, **options).double()
    torch.nn.init.eye_(operator.weight)
    return operator(torch.as_tensor(values)[None]).detach().numpy()


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_it_is_the_weighted_fit_that_its_formula_states(order):
    grid, target, radius = Grid.gauss(16), Grid.healpix(1), 0.7
    values = np.random.default_rng(0).normal(size=len(grid))
    found = terms_of(grid, values, out_grid=target, radius=radius, order=order, direction=D)
    for point, terms in zip(target.points, found.T, strict=True):
        along = D - (D @ point) * point
        rho = np.arccos(grid.points @ point) / radius
        alpha = np.arctan2(grid.points @ np.cross(point, along), grid.points @ along)
        waves = [(2 * rho) ** m * wave(m * alpha) for m in range(1, order + 1) for wave in (np.cos, np.sin)]
        root = (1 - rho**2).clip(0) * np.sqrt(grid.weights)
        design = np.column_stack([rho**0, (2 * rho) ** 2, *waves]) * root[:, None]
        assert_allclose(terms, np.linalg.lstsq(design, values * root)[0], atol=1e-9)


@pytest.mark.parametrize("grid", [Grid.healpix(16), Grid.icosahedral(4), Grid.equiangular(41)], ids=str)
def test_on_any_grid_its_terms_are_the_value_the_laplacian_and_the_slope(grid):
    transform, radius = SphericalTransform(grid, 2), 0.2
    coefficients = torch.randn(9, dtype=torch.float64)
    value, curvature, *_ = terms_of(
        grid, transform.synthesis(coefficients), radius=radius, order=2, direction=D
    )
    assert relative_error(value, transform.synthesis(coefficients)) < 0.01
    assert relative_error(16 * curvature / radius**2, transform.synthesis(laplacian(coefficients))) < 0.05
    _, _, along, across = terms_of(grid, grid.points @ D, radius=radius, direction=D)
    assert_allclose(2 * along / radius, np.sqrt(1 - (grid.points @ D) ** 2), atol=0.02)
    assert_allclose(2 * across / radius, 0, atol=0.02)


@pytest.mark.parametrize(
    ("grid", "out_grid"), [(Grid.equiangular(9, 16), Grid.gauss(8)), (Grid.equiangular(9, 15),) * 2], ids=str
)
def test_on_rings_the_fourier_route_gives_what_the_direct_one_does(grid, out_grid):
    fast, direct = (
        LocalOperator(2, 3, grid, out_grid=out_grid, radius=1, order=2, direction=direction).double()
        for direction in ((0, 0, 1), lambda points: np.array([0, 0, 1]))
    )
    torch.nn.init.normal_(fast.bias)
    direct.load_state_dict(fast.state_dict())
    values = torch.randn(4, 2, len(grid), dtype=torch.float64, requires_grad=True)
    assert fast._on_rings and not direct._on_rings
    assert relative_error(fast(values).detach(), exact := direct(values).detach()) < 1e-10
    slopes = (torch.autograd.grad(each(values).square().sum(), values)[0] for each in (fast, direct))
    assert relative_error(*slopes) < 1e-10
    with torch.autocast("cpu"):
        assert relative_error(fast.float()(values.bfloat16()).detach().double(), exact) < 0.05


def test_nothing_beyond_the_radius_is_felt():
    grid = Grid.healpix(8)
    response = abs(terms_of(grid, np.eye(len(grid))[300], radius=0.3)).sum(axis=0)
    assert np.array_equal(response > 0, grid.points @ grid.points[300] > np.cos(0.3))


def oriented(nside, order=1, follows=True):
    def apply(values, direction):
        torch.manual_seed(1)
        direction = direction.numpy() if follows else D
        return LocalOperator(
            2, 3, Grid.healpix(nside), radius=0.5, order=order, direction=direction
        ).double()(values)

    return apply


def error_of(apply, nside):
    """Each rotation is compared point by point, through the output's low degrees."""
    torch.manual_seed(0)
    transform = SphericalTransform(Grid.healpix(nside), 4)
    return equivariance_error(
        lambda coefficients, direction: transform.analysis(
            apply(transform.synthesis(coefficients), direction)
        ),
        torch.randn(2, 25, dtype=torch.float64),
        torch.tensor(D),
        actions=[rotate, vectors],
    )


def test_rotating_signal_and_direction_rotates_the_output_ever_more_exactly_on_finer_grids():
    coarse, fine = (error_of(oriented(nside), nside) for nside in (4, 12))
    assert fine < 0.005 and fine < coarse / 4
    assert error_of(oriented(12, follows=False), 12) > 0.1


def test_order_zero_is_equivariant_without_a_direction():
    transform = SphericalTransform(Grid.gauss(24), 4)
    operator = LocalOperator(2, 3, transform.grid, radius=0.5, order=0).double()
    values = transform.synthesis(torch.randn(2, 25, dtype=torch.float64))
    assert_equivariant(operator, values, actions=[on_grid(transform)], tolerance=0.02)


def test_the_u_net_is_exactly_equivariant_when_its_grids_and_direction_rotate_too():
    def network(rotation):
        torch.manual_seed(0)
        grids = [Grid.from_points(rotation.apply(Grid.healpix(nside).points)) for nside in (4, 2)]
        return SphericalUNet(2, 3, grids, [4, 8], order=2, direction=rotation.apply(D)).double()

    values = torch.randn(2, 192, dtype=torch.float64)
    for rotation in Rotation.random(3, rng=0):
        assert relative_error(network(rotation)(values), network(Rotation.identity())(values)) < 1e-9


@pytest.mark.parametrize(("order", "axis", "commutes"), [(1, "z", True), (1, "x", False), (0, "x", True)])
def test_the_u_net_commutes_with_the_symmetries_of_its_grids_that_keep_the_direction(order, axis, commutes):
    grid = Grid.healpix(4)
    network = SphericalUNet(2, 3, [grid, Grid.healpix(2)], [4, 8], order=order).double()
    moved = Rotation.from_euler(axis, 180, degrees=True).apply(grid.points)
    pixels = MeshResampler(grid, moved).labels(np.arange(len(grid)))
    values = torch.randn(2, len(grid), dtype=torch.float64)
    error = relative_error(network(values[:, pixels]), network(values)[:, pixels])
    assert error < 1e-9 if commutes else error > 0.05


def test_coarse_grids_carry_information_further():
    def reach(*nsides):
        values = torch.randn(1, 3072, requires_grad=True)
        SphericalUNet(1, 1, [Grid.healpix(each) for each in nsides], [8] * len(nsides))(values)[
            0, 0
        ].backward()
        return values.grad.count_nonzero()

    assert reach(16, 8, 4) > 8 * reach(16)


def test_gradients_batches_precisions_and_pickles():
    operator = LocalOperator(2, 3, Grid.healpix(2), out_grid=Grid.healpix(1)).double()
    values = torch.randn(2, 2, 2, 48, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(operator, values[0, 0])
    assert torch.autograd.gradgradcheck(lambda x: operator(x).square(), values[0, 0])
    assert torch.allclose(operator(values)[1, 0], operator(values[1, 0]))
    assert torch.equal(pickle.loads(pickle.dumps(operator))(values), exact := operator(values))
    with torch.autocast("cpu"):
        assert relative_error(operator.float()(values.bfloat16()).double(), exact) < 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"radius": 0.01}, "raise radius"),
        ({"radius": 10}, "radians"),
        ({"direction": (0, 0, 0)}, "non-zero direction"),
        ({"direction": (1, 0)}, "shape"),
        ({"order": -1}, "order"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        LocalOperator(1, 1, Grid.healpix(4), **options)


def test_a_kernel_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="lower radius"):
        LocalOperator(1, 1, Grid.healpix(64), radius=2)


@pytest.mark.parametrize(
    "build",
    [
        lambda size: LocalOperator(2, 3, Grid.healpix(size)),
        lambda size: LocalOperator(2, 3, Grid.gauss(3 * size)),
        lambda size: SphericalUNet(2, 3, [Grid.healpix(size), Grid.healpix(size // 2)], [4, 8]),
    ],
    ids=["healpix", "rings", "u-net"],
)
def test_weights_bring_their_radius_to_a_finer_grid(build):
    coefficients = torch.randn(2, 25)

    def response(layer):
        transform = SphericalTransform(
            next(each.grid for each in layer.modules() if hasattr(each, "grid")), 4
        )
        return transform(layer(transform.synthesis(coefficients))).detach()

    coarse, fine = build(8), build(16)
    fine.load_state_dict({name: each for name, each in coarse.state_dict().items() if "radius" not in name})
    assert relative_error(response(fine), response(coarse)) > 0.1
    fine.load_state_dict(coarse.state_dict())
    assert relative_error(response(fine), response(coarse)) < 0.02


def test_weights_are_refused_on_a_grid_too_coarse_for_their_radius():
    with pytest.raises(ValueError, match="Expected enough points"):
        LocalOperator(1, 1, Grid.healpix(2)).load_state_dict(
            LocalOperator(1, 1, Grid.healpix(8)).state_dict()
        )
