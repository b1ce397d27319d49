"""Compiled loops that mix the channels of each degree, on coefficients as the transform leaves them.

torch would transpose them twice, and take three small products for each degree. Here the orders of one degree
are packed side by side for a few maps, into rows that stay in cache, and multiplied there.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.compiling import inline, kernel, subroutine
from neurosphere.simd import load_vector, store, total, vector_length, zero_vector
from neurosphere.sphere._tensors import is_plain

_ROW_LENGTH = 256  # about this many values are packed for each channel


class PerDegreeProduct(torch.autograd.Function):
    """(batch, out, n_coeffs) from ``weight`` (n_degrees, out, in) and (batch, in, n_coeffs).

    ``step`` is by how much the number of orders grows from one degree to the next.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, coefficients: Tensor, step: int) -> Tensor:
        (n_degrees, n_out, n_in), (batch, _, count) = weight.shape, coefficients.shape
        if coefficients.shape[1:] != (n_in, sum(range(1, step * n_degrees, step))):
            raise ValueError(
                f"Expected coefficients that fit weights of {weight.shape}, received {coefficients.shape}."
            )
        ctx.save_for_backward(weight, coefficients)
        ctx.step, result = step, coefficients.new_empty(batch, n_out, count)
        _mix(as_array(weight), as_array(coefficients), step, result.numpy())
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (weight, coefficients), of_weight, of_coefficients = ctx.saved_tensors, None, None
        sizes = list(range(1, ctx.step * len(weight), ctx.step))
        if torch.is_grad_enabled() or not is_plain(gradient):  # for higher derivatives, or under vmap
            parts = zip(weight, gradient.split(sizes, 2), coefficients.split(sizes, 2), strict=True)
            of_weights, blocks = zip(*(((g @ c.mT).sum(0), w.T @ g) for w, g, c in parts), strict=True)
            return torch.stack(of_weights), torch.cat(blocks, 2), None
        if ctx.needs_input_grad[0]:
            of_weight = weight.new_zeros(weight.shape)
            _correlate(as_array(gradient), as_array(coefficients), ctx.step, of_weight.numpy())
        if ctx.needs_input_grad[1]:
            of_coefficients = PerDegreeProduct.apply(weight.mT, gradient, ctx.step)
        return of_weight, of_coefficients, None


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


@subroutine
def _pack(
    maps: np.ndarray, first: int, stop: int, start: int, size: int, rows: np.ndarray, back: bool
) -> None:
    """Copy ``size`` coefficients from ``start`` of each of these maps into ``rows``, or ``back``."""
    lanes, (_, n_channels, count) = vector_length(maps), maps.shape
    source, target = (rows, maps) if back else (maps, rows)
    for each in range(first, stop):
        for channel in range(n_channels):
            there, here = (
                (each * n_channels + channel) * count + start,
                channel * rows.shape[2] + (each - first) * size,
            )
            origin, to = (here, there) if back else (there, here)
            if size < lanes:
                for place in range(size):
                    target.flat[to + place] = source.flat[origin + place]
                continue
            for place in range(0, size - lanes, lanes):
                store(target, to + place, load_vector(source, origin + place))
            store(target, to + size - lanes, load_vector(source, origin + size - lanes))


@inline
def _clear_padding(rows: np.ndarray, length: int) -> None:
    for channel in range(rows.shape[1]):
        for place in range(length, length + vector_length(rows)):
            rows[0, channel, place] = 0


@kernel()
def _new_rows(maps: np.ndarray, longest: int) -> np.ndarray:
    """Channels in fours. Rows are an odd number of cache lines apart, so that none evicts another."""
    lines = (max(_ROW_LENGTH, longest) // 16 + 2) | 1
    return np.zeros((1, maps.shape[1] + -maps.shape[1] % 4, 16 * lines), maps.dtype)


@kernel()
def _mix(weight: np.ndarray, maps: np.ndarray, step: int, result: np.ndarray) -> None:
    lanes, (n_degrees, n_out, n_in) = vector_length(maps), weight.shape
    rows, sums, start = _new_rows(maps, step * n_degrees), _new_rows(result, step * n_degrees), 0
    width, last = rows.shape[2], n_out - 1
    for degree in range(n_degrees):
        size = step * degree + 1
        chunk = max(1, _ROW_LENGTH // size)
        for first in range(0, len(maps), chunk):
            stop = min(first + chunk, len(maps))
            _pack(maps, first, stop, start, size, rows, False)
            for at in range(0, (stop - first) * size, 2 * lanes):
                for out in range(0, n_out, 4):
                    o1, o2, o3 = (
                        np.uintp(min(out + 1, last)),
                        np.uintp(min(out + 2, last)),
                        np.uintp(min(out + 3, last)),
                    )
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero_vector(rows)
                    for channel in range(n_in):
                        a, b = (
                            load_vector(rows, channel * width + at),
                            load_vector(rows, channel * width + at + lanes),
                        )
                        w0, w1 = weight[degree, np.uintp(out), channel], weight[degree, o1, channel]
                        w2, w3 = weight[degree, o2, channel], weight[degree, o3, channel]
                        a0, a1, a2, a3 = a0 + w0 * a, a1 + w1 * a, a2 + w2 * a, a3 + w3 * a
                        b0, b1, b2, b3 = b0 + w0 * b, b1 + w1 * b, b2 + w2 * b, b3 + w3 * b
                    for number, vector in enumerate((a0, b0, a1, b1, a2, b2, a3, b3)):
                        store(sums, (out + number // 2) * width + at + number % 2 * lanes, vector)
            _pack(result, first, stop, start, size, sums, True)
        start += size


@kernel()
def _correlate(gradient: np.ndarray, maps: np.ndarray, step: int, result: np.ndarray) -> None:
    """Add to ``result`` (n_degrees, out, in) the sums of ``gradient`` times ``maps`` over each degree."""
    lanes, (n_degrees, n_out, n_in) = vector_length(maps), result.shape
    rows, others, start = _new_rows(gradient, step * n_degrees), _new_rows(maps, step * n_degrees), 0
    width = rows.shape[2]
    for degree in range(n_degrees):
        size = step * degree + 1
        chunk = max(1, _ROW_LENGTH // size)
        for first in range(0, len(maps), chunk):
            stop = min(first + chunk, len(maps))
            _pack(gradient, first, stop, start, size, rows, False)
            _pack(maps, first, stop, start, size, others, False)
            _clear_padding(rows, (stop - first) * size)
            _clear_padding(others, (stop - first) * size)
            for out in range(0, n_out, 2):
                for channel in range(0, n_in, 4):
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero_vector(rows)
                    for place in range(0, (stop - first) * size, lanes):
                        at, to = out * width + place, channel * width + place
                        a, b = load_vector(rows, at), load_vector(rows, at + width)
                        t0, t1 = load_vector(others, to), load_vector(others, to + width)
                        t2, t3 = load_vector(others, to + 2 * width), load_vector(others, to + 3 * width)
                        a0, a1, a2, a3 = a0 + a * t0, a1 + a * t1, a2 + a * t2, a3 + a * t3
                        b0, b1, b2, b3 = b0 + b * t0, b1 + b * t1, b2 + b * t2, b3 + b * t3
                    for number, vector in enumerate((a0, a1, a2, a3, b0, b1, b2, b3)):
                        if out + number // 4 < n_out and channel + number % 4 < n_in:
                            result[degree, out + number // 4, channel + number % 4] += total(vector)
        start += size
