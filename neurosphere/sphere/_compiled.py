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
from ._kernels import TILE
from ._legendre import Latitudes, sectoral_harmonics
from ._longitudes import MIRROR_SIGNS, fft_scales, quadrants, waves
from .grids import Rings
from .harmonics import legendre_step, n_coefficients

# Maps go through in chunks that stay in cache, yet share each table that they read.
_POINTS_PER_CHUNK, _MIN_MAPS_PER_CHUNK = 2**16, 8
_POINTS_PER_THREAD = 2**18  # fewer take no longer than starting it
_POINTS_FOR_PLAIN_CALL = 2**14  # so few take no longer than dividing the work
_MAX_TABLE_BYTES = 2**24  # a larger table is computed faster than it is read
_MAX_DEGREE_WITHOUT_FFT = 100


class CompiledRings:
    """Between values, (batch, n_points), and coefficients, both C-contiguous and of ``dtype``."""

    def __init__(self, latitudes: Latitudes, dtype: np.dtype) -> None:
        rings, lmax, lanes = latitudes.rings, latitudes.lmax, VECTOR_BYTES // dtype.itemsize
        self._n_points, self._n_coefficients = (
            int(rings.sizes.sum()),
            n_coefficients(lmax, even=latitudes.even),
        )
        self._chunk = max(_MIN_MAPS_PER_CHUNK, _POINTS_PER_CHUNK // self._n_points)
        reach, signs = _reach(latitudes, lanes), np.tile(MIRROR_SIGNS.T, lanes // 4).astype(dtype, order="C")
        is_large = lmax**2 / 2 * len(latitudes.colatitudes) * dtype.itemsize > _MAX_TABLE_BYTES
        blocks = (
            [np.zeros(0)] if is_large and latitudes.follow_recurrence else _tiles(latitudes, reach, dtype)
        )
        self._latitudes = (
            _join(blocks, dtype),
            _recurrence(latitudes, dtype),
            reach,
            signs,
            lmax,
            1 + latitudes.even,
        )
        # Rings lie an odd number of cache lines apart, so that none evicts another.
        self._shape = rings.n_mirrored, _round_up(2 * lmax + 2, TILE * lanes) + 2 * lanes
        self._longitudes = (
            _ByFft(rings, lmax, dtype) if _suits_fft(rings, lmax) else _ByQuadrant(rings, reach, signs)
        )

    def project(self, values: np.ndarray) -> np.ndarray:
        return self._in_chunks(self._project, values, self._n_coefficients)

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        return self._in_chunks(self._expand, coefficients, self._n_points)

    def _project(self, values: np.ndarray, spectrum: np.ndarray, out: np.ndarray) -> None:
        self._longitudes.project(values, spectrum)
        _kernels.project_latitudes(spectrum, self._latitudes, out)

    def _expand(self, coefficients: np.ndarray, spectrum: np.ndarray, out: np.ndarray) -> None:
        _kernels.expand_latitudes(coefficients, self._latitudes, spectrum)
        self._longitudes.expand(spectrum, out)

    def _in_chunks(self, step: Callable[..., None], maps: np.ndarray, size: int) -> np.ndarray:
        count, out = len(maps), np.empty((len(maps), size), maps.dtype)
        if count * self._n_points <= _POINTS_FOR_PLAIN_CALL:
            step(maps, np.zeros((count, *self._shape), out.dtype), out)
            return out

        def run(given: np.ndarray, results: np.ndarray) -> None:
            # Zeros stand for the orders beyond a ring's reach, and for a lone pole's mirror image.
            spectrum = aligned_zeros((min(len(given), self._chunk), *self._shape), out.dtype)
            for start in range(0, len(given), self._chunk):
                part = given[start : start + self._chunk]
                step(part, spectrum[: len(part)], results[start : start + self._chunk])

        if (
            threads := min(torch.get_num_threads(), count, count * self._n_points // _POINTS_PER_THREAD)
        ) <= 1:
            run(maps, out)
        else:
            with ThreadPoolExecutor(threads, __name__) as pool:
                list(pool.map(run, np.array_split(maps, threads), np.array_split(out, threads)))
        return out


class _ByFft:
    def __init__(self, rings: Rings, lmax: int, dtype: np.dtype) -> None:
        self._n_rings, self._size = len(rings.sizes), int(rings.sizes[0])
        self._from_fft, self._to_fft = (each.astype(dtype).ravel() for each in fft_scales(self._size, lmax))

    def project(self, values: np.ndarray, spectrum: np.ndarray) -> None:
        sums, width = _fft("rfft", values.reshape(-1, self._n_rings, self._size)), len(self._from_fft)
        np.multiply(
            sums.view(values.dtype)[..., :width], self._from_fft, out=spectrum[:, : self._n_rings, :width]
        )

    def expand(self, spectrum: np.ndarray, values: np.ndarray) -> None:
        sums = (spectrum[:, : self._n_rings, : len(self._to_fft)] * self._to_fft).view(
            f"c{2 * values.itemsize}"
        )
        values[:] = _fft("irfft", sums, n=self._size, norm="forward").reshape(len(values), -1)


def _fft(name: str, array: np.ndarray, **options: Any) -> np.ndarray:
    """torch's is twice as fast, but would start threads of its own inside each of ours."""
    if current_thread().name.startswith(__name__):
        return getattr(scipy.fft, name)(array, **options)
    return getattr(torch.fft, name)(torch.from_numpy(array), **options).numpy()


class _ByQuadrant:
    def __init__(self, rings: Rings, reach: np.ndarray, signs: np.ndarray) -> None:
        self._parts, self._reach, self._signs = quadrants(rings), reach, signs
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


def _suits_fft(rings: Rings, lmax: int) -> bool:
    """Products with a table of waves are faster, unless the degree is high and the size has small factors."""
    if rings.is_healpix:
        return False
    size = int(rings.sizes[0])
    has_quadrants = size % 2 == 0 and rings.n_mirrored == len(rings.sizes)
    return not has_quadrants or (lmax > _MAX_DEGREE_WITHOUT_FFT and factorial(31) ** 4 % size == 0)


def _reach(latitudes: Latitudes, lanes: int) -> np.ndarray:
    """How many orders matter on each ring: past lmax sin θ, harmonics die away as Airy's function does."""
    widest = np.minimum(np.arange(len(latitudes.colatitudes)) | (TILE - 1), len(latitudes.colatitudes) - 1)
    edge = latitudes.lmax * np.sin(latitudes.colatitudes[widest])
    margin = 3 + (8 if lanes == 8 else 12) * np.cbrt(edge)  # to 1e-9 in float32, and 1e-17 in float64
    return (np.minimum(edge + margin, latitudes.lmax) // lanes + 1).astype(np.int64) * lanes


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
