"""Operators whose Green's function is given as it stands, and integrated numerically."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.harmonics import check_count, real_harmonics

from .kernels import Coupling, Kernel
from .operators import GreenOperator

__all__ = ["IntegralOperator"]


class IntegralOperator(GreenOperator):
    """The operator g(u) = weight · ∫ G(u, R) f(Rn) dR of any Green's function, which `green` evaluates.

    n is the north pole, and dR sums to 4π over SO(3), so that ∫ f(Rn) dR is the integral of f. Parameters
    that `green` uses are learned. Each call evaluates G at about 4 lmax⁵ pairs, whatever the batch; a closed
    form in `GreenOperator.kernels` avoids that.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    even : bool
        As for `GreenOperator`.
    green_lmax : int, optional
        The integral is exact if G has no higher degree than this in u or in R. ``lmax`` by default.

    Attributes
    ----------
    weight : Parameter, shape (out_channels, in_channels)

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> class NorthernBlur(IntegralOperator):
    ...     def green(self, points, rotations):
    ...         cosines = rotations[:, :, 2] @ points.T
    ...         return (1 + points[:, 2]) * (1 + cosines) ** 4 / 64
    >>> NorthernBlur(3, 4, 6)(torch.zeros(2, 3, 49)).shape
    torch.Size([2, 4, 49])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        lmax: int,
        *,
        even: bool = False,
        green_lmax: int | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.green_lmax = lmax if green_lmax is None else check_count("green_lmax", green_lmax, 0)
        self.weight = self._channel_weights()
        product_degree = lmax + self.green_lmax
        grid = Grid.gauss(product_degree // 2 + 1, product_degree + 1)
        self._points = Constant(grid.points)
        self._rotations = Constant(_rotations_onto(grid.points, self.green_lmax + 1))
        self._weighted_basis = Constant(real_harmonics(grid.points, lmax, even=even) * grid.weights[:, None])

    @abstractmethod
    def green(self, points: Tensor, rotations: Tensor) -> Tensor:
        """Evaluate G. ``points @ rotations`` is R⁻¹u, and ``rotations[:, :, 2]`` is Rn.

        Parameters
        ----------
        points : Tensor, shape (n_points, 3)
            Unit vectors.
        rotations : Tensor, shape (n_rotations, 3, 3)

        Returns
        -------
        Tensor that broadcasts to shape (n_rotations, n_points)
        """

    def kernels(self) -> Sequence[Kernel]:
        points, basis = self._points.like(self.weight), self._weighted_basis.like(self.weight)
        spins = self._rotations.like(self.weight)
        # f(Rn) ignores the spin of R about n, so G is averaged over it first.
        mean = sum(self._evaluate_green(points, rotations) for rotations in spins) / len(spins)
        return [Coupling(self.weight, (basis.T @ mean @ basis).T)]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, green_lmax={self.green_lmax}"

    def _evaluate_green(self, points: Tensor, rotations: Tensor) -> Tensor:
        values, shape = self.green(points, rotations), (len(rotations), len(points))
        try:
            return torch.broadcast_to(values, shape)
        except RuntimeError:
            raise ValueError(
                f"Expected green to give values that broadcast to (n_rotations, n_points) = {shape}, "
                f"received {tuple(values.shape)}."
            ) from None


def _rotations_onto(points: np.ndarray, n_spins: int) -> np.ndarray:
    """Give evenly spun rotations that take the north pole to each point, (n_spins, n_points, 3, 3)."""
    east = np.cross([0, 0, 1], points)
    east /= np.linalg.norm(east, axis=-1, keepdims=True)
    spins = 2 * np.pi * np.arange(n_spins)[:, None, None] / n_spins
    first = np.cos(spins) * east + np.sin(spins) * np.cross(points, east)
    return np.stack([first, np.cross(points, first), np.broadcast_to(points, first.shape)], axis=-1)
