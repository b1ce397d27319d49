"""The compiled loops of the ring transform on a CPU.

Neighbouring orders lie half by half in the lanes of a vector register, as an FFT leaves them, so nothing is
transposed. A *spectrum* is (maps, rings, 2 · orders), with the cosine and the sine of each order in turn.
"""

from typing import Any

import numpy as np

from neurosphere.compiling import bare_kernel, inline
from neurosphere.simd import load_vector, store, vector_length

TILE = 4  # with two rows, enough sums at a time to hide the latency of a multiply-add


@inline
def _multiply(
    first: np.ndarray, second: np.ndarray, table: np.ndarray, start: int, length: int, out: np.ndarray
) -> None:
    """Lane by lane, out[j, 0] = Σ first[k] · table[start + TILE k + j], and out[j, 1] likewise of second.

    Indices count vectors.
    """
    lanes = vector_length(table)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0 * load_vector(table, 0)
    for k in range(length):
        a, b, at = load_vector(first, k * lanes), load_vector(second, k * lanes), (start + TILE * k) * lanes
        t0, t1 = load_vector(table, at), load_vector(table, at + lanes)
        t2, t3 = load_vector(table, at + 2 * lanes), load_vector(table, at + 3 * lanes)
        a0, a1, a2, a3 = a0 + a * t0, a1 + a * t1, a2 + a * t2, a3 + a * t3
        b0, b1, b2, b3 = b0 + b * t0, b1 + b * t1, b2 + b * t2, b3 + b * t3
    for number, total in enumerate((a0, b0, a1, b1, a2, b2, a3, b3)):
        store(out, number * lanes, total)


@bare_kernel
def project_latitudes(
    spectrum: np.ndarray,
    table: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    scales: np.ndarray,
    folded: np.ndarray,
    tiles: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """``folded`` (maps, parity, cosine or sine, northern rings, lanes) and ``tiles`` are room to work in."""
    lanes, (n_maps, n_rings, _) = vector_length(table), spectrum.shape
    n_northern, start, row = (n_rings + 1) // 2, 0, 0
    for block, length in enumerate(lengths):
        first = 2 * lanes * block
        for each in range(n_maps):
            for ring in range(n_northern):
                north, south = spectrum[each, np.uintp(ring)], spectrum[each, np.uintp(n_rings - 1 - ring)]
                for lane in range(lanes):
                    if first + 2 * lane >= len(scales):
                        break
                    for wave in range(2):
                        at = np.uintp(first + 2 * lane + wave)
                        one, other = north[at] * scales[at], south[at] * scales[at]
                        folded[each, 0, wave, ring, lane] = one + other
                        folded[each, 1, wave, ring, lane] = one - other
        for parity in range(2):
            for _ in range(length // TILE):
                for each in range(n_maps):
                    waves = folded[each, parity]
                    _multiply(waves[0], waves[1], table, start, n_northern, tiles)
                    targets, result = places[row:], coefficients[each]
                    for slot in range(2 * TILE * lanes):
                        if targets[slot] >= 0:
                            result[np.uintp(targets[slot])] = tiles[slot]
                start += TILE * n_northern
                row += 2 * TILE * lanes


@bare_kernel
def expand_latitudes(
    coefficients: np.ndarray,
    table: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    scales: np.ndarray,
    gathered: np.ndarray,
    tiles: np.ndarray,
    spectrum: np.ndarray,
) -> None:
    """The transpose of `project_latitudes`. It writes only the orders that ``scales`` has."""
    lanes, (n_maps, n_rings, _) = vector_length(table), spectrum.shape
    n_northern, start, row = (n_rings + 1) // 2, 0, 0
    symmetric, antisymmetric = tiles, tiles[2 * TILE * lanes :]
    for block, length in enumerate(lengths):
        first = 2 * lanes * block
        for parity in range(2):
            for each in range(n_maps):
                given = coefficients[each]
                for k in range(length):
                    sources = places[row + 2 * lanes * k :]
                    for wave in range(2):
                        for lane in range(lanes):
                            source = sources[wave * lanes + lane]
                            gathered[each, parity, wave, k, lane] = (
                                given[np.uintp(source)] if source >= 0 else 0
                            )
            row += 2 * lanes * length
        for tile in range(0, n_northern, TILE):
            for each in range(n_maps):
                even, odd = gathered[each, 0], gathered[each, 1]
                _multiply(even[0], even[1], table, start, length, symmetric)
                _multiply(odd[0], odd[1], table, start + TILE * length, length, antisymmetric)
                for column in range(min(TILE, n_northern - tile)):
                    ring = tile + column
                    north, south = spectrum[each, ring], spectrum[each, n_rings - 1 - ring]
                    for lane in range(lanes):
                        if first + 2 * lane >= len(scales):
                            break
                        for wave in range(2):
                            at, source = np.uintp(first + 2 * lane + wave), (2 * column + wave) * lanes + lane
                            one, other = symmetric[source] * scales[at], antisymmetric[source] * scales[at]
                            south[at], north[at] = one - other, one + other
            start += 2 * TILE * length


@inline
def _mirrors(place: int, size: int, shifted: int) -> tuple[Any, Any, Any, Any]:
    """The points of a ring at φ, π - φ, π + φ and -φ."""
    half = size // 2
    last = size - shifted - place if shifted or place else 0
    return np.uintp(place), np.uintp(half - shifted - place), np.uintp(half + place), np.uintp(last)


@bare_kernel
def project_longitudes(
    values: np.ndarray,
    table: np.ndarray,
    layout: np.ndarray,
    mixed: np.ndarray,
    tiles: np.ndarray,
    spectrum: np.ndarray,
) -> None:
    """Fourier sums on HEALPix, from the waves on the first quadrant of each ring.

    ``layout`` has a row for each northern ring: its first point, its mirror image's, its size, whether it is
    shifted off longitude 0, and the start of its table.
    """
    lanes, (n_maps, n_rings, width) = vector_length(table), spectrum.shape
    for ring in range(len(layout)):
        size, shifted, start = layout[ring, 2], layout[ring, 3], layout[ring, 4]
        count = size // 4 + 1 - shifted
        for each in range(n_maps):
            for half in range(2):
                points = values[each, layout[ring, half] :]
                for place in range(count):
                    i, j, k, m = _mirrors(place, size, shifted)
                    a, b, c, d = points[i], points[j], points[k], points[m]
                    for lane in range(0, lanes, 4):  # cosine and sine of an even order, and of an odd one
                        mixed[half, place, lane] = (a + c) + (b + d)
                        mixed[half, place, lane + 1] = (a + c) - (b + d)
                        mixed[half, place, lane + 2] = (a - c) - (b - d)
                        mixed[half, place, lane + 3] = (a - c) + (b - d)
            for tile in range(width // (TILE * lanes)):
                _multiply(mixed[0], mixed[1], table, start + tile * TILE * count, count, tiles)
                for half in range(2):
                    sums = spectrum[each, n_rings - 1 - ring if half else ring, tile * TILE * lanes :]
                    for column in range(TILE):
                        for lane in range(lanes):
                            sums[column * lanes + lane] = tiles[(2 * column + half) * lanes + lane]


@bare_kernel
def expand_longitudes(
    spectrum: np.ndarray, table: np.ndarray, layout: np.ndarray, tiles: np.ndarray, values: np.ndarray
) -> None:
    """The transpose of `project_longitudes`."""
    lanes, (n_maps, n_rings, width) = vector_length(table), spectrum.shape
    length = width // lanes
    for ring in range(len(layout)):
        size, shifted, start = layout[ring, 2], layout[ring, 3], layout[ring, 4]
        count = size // 4 + 1 - shifted
        for each in range(n_maps):
            north, south = spectrum[each, ring], spectrum[each, n_rings - 1 - ring]
            for tile in range(0, count, TILE):
                _multiply(north, south, table, start + tile * length, length, tiles)
                for half in range(2):
                    points = values[each, layout[ring, half] :]
                    for column in range(min(TILE, count - tile)):
                        sums = tiles[(2 * column + half) * lanes :]
                        a, b, c, d = sums[0], sums[1], sums[2], sums[3]
                        if lanes == 8:
                            a, b, c, d = a + sums[4], b + sums[5], c + sums[6], d + sums[7]
                        i, j, k, m = _mirrors(tile + column, size, shifted)
                        points[i], points[k] = (a + b) + (c + d), (a + b) - (c + d)
                        points[j], points[m] = (a - b) - (c - d), (a - b) + (c - d)
