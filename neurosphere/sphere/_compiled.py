"""The ring transform on a CPU: its tables, laid out for the compiled loops in one precision."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from scipy import fft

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
_MAX_TABLE_BYTES = 2**24  # a larger table is computed faster than it is read
_MAX_DEGREE_WITHOUT_FFT = 200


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
            _recurrence(latitudes, lanes),
            reach,
            signs,
            lmax,
            1 + latitudes.even,
        )
        self._shape = rings.n_mirrored, _round_up(2 * lmax + 2, TILE * lanes)
        self._longitudes = (
            _ByFft(rings, lmax, dtype) if _suits_fft(rings, lmax) else _ByQuadrant(rings, reach, signs)
        )

    def project(self, values: np.ndarray, threads: int = 1) -> np.ndarray:
        return self._in_chunks(self._project, values, self._n_coefficients, threads)

    def expand(self, coefficients: np.ndarray, threads: int = 1) -> np.ndarray:
        return self._in_chunks(self._expand, coefficients, self._n_points, threads)

    def _project(self, values: np.ndarray, out: np.ndarray) -> None:
        spectrum = self._longitudes.allocate((len(out), *self._shape), out.dtype)
        self._longitudes.project(values, spectrum)
        _kernels.project_latitudes(spectrum, self._latitudes, out)

    def _expand(self, coefficients: np.ndarray, out: np.ndarray) -> None:
        spectrum = self._longitudes.allocate((len(out), *self._shape), out.dtype)
        _kernels.expand_latitudes(coefficients, self._latitudes, spectrum)
        self._longitudes.expand(spectrum, out)

    def _in_chunks(self, step: Callable[..., None], maps: np.ndarray, size: int, threads: int) -> np.ndarray:
        count, out = len(maps), np.empty((len(maps), size), maps.dtype)
        if (threads := min(threads, count, count * self._n_points // _POINTS_PER_THREAD)) <= 1:
            for start in range(0, count, self._chunk):
                step(maps[start : start + self._chunk], out[start : start + self._chunk])
            return out
        n_chunks = min(count, _round_up(-(-count // self._chunk), threads))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(step, np.array_split(maps, n_chunks), np.array_split(out, n_chunks)))
        return out


class _ByFft:
    allocate = staticmethod(np.zeros)  # for the orders beyond a ring's reach, and a lone pole's mirror image

    def __init__(self, rings: Rings, lmax: int, dtype: np.dtype) -> None:
        self._n_rings, self._size = len(rings.sizes), int(rings.sizes[0])
        self._from_fft, self._to_fft = (each.astype(dtype).ravel() for each in fft_scales(self._size, lmax))

    def project(self, values: np.ndarray, spectrum: np.ndarray) -> None:
        sums, width = (
            fft.rfft(values.reshape(-1, self._n_rings, self._size)).view(values.dtype),
            len(self._to_fft),
        )
        np.multiply(sums[..., :width], self._from_fft, out=spectrum[:, : self._n_rings, :width])

    def expand(self, spectrum: np.ndarray, values: np.ndarray) -> None:
        sums = spectrum[:, : self._n_rings, : len(self._to_fft)]
        sums *= self._to_fft
        rings = fft.irfft(sums.view(f"c{2 * sums.itemsize}"), self._size, norm="forward")
        values[:] = rings.reshape(len(values), -1)


class _ByQuadrant:
    allocate = staticmethod(np.empty)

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
    return not has_quadrants or (
        lmax > _MAX_DEGREE_WITHOUT_FFT and fft.next_fast_len(size, real=True) == size
    )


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


def _recurrence(latitudes: Latitudes, lanes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For P(l) = a z P(l - 1) + b P(l - 2): a and b, P(m) and z. Up to l = m, P stays as it starts."""
    lmax, padding = latitudes.lmax, (0, -len(latitudes.colatitudes) % TILE)
    m = np.arange(_round_up(lmax + 1, lanes)).reshape(-1, 1, 1, lanes)
    degree, unit = m[..., :1] + np.arange(lmax + 2)[:, None, None], np.array([[1.0], [0.0]])
    steps = legendre_step(np.maximum(degree, m + 1), m, 1, unit, 1 - unit)
    seeds = sectoral_harmonics(latitudes.colatitudes, lmax) * latitudes.weights
    seeds = np.pad(seeds, ((0, m.size - lmax - 1), padding)).reshape(len(m), lanes, -1).swapaxes(1, 2)
    factors = np.ascontiguousarray(np.where(degree > m, steps, 1 - unit))
    return factors, np.ascontiguousarray(seeds), np.pad(np.cos(latitudes.colatitudes), padding)


def _join(blocks: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    return np.concatenate(blocks, axis=None, out=aligned_zeros((sum(each.size for each in blocks),), dtype))


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
