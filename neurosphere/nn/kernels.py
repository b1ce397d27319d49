"""The forms that a Green's function takes on harmonic coefficients.

Each is linear in a ``weight`` whose last two axes are (out_channels, in_channels), so a channel mix that
follows one can be folded into it. Each acts on coefficient-major tensors, (n_coeffs, batch, channels).
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.harmonics import degrees, infer_lmax, kept_degrees

__all__ = ["Coupling", "Kernel", "Pattern", "PerDegree"]

# One batched product needs a copy of the weights for every order; past this many numbers, loop over degrees.
_MAX_REPEATED_WEIGHTS = 2**20


@dataclass(frozen=True)
class PerDegree:
    """g(l, m) = weight[l] · f(l, m): every equivariant operator, and no other.

    Parameters
    ----------
    weight : Tensor, shape (n_degrees, out_channels, in_channels)
    """

    weight: Tensor

    def __call__(self, coefficients: Tensor, even: bool) -> Tensor:
        lmax = infer_lmax(len(coefficients), even=even)
        if len(coefficients) * self.weight[0].numel() <= _MAX_REPEATED_WEIGHTS:
            repeated = self.weight.mT.index_select(0, _degree_index(lmax, even).like(coefficients))
            return torch.bmm(coefficients, repeated)
        blocks = coefficients.split([2 * degree + 1 for degree in kept_degrees(lmax, even=even)])
        return torch.cat([block @ weight.T for block, weight in zip(blocks, self.weight, strict=True)])


@dataclass(frozen=True)
class Pattern:
    """g(l, m) = weight[l, m] · ∫f: a fixed pattern, scaled by the integral of the input.

    Parameters
    ----------
    weight : Tensor, shape (n_coeffs, out_channels, in_channels)
    """

    weight: Tensor

    def __call__(self, coefficients: Tensor, even: bool) -> Tensor:
        integral = coefficients[0] * math.sqrt(4 * math.pi)
        return torch.bmm(integral.expand(len(coefficients), -1, -1), self.weight.mT)


@dataclass(frozen=True)
class Coupling:
    """g = weight · (matrix f): any linear map between coefficients, shared by all channels.

    Parameters
    ----------
    weight : Tensor, shape (out_channels, in_channels)
    matrix : Tensor, shape (n_coeffs, n_coeffs)
    """

    weight: Tensor
    matrix: Tensor

    def __call__(self, coefficients: Tensor, even: bool) -> Tensor:
        coupled = self.matrix @ coefficients.flatten(1)
        return coupled.view(coefficients.shape) @ self.weight.T


Kernel = PerDegree | Pattern | Coupling


def check_kernel(kernel: Kernel, n_degrees: int, n_coefficients: int, channels: tuple[int, int]) -> Kernel:
    """Return ``kernel``, or raise if its shapes do not fit an operator of these sizes."""
    expected: dict[str, tuple[int, ...]]
    if isinstance(kernel, Coupling):
        expected = {"weight": channels, "matrix": (n_coefficients, n_coefficients)}
    else:
        expected = {"weight": (n_degrees if isinstance(kernel, PerDegree) else n_coefficients, *channels)}
    for name, shape in expected.items():
        if (received := tuple(getattr(kernel, name).shape)) != shape:
            raise ValueError(
                f"Expected {type(kernel).__name__}.{name} of shape {shape}, received {received}."
            )
    return kernel


@cache
def _degree_index(lmax: int, even: bool) -> Constant:
    return Constant(degrees(lmax, even=even) // (2 if even else 1))
