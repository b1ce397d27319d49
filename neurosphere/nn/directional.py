"""An operator that prefers physical directions."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from neurosphere.sphere import degrees, n_coefficients, real_harmonics
from neurosphere.sphere._tensors import Constant, check_tensor
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.harmonics import check_count, kept_degrees, list_harmonics

from .kernels import PerDegree

__all__ = ["DirectionSelectiveOperator"]


class DirectionSelectiveOperator(nn.Module):
    """Sum signals that each come with a direction d, through a kernel of u · d.

    g(u) = Σ_k gate_k · Σ_j weight[j] · P_j(u · d_k) · f_k(u), cut off at ``lmax``. With d_k the offset to a
    neighbouring voxel, it can take from that voxel just the fibres that point this way. Rotating the signals
    and the directions together rotates the output, and the order of the signals does not matter.

    Parameters
    ----------
    in_channels, out_channels : int
    lmax : int
        The signals' highest degree, inclusive.
    kernel_lmax : int
        The highest j. Higher is more selective.
    heads : int
        How many sets of gates there are, each with weights of its own.
    even : bool
        Whether signals and kernel hold even degrees only.

    Attributes
    ----------
    weight : Parameter, shape (n_degrees, out_channels, n_kernel_degrees * heads * in_channels)
        One for each degree of the output.

    Examples
    --------
    >>> operator = DirectionSelectiveOperator(2, 5, 8, even=True)
    >>> operator(torch.zeros(7, 3, 2, 45), torch.eye(3)).shape
    torch.Size([7, 5, 45])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        lmax: int,
        *,
        kernel_lmax: int = 2,
        heads: int = 1,
        even: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels, 1)
        self.out_channels = check_count("out_channels", out_channels, 1)
        self.heads = check_count("heads", heads, 1)
        self.lmax, self.kernel_lmax, self.even = lmax, kernel_lmax, even
        self.n_coefficients = n_coefficients(lmax, even=even)
        self._orders = [2 * degree + 1 for degree in kept_degrees(kernel_lmax, even=even)]
        self._couplings = _couplings(lmax, kernel_lmax, even)
        fan_in = len(self._orders) * heads * in_channels
        shape = len(kept_degrees(lmax, even=even)), out_channels, fan_in
        self.weight = nn.Parameter(torch.randn(shape) / fan_in**0.5)

    def forward(self, coefficients: Tensor, directions: Tensor, gates: Tensor | None = None) -> Tensor:
        """Sum K signals. The leading axes of ``directions`` and ``gates`` broadcast.

        Parameters
        ----------
        coefficients : Tensor, shape (..., K, in_channels, n_coeffs)
        directions : Tensor, shape (..., K, 3)
            Of any length but zero.
        gates : Tensor, shape (..., K, heads), optional
            1/K by default.

        Returns
        -------
        Tensor, shape (..., out_channels, n_coeffs)
        """
        check_tensor(coefficients, "coefficients", (self.in_channels, self.n_coefficients))
        if coefficients.ndim < 3 or not coefficients.shape[-3]:
            raise ValueError(
                f"Expected coefficients with an axis of K signals, received {tuple(coefficients.shape)}."
            )
        *batch, count, _, _ = coefficients.shape
        check_tensor(directions, "directions", (count, 3))
        if gates is None:
            gates = coefficients.new_full((count, self.heads), 1 / count)
        check_tensor(gates, "gates", (count, self.heads))
        _check_broadcasts(directions, "directions", batch)
        _check_broadcasts(gates, "gates", batch)

        # By the addition theorem, the sum over k needs only the signals' moments against Y_jm(d).
        probes = (gates[..., None] * self.harmonics(directions)[..., None, :]).flatten(-2)
        moments = (probes.mT @ coefficients.flatten(-2)).reshape(
            -1, self.heads, sum(self._orders), self.in_channels, self.n_coefficients
        )
        terms = [
            coupling.like(moments) @ block.transpose(2, 3).flatten(3).flatten(0, 2).T
            for block, coupling in zip(moments.split(self._orders, dim=2), self._couplings, strict=True)
        ]
        shape = self.n_coefficients, -1, self.heads * self.in_channels
        stacked = torch.cat([term.view(shape) for term in terms], dim=-1)
        mixed = PerDegree(self.weight)(stacked, self.even)
        return mixed.view(self.n_coefficients, *batch, self.out_channels).movedim(0, -1)

    def harmonics(self, directions: Tensor) -> Tensor:
        """Evaluate the kernel's harmonics.

        Parameters
        ----------
        directions : Tensor, shape (..., 3)

        Returns
        -------
        Tensor, shape (..., n_kernel_coeffs)
        """
        x, y, z = nn.functional.normalize(directions.double(), dim=-1).unbind(-1)
        return torch.stack(list_harmonics(x, y, z, self.kernel_lmax, even=self.even), -1).to(directions.dtype)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, lmax={self.lmax}, kernel_lmax={self.kernel_lmax}, "
            f"heads={self.heads}, even={self.even}"
        )


def _check_broadcasts(tensor: Tensor, name: str, batch: list[int]) -> None:
    leading = tensor.shape[:-2]
    pairs = zip(reversed(leading), reversed(batch), strict=False)
    if len(leading) > len(batch) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"Expected {name} whose leading axes broadcast to {tuple(batch)}, received {tuple(tensor.shape)}."
        )


@cache
def _couplings(lmax: int, kernel_lmax: int, even: bool) -> list[Constant]:
    """For each j, the Gaunt integrals 4π/(2j+1) ∫ Y_out Y_jm Y_in as (n_coeffs, (2j+1) * n_coeffs)."""
    grid = Grid.gauss(lmax + kernel_lmax + 1)
    signal, kernel = (real_harmonics(grid.points, top, even=even) for top in (lmax, kernel_lmax))
    gaunt = np.einsum("po,pm,pi->omi", signal * grid.weights[:, None], kernel, signal, optimize=True)
    degree = degrees(kernel_lmax, even=even)
    return [
        Constant(4 * np.pi / (2 * j + 1) * gaunt[:, degree == j].reshape(len(gaunt), -1))
        for j in kept_degrees(kernel_lmax, even=even)
    ]
