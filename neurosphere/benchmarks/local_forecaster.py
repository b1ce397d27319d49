"""Our network for flows on a rotating sphere: zonal Green's functions for waves, local ones for transport."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.nn import GSNO, LocalOperator
from neurosphere.sphere import Grid
from neurosphere.sphere._tensors import Constant

_LATITUDE_TERMS = 4


def _zonal(inputs: int, outputs: int, lmax: int, grid: Grid, out_grid: Grid) -> GSNO:
    return GSNO(inputs, outputs, lmax, grid, out_grid=out_grid, branches=["equivariant"], activation=None)


class _GatedProduct(nn.Module):
    """Multiplies two mixes of the channels and the latitude, as advection and the Coriolis force do."""

    def __init__(self, inputs: int, hidden: int, outputs: int, grid: Grid) -> None:
        super().__init__()
        self.factors, self.mix = nn.Linear(inputs, 2 * hidden), nn.Linear(hidden, outputs)
        self.latitude = nn.Linear(_LATITUDE_TERMS, 2 * hidden, bias=False)
        height = grid.points[:, 2]
        across = np.hypot(*grid.points[:, :2].T)
        self._terms = Constant(2 * np.column_stack([height, across - 0.7, height * across, height**2 - 0.4]))

    def forward(self, values: Tensor) -> Tensor:
        place = self.latitude(self._terms.like(values))[:, None]
        value, gate = (self.factors(values.movedim(-1, 0)) + place).chunk(2, dim=-1)
        return self.mix(value * functional.silu(gate)).movedim(0, -1)


class _FlowBlock(nn.Module):
    def __init__(self, width: int, lmax: int, grid: Grid) -> None:
        super().__init__()
        self.zonal, self.local = _zonal(width, width, lmax, grid, grid), LocalOperator(width, width, grid)
        self.product = _GatedProduct(2 * width, 2 * width, width, grid)

    def forward(self, values: Tensor) -> Tensor:
        return values + self.product(torch.cat([self.zonal(values), self.local(values)], dim=1))


class LocalForecaster(nn.Sequential):
    """Maps (batch, inputs, points) to (batch, outputs, points). No weight depends on longitude."""

    def __init__(
        self, grid: Grid, inner: Grid, lmax: int, inputs: int, outputs: int, width: int, layers: int
    ) -> None:
        super().__init__(
            _zonal(inputs, width, lmax, grid, inner),
            *(_FlowBlock(width, lmax, inner) for _ in range(layers)),
            _zonal(width, outputs, lmax, inner, grid),
        )
