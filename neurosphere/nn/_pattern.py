"""Compiled loops for the invariant pattern, whose weights outnumber a small batch's values many times.

BLAS repacks them for each of three thin products. Here each pass reads them once, as they lie.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.compiling import bare_kernel
from neurosphere.simd import load_vector, store, total, vector_length, zero_vector
from neurosphere.sphere._tensors import is_plain

from ._per_degree import as_array


class PatternProduct(torch.autograd.Function):
    """(batch, out, n_coeffs) from ``weight`` (n_coeffs, out, in), ``means`` (batch, in) and a square ``mix``.

    Both numbers of channels must be multiples of 8.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, means: Tensor, mix: Tensor) -> Tensor:
        if weight.shape[1] % 8 or weight.shape[2] % 8 or means.shape[1:] != weight.shape[2:]:
            raise ValueError(f"Expected channels in eights, received {weight.shape} and {means.shape}.")
        patterns = means.new_empty(len(means), *weight.shape[:2])
        _multiply(as_array(weight.flatten(0, 1)), as_array(means), patterns.flatten(1).numpy())
        ctx.save_for_backward(weight, means, mix, patterns)
        return torch.bmm(mix.expand(len(means), -1, -1).contiguous(), patterns.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, means, mix, patterns = ctx.saved_tensors
        rows, mixes = weight.flatten(0, 1), mix.expand(len(means), -1, -1).contiguous()
        unmixed = torch.bmm(gradient.mT, mixes).flatten(1)
        if torch.is_grad_enabled() or not is_plain(gradient):  # for higher derivatives, or under vmap
            patterns = (means @ rows.T).view_as(patterns)
            of_rows, of_means = unmixed.T @ means, unmixed @ rows
        else:
            of_rows, of_means = rows.new_empty(rows.shape), means.new_zeros(means.shape)
            _differentiate(*map(as_array, (rows, means, unmixed)), of_rows.numpy(), of_means.numpy())
        return of_rows.view_as(weight), of_means, torch.bmm(gradient, patterns).sum(0)


@bare_kernel
def _multiply(weight: np.ndarray, means: np.ndarray, result: np.ndarray) -> None:
    lanes, (n_rows, width) = vector_length(weight), weight.shape
    for row in range(0, n_rows, 4):
        for each in range(len(means)):
            s0 = s1 = s2 = s3 = zero_vector(weight)
            for column in range(0, width, lanes):
                mean, at = load_vector(means, each * width + column), row * width + column
                s0, s1 = s0 + mean * load_vector(weight, at), s1 + mean * load_vector(weight, at + width)
                at += 2 * width
                s2, s3 = s2 + mean * load_vector(weight, at), s3 + mean * load_vector(weight, at + width)
            for number, sums in enumerate((s0, s1, s2, s3)):
                result[each, np.uintp(row + number)] = total(sums)


@bare_kernel
def _differentiate(
    weight: np.ndarray, means: np.ndarray, gradient: np.ndarray, of_weight: np.ndarray, of_means: np.ndarray
) -> None:
    lanes, (n_rows, width) = vector_length(weight), weight.shape
    for row in range(0, n_rows, 4):
        r0, r1, r2, r3 = np.uintp(row), np.uintp(row + 1), np.uintp(row + 2), np.uintp(row + 3)
        for column in range(0, width, lanes):
            at = row * width + column
            w0, w1 = load_vector(weight, at), load_vector(weight, at + width)
            w2, w3 = load_vector(weight, at + 2 * width), load_vector(weight, at + 3 * width)
            s0 = s1 = s2 = s3 = zero_vector(weight)
            for each in range(len(means)):
                g0, g1, g2, g3 = (
                    gradient[each, r0],
                    gradient[each, r1],
                    gradient[each, r2],
                    gradient[each, r3],
                )
                to = each * width + column
                mean = load_vector(means, to)
                s0, s1, s2, s3 = s0 + g0 * mean, s1 + g1 * mean, s2 + g2 * mean, s3 + g3 * mean
                store(of_means, to, load_vector(of_means, to) + (g0 * w0 + g1 * w1 + g2 * w2 + g3 * w3))
            for number, sums in enumerate((s0, s1, s2, s3)):
                store(of_weight, at + number * width, sums)
