"""Cubic B-splines on a grid: values and slopes at transformed points, and the filters that go before."""

from functools import cache

import numpy as np
from scipy.ndimage import convolve1d

from neurosphere.compiling import kernel
from neurosphere.simd import VECTOR_BYTES, load_vector, store, zero_vector

_LEAST_ERROR = 1 / 42  # the bend of the cubic kernel known as O-MOMS
_LANES = VECTOR_BYTES // 4
_BLOCK = 256  # points


@kernel(inline="always")
def _weigh(places: np.ndarray, bend: np.float32, weights: np.ndarray) -> None:
    """Round ``places`` down, and set ``weights`` (8, points) to those of four taps and to their slopes."""
    one, two, three, half, sixth = (
        np.float32(1),
        np.float32(2),
        np.float32(3),
        np.float32(0.5),
        np.float32(1 / 6),
    )
    for row in range(_BLOCK):
        low = np.floor(places[row])
        t = places[row] - low
        s, places[row] = one - t, low
        weights[0, row] = s * (s * s * sixth + bend)
        weights[1, row] = two / three - t * t * (one - half * t) + bend * (three * t - two)
        weights[2, row] = two / three - s * s * (one - half * s) + bend * (three * s - two)
        weights[3, row] = t * (t * t * sixth + bend)
        weights[4, row], weights[5, row] = -half * s * s, t * (three * half * t - two)
        weights[6, row], weights[7, row] = s * (two - three * half * s), half * t * t


@kernel(inline="always")
def _taps(low: float, size: int, stride: int) -> tuple[int, int, int, int]:
    """The offsets of the four values around ``low``. The edge is repeated."""
    at, last = int(low), size - 1
    return (
        stride * min(max(at - 1, 0), last),
        stride * min(max(at, 0), last),
        stride * min(max(at + 1, 0), last),
        stride * min(max(at + 2, 0), last),
    )


@kernel()
def _sample(
    image: np.ndarray, shape: tuple[int, ...], matrix: np.ndarray, points: np.ndarray, bend: np.float32
) -> np.ndarray:
    """``image`` is flat, with a vector's length to spare. Runs along its last axis are summed as vectors."""
    out, runs = np.empty((4, len(points)), np.float32), np.empty(3 * _LANES, np.float32)
    places, weights = np.zeros((3, _BLOCK), np.float32), np.empty((3, 8, _BLOCK), np.float32)
    u, v, w = weights[0], weights[1], weights[2]
    for start in range(0, len(points), _BLOCK):
        block = points[start : start + _BLOCK]
        for axis in range(3):
            x, y, z, shift = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
            for row in range(len(block)):
                place = x * block[row, 0] + y * block[row, 1] + z * block[row, 2] + shift
                places[axis, row] = min(max(place, -2.0), shape[axis] + 1.0)
            _weigh(places[axis], bend, weights[axis])
        for row in range(len(block)):
            i = _taps(places[0, row], shape[0], shape[1] * shape[2])
            j, k = _taps(places[1, row], shape[1], shape[2]), _taps(places[2, row], shape[2], 1)
            run = run_i = run_j = zero_vector(image)
            for a in range(4):
                plane = plane_j = zero_vector(image)
                for b in range(4):
                    values = load_vector(image, i[a] + j[b] + k[0])
                    plane, plane_j = plane + v[b, row] * values, plane_j + v[4 + b, row] * values
                run, run_i = run + u[a, row] * plane, run_i + u[4 + a, row] * plane
                run_j += u[a, row] * plane_j
            store(runs, 0, run)
            store(runs, _LANES, run_i)
            store(runs, 2 * _LANES, run_j)
            value = di = dj = dk = np.float32(0)
            for c in range(4):
                lane, weight = np.uintp(k[c] - k[0]), w[c, row]
                value, dk = value + weight * runs[lane], dk + w[4 + c, row] * runs[lane]
                di += weight * runs[lane + np.uintp(_LANES)]
                dj += weight * runs[lane + np.uintp(2 * _LANES)]
            at = np.uintp(start + row)
            out[0, at] = value
            for axis in range(3):
                out[axis + 1, at] = di * matrix[0, axis] + dj * matrix[1, axis] + dk * matrix[2, axis]
    return out


def sample(image: np.ndarray, matrix: np.ndarray, points: np.ndarray, bend: float = 0.0) -> np.ndarray:
    """The spline with coefficients ``image``, and its slope along each axis of ``points``, as (4, points).

    ``matrix`` (4, 4) takes ``points`` (points, 3) to indices. The values, but not the slopes, are those of
    the B-spline plus ``bend`` times its second derivative.
    """
    if not np.isfinite(matrix).all():
        raise ValueError(f"expected a finite transform, got {matrix.tolist()}")
    padded = np.empty(image.size + _LANES, np.float32)
    padded[: image.size].reshape(image.shape)[:], padded[image.size :] = image, 0
    matrix, points = np.ascontiguousarray(matrix, float), np.ascontiguousarray(points, np.float32)
    return _sample(padded, image.shape, matrix, points, np.float32(bend))


def interpolate(image: np.ndarray, matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values (points,) of ``image``, as sharp as a quintic spline's at the cost of a cubic one."""
    return sample(spline_coefficients(image, _LEAST_ERROR), matrix, points, _LEAST_ERROR)[0]


def filter_axes(image: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Apply one matrix (new size, old size) along each of the three axes."""
    if image.strides[0] < image.strides[2]:  # as NIfTI files are stored
        return np.ascontiguousarray(filter_axes(image.T, matrices[::-1]).T)
    for matrix in matrices:
        image = (image.reshape(len(image), -1).T @ matrix.T).reshape(*image.shape[1:], -1)
    return image


def spline_coefficients(image: np.ndarray, bend: float = 0.0) -> np.ndarray:
    """Those of the spline that passes through ``image``. The image's own values give a blurred one."""
    return filter_axes(image, [_prefilter(size, bend) for size in image.shape])


@cache
def _prefilter(size: int, bend: float) -> np.ndarray:
    side = 1 / 6 + bend
    matrix = np.linalg.inv(convolve1d(np.eye(size), [side, 1 - 2 * side, side], mode="nearest"))
    return np.where(np.abs(matrix) > 1e-9, matrix, 0).astype(np.float32)  # subnormal numbers are slow


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter. On grids as small as these, matrix products are several times as fast as scipy's."""
    return filter_axes(image, [gaussian_matrix(np.arange(size), size, sigma) for size in image.shape])


def gaussian_matrix(places: np.ndarray, size: int, sigma: float) -> np.ndarray:
    """The matrix (places, size) that blurs an axis by ``sigma`` voxels, and reads it at ``places``."""
    distances = np.abs(places[:, None] - np.arange(size)) / sigma
    weights = np.exp(-(distances.clip(max=5) ** 2) / 2) * (distances < 5)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
