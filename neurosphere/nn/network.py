"""A network of several GSNO blocks."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from neurosphere.sphere._tensors import check_tensor, flatten_grid
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.harmonics import check_count

from .fused import ALL_BRANCHES, Branch
from .gsno import GSNO

__all__ = ["GSNONetwork"]


class GSNONetwork(nn.Module):
    """`GSNO` blocks, each followed by a pointwise perceptron, with residual connections: SFNO's layout.

    The first block leads to ``inner_grid`` and the last leads back. A ``state_dict`` loads on other grids.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    grid : Grid
        Where the input and the output lie.
    width : int
        The channels between the blocks.
    blocks : int
        At least 2.
    inner_grid : Grid, optional
        A coarser grid saves time, but passes no degree above ``lmax``.
    branches : sequence of str or callable
        As for `FusedOperator`.

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> import torch
    >>> network = GSNONetwork(3, 2, 8, Grid.equiangular(17, 32), width=8, inner_grid=Grid.gauss(9))
    >>> network(torch.zeros(4, 3, 17, 32)).shape
    torch.Size([4, 2, 17, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        lmax: int,
        grid: Grid,
        *,
        width: int = 32,
        blocks: int = 4,
        inner_grid: Grid | None = None,
        branches: Sequence[Branch] = ALL_BRANCHES,
    ) -> None:
        super().__init__()
        self.in_channels, self.grid, inner = in_channels, grid, inner_grid or grid
        block = partial(GSNO, out_channels=width, lmax=lmax, branches=branches, activation=None)
        layers = [
            block(in_channels, grid=grid, out_grid=inner),
            Residual(*perceptron(width)),
            *(
                Residual(block(width, grid=inner), *perceptron(width))
                for _ in range(check_count("blocks", blocks, 2) - 2)
            ),
            block(width, grid=inner, out_grid=grid),
            Residual(*perceptron(width)),
            nn.Conv1d(width, check_count("out_channels", out_channels, 1), 1),
        ]
        for number, layer in enumerate(layers):
            self.add_module(str(number), layer)

    def forward(self, values: Tensor) -> Tensor:
        """Apply the network.

        Parameters
        ----------
        values : Tensor, shape (..., in_channels, n_points) or (..., in_channels, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., out_channels, n_points) or (..., out_channels, nlat, nlon)
        """
        flat = flatten_grid(values, self.grid.shape)
        check_tensor(flat, "values", (self.in_channels, len(self.grid)))
        state = flat.reshape(-1, *flat.shape[-2:])
        for layer in self.children():
            state = layer(state)
        return state.reshape(*flat.shape[:-2], state.shape[1], *values.shape[flat.ndim - 1 :])


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def perceptron(width: int) -> list[nn.Module]:
    return [nn.Conv1d(width, 2 * width, 1), nn.GELU(), nn.Conv1d(2 * width, width, 1)]
