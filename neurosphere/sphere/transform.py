"""The spherical harmonic transform, on any grid."""

from weakref import WeakValueDictionary

import numpy as np
from torch import Tensor, nn

from ._separable import SeparableTransform
from ._tensors import Constant, check_tensor, flatten_grid, multiply
from .grids import Grid, check_grid
from .harmonics import kept_degrees, n_coefficients, real_harmonics

__all__ = ["SphericalTransform"]

# Beyond this a fit to scattered points would lose more than three digits.
_MAX_CONDITION = 1e3
# On rings, one dense product is the faster way up to about this many coefficients and matrix entries.
_MAX_DENSE_COEFFICIENTS = 170
_MAX_DENSE_ENTRIES = 2**21


class SphericalTransform(nn.Module):
    """Between values on a grid, (..., n_points), and harmonic coefficients, (..., n_coeffs).

    `synthesis` evaluates the series, and `analysis` fits it by least squares under the grid's weights, so
    on every grid it undoes `synthesis` to rounding error. Both are differentiable, and follow the dtype,
    device and memory order of their input. Equal transforms share their tables.

    Parameters
    ----------
    grid : Grid
    lmax : int
        The highest degree, inclusive; at most ``grid.max_degree(even=even)``.
    even : bool
        Keep even degrees only.

    Attributes
    ----------
    n_coefficients : int

    Examples
    --------
    >>> import torch
    >>> transform = SphericalTransform(Grid.healpix(8), 16)
    >>> coefficients = torch.ones(2, 289)
    >>> values = transform.synthesis(coefficients)
    >>> values.shape, torch.allclose(transform.analysis(values), coefficients, atol=1e-4)
    (torch.Size([2, 768]), True)
    """

    def __init__(self, grid: Grid, lmax: int, *, even: bool = False) -> None:
        super().__init__()
        if kept_degrees(lmax, even=even)[-1] > (limit := check_grid(grid).max_degree(even=even)):
            raise ValueError(f"Expected lmax of at most {limit} on {grid} with {even=}, received {lmax}.")
        self.grid, self.lmax, self.even = grid, lmax, even
        self.n_coefficients = n_coefficients(lmax, even=even)
        self._method, self._flat_shape = _method_for(grid, lmax, even), (len(grid),)
        self._value_hint, self._coefficient_hint = f" on {grid}", f" for {lmax=} and {even=}"

    def analysis(self, values: Tensor) -> Tensor:
        """Fit the series.

        Parameters
        ----------
        values : Tensor, shape (..., n_points) or (..., nlat, nlon)

        Returns
        -------
        Tensor, shape (..., n_coeffs)
        """
        values = flatten_grid(values, self.grid.shape)
        check_tensor(values, "values", self._flat_shape, self._value_hint)
        return self._method.analysis(values)

    def synthesis(self, coefficients: Tensor) -> Tensor:
        """Sum the series.

        Parameters
        ----------
        coefficients : Tensor, shape (..., n_coeffs)

        Returns
        -------
        Tensor, shape (..., n_points)
        """
        check_tensor(coefficients, "coefficients", (self.n_coefficients,), self._coefficient_hint)
        return self._method.synthesis(coefficients)

    def forward(self, values: Tensor) -> Tensor:
        """Run `analysis`.

        Parameters
        ----------
        values : Tensor, shape (..., n_points) or (..., nlat, nlon)

        Returns
        -------
        Tensor, shape (..., n_coeffs)
        """
        return self.analysis(values)

    def extra_repr(self) -> str:
        return f"{self.grid}, lmax={self.lmax}, even={self.even}"

    def __getstate__(self) -> dict[str, object]:
        # Copies and pickles leave the tables out, and find or rebuild them.
        return {name: value for name, value in super().__getstate__().items() if name != "_method"}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._method = _method_for(self.grid, self.lmax, self.even)


class DenseTransform:
    """One matrix each way."""

    def __init__(self, grid: Grid, lmax: int, even: bool) -> None:
        basis = real_harmonics(grid.points, lmax, even=even)
        weighted = basis.T * grid.weights
        gram = weighted @ basis
        smallest, largest = np.linalg.eigvalsh(gram)[[0, -1]]
        if smallest * _MAX_CONDITION**2 < largest:
            condition = (largest / smallest) ** 0.5 if smallest > 0 else np.inf
            raise ValueError(
                f"Expected points that determine degree {lmax} with a condition number below "
                f"{_MAX_CONDITION:g}, received {grid}, where it is {condition:.2g}; lower lmax."
            )
        self._analysis = Constant(np.linalg.solve(gram, weighted).T)
        self._synthesis = Constant(basis.T)

    def analysis(self, values: Tensor) -> Tensor:
        return multiply(values, self._analysis.like(values))

    def synthesis(self, coefficients: Tensor) -> Tensor:
        return multiply(coefficients, self._synthesis.like(coefficients))


_in_use: WeakValueDictionary[tuple[Grid, int, bool], DenseTransform | SeparableTransform] = (
    WeakValueDictionary()
)


def _method_for(grid: Grid, lmax: int, even: bool) -> DenseTransform | SeparableTransform:
    if (method := _in_use.get((grid, lmax, even))) is None:
        size = n_coefficients(lmax, even=even)
        if grid._rings is None or (
            size <= _MAX_DENSE_COEFFICIENTS and size * len(grid) <= _MAX_DENSE_ENTRIES
        ):
            method = DenseTransform(grid, lmax, even)
        else:
            method = SeparableTransform(grid._rings, lmax, even)
        _in_use[grid, lmax, even] = method
    return method
