"""Images of rings and longitudes, empty batches, the loss and the ready network."""

import pytest
import torch

from neurosphere.nn import (
    GSNO,
    AreaWeightedLoss,
    GSNONetwork,
    HerglotzEncoding,
    LocalOperator,
    PositionalInput,
    SphericalUNet,
)
from neurosphere.sphere import Grid, SphericalTransform
from tests.equivariance import relative_error

GRID, COARSE = Grid.equiangular(17, 32), Grid.gauss(8)
LAYERS = {
    "gsno": (lambda: GSNO(3, 2, 14, GRID), (2, 17, 32)),
    "gsno to another grid": (lambda: GSNO(3, 2, 4, GRID, out_grid=COARSE), (2, 8, 16)),
    "gsno to healpix": (lambda: GSNO(3, 2, 4, GRID, out_grid=Grid.healpix(2)), (2, 48)),
    "network": (lambda: GSNONetwork(3, 2, 4, GRID, width=4, inner_grid=COARSE), (2, 17, 32)),
    "local on rings": (lambda: LocalOperator(3, 2, GRID), (2, 17, 32)),
    "local": (lambda: LocalOperator(3, 2, GRID, out_grid=COARSE), (2, 8, 16)),
    "u-net": (lambda: SphericalUNet(3, 2, [GRID, COARSE], [2, 4]), (2, 17, 32)),
    "positions": (lambda: PositionalInput(HerglotzEncoding(1), GRID), (5, 17, 32)),
    "transform": (lambda: SphericalTransform(GRID, 14), (3, 225)),
}


@pytest.mark.parametrize("batch", [(), (2, 4), (0,)], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_an_image_gives_what_its_points_give(name, batch):
    build, shape = LAYERS[name]
    layer, images = build(), torch.randn(*batch, 3, 17, 32, requires_grad=True)
    output = layer(images)
    assert output.shape == (*batch, *shape)
    assert torch.equal(output.flatten(), layer(images.flatten(-2)).flatten())
    output.sum().backward()
    assert all(each.grad is not None for each in (images, *layer.parameters()))


@pytest.mark.parametrize("grid", [GRID, Grid.gauss(5), Grid.icosahedral(3)], ids=str)
def test_the_loss_is_the_integral_on_any_grid(grid):
    z = torch.from_numpy(grid.points[:, 2]).view(grid.shape)
    both, ones = torch.stack([1 + z**2, 1 - 2 * z**2]), torch.ones(2, *grid.shape).double()
    assert AreaWeightedLoss(grid, reduction="none")(both, ones).tolist() == pytest.approx(
        [1 / 5, 4 / 5], rel=1e-3
    )
    assert AreaWeightedLoss(grid, power=1)(both, ones).item() == pytest.approx(1 / 2, rel=1e-3)
    relative = AreaWeightedLoss(grid, relative=True)
    assert relative(3 * both, 3 * ones).item() == pytest.approx(1.5 / 5**0.5, rel=1e-3)
    assert not torch.autograd.grad(relative(both.requires_grad_(), both.detach()), both)[0].any()
    with pytest.raises(ValueError, match="Expected a target of shape"):
        relative(both, ones[:1])


def test_the_network_learns_a_blur_and_keeps_it_on_another_grid():
    def examples(grid):
        coefficients, transform = torch.randn(8, 1, 9) / 2, SphericalTransform(grid, 2)
        return transform.synthesis(coefficients), transform.synthesis(coefficients * (torch.arange(9) < 4))

    network, loss = GSNONetwork(1, 1, 2, Grid.gauss(4), width=4, blocks=2), AreaWeightedLoss(Grid.gauss(4))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(120):
        given, wanted = examples(network.grid)
        optimiser.zero_grad()
        loss(network(given), wanted).backward()
        optimiser.step()
    other = GSNONetwork(1, 1, 2, Grid.healpix(2), width=4, blocks=2)
    other.load_state_dict(network.state_dict())
    given, wanted = examples(other.grid)
    assert relative_error(other(given).detach(), wanted) < 0.3 * relative_error(given, wanted)
