"""The forms that a Green's function takes on harmonic coefficients.

Each is linear in a ``weight`` whose last two axes are (out_channels, in_channels), so a channel mix that
follows one can be folded into it. Each acts on coefficient-major tensors, (n_coeffs, batch, channels).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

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
        count, step = coefficients.shape[0], 4 if even else 2
        sizes = range(1, step * int(self.weight.shape[0]), step)
        if count * self.weight[0].numel() <= _MAX_REPEATED_WEIGHTS:
            repeats = torch.arange(1, sizes.stop, step, device=coefficients.device)
            return torch.bmm(coefficients, self.weight.mT.repeat_interleave(repeats, 0, output_size=count))
        blocks = coefficients.split(list(sizes))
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
