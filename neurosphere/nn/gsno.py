"""The Green's-function spherical neural operator, as one block of a network."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import check_tensor, flatten_grid, last_axis_is_outermost
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.transform import SphericalTransform

from .fused import ALL_BRANCHES, Branch, FusedOperator
from .operators import suits_loops

__all__ = ["GSNO"]

_CONSTANT = math.sqrt(4 * math.pi)  # the coefficient of degree 0 of the function 1
_LEAST_POINTS = 2048


class GELU(nn.GELU):
    """torch's, but for large float32 maps on a CPU, where a compiled loop gives the same within 1e-6."""

    def __init__(self) -> None:
        super().__init__()  # with no choice of approximation

    def forward(self, input: Tensor) -> Tensor:
        if not (suits_loops(input) and input.dtype == torch.float32 and input.shape[-1:] >= (_LEAST_POINTS,)):
            return super().forward(input)
        from ._gelu import CompiledGelu  # numba is slow to import

        return CompiledGelu.apply(input)


class GSNO(nn.Module):
    """Map values on a grid, (..., in_channels, n_points), to (..., out_channels, n_out_points).

    g = activation(synthesis(operator(analysis(f))) + skip(f)), where ``operator`` is a `FusedOperator` and
    ``skip`` is an affine mix of the channels at each point. On one grid, ``skip`` passes detail beyond
    ``lmax``; between two grids, it passes degrees up to ``lmax``.

    No weight depends on a grid: a ``state_dict`` loads into a block built on any other, and `on` gives such a
    block directly.

    Parameters
    ----------
    in_channels, out_channels : int
    lmax : int
        The highest degree that the operator sees, inclusive.
    grid : Grid
    out_grid : Grid, optional
        Where the output lies, if not on ``grid``.
    branches : sequence of str or callable
    even, isotropic : bool
        As for `FusedOperator`. With ``even``, a `Grid.hemisphere` is enough.
    activation : Module, Module class or None
        Ends the block. A class, or a ``functools.partial`` of one, is called; None leaves the block affine.

    Attributes
    ----------
    operator : FusedOperator
    skip : torch.nn.Linear

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> block = GSNO(3, 4, 8, Grid.healpix(8), out_grid=Grid.healpix(4))
    >>> block(torch.zeros(2, 3, 768)).shape
    torch.Size([2, 4, 192])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        lmax: int,
        grid: Grid,
        *,
        out_grid: Grid | None = None,
        branches: Sequence[Branch] = ALL_BRANCHES,
        even: bool = False,
        isotropic: bool = False,
        activation: Callable[[], nn.Module] | nn.Module | None = GELU,
    ) -> None:
        super().__init__()
        self.operator = FusedOperator(
            in_channels, out_channels, lmax, branches=branches, even=even, isotropic=isotropic
        )
        self.skip = nn.Linear(in_channels, out_channels)
        self.activation = _as_module(activation)
        self._place(grid, out_grid)

    @property
    def grid(self) -> Grid:
        """Where the input lies."""
        return self._source.grid

    @property
    def out_grid(self) -> Grid:
        """Where the output lies."""
        return self._target.grid

    def on(self, grid: Grid, *, out_grid: Grid | None = None) -> "GSNO":
        """Give a block that shares these weights and works on other grids.

        Parameters
        ----------
        grid : Grid
        out_grid : Grid, optional

        Returns
        -------
        GSNO

        Examples
        --------
        >>> block = GSNO(3, 4, 8, Grid.healpix(4)).on(Grid.gauss(16))
        >>> block(torch.zeros(3, 512)).shape
        torch.Size([4, 512])
        """
        shared = (self.operator, self.skip, self.activation, self._source, self._target)
        block = copy.deepcopy(self, {id(module): module for module in shared})
        block._place(grid, out_grid)
        return block

    def forward(self, values: Tensor) -> Tensor:
        """Apply the block.

        Parameters
        ----------
        values : Tensor, shape (..., in_channels, n_points) or (..., in_channels, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., out_channels, n_out_points)
            With rings and longitudes apart if they came so, and its grid has them.
        """
        if (flat := flatten_grid(values, self.grid.shape)) is not values:
            return self.forward(flat).unflatten(-1, self.out_grid.shape)
        check_tensor(values, "values", (self.operator.in_channels, len(self.grid)), self._source._value_hint)
        coefficients = self._source.analysis(values)
        # The bias is a constant function, which is cheaper to add as its one coefficient.
        bias = nn.functional.pad(self.skip.bias[:, None] * _CONSTANT, (0, self.operator.n_coefficients - 1))
        spectral = self.operator(coefficients) + bias
        if self._keeps_grid:
            return self.activation(_add_mix(self._target.synthesis(spectral), self.skip.weight, values))
        return self.activation(self._target.synthesis(_add_mix(spectral, self.skip.weight, coefficients)))

    def _place(self, grid: Grid, out_grid: Grid | None) -> None:
        lmax, even = self.operator.lmax, self.operator.even
        self._source = SphericalTransform(grid, lmax, even=even)
        # A flag, since torch.export wraps modules, and so cannot tell that two are one.
        self._keeps_grid = out_grid is None or out_grid == grid
        self._target = SphericalTransform(grid if out_grid is None else out_grid, lmax, even=even)


def _as_module(activation: Callable[[], nn.Module] | nn.Module | None) -> nn.Module:
    if activation is None or isinstance(activation, nn.Module):
        return nn.Identity() if activation is None else activation
    advice = (
        f"Expected activation as a module such as nn.ReLU(), its class, or None, received {activation!r}."
    )
    try:
        module = activation()
    except TypeError as error:
        raise TypeError(advice) from error
    if not callable(module):
        raise TypeError(advice)
    return module


def _add_mix(total: Tensor, weight: Tensor, tensor: Tensor) -> Tensor:
    """Compute ``total + weight @ tensor`` without changing the memory order of ``tensor``."""
    if last_axis_is_outermost(tensor):
        return total + nn.functional.linear(tensor.movedim(-1, 0), weight).movedim(0, -1)
    maps = tensor.reshape(-1, *tensor.shape[-2:])
    weights = weight.expand(maps.shape[0], -1, -1).contiguous()
    return torch.baddbmm(total.reshape(-1, *total.shape[-2:]), weights, maps).view(total.shape)
