"""A multi-scale network of local operators."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import flatten_grid
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.harmonics import check_count

from .local import Direction, Interpolation, LocalOperator

__all__ = ["SphericalUNet"]


class SphericalUNet(nn.Module):
    """A residual U-Net of `LocalOperator`, over grids from fine to coarse.

    Each block is x + mix(relu(local(x))), where ``local`` doubles the channels and ``mix`` is pointwise. A
    `LocalOperator` leads down to the next grid. On the way up, the coarse result is mixed, interpolated and
    added. It has the symmetry of its operators: it commutes with each rotation that maps all its grids, and
    ``direction``, onto themselves.

    Parameters
    ----------
    in_channels, out_channels : int
    grids : sequence of Grid
        Input and output lie on the first. Each should have about a quarter of the points of the one before.
    widths : sequence of int
        The channels on each grid.
    blocks : int
        On each grid, each way.
    order : int
    direction : array_like of shape (3,), or callable
        As for `LocalOperator`.

    References
    ----------
    The layout follows the U-Net; its operators are designed in the framework of Tang et al. (2026),
    arXiv:2601.03561.

    Examples
    --------
    >>> network = SphericalUNet(3, 5, [Grid.healpix(8), Grid.healpix(4)], [8, 16])
    >>> network(torch.zeros(2, 3, 768)).shape
    torch.Size([2, 5, 768])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        grids: Sequence[Grid],
        widths: Sequence[int],
        *,
        blocks: int = 1,
        order: int = 1,
        direction: Direction = (0, 0, 1),
    ) -> None:
        super().__init__()
        if not grids or len(grids) != len(widths):
            raise ValueError(f"Expected one width for each grid, received {len(widths)} for {len(grids)}.")
        local, count = (
            partial(LocalOperator, order=order, direction=direction),
            check_count("blocks", blocks, 1),
        )
        self.grid = grids[0]
        self.entries, self.down, self.up = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for before, width, source, grid in zip(
            [in_channels, *widths], widths, [grids[0], *grids], grids, strict=False
        ):
            self.entries.append(local(before, width, source, out_grid=grid))
            for way in self.down, self.up:
                way.append(nn.Sequential(*(_LocalBlock(local(width, 2 * width, grid)) for _ in range(count))))
        self.returns = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in pairwise(widths))
        self.interpolations = nn.ModuleList(Interpolation(coarse, fine) for fine, coarse in pairwise(grids))
        self.output = nn.Linear(widths[0], check_count("out_channels", out_channels, 1))

    def forward(self, values: Tensor) -> Tensor:
        """Apply the network.

        Parameters
        ----------
        values : Tensor, shape (..., in_channels, n_points) or (..., in_channels, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., out_channels, n_points)
            With rings and longitudes apart if they came so, and its grid has them.
        """
        if (flat := flatten_grid(values, self.grid.shape)) is not values:
            return self.forward(flat).unflatten(-1, self.grid.shape)
        skips = []
        for entry, blocks in zip(self.entries, self.down, strict=True):
            skips.append(values := blocks(entry(values)))
        values = self.up[-1](values)
        for level in reversed(range(len(self.returns))):
            coarse = self.interpolations[level](self.returns[level](values.movedim(-1, 0)))
            values = self.up[level](skips[level] + coarse.movedim(0, -1))
        return self.output(values.movedim(-1, 0)).movedim(0, -1)


class _LocalBlock(nn.Module):
    def __init__(self, local: LocalOperator) -> None:
        super().__init__()
        self.local, self.mix = local, nn.Linear(local.out_channels, local.in_channels)

    def forward(self, values: Tensor) -> Tensor:
        return values + self.mix(torch.relu(self.local(values).movedim(-1, 0))).movedim(0, -1)
