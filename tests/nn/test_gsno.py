"""The GSNO block on grids, and its positional input."""

from itertools import combinations

import pytest
import torch
from torch import nn

from neurosphere.nn import GSNO, HerglotzEncoding, PositionalInput
from neurosphere.sphere import Grid, SphericalTransform, resample
from tests.equivariance import TOLERANCES, assert_equivariant, equivariance_error, on_grid, relative_error

NAMES = "equivariant", "invariant", "anisotropic"
SUBSETS = [subset for size in (1, 2, 3) for subset in combinations(NAMES, size)]


def band_limited(grid, lmax, *shape, dtype=torch.float64):
    transform = SphericalTransform(grid, lmax)
    return transform.synthesis(torch.randn(*shape, transform.n_coefficients, dtype=dtype)), transform


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    "grid", [Grid.gauss(15), Grid.equiangular(16), Grid.healpix(8), Grid.icosahedral(3)], ids=str
)
def test_the_affine_block_is_equivariant(grid, dtype):
    block = GSNO(3, 4, 14, grid, isotropic=True, activation=nn.Identity).to(dtype)
    values, transform = band_limited(grid, 14, 2, 3, dtype=dtype)
    assert_equivariant(block, values, actions=[on_grid(transform)])


@pytest.mark.parametrize("branches", SUBSETS, ids="+".join)
def test_only_the_invariant_branch_breaks_equivariance(branches):
    block = GSNO(3, 4, 4, Grid.healpix(4), branches=branches, activation=nn.Identity).double()
    values, transform = band_limited(block.grid, 4, 3)
    error = equivariance_error(block, values, actions=[on_grid(transform)])
    assert error > 1e-2 if "invariant" in branches else error < 1e-9


def test_the_activation_costs_less_equivariance_on_a_finer_grid():
    block, signals = GSNO(3, 4, 4, Grid.healpix(2), isotropic=True).double(), torch.randn(3, 25).double()

    def error(nside):
        transform = SphericalTransform(Grid.healpix(nside), 4)
        return equivariance_error(
            lambda c: transform(block.on(transform.grid)(transform.synthesis(c))), signals
        )

    errors = [error(nside) for nside in (2, 4, 8, 16)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 2e-3


def test_the_block_is_its_formula_and_the_skip_keeps_fine_detail():
    grid = Grid.healpix(4)
    block, transform, values = GSNO(3, 4, 3, grid), SphericalTransform(grid, 3), torch.randn(2, 3, 192)
    expected = transform.synthesis(block.operator(transform(values))) + block.skip(values.mT).mT
    assert relative_error(block(values), nn.functional.gelu(expected)) < 1e-5
    permuted = values.movedim(-1, 0).contiguous().movedim(0, -1)
    assert relative_error(block(permuted), block(values)) < 1e-5


def test_the_same_weights_give_the_same_function_on_other_grids():
    first, second, third = Grid.healpix(4), Grid.gauss(10), Grid.icosahedral(2)
    block = GSNO(3, 4, 6, first, activation=nn.Identity).double()
    values, _ = band_limited(first, 6, 3)
    expected = resample(block(values), first, third)
    assert relative_error(block.on(first, out_grid=third)(values), expected) < 1e-10

    loaded = GSNO(3, 4, 6, second, out_grid=third, activation=nn.Identity).double()
    loaded.load_state_dict(block.state_dict())
    assert relative_error(loaded(resample(values, first, second)), expected) < 1e-10


def test_on_shares_the_weights_and_leaves_the_block_alone():
    block = GSNO(1, 1, 2, Grid.healpix(2))
    moved = block.on(Grid.gauss(4))
    assert all(a is b for a, b in zip(block.parameters(), moved.parameters(), strict=True))
    assert (block.grid, block.out_grid, moved.out_grid) == (Grid.healpix(2), Grid.healpix(2), Grid.gauss(4))


def test_an_even_block_needs_half_the_grid():
    grid = Grid.healpix(4)
    block, signals = GSNO(3, 4, 8, grid, even=True).double(), torch.randn(3, 45).double()
    whole, half = (SphericalTransform(g, 8, even=True) for g in (grid, grid.hemisphere()))
    outputs = [t(block.on(t.grid)(t.synthesis(signals))) for t in (whole, half)]
    assert relative_error(*outputs) < 1e-10


@pytest.mark.parametrize("out_grid", [None, Grid.gauss(3)], ids=str)
def test_gradcheck(out_grid):
    block = GSNO(2, 2, 2, Grid.healpix(1), out_grid=out_grid).double()
    assert torch.autograd.gradcheck(block, torch.randn(2, 12, dtype=torch.float64, requires_grad=True))


def test_positions_follow_the_channels_and_carry_to_another_grid():
    first, second = (
        PositionalInput(HerglotzEncoding(2), g) for g in (Grid.icosahedral(1), Grid.icosahedral(2))
    )
    second.load_state_dict(first.state_dict())
    values = torch.randn(5, 3, 162)
    output = second(values)
    assert torch.equal(output[:, :3], values)
    torch.testing.assert_close(output[4, 3:].T, first.encoding(torch.tensor(second.grid.points).float()))
    torch.testing.assert_close(output[..., :42], first(values[..., :42]))


def test_positions_let_an_equivariant_block_draw_a_map():
    grid = Grid.healpix(4)
    block = GSNO(17, 1, 6, grid, isotropic=True, activation=nn.Identity)
    network = nn.Sequential(PositionalInput(HerglotzEncoding(8, omega0=4), grid), block)
    target, blank = torch.tensor(grid.points[:, 0] * grid.points[:, 2]).float(), torch.zeros(1, 192)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(200):
        optimiser.zero_grad()
        loss = (network(blank) - target).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.02 * target.var()
    assert network[0].encoding.bias.any()


def test_mistakes_are_refused():
    grid = Grid.healpix(2)
    with pytest.raises(ValueError, match=r"\(\.\.\., 3, 48\) on Grid.healpix\(2\), received \(48, 3\)"):
        GSNO(3, 4, 2, grid)(torch.zeros(48, 3))
    with pytest.raises(ValueError, match=r"at most 2 on Grid.healpix\(1\).*received 4"):
        GSNO(3, 4, 4, grid, out_grid=Grid.healpix(1))
    with pytest.raises(ValueError, match=r"channels, 48\), received \(48,\)"):
        PositionalInput(HerglotzEncoding(), grid)(torch.zeros(48))
    with pytest.raises(TypeError, match=r"Expected a Grid.*received ndarray"):
        PositionalInput(HerglotzEncoding(), grid.points)


def test_the_compiled_activation_is_gelu_to_second_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    values = torch.cat([torch.linspace(-9, 9, 4090), torch.tensor([-1e30, -1e4, 0, 1e4, 1e15, torch.nan])])
    results = []
    for activation, dtype in (
        (GSNO(1, 1, 0, Grid.gauss(1)).activation, torch.float32),
        (nn.GELU(), torch.float64),
    ):
        given = values.to(dtype, copy=True).requires_grad_()
        output = activation(given)
        (slope,) = torch.autograd.grad(output.sum(), given, retain_graph=True)
        (again,) = torch.autograd.grad(output.sum(), given, create_graph=True)
        results.append([output, slope, torch.autograd.grad(again.sum(), given)[0][:4090]])
    assert "Compiled" in results[0][0].grad_fn.name()
    torch.testing.assert_close(*results, rtol=3e-7, atol=1e-6, equal_nan=True, check_dtype=False)


def test_the_activation_may_be_a_class_an_instance_or_none():
    def output(activation):
        torch.manual_seed(0)
        return GSNO(2, 3, 2, Grid.healpix(2), activation=activation)(torch.randn(2, 48))

    affine = output(None)
    assert affine.min() < 0 and torch.equal(affine, output(torch.nn.Identity))
    assert torch.equal(output(torch.nn.ReLU), affine.relu())
    assert torch.equal(output(torch.nn.LeakyReLU(0.3)), torch.nn.functional.leaky_relu(affine, 0.3))
    for wrong in "relu", torch.relu:
        with pytest.raises(TypeError, match="Expected activation as a module"):
            output(wrong)
