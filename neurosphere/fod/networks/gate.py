"""The networks' nonlinearity: one FOD times the SiLU of another, on a grid.

The grid is its own image in the mirrors x and y, and each harmonic is even or odd in each. So on a CPU,
compiled loops sum the four kinds of harmonic on one quadrant alone, a few functions at a time.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.compiling import bare_kernel, subroutine
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI
from neurosphere.simd import TILE, aligned_zeros, load, store
from neurosphere.sphere._tensors import is_traced
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.harmonics import orders, real_harmonics
from neurosphere.sphere.transform import SphericalTransform

GRID = Grid.healpix(4).hemisphere()
_MOST_THREADS = 3  # the loops use one, and are about three times as fast as torch's operations

_ORDER = orders(LMAX, even=True)
_KIND = 2 * (_ORDER % 2) + (_ORDER < 0)
_BY_KIND = np.argsort(_KIND, kind="stable")
_KIND_STARTS = np.searchsorted(_KIND[_BY_KIND], range(5))
_ONE, _SATURATED = np.float32(1), np.float32(20)


def apply_gate(sphere: SphericalTransform, value: Tensor, gate: Tensor, modulation: Tensor) -> Tensor:
    """The coefficients (45, ...) of ``value`` times the SiLU of ``gate``. ``sphere`` is on `GRID`.

    ``modulation`` (4, ...) holds a gain for each of the two, and then what to add to the l=0 term of each.
    """
    if not (value.shape == gate.shape == (N_COEFFS, *modulation.shape[1:]) and len(modulation) == 4):
        raise ValueError(
            f"Expected two tensors of shape ({N_COEFFS}, ...) and one of (4, ...), "
            f"received {value.shape}, {gate.shape}, {modulation.shape}."
        )
    if (
        not is_traced(value)
        and value.is_cpu
        and value.dtype == gate.dtype == modulation.dtype == torch.float32
        and torch.get_num_threads() <= _MOST_THREADS
    ):
        return _CompiledGate.apply(value.contiguous(), gate.contiguous(), modulation.contiguous())
    value, gate = (
        sphere.synthesis((each * modulation[half]).movedim(0, -1))
        + modulation[2 + half, ..., None] / SQRT_4PI
        for half, each in enumerate((value, gate))
    )
    return sphere.analysis(value * functional.silu(gate)).movedim(-1, 0)


class _CompiledGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gate: Tensor, modulation: Tensor) -> Tensor:
        ctx.save_for_backward(value, gate, modulation)
        result = torch.empty_like(value)
        _gate_values(_flat(value, gate, modulation), *_flat(result), *_tables(), *_scratch())
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        slopes = tuple(map(torch.empty_like, ctx.saved_tensors))
        _gradients(
            _flat(*ctx.saved_tensors), *_flat(gradient.contiguous()), _flat(*slopes), *_tables(), *_scratch()
        )
        return slopes


def _flat(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(each.detach().numpy().reshape(len(each), -1) for each in tensors)


def _scratch() -> tuple[np.ndarray, np.ndarray]:
    """For the coefficients of TILE functions, and for three sets of their values."""
    points = 4 * len(_tables()[0])
    return aligned_zeros((N_COEFFS, TILE), np.float32), aligned_zeros((3, points, TILE), np.float32)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Synthesis and analysis, (points of a quadrant, harmonics by kind)."""
    folded = abs(GRID.points)
    _, firsts, orbits = np.unique(folded.round(9), axis=0, return_index=True, return_inverse=True)
    basis, quadrant = (real_harmonics(each, LMAX, even=True) for each in (GRID.points, folded[firsts]))
    areas = np.bincount(orbits.ravel(), GRID.weights) / 4  # a point on a mirror is visited twice
    analysis = np.linalg.solve(basis.T * GRID.weights @ basis, quadrant.T * areas).T
    first, second = (np.ascontiguousarray(each[:, _BY_KIND], np.float32) for each in (quadrant, analysis))
    return first, second


@subroutine
def _mix_quadrants(values: np.ndarray) -> None:
    """From the sums of the four kinds to the values at a point's four images. It is its own transpose."""
    for first in range(0, len(values), 4):
        for step in 1, 2:
            for row in first, first + 3 - step:
                one = load(values, row)
                store(values, row, one + load(values, row + step))
                store(values, row + step, one - load(values, row + step))


@subroutine
def _fetch(source: np.ndarray, start: int, scratch: np.ndarray) -> None:
    for row in range(N_COEFFS):
        run = source[_BY_KIND[row], start : start + TILE]
        for place in range(len(run)):
            scratch[row, place] = run[place]


@subroutine
def _fetch_modulated(given: Any, half: int, start: int, scratch: np.ndarray) -> None:
    source, gain, bias = given[half], given[2][half, start : start + TILE], given[2][2 + half, start:]
    for row in range(N_COEFFS):
        run = source[_BY_KIND[row], start : start + TILE]
        for place in range(len(run)):
            scratch[row, place] = run[place] * gain[place]
    for place in range(len(gain)):
        scratch[0, place] += bias[place]


@subroutine
def _deliver(scratch: np.ndarray, target: np.ndarray, start: int) -> None:
    for row in range(N_COEFFS):
        run = target[_BY_KIND[row], start : start + TILE]
        for place in range(len(run)):
            run[place] = scratch[row, place]


@subroutine
def _deliver_slopes(scratch: np.ndarray, given: Any, slopes: Any, half: int, start: int) -> None:
    """The transpose of `_fetch_modulated`."""
    gain, of_gain = given[2][half, start : start + TILE], slopes[2][half, start : start + TILE]
    of_bias = slopes[2][2 + half, start:]
    for place in range(len(gain)):
        of_gain[place], of_bias[place] = 0, scratch[0, place]
    for row in range(N_COEFFS):
        run, of_run = given[half][_BY_KIND[row], start:], slopes[half][_BY_KIND[row], start:]
        for place in range(len(gain)):
            of_gain[place] += scratch[row, place] * run[place]
        for place in range(len(gain)):
            of_run[place] = scratch[row, place] * gain[place]


@subroutine
def _synthesise(scratch: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    for point in range(len(table)):
        for kind in range(4):
            first = _KIND_STARTS[kind]
            total = table[point, first] * load(scratch, first)
            for row in range(first + 1, _KIND_STARTS[kind + 1]):
                total += table[point, row] * load(scratch, row)
            store(values, 4 * point + kind, total)
    _mix_quadrants(values)


@subroutine
def _analyse(values: np.ndarray, table: np.ndarray, scratch: np.ndarray) -> None:
    _mix_quadrants(values)
    for kind in range(4):
        for row in range(_KIND_STARTS[kind], _KIND_STARTS[kind + 1]):
            total = table[0, row] * load(values, kind)
            for point in range(1, len(table)):
                total += table[point, row] * load(values, 4 * point + kind)
            store(scratch, row, total)


@subroutine
def _sigmoid(x: np.float32) -> np.float32:
    """To 2e-6, by a series and squaring, since the library's exponential takes one number at a time."""
    small = min(max(x, -_SATURATED), _SATURATED) * np.float32(-1 / 32)
    power = _ONE
    for order in 5, 4, 3, 2, 1:
        power = _ONE + power * small * np.float32(1 / order)
    for _ in range(5):
        power *= power
    return _ONE / (_ONE + power)


@bare_kernel
def _gate_values(
    given: Any,
    result: np.ndarray,
    synthesis: np.ndarray,
    analysis: np.ndarray,
    scratch: np.ndarray,
    grids: np.ndarray,
) -> None:
    values, gates = grids[0], grids[1]
    for start in range(0, result.shape[1], TILE):
        for half in range(2):
            _fetch_modulated(given, half, start, scratch)
            _synthesise(scratch, synthesis, grids[half])
        for at in range(values.size):
            values.flat[at] *= gates.flat[at] * _sigmoid(gates.flat[at])
        _analyse(values, analysis, scratch)
        _deliver(scratch, result, start)


@bare_kernel
def _gradients(
    given: Any,
    gradient: np.ndarray,
    results: Any,
    synthesis: np.ndarray,
    analysis: np.ndarray,
    scratch: np.ndarray,
    grids: np.ndarray,
) -> None:
    values, gates, slopes = grids[0], grids[1], grids[2]
    for start in range(0, gradient.shape[1], TILE):
        for half in range(2):
            _fetch_modulated(given, half, start, scratch)
            _synthesise(scratch, synthesis, grids[half])
        _fetch(gradient, start, scratch)
        _synthesise(scratch, analysis, slopes)
        for at in range(values.size):
            x = gates.flat[at]
            opening = _sigmoid(x)
            derivative = opening * (_ONE + min(x, _SATURATED) * (_ONE - opening))
            gates.flat[at] = slopes.flat[at] * values.flat[at] * derivative
            values.flat[at] = slopes.flat[at] * opening * x
        for half in range(2):
            _analyse(grids[half], synthesis, scratch)
            _deliver_slopes(scratch, given, results, half, start)
