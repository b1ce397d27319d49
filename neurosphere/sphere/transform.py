"""The spherical harmonic transform, on any grid."""

import numpy as np
from torch import Tensor, nn

from ._tensors import Constant, check_tensor, multiply
from .grids import Grid
from .harmonics import n_coefficients, real_harmonics

__all__ = ["SphericalTransform"]

# Beyond this a fit to scattered points would lose more than three digits.
_MAX_CONDITION = 1e3


class SphericalTransform(nn.Module):
    def __init__(self, grid: Grid, lmax: int, *, even: bool = False) -> None:
        super().__init__()
        self.grid, self.lmax, self.even = grid, lmax, even
        self.n_coefficients = n_coefficients(lmax, even=even)
        basis = real_harmonics(grid.points, lmax, even=even)
        weighted = basis.T * grid.weights
        self._analysis = Constant(np.linalg.solve(weighted @ basis, weighted).T)
        self._synthesis = Constant(basis.T)

    def analysis(self, values: Tensor) -> Tensor:
        check_tensor(values, "values", (len(self.grid),))
        return multiply(values, self._analysis.like(values))

    def synthesis(self, coefficients: Tensor) -> Tensor:
        check_tensor(coefficients, "coefficients", (self.n_coefficients,))
        return multiply(coefficients, self._synthesis.like(coefficients))
