"""Cubic B-splines on a grid: values and slopes at transformed points, and the filters that go before."""

from functools import cache

import numpy as np
from scipy.ndimage import convolve1d

from neurosphere.compiling import kernel

_LEAST_ERROR = 1 / 42  # the bend of the cubic kernel known as O-MOMS


@kernel(inline="always")
def _taps(
    place: float, size: int, bend: float
) -> tuple[tuple[int, ...], tuple[float, ...], tuple[float, ...]]:
    """The four indices around ``place``, their weights and the weights' slopes. The edge is repeated."""
    place = min(max(place, -2.0), size + 1.0)
    low = int(np.floor(place))
    t, last = place - low, size - 1
    s = 1 - t
    indices = (
        min(max(low - 1, 0), last),
        min(max(low, 0), last),
        min(max(low + 1, 0), last),
        min(max(low + 2, 0), last),
    )
    weights = (
        s * s * s / 6 + bend * s,
        2 / 3 - t * t * (1 - t / 2) + bend * (3 * t - 2),
        2 / 3 - s * s * (1 - s / 2) + bend * (3 * s - 2),
        t * t * t / 6 + bend * t,
    )
    return indices, weights, (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2)


@kernel()
def _sample(image: np.ndarray, matrix: np.ndarray, points: np.ndarray, bend: float, out: np.ndarray) -> None:
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        i, u, du = _taps(
            matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3], image.shape[0], bend
        )
        j, v, dv = _taps(
            matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3], image.shape[1], bend
        )
        k, w, dw = _taps(
            matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3], image.shape[2], bend
        )
        value = along_i = along_j = along_k = 0.0
        for a in range(4):
            plane = plane_j = plane_k = 0.0
            for b in range(4):
                p, q = np.uintp(i[a]), np.uintp(j[b])
                c0, c1 = image[p, q, np.uintp(k[0])], image[p, q, np.uintp(k[1])]
                c2, c3 = image[p, q, np.uintp(k[2])], image[p, q, np.uintp(k[3])]
                line = w[0] * c0 + w[1] * c1 + w[2] * c2 + w[3] * c3
                plane += v[b] * line
                plane_j += dv[b] * line
                plane_k += v[b] * (dw[0] * c0 + dw[1] * c1 + dw[2] * c2 + dw[3] * c3)
            value += u[a] * plane
            along_i += du[a] * plane
            along_j += u[a] * plane_j
            along_k += u[a] * plane_k
        out[0, row] = value
        for axis in range(3):
            out[axis + 1, row] = (
                along_i * matrix[0, axis] + along_j * matrix[1, axis] + along_k * matrix[2, axis]
            )


def sample(image: np.ndarray, matrix: np.ndarray, points: np.ndarray, bend: float = 0.0) -> np.ndarray:
    """The spline with coefficients ``image``, and its slope along each axis of ``points``, as (4, points).

    ``matrix`` (4, 4) takes ``points`` (points, 3) to indices. The values, but not the slopes, are those of
    the B-spline plus ``bend`` times its second derivative.
    """
    if not np.isfinite(matrix).all():
        raise ValueError(f"expected a finite transform, got {matrix.tolist()}")
    out = np.empty((4, len(points)), np.float32)
    _sample(
        np.ascontiguousarray(image, np.float32),
        np.ascontiguousarray(matrix, float),
        np.ascontiguousarray(points, np.float32),
        bend,
        out,
    )
    return out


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
