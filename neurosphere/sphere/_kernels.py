"""The compiled loops of the ring transform on a CPU.

Neighbouring orders lie side by side in the lanes of a vector, as in the coefficients of one degree, so
nothing is transposed. A *spectrum* is (maps, rings, 2 · orders), with the cosine and the sine of each order
in turn. A Legendre table has a *tile* for each vector of orders and TILE northern rings, laid out as (parity
of l, l // 2, TILE, lanes), with l counted from the vector's first order.

``latitudes`` is (table, *recurrence, skips, signs, lmax, step). If the table is empty, each tile is computed
from the recurrence as it is needed. ``skips`` counts the pairs of degrees that are negligible at the start of
each tile, ``signs`` are `MIRROR_SIGNS` repeated along the lanes, and ``step`` is 2 for even degrees only.
"""

from typing import Any

import numpy as np

from neurosphere.compiling import inline, kernel, subroutine
from neurosphere.simd import (
    evens,
    load_vector,
    odds,
    reverse_first,
    store,
    vector_length,
    zero_vector,
    zip_high,
    zip_low,
)

TILE = 4  # with two rows, enough sums at a time to hide the latency of a multiply-add
_PAIRS_PER_TURN = 32
_TINY = 1e-25  # added to a factor, it keeps the compiler from an order of products with twice the latency


@inline
def _multiply(
    rows: np.ndarray, first: int, second: int, table: np.ndarray, start: int, length: int, out: np.ndarray
) -> None:
    """By vectors, out[j, 0] = Σ rows[first + k] · table[start + TILE k + j], and out[j, 1] from second."""
    lanes = vector_length(table)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero_vector(table)
    for k in range(0, length * lanes, lanes):
        a, b, at = load_vector(rows, first + k), load_vector(rows, second + k), start + TILE * k
        t0, t1 = load_vector(table, at), load_vector(table, at + lanes)
        t2, t3 = load_vector(table, at + 2 * lanes), load_vector(table, at + 3 * lanes)
        a0, a1, a2, a3 = a0 + a * t0, a1 + a * t1, a2 + a * t2, a3 + a * t3
        b0, b1, b2, b3 = b0 + b * t0, b1 + b * t1, b2 + b * t2, b3 + b * t3
    for number, total in enumerate((a0, b0, a1, b1, a2, b2, a3, b3)):
        store(out, number * lanes, total)


@inline
def _fold(spectrum: np.ndarray, each: int, ring: int, first: int, signs: Any) -> tuple[Any, Any]:
    """The cosine and the sine terms of a ring, with those of its mirror image added by ``signs``."""
    lanes, (_, n_rings, width) = vector_length(spectrum), spectrum.shape
    ring = min(ring, (n_rings - 1) // 2)
    north, south = (
        (each * n_rings + ring) * width + 2 * first,
        ((each + 1) * n_rings - 1 - ring) * width + 2 * first,
    )
    if north == south:
        signs = zero_vector(spectrum)
    low = load_vector(spectrum, north) + signs * load_vector(spectrum, south)
    high = load_vector(spectrum, north + lanes) + signs * load_vector(spectrum, south + lanes)
    return evens(low, high), odds(low, high)


@inline
def _move_orders(
    coefficients: np.ndarray, each: int, first: int, step: int, block: np.ndarray, out: bool
) -> None:
    """Copy a vector of orders into or ``out`` of ``block``: (maps, parity, cos or sin, l // 2, lanes)."""
    lanes, half, count = vector_length(block), block.shape[3], coefficients.shape[1]
    for offset in range(0, 2 * half, step):
        degree, cosines = first + offset, ((2 * each + offset % 2) * 2 * half + offset // 2) * lanes
        sines, centre = cosines + half * lanes, each * count + (degree * (degree + 1) >> (step - 1))
        n_orders = offset + 1 if centre < (each + 1) * count else 0
        if n_orders < lanes:
            for lane in range(lanes):
                if not out:
                    block.flat[sines + lane] = (
                        coefficients.flat[centre - first - lane] if lane < n_orders else 0
                    )
                    block.flat[cosines + lane] = (
                        coefficients.flat[centre + first + lane] if lane < n_orders else 0
                    )
                elif lane < n_orders:
                    coefficients.flat[centre - first - lane] = block.flat[sines + lane]
                    coefficients.flat[centre + first + lane] = block.flat[cosines + lane]
        elif out:  # the cosines last, since order 0 has no sine
            vector = load_vector(block, sines)
            store(coefficients, centre - first - lanes + 1, reverse_first(vector, vector))
            store(coefficients, centre + first, load_vector(block, cosines))
        else:
            vector = load_vector(coefficients, centre - first - lanes + 1)
            store(block, sines, reverse_first(vector, vector))
            store(block, cosines, load_vector(coefficients, centre + first))


@subroutine
def _compute_tile(
    latitudes: Any, block: int, ring: int, skip: int, half: int, state: np.ndarray, tile: np.ndarray
) -> None:
    """In float64, since float32 would lose three digits near the poles. ``state`` is room for the seeds."""
    factors, seeds, heights = latitudes[1:4]
    lanes, z0, z1 = vector_length(tile), heights[ring], heights[ring + 1]
    z2, z3, size = heights[ring + 2], heights[ring + 3], TILE * lanes
    for row in range(2):
        for at in range(0, size, vector_length(seeds)):
            seed = load_vector(seeds, ((2 * block + row) * len(heights) + ring) * lanes + at)
            store(state, row * size + at, seed)
    # A vector of the tile may take two of float64. They take turns, before its lines leave the cache.
    for first in range(skip, half, _PAIRS_PER_TURN):
        for part in range(0, lanes, vector_length(seeds)):
            q0, q1, q2, q3 = load_four(state, part, lanes)
            p0, p1, p2, p3 = load_four(state, size + part, lanes)
            for k in range(first, min(first + _PAIRS_PER_TURN, half)):
                at = (block * factors.shape[1] + 2 * k) * lanes + part
                a, b = load_vector(factors, at), load_vector(factors, at + lanes)
                q0, q1 = (_TINY + z0 * a) * p0 + q0, (_TINY + z1 * a) * p1 + q1
                q2, q3 = (_TINY + z2 * a) * p2 + q2, (_TINY + z3 * a) * p3 + q3
                p0, p1 = (_TINY + z0 * b) * q0 + p0, (_TINY + z1 * b) * q1 + p1
                p2, p3 = (_TINY + z2 * b) * q2 + p2, (_TINY + z3 * b) * q3 + p3
                _store_four(tile, k * size + part, lanes, (q0, q1, q2, q3))
                _store_four(tile, (half + k) * size + part, lanes, (p0, p1, p2, p3))
            _store_four(state, part, lanes, (q0, q1, q2, q3))
            _store_four(state, size + part, lanes, (p0, p1, p2, p3))


@inline
def load_four(array: np.ndarray, at: int, step: int) -> Any:
    a, b = load_vector(array, at), load_vector(array, at + step)
    return a, b, load_vector(array, at + 2 * step), load_vector(array, at + 3 * step)


@inline
def _store_four(array: np.ndarray, at: int, step: int, vectors: Any) -> None:
    for number in range(4):
        store(array, at + number * step, vectors[number])


@kernel()
def advance_seeds(factors: np.ndarray, seeds: np.ndarray, heights: np.ndarray, skips: np.ndarray) -> None:
    """Run the recurrence through the negligible degrees, so that `_compute_tile` can start after them."""
    for block, ring, lane in np.ndindex(len(seeds), len(heights), seeds.shape[3]):
        before, value = seeds[block, 0, ring, lane], seeds[block, 1, ring, lane]
        for offset in range(2 * skips[block, ring // TILE]):
            before, value = value, heights[ring] * factors[block, offset, lane] * value + before
        seeds[block, 0, ring, lane], seeds[block, 1, ring, lane] = before, value


@subroutine
def _normalise(block: np.ndarray, norms: np.ndarray, number: int) -> None:
    """Multiply a block of `_move_orders` by what the tiles of `_compute_tile` leave out."""
    lanes, half = vector_length(block), block.shape[3]
    for run in range(4 * len(block)):
        for k in range(half):
            at, norm = (run * half + k) * lanes, (number * norms.shape[1] + 2 * k + run // 2 % 2) * lanes
            store(block, at, load_vector(norms, norm) * load_vector(block, at))


@kernel()
def project_latitudes(spectrum: np.ndarray, latitudes: Any, coefficients: np.ndarray) -> None:
    stored, _, _, _, norms, skips, signs, lmax, step = latitudes
    lanes, (n_maps, n_rings, _), start = vector_length(stored), spectrum.shape, 0
    table = stored if len(stored) else np.empty((lmax + 2) * TILE * lanes, stored.dtype)
    state = np.empty(2 * TILE * lanes)
    for first in range(0, lmax + 1, lanes):
        half = (lmax - first) // 2 + 1
        sums = np.zeros((n_maps, 2, 2, half, lanes), table.dtype)
        for ring in range(0, (n_rings + 1) // 2, TILE):
            skip = skips[first // lanes, ring // TILE]
            if skip >= half:
                continue
            if not len(stored):
                _compute_tile(latitudes, first // lanes, ring, skip, half, state, table)
            for each in range(n_maps):
                for parity in range(0, 2, step):
                    mirror = (1 - 2 * parity) * load_vector(signs, 2 * lanes)
                    c0, s0 = _fold(spectrum, each, ring, first, mirror)
                    c1, s1 = _fold(spectrum, each, ring + 1, first, mirror)
                    c2, s2 = _fold(spectrum, each, ring + 2, first, mirror)
                    c3, s3 = _fold(spectrum, each, ring + 3, first, mirror)
                    for k in range(skip, half):
                        at = start + (parity * half + k) * TILE * lanes
                        t0, t1 = load_vector(table, at), load_vector(table, at + lanes)
                        t2, t3 = load_vector(table, at + 2 * lanes), load_vector(table, at + 3 * lanes)
                        at = ((2 * each + parity) * 2 * half + k) * lanes
                        store(sums, at, load_vector(sums, at) + c0 * t0 + c1 * t1 + c2 * t2 + c3 * t3)
                        at += half * lanes
                        store(sums, at, load_vector(sums, at) + s0 * t0 + s1 * t1 + s2 * t2 + s3 * t3)
            start += 2 * half * TILE * lanes if len(stored) else 0
        if not len(stored):
            _normalise(sums, norms, first // lanes)
        for each in range(n_maps):
            _move_orders(coefficients, each, first, step, sums, True)


@kernel()
def expand_latitudes(coefficients: np.ndarray, latitudes: Any, spectrum: np.ndarray) -> None:
    """The transpose of `project_latitudes`, but for the sine of order 0, which it leaves to be dropped."""
    stored, _, _, _, norms, skips, signs, lmax, step = latitudes
    lanes, (n_maps, n_rings, width), start = vector_length(stored), spectrum.shape, 0
    table = stored if len(stored) else np.empty((lmax + 2) * TILE * lanes, stored.dtype)
    state = np.empty(2 * TILE * lanes)
    even, odd = np.zeros(2 * TILE * lanes, table.dtype), np.zeros(2 * TILE * lanes, table.dtype)
    for first in range(0, lmax + 1, lanes):
        half = (lmax - first) // 2 + 1
        given, run = np.empty((n_maps, 2, 2, half, lanes), table.dtype), half * lanes
        for each in range(n_maps):
            _move_orders(coefficients, each, first, step, given, False)
        if not len(stored):
            _normalise(given, norms, first // lanes)
        for tile in range(0, (n_rings + 1) // 2, TILE):
            skip = skips[first // lanes, tile // TILE]
            if skip >= half:
                continue
            if not len(stored):
                _compute_tile(latitudes, first // lanes, tile, skip, half, state, table)
            for each in range(n_maps):
                at, begin = 4 * each * run + skip * lanes, start + skip * TILE * lanes
                _multiply(given, at, at + run, table, begin, half - skip, even)
                if step == 1:
                    _multiply(given, at + 2 * run, at + 3 * run, table, begin + TILE * run, half - skip, odd)
                for ring in range(tile, min(tile + TILE, (n_rings + 1) // 2)):
                    at = 2 * (ring - tile) * lanes
                    for row, sign in (n_rings - 1 - ring, -1), (ring, 1):
                        cosines = load_vector(even, at) + sign * load_vector(odd, at)
                        sines = load_vector(even, at + lanes) + sign * load_vector(odd, at + lanes)
                        mirror, to = (
                            load_vector(signs, (1 - sign) * lanes),
                            (each * n_rings + row) * width + 2 * first,
                        )
                        store(spectrum, to, mirror * zip_low(cosines, sines))
                        store(spectrum, to + lanes, mirror * zip_high(cosines, sines))
            start += 2 * TILE * run if len(stored) else 0


@kernel()
def project_longitudes(
    values: np.ndarray,
    table: np.ndarray,
    signs: np.ndarray,
    layout: np.ndarray,
    points: np.ndarray,
    spectrum: np.ndarray,
) -> None:
    """Fourier sums, from the waves on the first quadrant of each ring.

    ``points`` is (places, north or south, 4 mirror images). ``layout`` has a row for each northern ring: its
    first place, how many it has, the start and the width of its table, and how much of that width it needs.
    """
    lanes, (n_maps, n_rings, width) = vector_length(table), spectrum.shape
    mixed, sums = (
        np.empty((2, layout[-1, 1] + 1, lanes), table.dtype),
        np.empty(2 * TILE * lanes, table.dtype),
    )
    for ring in range(len(layout)):
        first, count, start = layout[ring, 0], layout[ring, 1], layout[ring, 2]
        for each in range(n_maps):
            for place in range(count):
                for south in range(2):
                    total = values[each, points[first + place, south, 0]] * load_vector(signs, 0)
                    for image in range(1, 4):
                        total += values[each, points[first + place, south, image]] * load_vector(
                            signs, image * lanes
                        )
                    store(mixed, (south * count + place) * lanes, total)
            for column in range(0, layout[ring, 4], TILE * lanes):
                _multiply(mixed, 0, count * lanes, table, start + column * count, count, sums)
                for south in range(2):
                    to = (each * n_rings + (n_rings - 1 - ring if south else ring)) * width + column
                    for part in range(TILE):
                        store(spectrum, to + part * lanes, load_vector(sums, (2 * part + south) * lanes))


@kernel()
def expand_longitudes(
    spectrum: np.ndarray, table: np.ndarray, layout: np.ndarray, points: np.ndarray, values: np.ndarray
) -> None:
    """The transpose of `project_longitudes`."""
    lanes, (n_maps, n_rings, width) = vector_length(table), spectrum.shape
    sums = np.empty(2 * TILE * lanes, table.dtype)
    for ring in range(len(layout)):
        first, count, start = layout[ring, 0], layout[ring, 1], layout[ring, 2]
        for each in range(n_maps):
            north, mirror = (each * n_rings + ring) * width, ((each + 1) * n_rings - 1 - ring) * width
            for tile in range(0, count, TILE):
                at, length = start + tile * layout[ring, 3], layout[ring, 4] // lanes
                _multiply(spectrum, north, mirror, table, at, length, sums)
                for place in range(min(TILE, count - tile)):
                    for south in range(2):
                        at, row = (2 * place + south) * lanes, np.uintp(first + tile + place)
                        a, b, c, d = sums[at], sums[at + 1], sums[at + 2], sums[at + 3]
                        if lanes == 8:
                            a, b, c, d = (
                                a + sums[at + 4],
                                b + sums[at + 5],
                                c + sums[at + 6],
                                d + sums[at + 7],
                            )
                        values[each, points[row, south, 0]] = (a + b) + (c + d)
                        values[each, points[row, south, 1]] = (a - b) - (c - d)
                        values[each, points[row, south, 2]] = (a + b) - (c + d)
                        values[each, points[row, south, 3]] = (a - b) + (c - d)
