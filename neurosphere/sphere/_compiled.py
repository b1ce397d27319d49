"""The ring transform on a CPU: its tables, laid out for the compiled loops in one precision."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import factorial
from threading import current_thread
from typing import Any

import numpy as np
import scipy.fft
import torch

from neurosphere.simd import VECTOR_BYTES, aligned_zeros

from . import _kernels
from ._batches import LANES, BatchedRings
from ._kernels import TILE
from ._legendre import Latitudes, sectoral_harmonics
from ._longitudes import MIRROR_SIGNS, Quadrant, fft_scales, quadrants, waves
from .grids import Rings
from .harmonics import legendre_step, n_coefficients

# Maps go through in chunks that stay in cache, yet share each table that they read.
_POINTS_PER_CHUNK, _MIN_MAPS_PER_CHUNK = 2**16, 8
_POINTS_PER_THREAD = 2**18  # fewer take no longer than starting it
_VALUES_FOR_PLAIN_CALL = 2**15  # so few take no longer than dividing the work
_MAX_DEGREE_IN_BATCHES = 256  # they keep whole tables
_MAX_TABLE_BYTES = 2**24  # a larger table is computed faster than it is read
_MAX_DEGREE_WITHOUT_FFT = 100


class CompiledRings:
    """Between values, (batch, n_points), and coefficients, both C-contiguous and of ``dtype``."""

    def __init__(self, latitudes: Latitudes, dtype: np.dtype) -> None:
        self._latitudes, self._dtype, rings = latitudes, dtype, latitudes.rings
        self._n_points = int(rings.sizes.sum())
        self._n_coefficients = n_coefficients(latitudes.lmax, even=latitudes.even)
        self._takes_batches = (
            dtype == np.float32
            and _has_quadrants(rings)
            and self._n_coefficients >= LANES
            and latitudes.lmax <= _MAX_DEGREE_IN_BATCHES
        )

    def multiply(self, maps: np.ndarray, projecting: bool) -> np.ndarray:
        """Project values to coefficients, or expand those to values."""
        count, size = len(maps), self._n_coefficients if projecting else self._n_points
        loops = self._batched if count >= LANES and self._takes_batches else self._map_by_map
        run, out = loops.project if projecting else loops.expand, np.empty((count, size), maps.dtype)
        most = count > 1 and count * self._n_points // _POINTS_PER_THREAD
        if most > 1 and (threads := min(most, count, torch.get_num_threads())) > 1:
            with ThreadPoolExecutor(threads, __name__) as pool:
                list(pool.map(run, np.array_split(maps, threads), np.array_split(out, threads)))
        else:
            run(maps, out)
        return out

    @cached_property
    def _batched(self) -> BatchedRings:
        return BatchedRings(self._latitudes, _reach(self._latitudes, LANES))

    @cached_property
    def _map_by_map(self) -> "_MapByMap":
        return _MapByMap(self._latitudes, self._dtype)


class _MapByMap:
    """The loops of `_kernels`, whose lanes hold the orders of one map."""

    def __init__(self, latitudes: Latitudes, dtype: np.dtype) -> None:
        rings, lmax, lanes = latitudes.rings, latitudes.lmax, VECTOR_BYTES // dtype.itemsize
        self._chunk = max(_MIN_MAPS_PER_CHUNK, _POINTS_PER_CHUNK // int(rings.sizes.sum()))
        reach, signs = _reach(latitudes, lanes), np.tile(MIRROR_SIGNS.T, lanes // 4).astype(dtype, order="C")
        is_large = lmax**2 / 2 * len(latitudes.colatitudes) * dtype.itemsize > _MAX_TABLE_BYTES
        recurrence, skips = _recurrence(latitudes, dtype), _skips(latitudes, lanes)
        if is_large and latitudes.follow_recurrence:
            _kernels.advance_seeds(*recurrence[:3], skips)
            table = np.zeros(0, dtype)
        else:
            table = _join(_tiles(latitudes, reach, dtype), dtype)
        self._latitudes = table, *recurrence, skips, signs, lmax, 1 + latitudes.even
        # Rings lie an odd number of cache lines apart, so that none evicts another.
        self._shape = rings.n_mirrored, _round_up(2 * lmax + 2, TILE * lanes) + 2 * lanes
        by_fft = _rings_for_fft(rings, lmax)
        self._longitudes: list[_ByFft | _ByQuadrant] = [_ByFft(rings, by_fft, lmax, dtype)] if by_fft else []
        if by_fft.start:
            self._longitudes.append(_ByQuadrant(quadrants(rings)[: by_fft.start], reach, signs))

    def project(self, values: np.ndarray, out: np.ndarray) -> None:
        self._in_chunks(self._project, values, out)

    def expand(self, coefficients: np.ndarray, out: np.ndarray) -> None:
        self._in_chunks(self._expand, coefficients, out)

    def _project(self, values: np.ndarray, spectrum: np.ndarray, out: np.ndarray) -> None:
        for rings in self._longitudes:
            rings.project(values, spectrum)
        _kernels.project_latitudes(spectrum, self._latitudes, out)

    def _expand(self, coefficients: np.ndarray, spectrum: np.ndarray, out: np.ndarray) -> None:
        _kernels.expand_latitudes(coefficients, self._latitudes, spectrum)
        for rings in self._longitudes:
            rings.expand(spectrum, out)

    def _in_chunks(self, step: Callable[..., None], maps: np.ndarray, out: np.ndarray) -> None:
        # Zeros stand for the orders beyond a ring's reach, and for a lone pole's mirror image.
        if maps.size + out.size <= _VALUES_FOR_PLAIN_CALL:
            step(maps, np.zeros((len(maps), *self._shape), out.dtype), out)
            return
        spectrum = aligned_zeros((min(len(maps), self._chunk), *self._shape), out.dtype)
        for start in range(0, len(maps), self._chunk):
            part = maps[start : start + self._chunk]
            step(part, spectrum[: len(part)], out[start : start + self._chunk])


class _ByFft:
    """A run of rings of one size, whose points lie in their order."""

    def __init__(self, rings: Rings, run: range, lmax: int, dtype: np.dtype) -> None:
        first, self._shape = rings.sizes[: run.start].sum(), (len(run), int(rings.sizes[run.start]))
        self._points = np.s_[:, first : first + len(run) * self._shape[1]]
        self._sums, self._complex = np.s_[:, run.start : run.stop, : 2 * lmax + 2], f"c{2 * dtype.itemsize}"
        self._from_fft, self._to_fft = (
            each.astype(dtype).ravel() for each in fft_scales(self._shape[1], lmax)
        )
        self._phases = None
        if rings.is_healpix:
            self._phases = waves(rings.first_longitudes[run], lmax + 1).astype(dtype).view(self._complex)
            self._to_fft[3::2] = -self._to_fft[2::2]  # a shifted ring sees the sine of its highest order

    def project(self, values: np.ndarray, spectrum: np.ndarray) -> None:
        sums = self._fft("rfft", values[self._points].reshape(-1, *self._shape))[
            ..., : len(self._to_fft) // 2
        ]
        if self._phases is not None:
            sums *= self._phases.conj()
        np.multiply(sums.view(values.dtype), self._from_fft, out=spectrum[self._sums])

    def expand(self, spectrum: np.ndarray, values: np.ndarray) -> None:
        sums = (spectrum[self._sums] * self._to_fft).view(self._complex)
        if self._phases is not None:
            sums *= self._phases
        values[self._points] = self._fft("irfft", sums, norm="forward").reshape(len(values), -1)

    def _fft(self, name: str, array: np.ndarray, **options: Any) -> np.ndarray:
        """torch's is the faster for small factors, but would start threads of its own inside each of ours."""
        if current_thread().name.startswith(__name__) or not _is_smooth(self._shape[1], 13):
            return getattr(scipy.fft, name)(array, self._shape[1], **options)
        return getattr(torch.fft, name)(torch.from_numpy(array), self._shape[1], **options).numpy()


class _ByQuadrant:
    def __init__(self, parts: list[Quadrant], reach: np.ndarray, signs: np.ndarray) -> None:
        self._parts, self._reach, self._signs = parts, reach, signs
        self._points = np.concatenate([each.points for each in self._parts]).astype(np.uint32)

    def project(self, values: np.ndarray, spectrum: np.ndarray) -> None:
        table, layout = self._for_projecting
        _kernels.project_longitudes(values, table, self._signs, layout, self._points, spectrum)

    def expand(self, spectrum: np.ndarray, values: np.ndarray) -> None:
        _kernels.expand_longitudes(spectrum, *self._for_expanding, self._points, values)

    @cached_property
    def _for_projecting(self) -> tuple[np.ndarray, np.ndarray]:
        return self._lay_out(True)

    @cached_property
    def _for_expanding(self) -> tuple[np.ndarray, np.ndarray]:
        return self._lay_out(False)

    def _lay_out(self, projecting: bool) -> tuple[np.ndarray, np.ndarray]:
        """The waves on each kind of ring, and the layout that `project_longitudes` describes."""
        lanes, dtype, counts = (
            self._signs.shape[1],
            self._signs.dtype,
            [len(each.weights) for each in self._parts],
        )
        blocks: list[np.ndarray] = []
        places, layout = {}, np.zeros((len(counts), 5), np.int64)
        for ring, (longitudes, weights, _) in reversed([*enumerate(self._parts)]):  # the widest reach first
            if (kind := longitudes.tobytes()) not in places:
                width = _round_up(2 * self._reach[ring], TILE * lanes)
                places[kind], block = (
                    (sum(each.size for each in blocks), width),
                    waves(longitudes, width // 2),
                )
                if projecting:
                    block = (block * weights[:, None]).reshape(len(block), -1, TILE * lanes).swapaxes(0, 1)
                else:
                    block = np.pad(block, ((0, -len(block) % TILE), (0, 0)))
                    block = block.reshape(-1, TILE, width // lanes, lanes).swapaxes(1, 2)
                blocks.append(block.astype(dtype))
            layout[ring] = sum(counts[:ring]), counts[ring], *places[kind], 2 * self._reach[ring]
        return _join(blocks, dtype), layout


def _has_quadrants(rings: Rings) -> bool:
    return rings.sizes[0] % 2 == 0 and rings.n_mirrored == len(rings.sizes)


def _rings_for_fft(rings: Rings, lmax: int) -> range:
    """Products with a table of waves are faster, unless the degree is high and the size has small factors."""
    longest = np.flatnonzero(rings.sizes == rings.sizes.max())
    is_faster = lmax > _MAX_DEGREE_WITHOUT_FFT and _is_smooth(int(rings.sizes.max()), 31)
    if not _has_quadrants(rings) or (is_faster and rings.order is None):
        return range(longest[0], longest[-1] + 1)
    return range(len(rings.sizes), 0)


def _is_smooth(size: int, largest_factor: int) -> bool:
    return factorial(largest_factor) ** 4 % size == 0


def _highest_orders(latitudes: Latitudes, degree: Any, lanes: int) -> np.ndarray:
    """Those that matter on each ring's tile: past l sin θ, harmonics die away as Airy's function does."""
    widest = np.minimum(np.arange(len(latitudes.colatitudes)) | (TILE - 1), len(latitudes.colatitudes) - 1)
    edge = degree * np.sin(latitudes.colatitudes[widest])
    margin = 3 + (8 if lanes == 8 else 12) * np.cbrt(edge)  # to 1e-9 in float32, and 1e-17 in float64
    return np.minimum(edge + margin, degree)


def _reach(latitudes: Latitudes, lanes: int) -> np.ndarray:
    """How many orders matter on each ring, in whole vectors."""
    return (_highest_orders(latitudes, latitudes.lmax, lanes) // lanes + 1).astype(np.int64) * lanes


def _skips(latitudes: Latitudes, lanes: int) -> np.ndarray:
    """How many pairs of degrees each tile can pass over. A fit's tables mix the degrees, so all or none."""
    highest = _highest_orders(latitudes, np.arange(latitudes.lmax + 1)[:, None], lanes)[:, ::TILE]
    firsts = np.arange(0, latitudes.lmax + 1, lanes)[:, None]
    lowest = np.column_stack([np.searchsorted(each, firsts[:, 0]) for each in highest.T])
    some = (lowest - firsts) // 2 * latitudes.follow_recurrence
    return np.where(lowest > latitudes.lmax, (latitudes.lmax - firsts) // 2 + 1, some)


def _tiles(latitudes: Latitudes, reach: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    by_order = [each for table in latitudes.tables() for each in table.reshape(-1, 2, *table.shape[1:])]
    lanes, blocks = VECTOR_BYTES // dtype.itemsize, []
    for first in range(0, latitudes.lmax + 1, lanes):
        start = int(np.argmax(reach > first))
        count = len(reach) - start
        block = np.zeros((_round_up(latitudes.lmax + 1 - first, 2), _round_up(count, TILE), lanes), dtype)
        for lane, table in enumerate(by_order[first : first + lanes]):
            block[lane:, :count, lane] = (
                table[..., start:].swapaxes(0, 1).reshape(-1, count)[: len(block) - lane]
            )
        blocks.append(block.reshape(len(block) // 2, 2, -1, TILE, lanes).swapaxes(0, 2))
    return blocks


def _recurrence(latitudes: Latitudes, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    """For P(l) = n(l) Q(l), with Q(l) = a(l) z Q(l - 1) + Q(l - 2): a, the first two Q, z, and n.

    Up to l = m, a is zero, so that Q passes P(m) on to every second degree.
    """
    lmax, lanes, padding = (
        latitudes.lmax,
        VECTOR_BYTES // dtype.itemsize,
        (0, -len(latitudes.colatitudes) % TILE),
    )
    m = np.arange(_round_up(lmax + 1, lanes)).reshape(-1, 1, lanes)
    degree = m[..., :1] + np.arange(_round_up(lmax + 2, 2))[:, None]
    a, b = (legendre_step(np.maximum(degree, m + 1), m, 1, *unit) for unit in ((1, 0), (0, 1)))
    norms = np.where(degree > m + 1, b, 1).reshape(len(m), -1, 2, lanes).cumprod(axis=1).reshape(b.shape)
    seeds = sectoral_harmonics(latitudes.colatitudes, lmax) * latitudes.weights
    seeds = np.pad(seeds, ((0, m.size - lmax - 1), padding)).reshape(len(m), 1, lanes, -1).swapaxes(2, 3)
    seeds = np.ascontiguousarray(seeds * (np.arange(lanes) % 2 == np.arange(2)[:, None, None]))
    factors = (degree > m) * a * np.roll(norms, 1, axis=1) / norms
    return factors, seeds, np.pad(np.cos(latitudes.colatitudes), padding), norms.astype(dtype)


def _join(blocks: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    return np.concatenate(blocks, axis=None, out=aligned_zeros((sum(each.size for each in blocks),), dtype))


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
