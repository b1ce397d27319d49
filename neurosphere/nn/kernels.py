"""The forms that a Green's function takes on harmonic coefficients.

Each is linear in a ``weight`` whose last two axes are (out_channels, in_channels), so a channel mix that
follows one can be folded into it. Each is called on coefficient-major tensors, (n_coeffs, batch, channels),
and its ``_by_channel`` does the same on (batch, channels, n_coeffs), on a CPU.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from neurosphere.sphere._tensors import is_plain

__all__ = ["Coupling", "Kernel", "Pattern", "PerDegree"]

# One batched product needs a copy of the weights for every order; past this many numbers, loop over degrees.
_MAX_REPEATED_WEIGHTS = 2**20
_MAX_THIN_BATCH = 8  # for a larger one, BLAS is faster than the loops of `_pattern`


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

    def _by_channel(self, coefficients: Tensor, even: bool) -> Tensor:
        from ._per_degree import PerDegreeProduct  # numba is slow to import

        return PerDegreeProduct.apply(self.weight, coefficients, 4 if even else 2)


@dataclass(frozen=True)
class Pattern:
    """g(l, m) = weight[l, m] · ∫f: a fixed pattern, scaled by the integral of the input.

    Parameters
    ----------
    weight : Tensor, shape (n_coeffs, out_channels, in_channels)
    mix : Tensor, shape (out_channels, out_channels), optional
        Applied to the result, which costs less than applying it to so many weights.
    """

    weight: Tensor
    mix: Tensor | None = None

    def __call__(self, coefficients: Tensor, even: bool) -> Tensor:
        result = self._pattern(coefficients[0])
        return (result if self.mix is None else result @ self.mix.T).transpose(0, 1)

    def _by_channel(self, coefficients: Tensor, even: bool) -> Tensor:
        means = coefficients[..., 0]
        if self.mix is None:
            return self._pattern(means).mT
        in_eights = not any(size % 8 for size in self.weight.shape[1:])
        if in_eights and len(means) <= _MAX_THIN_BATCH and is_plain(self.mix):
            from ._pattern import PatternProduct  # numba is slow to import

            return PatternProduct.apply(self.weight, means * math.sqrt(4 * math.pi), self.mix)
        result = self._pattern(means)
        return (self.mix @ result.flatten(0, 1).T).unflatten(1, result.shape[:2]).transpose(0, 1)

    def _pattern(self, means: Tensor) -> Tensor:
        return (means * math.sqrt(4 * math.pi) @ self.weight.flatten(0, 1).T).unflatten(
            1, self.weight.shape[:2]
        )


@dataclass(frozen=True)
class OutputPattern:
    """g(l, m) = pattern[l, m] * (weight · ∫f): a `Pattern` with one shape for each output channel.

    ``weight`` is (out_channels, in_channels), ``pattern`` (out_channels, n_coeffs), and ``mix`` as there.
    """

    weight: Tensor
    pattern: Tensor
    mix: Tensor | None = None

    def __call__(self, coefficients: Tensor, even: bool) -> Tensor:
        return self._by_channel(coefficients.movedim(0, -1), even).movedim(-1, 0)

    def _by_channel(self, coefficients: Tensor, even: bool) -> Tensor:
        gains = coefficients[..., 0] * math.sqrt(4 * math.pi) @ self.weight.T
        return (
            gains[..., None] * self.pattern
            if self.mix is None
            else (self.mix * gains[:, None]) @ self.pattern
        )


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

    def _by_channel(self, coefficients: Tensor, even: bool) -> Tensor:
        return self.weight @ (coefficients @ self.matrix.T)


Kernel = PerDegree | Pattern | OutputPattern | Coupling


def mix_outputs(kernel: Kernel, mix: Tensor) -> Kernel:
    """The kernel that is ``kernel`` followed by a square mix of its channels."""
    if isinstance(kernel, Pattern | OutputPattern):
        return replace(kernel, mix=mix if kernel.mix is None else mix @ kernel.mix)
    # Expanding the mix stops matmul from transposing, and so copying, the weights.
    return replace(kernel, weight=mix.expand(*kernel.weight.shape[:-2], -1, -1).contiguous() @ kernel.weight)


def check_kernel(kernel: Kernel, n_degrees: int, n_coefficients: int, channels: tuple[int, int]) -> Kernel:
    """Return ``kernel``, or raise if its shapes do not fit an operator of these sizes."""
    expected: dict[str, tuple[int, ...]]
    if isinstance(kernel, Coupling):
        expected = {"weight": channels, "matrix": (n_coefficients, n_coefficients)}
    elif isinstance(kernel, OutputPattern):
        expected = {"weight": channels, "pattern": (channels[0], n_coefficients)}
    else:
        expected = {"weight": (n_degrees if isinstance(kernel, PerDegree) else n_coefficients, *channels)}
    for name, shape in expected.items():
        if (received := tuple(getattr(kernel, name).shape)) != shape:
            raise ValueError(
                f"Expected {type(kernel).__name__}.{name} of shape {shape}, received {received}."
            )
    return kernel
