"""The ring transform on a CPU: its tables, laid out for the compiled loops at their first use."""

import numpy as np
import torch

from neurosphere.simd import VECTOR_BYTES, aligned_zeros

from . import _kernels
from ._kernels import TILE
from ._longitudes import waves
from .grids import Rings
from .harmonics import degrees, orders


class CompiledRings:
    """Between values ring by ring, (batch, n_points), and coefficients. ``tables`` are `legendre_tables`."""

    def __init__(self, rings: Rings, n_rings: int, tables: list[np.ndarray], lmax: int, even: bool) -> None:
        self._rings, self._n_rings, self._tables, self._lmax, self._even = rings, n_rings, tables, lmax, even
        self._is_healpix = bool(rings.first_longitudes.any())
        self._size, self._n_coefficients = int(rings.sizes[0]), len(degrees(lmax, even=even))
        self._laid_out: dict[tuple[np.dtype, bool], tuple[tuple[np.ndarray, ...], ...]] = {}

    def project(self, array: np.ndarray) -> np.ndarray:
        n_maps = len(array)
        latitudes, longitudes = self._for(array.dtype, projecting=True)
        lanes, tiles = _lanes(array.dtype), np.empty(4 * TILE * VECTOR_BYTES, array.dtype)
        if self._is_healpix:
            spectrum = np.empty(
                (n_maps, self._n_rings, _round_up(2 * self._lmax + 2, TILE * lanes)), array.dtype
            )
            mixed = np.empty((2, self._n_rings // 4 + 2, lanes), array.dtype)
            _kernels.project_longitudes(array, *longitudes, mixed, tiles, spectrum)
        else:
            rings = torch.from_numpy(array.reshape(n_maps, self._n_rings, self._size))
            spectrum = torch.fft.rfft(rings).numpy().view(array.dtype)
        folded = np.zeros((n_maps, 2, 2, self._n_rings // 2 + 1, lanes), array.dtype)
        coefficients = np.empty((n_maps, self._n_coefficients), array.dtype)
        _kernels.project_latitudes(spectrum, *latitudes, folded, tiles, coefficients)
        return coefficients

    def expand(self, array: np.ndarray) -> np.ndarray:
        n_maps = len(array)
        latitudes, longitudes = self._for(array.dtype, projecting=False)
        lanes, tiles = _lanes(array.dtype), np.empty(4 * TILE * VECTOR_BYTES, array.dtype)
        width = _round_up(2 * self._lmax + 2, lanes) if self._is_healpix else 2 * (self._size // 2 + 1)
        spectrum = np.empty((n_maps, self._n_rings, width), array.dtype)
        spectrum[..., 2 * self._lmax + 2 :] = 0
        gathered = np.empty((n_maps, 2, 2, self._lmax // 2 + TILE + 1, lanes), array.dtype)
        _kernels.expand_latitudes(array, *latitudes, gathered, tiles, spectrum)
        if not self._is_healpix:
            rings = torch.from_numpy(spectrum.view(f"c{2 * array.itemsize}"))
            return torch.fft.irfft(rings, self._size, norm="forward").flatten(1).numpy()
        values = np.empty((n_maps, 3 * (self._n_rings + 1) ** 2 // 4), array.dtype)
        _kernels.expand_longitudes(spectrum, *longitudes, tiles, values)
        return values

    def _for(self, dtype: np.dtype, *, projecting: bool) -> tuple[tuple[np.ndarray, ...], ...]:
        if (key := (dtype, projecting)) not in self._laid_out:
            longitudes = _quadrant_tables(self._rings, self._lmax, *key) if self._is_healpix else ()
            latitudes = _latitude_tables(self._tables, self._n_rings, self._lmax, self._even, *key)
            self._laid_out[key] = (*latitudes, self._scales(projecting).astype(dtype).ravel()), longitudes
        return self._laid_out[key]

    def _scales(self, projecting: bool) -> np.ndarray:
        """For each order's cosine and sine, from or to the FFT's convention."""
        order = np.arange(self._lmax + 1)[:, None]
        if self._is_healpix or projecting:
            return np.tile([1, 1 if self._is_healpix else -1], order.shape)
        # The inverse FFT counts each order twice, but for those that are their own mirror image.
        return np.where(2 * order % self._size == 0, [1, 0], [0.5, -0.5])


def _latitude_tables(
    tables: list[np.ndarray], n_rings: int, lmax: int, even: bool, dtype: np.dtype, projecting: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each vector of orders: the harmonics, each one's coefficient or -1, and how many degrees."""
    lanes, degree, order = _lanes(dtype), degrees(lmax, even=even), orders(lmax, even=even)
    lengths = np.array([_round_up((lmax - first) // 2 + 1, TILE) for first in range(0, lmax + 1, lanes)])
    numbers = np.full((lmax + lanes, 2, lengths[0], 2), -1, np.int32)
    k, parity = np.divmod(degree - abs(order), 2)
    numbers[abs(order), parity, k, 1 * (order < 0)] = np.arange(len(degree))
    by_order = [each for table in tables for each in table.reshape(-1, 2, *table.shape[1:])]
    n_northern, blocks, places = tables[0].shape[-1], [], []
    for first, length in zip(range(0, lmax + 1, lanes), lengths, strict=True):
        block = np.zeros((2, length, n_northern if projecting else _round_up(n_northern, TILE), lanes), dtype)
        for lane, table in enumerate(by_order[first : first + lanes]):
            block[:, : table.shape[1], :n_northern, lane] = table[:, :length]
        if projecting:
            block[:, :, n_rings // 2 :] /= 2  # an equator is its own mirror image
            blocks.append(block.reshape(2, -1, TILE, n_northern, lanes).swapaxes(2, 3))
        else:
            blocks.append(np.moveaxis(block.reshape(2, length, -1, TILE, lanes), 2, 0))
        places.append(np.moveaxis(numbers[first : first + lanes, :, :length], 0, -1).ravel())
    return _join(blocks), np.concatenate(places), lengths


def _quadrant_tables(rings: Rings, lmax: int, dtype: np.dtype, projecting: bool) -> tuple[np.ndarray, ...]:
    """The waves on each kind of HEALPix ring, and the layout that `project_longitudes` describes."""
    lanes, firsts = _lanes(dtype), np.cumsum(rings.sizes) - rings.sizes
    width = _round_up(2 * lmax + 2, TILE * lanes if projecting else lanes)
    blocks: list[np.ndarray] = []
    starts, layout = {}, []
    for ring in range(len(rings.sizes) // 2 + 1):
        size, shifted = int(rings.sizes[ring]), int(rings.first_longitudes[ring] != 0)
        if (size, shifted) not in starts:
            count = size // 4 + 1 - shifted
            block = np.zeros((count if projecting else _round_up(count, TILE), width), dtype)
            longitudes = 2 * np.pi * (np.arange(count) + shifted / 2) / size
            block[:count, : 2 * lmax + 2] = waves(longitudes, lmax).reshape(count, -1)
            if projecting and not shifted:
                block[[0, -1]] /= 2  # these points are their own mirror images
            starts[size, shifted] = sum(each.size for each in blocks) // lanes
            if projecting:
                blocks.append(block.reshape(count, -1, TILE * lanes).swapaxes(0, 1))
            else:
                blocks.append(block.reshape(-1, TILE, width // lanes, lanes).swapaxes(1, 2))
        layout.append([firsts[ring], firsts[-1 - ring], size, shifted, starts[size, shifted]])
    return _join(blocks), np.array(layout)


def _join(blocks: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(
        blocks, axis=None, out=aligned_zeros((sum(each.size for each in blocks),), blocks[0].dtype)
    )


def _lanes(dtype: np.dtype) -> int:
    return VECTOR_BYTES // dtype.itemsize


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
