"""Every module follows ``.to(device)``."""

import pytest
import torch
from torch import nn

from neurosphere.nn import (
    GSNO,
    DirectionSelectiveOperator,
    HerglotzEncoding,
    HerglotzNet,
    IntegralOperator,
    PositionalInput,
    Siren,
    SphericalSiren,
    SphericalUNet,
    spherical_gradient,
    spherical_laplacian,
)
from neurosphere.sphere import Grid
from tests.sphere.devices import assert_same_on, on_other_devices


class Blur(IntegralOperator):
    def green(self, points, rotations):
        return (1 + rotations[:, :, 2] @ points.T) ** 2


class WithDerivatives(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, points):
        gradient, laplacian = (d(self.network, points) for d in (spherical_gradient, spherical_laplacian))
        return torch.cat([self.network(points), gradient[:, 0], laplacian], dim=-1)


@on_other_devices
@pytest.mark.parametrize("out_grid", [None, Grid.gauss(17)], ids=str)
def test_gsno_with_positions(out_grid, device):
    grid = Grid.healpix(8)
    network = nn.Sequential(
        PositionalInput(HerglotzEncoding(2), grid), GSNO(7, 4, 16, grid, out_grid=out_grid)
    )
    assert_same_on(device, network, torch.randn(2, 3, 768))


@on_other_devices
def test_gsno_with_an_integral_branch(device):
    block = GSNO(3, 4, 2, Grid.healpix(1), branches=["invariant", Blur], isotropic=True)
    assert_same_on(device, block, torch.randn(2, 3, 12))


@on_other_devices
@pytest.mark.parametrize("build", [HerglotzNet, Siren, lambda **options: SphericalSiren(lmax=1, **options)])
def test_implicit_networks_and_their_derivatives(build, device):
    assert_same_on(device, WithDerivatives(build(hidden=[4])).double(), torch.randn(5, 3).double())


@on_other_devices  # the meta device has no values, so a detour through the CPU fails there
def test_the_direction_selective_operator(device):
    assert_same_on(device, DirectionSelectiveOperator(3, 2, 4), torch.randn(2, 5, 3, 25), torch.randn(5, 3))


@on_other_devices
def test_the_u_net(device):
    network = SphericalUNet(3, 2, [Grid.healpix(4), Grid.healpix(2)], [4, 8])
    assert_same_on(device, network, torch.randn(2, 3, 192))
