"""Operators derived from a Green's function: g(u) = ∫ G(u, R) f(Rn) dR over SO(3), with n the north pole."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import Constant, check_tensor, is_plain, last_axis_is_outermost
from neurosphere.sphere.harmonics import check_count, kept_degrees, n_coefficients

from .kernels import Kernel, Pattern, PerDegree, check_kernel

__all__ = ["AnisotropicOperator", "EquivariantOperator", "GreenOperator", "InvariantOperator"]

_MOST_THREADS, _LEAST_COEFFICIENTS = 4, 200  # for the compiled loops, which use one thread


class GreenOperator(nn.Module, ABC):
    """A linear map of coefficients, (..., in_channels, n_coeffs) to (..., out_channels, n_coeffs).

    A subclass states the closed form of its Green's function in `kernels`, and can then be a branch of
    `FusedOperator` and `GSNO`. Without a closed form, derive from `IntegralOperator` instead.

    Input that is a permuted view of (n_coeffs, ..., channels) memory is never copied, and gives output in
    the same order.

    Parameters
    ----------
    in_channels, out_channels : int
    lmax : int
        The highest degree, inclusive.
    even : bool
        Whether coefficients hold even degrees only.

    Attributes
    ----------
    degrees : range
        Each degree once, in the order that `PerDegree` expects.

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> class Heat(GreenOperator):
    ...     def __init__(self, in_channels, out_channels, lmax, *, even=False):
    ...         super().__init__(in_channels, out_channels, lmax, even=even)
    ...         self.weight = nn.Parameter(torch.eye(out_channels, in_channels))
    ...
    ...     def kernels(self):
    ...         l = self.weight.new_tensor(self.degrees)[:, None, None]
    ...         return [PerDegree(torch.exp(-0.1 * l * (l + 1)) * self.weight)]
    >>> Heat(1, 1, 1)(torch.ones(1, 4)).detach()
    tensor([[1.0000, 0.8187, 0.8187, 0.8187]])
    """

    def __init__(self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels, 1)
        self.out_channels = check_count("out_channels", out_channels, 1)
        self.lmax, self.even = lmax, even
        self.degrees = kept_degrees(lmax, even=even)
        self.n_coefficients = n_coefficients(lmax, even=even)

    @abstractmethod
    def kernels(self) -> Sequence[Kernel]:
        """Give the terms whose sum is this operator, computed from its current parameters.

        Returns
        -------
        sequence of PerDegree, Pattern or Coupling
        """

    def forward(self, coefficients: Tensor) -> Tensor:
        """Apply the operator.

        Parameters
        ----------
        coefficients : Tensor, shape (..., in_channels, n_coeffs)

        Returns
        -------
        Tensor, shape (..., out_channels, n_coeffs)
        """
        check_tensor(coefficients, "coefficients", (self.in_channels, self.n_coefficients))
        batch, kernels = coefficients.shape[:-2], self._valid_kernels()
        if _suits_compiled_loops(coefficients, kernels):
            maps = coefficients.view(-1, self.in_channels, self.n_coefficients)
            first, *others = (kernel._by_channel(maps, self.even) for kernel in kernels)
            return sum(others, first).reshape(*batch, self.out_channels, self.n_coefficients).contiguous()
        stacked = coefficients.movedim(-1, 0).reshape(self.n_coefficients, -1, self.in_channels)
        stacked = stacked.contiguous()
        first, *others = (kernel(stacked, self.even) for kernel in kernels)
        result = (
            sum(others, first)
            .contiguous()
            .view(self.n_coefficients, *batch, self.out_channels)
            .movedim(0, -1)
        )
        return result if last_axis_is_outermost(coefficients) else result.contiguous()

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, lmax={self.lmax}, even={self.even}"

    def _valid_kernels(self) -> list[Kernel]:
        sizes = len(self.degrees), self.n_coefficients, (self.out_channels, self.in_channels)
        return [check_kernel(kernel, *sizes) for kernel in self.kernels()]

    def _channel_weights(self, *leading: int, gain: float = 1.0) -> nn.Parameter:
        weights = torch.randn(*leading, self.out_channels, self.in_channels)
        return nn.Parameter(weights * gain / math.sqrt(self.in_channels))


class EquivariantOperator(GreenOperator):
    """Spherical convolution, from G(R⁻¹u): g(l, m) = weight[l] · f(l, m). It commutes with every rotation.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    even : bool
        As for `GreenOperator`.

    Attributes
    ----------
    weight : Parameter, shape (n_degrees, out_channels, in_channels)

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> EquivariantOperator(3, 4, 8)(torch.zeros(2, 3, 81)).shape
    torch.Size([2, 4, 81])
    """

    def __init__(self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.weight = self._channel_weights(len(self.degrees))

    def kernels(self) -> Sequence[Kernel]:
        return [PerDegree(self.weight)]


class InvariantOperator(GreenOperator):
    """A learned pattern, from G(u): g(l, m) = weight[l, m] · ∫f. Rotating the input changes nothing.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    even : bool
        As for `GreenOperator`.
    isotropic : bool
        Keep only the l = 0 part of the pattern, so that the operator favours no axes and is equivariant too.

    Attributes
    ----------
    weight : Parameter, shape (n_coeffs, out_channels, in_channels), or (1, ...) if isotropic

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> output = InvariantOperator(3, 4, 8, isotropic=True)(torch.ones(3, 81))
    >>> output.count_nonzero(dim=-1)
    tensor([1, 1, 1, 1])
    """

    def __init__(
        self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False, isotropic: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.isotropic = isotropic
        size = 1 if isotropic else self.n_coefficients
        # The whole pattern starts with the energy of the input's mean.
        self.weight = self._channel_weights(size, gain=1 / math.sqrt(4 * math.pi * size))

    def kernels(self) -> Sequence[Kernel]:
        if not self.isotropic:
            return [Pattern(self.weight)]
        padding = (0, 0, 0, 0, 0, len(self.degrees) - 1)
        return [PerDegree(nn.functional.pad(self.weight * math.sqrt(4 * math.pi), padding))]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, isotropic={self.isotropic}"


class AnisotropicOperator(GreenOperator):
    """The operator of G(u · Rd), for a learned axis d: g(l, m) = P_l(n · d) · weight · f(l, m).

    It scales each degree by one number, so despite its name it is exactly equivariant. To prefer a physical
    direction, use `DirectionSelectiveOperator`.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    even : bool
        As for `GreenOperator`.
    per_degree : bool
        Learn one axis for each degree, rather than one for all.

    Attributes
    ----------
    weight : Parameter, shape (out_channels, in_channels)
    axes : Parameter, shape (1, 3) or (n_degrees, 3)
        Only their directions matter.

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561, equation 19.

    Examples
    --------
    >>> AnisotropicOperator(3, 4, 8, even=True, per_degree=True).axes.shape
    torch.Size([5, 3])
    """

    def __init__(
        self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False, per_degree: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.per_degree = per_degree
        self.weight, self._series = self._channel_weights(), _legendre_cosine_series(lmax, even)
        # n · d has no gradient at the pole, so d starts 17° to 40° away from it.
        tilt = torch.empty(len(self.degrees) if per_degree else 1).uniform_(0.3, 0.7)
        azimuth = 2 * math.pi * torch.rand_like(tilt)
        axes = [tilt.sin() * azimuth.cos(), tilt.sin() * azimuth.sin(), tilt.cos()]
        self.axes = nn.Parameter(torch.stack(axes, dim=-1))

    def kernels(self) -> Sequence[Kernel]:
        tilt = torch.atan2(self.axes[:, :2].norm(dim=-1), self.axes[:, 2])
        series = self._series.like(tilt)
        waves = torch.cos(tilt[:, None] * torch.arange(self.lmax + 1, device=tilt.device))
        return [PerDegree((series * waves).sum(-1)[:, None, None] * self.weight)]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, per_degree={self.per_degree}"


def _suits_compiled_loops(coefficients: Tensor, kernels: list[Kernel]) -> bool:
    weights = (kernel.weight for kernel in kernels)
    return (
        coefficients.shape[-1] >= _LEAST_COEFFICIENTS
        and suits_loops(coefficients)
        and all(is_plain(each) and each.is_cpu and each.dtype == coefficients.dtype for each in weights)
    )


def suits_loops(tensor: Tensor) -> bool:
    """Whether a compiled loop can read it as it lies, and would not leave many threads idle."""
    return (
        is_plain(tensor)
        and tensor.is_cpu
        and tensor.is_contiguous()
        and tensor.element_size() >= 4
        and torch.get_num_threads() <= _MOST_THREADS
        and not torch.is_autocast_enabled("cpu")
    )


@cache
def _legendre_cosine_series(lmax: int, even: bool) -> Constant:
    """Tabulate c with P_l(cos θ) = Σ_k c[l, k] cos kθ: one product, where the recurrence takes lmax steps."""
    steps = np.arange(1, lmax + 1)
    binomials = np.cumprod(np.r_[1.0, (2 * steps - 1) / (2 * steps)])
    series = np.zeros((lmax + 1, lmax + 1))
    for degree in range(lmax + 1):
        j = np.arange(degree + 1)
        np.add.at(series[degree], np.abs(degree - 2 * j), binomials[j] * binomials[degree - j])
    return Constant(series[:: 2 if even else 1])
