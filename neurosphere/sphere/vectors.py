"""The transform of tangent vector fields, such as winds.

The Cartesian components of r × ∇f are the rates at which f changes under rotation about each axis. They have
the degrees of f, so the scalar transform serves, on every grid and at the poles too. ∇f is r × ∇f rotated by
a right angle.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ._tensors import Constant, check_tensor, flatten_grid
from .grids import Grid, check_grid
from .harmonics import check_count, degrees, n_coefficients, orders
from .transform import SphericalTransform

__all__ = ["VectorTransform"]


class VectorTransform(nn.Module):
    """Between winds, (..., 2, n_points), and their divergence and vorticity, (..., 2, n_coeffs).

    A wind has an eastward and a northward component, on a sphere of radius 1. At a pole of a lat-lon grid,
    they are those of the column's longitude. The coefficients are the ordinary ones of two scalar fields,
    whose degree 0 is always zero. `analysis` undoes `synthesis`, and both are differentiable.

    Parameters
    ----------
    grid : Grid
    lmax : int
        The highest degree, inclusive; below ``grid.max_degree()``, which a Gauss grid may reach.

    Attributes
    ----------
    n_coefficients : int

    Examples
    --------
    >>> grid = Grid.gauss(8)
    >>> eastward = torch.from_numpy(np.hypot(*grid.points[:, :2].T))  # a rigid rotation about z
    >>> coefficients = VectorTransform(grid, 7).analysis(torch.stack([eastward, 0 * eastward]))
    >>> divergence, vorticity = SphericalTransform(grid, 7).synthesis(coefficients)
    >>> np.allclose(divergence, 0), np.allclose(vorticity, 2 * grid.points[:, 2])
    (True, True)
    """

    def __init__(self, grid: Grid, lmax: int) -> None:
        super().__init__()
        limit, rings = check_grid(grid).max_degree(), grid._rings
        # The components of a gradient have one degree more, which must not alias.
        highest = limit if rings and rings.integrates(2 * limit + 1) else limit - 1
        if check_count("lmax", lmax, 1) > highest:
            raise ValueError(f"Expected lmax of at most {highest} for vectors on {grid}, received {lmax}.")
        self.grid, self.lmax, self.n_coefficients = grid, lmax, n_coefficients(lmax)
        self._scalars = SphericalTransform(grid, min(lmax + 1, limit))
        eigenvalues = degrees(lmax) * (degrees(lmax) + 1.0)
        self._eigenvalues, self._inverses = Constant(eigenvalues), Constant(1 / eigenvalues.clip(1))
        self._mirror = Constant(np.arange(self.n_coefficients) - 2 * orders(lmax))
        self._rates, self._frames = Constant(_rotation_rates(lmax)), Constant(_frames(grid))

    def analysis(self, winds: Tensor) -> Tensor:
        """Give the coefficients of the divergence and of the vorticity.

        Parameters
        ----------
        winds : Tensor, shape (..., 2, n_points) or (..., 2, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., 2, n_coeffs)
        """
        winds = flatten_grid(winds, self.grid.shape)
        check_tensor(winds, "winds", (2, len(self.grid)), self._scalars._value_hint)
        east, north = self._frames.like(winds)
        components = winds[..., 0, None, None, :] * east + winds[..., 1, None, None, :] * north
        return -self._rotation_rate(self._scalars.analysis(components)[..., : self.n_coefficients]).sum(-2)

    def synthesis(self, coefficients: Tensor) -> Tensor:
        """Give the winds that have this divergence and vorticity.

        Parameters
        ----------
        coefficients : Tensor, shape (..., 2, n_coeffs)

        Returns
        -------
        Tensor, shape (..., 2, n_points)
        """
        check_tensor(coefficients, "coefficients", (2, self.n_coefficients))
        rates = self._rotation_rate((coefficients * self._inverses.like(coefficients))[..., None, :])
        padding = self._scalars.n_coefficients - self.n_coefficients
        components = self._scalars.synthesis(functional.pad(rates, (0, padding)))
        return torch.stack([(components * each).sum((-3, -2)) for each in self._frames.like(components)], -2)

    def gradient(self, coefficients: Tensor) -> Tensor:
        """Give the eastward and northward slopes of a scalar field.

        Parameters
        ----------
        coefficients : Tensor, shape (..., n_coeffs)

        Returns
        -------
        Tensor, shape (..., 2, n_points)
        """
        check_tensor(coefficients, "coefficients", (self.n_coefficients,))
        divergence = -coefficients * self._eigenvalues.like(coefficients)
        return self.synthesis(torch.stack([divergence, torch.zeros_like(divergence)], -2))

    forward = analysis

    def extra_repr(self) -> str:
        return f"{self.grid}, lmax={self.lmax}"

    def _rotation_rate(self, coefficients: Tensor) -> Tensor:
        """Of the three rows of (..., 3 or 1, n_coeffs), under rotation about x, y and z in turn."""
        x, y, z = coefficients.expand(*coefficients.shape[:-2], 3, -1).unbind(-2)
        x, z = (each[..., self._mirror.like(each)] for each in (x, z))
        x_below, x_above, y_below, y_above, z_own = self._rates.like(coefficients)
        about_x = x_below * x.roll(1, -1) + x_above * x.roll(-1, -1)
        return torch.stack([about_x, y_below * y.roll(1, -1) + y_above * y.roll(-1, -1), z_own * z], -2)


def _rotation_rates(lmax: int) -> np.ndarray:
    """The weights of the neighbouring orders about x and y, and of m about z; for x and z, of order -m."""
    degree, m = degrees(lmax), orders(lmax)

    def ladder(order: np.ndarray) -> np.ndarray:
        return np.sqrt((degree - order) * (degree + order + 1) * np.where(order == 0, 2, 1)) / 2

    outwards, inwards = ladder(abs(m)), np.where((m == 0) | (m == -1), 0, -ladder(abs(m) - 1))
    below, above = np.where(m < 0, outwards, inwards), np.where(m < 0, inwards, outwards)
    mirror = np.arange(len(m)) - 2 * m
    # A rotation about x is the commutator of those about y and z.
    return np.array(
        [m * above[mirror] - (m - 1) * below, m * below[mirror] - (m + 1) * above, below, above, -m]
    )


def _frames(grid: Grid) -> np.ndarray:
    """(eastward or northward, ∇χ or r × ∇ψ, xyz, points): what r × ∇χ and r × ∇ψ add to a wind."""
    longitudes = np.arctan2(grid.points[:, 1], grid.points[:, 0])
    if len(grid.shape) == 2:
        longitudes = 2 * np.pi * np.arange(len(grid)) / grid.shape[1]
    east = np.array([-np.sin(longitudes), np.cos(longitudes), 0 * longitudes])
    north = np.cross(grid.points.T, east, axis=0)
    return np.array([[north, east], [-east, north]])
