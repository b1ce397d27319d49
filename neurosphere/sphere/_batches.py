"""The ring transform of many float32 maps on a CPU, with one map in each lane of a vector.

A *row* holds one value of `LANES` maps. Nothing crosses lanes, so after folding by the grid's mirrors both
halves of the transform are small matrix products on rows, and one loop serves them in both directions.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurosphere.compiling import inline, kernel, subroutine
from neurosphere.simd import load_vector, store, zero_vector, zip_high, zip_low

from ._legendre import Latitudes
from ._longitudes import quadrants, waves
from .harmonics import degrees, orders

LANES = 8
_TILE = 6  # pairs of sums at a time, which with their operands fill the sixteen registers of AVX2
_SPARE = -1  # the row before each buffer's first: it takes unwanted sums, and stands for the sine of order 0


class _Product(NamedTuple):
    """The leading part of ``matrix`` takes the rows ``sources``, (inputs, 2), to ``targets``, twice over."""

    matrix: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


class BatchedRings:
    """``reach`` counts the orders that matter on each northern ring. The rings must have `quadrants`."""

    def __init__(self, latitudes: Latitudes, reach: np.ndarray) -> None:
        self._latitudes, self._reach = latitudes, np.minimum(reach, latitudes.lmax + 1)
        self._parts = quadrants(latitudes.rings)
        self._points = LANES * np.concatenate([each.points for each in self._parts]).astype(np.uint32)
        self._starts = np.cumsum([0, *(len(each.points) for each in self._parts)])
        # By ring, order, cosine or sine, and parity about the equator. An odd width spares the cache.
        shape = len(reach), (latitudes.lmax + 1) | 1, 2, 2
        self._spectrum = np.arange(np.prod(shape)).reshape(shape)

    def project(self, values: np.ndarray, coefficients: np.ndarray) -> None:
        _project(values, *self._for_projecting, self._points, self._starts, self._spectrum.size, coefficients)

    def expand(self, coefficients: np.ndarray, values: np.ndarray) -> None:
        _expand(coefficients, *self._for_expanding, self._points, self._starts, self._spectrum.size, values)

    @cached_property
    def _for_projecting(self) -> tuple[Any, Any]:
        return _lay_out(self._along_rings(True), False), _lay_out(self._across_rings(), False)

    @cached_property
    def _for_expanding(self) -> tuple[Any, Any]:
        return _lay_out(self._along_rings(False), True), _lay_out(self._across_rings(), True)

    def _along_rings(self, weighted: bool) -> list[_Product]:
        """Four for each ring: the cosines and the sines of the even orders, then those of the odd."""
        products, tables = [], dict[bytes, list[np.ndarray]]()
        for ring, (longitudes, weights, points) in enumerate(self._parts):
            is_equator = points[0, 0, 0] == points[0, 1, 0]
            scales = weights / (1 + is_equator) if weighted else np.ones_like(weights)
            if (kind := longitudes.tobytes() + scales.tobytes()) not in tables:
                table = waves(longitudes, self._latitudes.lmax + 1).T * scales
                tables[kind] = [table[symmetry::4] for symmetry in range(4)]
            folded = np.arange(8 * len(points)).reshape(-1, 4, 2)
            sums = self._spectrum[ring, : self._reach[ring]].reshape(-1, 2)
            products += [_Product(each, folded[:, k], sums[k::4]) for k, each in enumerate(tables[kind])]
        return products

    def _across_rings(self) -> list[_Product]:
        """One for each order and parity."""
        lmax, even, products = self._latitudes.lmax, self._latitudes.even, []
        places = np.full((lmax + 1, lmax + 1, 2), _SPARE)
        degree, order = degrees(lmax, even=even), orders(lmax, even=even)
        places[abs(order), degree, 1 * (order < 0)] = np.arange(len(order))
        for number, table in enumerate(each for block in self._latitudes.tables() for each in block):
            m, parity = divmod(number, 2)
            first, targets = np.argmax(self._reach > m), places[m, m + parity :: 2]
            targets = targets[targets[:, 0] != _SPARE]
            products.append(
                _Product(table[: len(targets), first:], self._spectrum[first:, m, :, parity], targets)
            )
        return products


def _lay_out(products: list[_Product], transposed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices in tiles, the rows' places, and a plan of each product as `_multiply` reads it."""
    tiles, rows, plans, starts, size, count = [], [], [], {}, 0, 0
    for shared, sources, targets in products:
        matrix, sources, targets = (shared.T, targets, sources) if transposed else (shared, sources, targets)
        if id(shared) not in starts:
            padded = np.zeros((len(matrix) + -len(matrix) % _TILE, matrix.shape[1]), np.float32)
            padded[: len(matrix)] = matrix
            tiles.append(padded.reshape(len(padded) // _TILE, _TILE, matrix.shape[1]).mT.ravel())
            starts[id(shared)], size = size, size + padded.size
        padding = np.full((-len(targets) % _TILE, 2), _SPARE)
        plans.append((starts[id(shared)], matrix.shape[1], count, len(sources), len(targets)))
        rows += [sources, targets, padding]
        count += len(sources) + len(targets) + len(padding)
    return np.concatenate(tiles), (LANES * (np.concatenate(rows) + 1)).astype(np.uint32), np.array(plans)


@subroutine
def _multiply(stage: Any, first: int, stop: int, source: Any, packed: np.ndarray, target: Any) -> None:
    table, rows, plans = stage
    for number in range(first, stop):
        start, width, at = plans[number, 0], plans[number, 1], plans[number, 2]
        n_inputs, n_outputs = plans[number, 3], plans[number, 4]
        for k in range(n_inputs):
            store(packed, 2 * LANES * k, load_vector(source, rows[np.uintp(at + k), 0]))
            store(packed, 2 * LANES * k + LANES, load_vector(source, rows[np.uintp(at + k), 1]))
        for out in range(0, n_outputs, _TILE):
            a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = zero_vector(packed)
            tile = table[start + out * width :]
            for k in range(n_inputs):
                a, b = load_vector(packed, 2 * LANES * k), load_vector(packed, 2 * LANES * k + LANES)
                t0, t1, t2 = tile[_TILE * k], tile[_TILE * k + 1], tile[_TILE * k + 2]
                t3, t4, t5 = tile[_TILE * k + 3], tile[_TILE * k + 4], tile[_TILE * k + 5]
                a0, b0, a1, b1 = a0 + t0 * a, b0 + t0 * b, a1 + t1 * a, b1 + t1 * b
                a2, b2, a3, b3 = a2 + t2 * a, b2 + t2 * b, a3 + t3 * a, b3 + t3 * b
                a4, b4, a5, b5 = a4 + t4 * a, b4 + t4 * b, a5 + t5 * a, b5 + t5 * b
            _store_pairs(target, rows, at + n_inputs + out, (a0, b0, a1, b1, a2, b2))
            _store_pairs(target, rows, at + n_inputs + out + 3, (a3, b3, a4, b4, a5, b5))


@inline
def _store_pairs(target: np.ndarray, rows: np.ndarray, at: int, sums: Any) -> None:
    for k in range(6):
        store(target, rows[np.uintp(at + k // 2), k % 2], sums[k])


@inline
def _interleave(v: Any) -> Any:
    """Three rounds of this transpose eight vectors."""
    low = zip_low(v[0], v[4]), zip_high(v[0], v[4]), zip_low(v[1], v[5]), zip_high(v[1], v[5])
    high = zip_low(v[2], v[6]), zip_high(v[2], v[6]), zip_low(v[3], v[7]), zip_high(v[3], v[7])
    return low + high


@inline
def _load_four(array: np.ndarray, at: int, step: int, first: int, last: int) -> Any:
    a, b = (
        load_vector(array, at + step * min(first, last)),
        load_vector(array, at + step * min(first + 1, last)),
    )
    c, d = min(first + 2, last), min(first + 3, last)
    return a, b, load_vector(array, at + step * c), load_vector(array, at + step * d)


@subroutine
def _to_rows(maps: np.ndarray, first: int, rows: np.ndarray) -> None:
    """The last map fills any lanes that are left over."""
    size, last = maps.shape[1], len(maps) - 1 - first
    for start in range(0, size, LANES):
        column = min(start, size - LANES)
        at = first * size + column
        block = _load_four(maps, at, size, 0, last) + _load_four(maps, at, size, 4, last)
        block = _interleave(_interleave(_interleave(block)))
        for k in range(LANES):
            store(rows, (column + k + 1) * LANES, block[k])


@subroutine
def _to_maps(rows: np.ndarray, maps: np.ndarray, first: int) -> None:
    size, last = maps.shape[1], len(maps) - 1 - first
    for start in range(0, size, LANES):
        column = min(start, size - LANES)
        at = (column + 1) * LANES
        block = _load_four(rows, at, LANES, 0, LANES) + _load_four(rows, at, LANES, 4, LANES)
        block = _interleave(_interleave(_interleave(block)))
        for k in range(LANES):
            store(maps, (first + min(k, last)) * size + column, block[k])


@inline
def _fold_images(rows: np.ndarray, points: np.ndarray, place: int, south: int) -> Any:
    """The products with `MIRROR_SIGNS`."""
    images = points[np.uintp(place), south]
    a, b = load_vector(rows, LANES + images[0]), load_vector(rows, LANES + images[1])
    c, d = load_vector(rows, LANES + images[2]), load_vector(rows, LANES + images[3])
    return (a + b) + (c + d), (a - b) + (c - d), (a - b) - (c - d), (a + b) - (c + d)


@kernel()
def _project(
    values: np.ndarray, along: Any, across: Any, points: Any, starts: Any, size: int, out: np.ndarray
) -> None:
    rows, spectrum, folded, packed = _buffers(values.shape[1], size, starts)
    for first in range(0, len(values), LANES):
        _to_rows(values, first, rows)
        for ring in range(len(starts) - 1):
            for place in range(starts[ring], starts[ring + 1]):
                north, south = _fold_images(rows, points, place, 0), _fold_images(rows, points, place, 1)
                for k in range(4):
                    to = LANES * (8 * (place - starts[ring]) + 2 * k + 1)
                    store(folded, to, north[k] + south[k])
                    store(folded, to + LANES, north[k] - south[k])
            _multiply(along, 4 * ring, 4 * ring + 4, folded, packed, spectrum)
        _multiply(across, 0, len(across[2]), spectrum, packed, rows)
        _to_maps(rows, out, first)


@kernel()
def _expand(
    given: np.ndarray, along: Any, across: Any, points: Any, starts: Any, size: int, out: np.ndarray
) -> None:
    rows, spectrum, folded, packed = _buffers(out.shape[1], size, starts)
    store(rows, 0, zero_vector(rows))
    for first in range(0, len(given), LANES):
        _to_rows(given, first, rows)
        _multiply(across, 0, len(across[2]), rows, packed, spectrum)
        for ring in range(len(starts) - 1):
            _multiply(along, 4 * ring, 4 * ring + 4, spectrum, packed, folded)
            for place in range(starts[ring], starts[ring + 1]):
                at = LANES * (8 * (place - starts[ring]) + 1)
                even, odd = (
                    _load_four(folded, at, 2 * LANES, 0, 3),
                    _load_four(folded, at + LANES, 2 * LANES, 0, 3),
                )
                for south in range(2):
                    sign, images = np.float32(1 - 2 * south), points[np.uintp(place), south]
                    a, b = even[0] + sign * odd[0], even[1] + sign * odd[1]
                    c, d = even[2] + sign * odd[2], even[3] + sign * odd[3]
                    store(rows, LANES + images[0], (a + b) + (c + d))
                    store(rows, LANES + images[1], (a - b) - (c - d))
                    store(rows, LANES + images[2], (a + b) - (c + d))
                    store(rows, LANES + images[3], (a - b) + (c - d))
        _to_maps(rows, out, first)


@kernel()
def _buffers(n_points: int, n_sums: int, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows for the points or the coefficients, the spectrum, one folded ring, and a product's inputs."""
    places = starts[-1] - starts[-2] + 1
    return (
        np.empty(LANES * (n_points + 1), np.float32),
        np.empty(LANES * (n_sums + 1), np.float32),
        np.empty(LANES * (8 * places + 1), np.float32),
        np.empty(2 * LANES * (places + 2 * len(starts)), np.float32),
    )
