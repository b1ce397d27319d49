"""The lobes of FODs."""

from functools import cache

import numpy as np

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import LMAX
from neurosphere.sphere.harmonics import real_harmonics

MOST_PEAKS = 3
PEAK_THRESHOLD = 0.3  # of a voxel's largest

_SPARE_CANDIDATES = 3
_CHUNK = 4096
_STENCIL = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)])


@cache
def search_grid(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Even axes (count, 3), their harmonics (count, 45), and each one's six nearest (6, count)."""
    axes = spread_axes(count)
    nearest = np.argsort(-np.abs(axes @ axes.T), axis=1)[:, 1:7].T
    return axes, real_harmonics(axes, LMAX, even=True).astype(np.float32), np.ascontiguousarray(nearest)


def find_peaks(
    fods: np.ndarray, threshold: float = PEAK_THRESHOLD, count: int = MOST_PEAKS
) -> tuple[np.ndarray, np.ndarray]:
    """Give the ``count`` largest maxima of ``fods`` (voxels, 45) that reach ``threshold`` of the largest.

    Returns unit axes (voxels, count, 3) and amplitudes (voxels, count), largest first, and zeros for none.
    """
    axes, amplitudes = np.zeros((len(fods), count, 3)), np.zeros((len(fods), count))
    for start in range(0, len(fods), _CHUNK):
        rows = slice(start, start + _CHUNK)
        axes[rows], amplitudes[rows] = _peaks(fods[rows], threshold, count)
    return axes, amplitudes


def _peaks(fods: np.ndarray, threshold: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    candidates = count + _SPARE_CANDIDATES
    grid, basis, nearest = search_grid(600)
    values = basis @ fods.T.astype(np.float32)
    summit = values > np.maximum(0.9 * threshold * values.max(axis=0), 0)
    for neighbour in nearest:
        summit &= values > values[neighbour]
    heights = np.where(summit, values, 0).T
    best = np.argpartition(-heights, candidates, axis=1)[:, :candidates]
    voxel, slot = np.nonzero(np.take_along_axis(heights, best, axis=1))
    axes, amplitudes = np.zeros((len(fods), candidates, 3)), np.zeros((len(fods), candidates))
    axes[voxel, slot], amplitudes[voxel, slot] = _climb(fods[voxel], grid[best[voxel, slot]])

    # Two grid points on one ridge climb to the same summit.
    repeated = np.tril(np.abs(axes @ axes.transpose(0, 2, 1)) > np.cos(np.radians(8)), k=-1).any(axis=2)
    amplitudes[repeated | (amplitudes < threshold * amplitudes.max(axis=1, keepdims=True))] = 0
    order = np.argsort(-amplitudes, axis=1)[:, :count]
    amplitudes = np.take_along_axis(amplitudes, order, axis=1)
    return np.take_along_axis(axes, order[..., None], axis=1) * (amplitudes > 0)[..., None], amplitudes


def _climb(fods: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on the sphere, with steps of at most 6° and uphill even on a saddle."""
    axes, moving, spacing = axes.copy(), np.arange(len(axes)), 0.01
    for _ in range(10):
        here = axes[moving]
        first = np.cross(here, np.eye(3)[np.abs(here).argmin(axis=1)])
        first /= np.linalg.norm(first, axis=1, keepdims=True)
        frame = np.stack([first, np.cross(here, first)], axis=1)
        probes = here[:, None] + spacing * _STENCIL @ frame
        basis = real_harmonics(probes / np.linalg.norm(probes, axis=2, keepdims=True), LMAX, even=True)
        centre, east, west, north, south, up, down = (basis @ fods[moving, :, None])[..., 0].T
        xx, yy = east + west - 2 * centre, north + south - 2 * centre
        xy = (up + down - 2 * centre - xx - yy) / 2
        curvature, principal = np.linalg.eigh(np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2))
        slope = np.stack([east - west, north - south], axis=1)[:, None] / 2
        step = (
            spacing
            * (slope @ principal / (np.abs(curvature[:, None]) + 1e-30))
            @ principal.transpose(0, 2, 1)
        )
        length = np.linalg.norm(step[:, 0], axis=1)
        here = here + (step @ frame)[:, 0] / np.maximum(1, length / 0.1)[:, None]
        axes[moving] = here / np.linalg.norm(here, axis=1, keepdims=True)
        moving = moving[length > 2e-3]
        if not moving.size:
            break
    return axes, (real_harmonics(axes, LMAX, even=True) * fods).sum(axis=1)
