"""Cortical thickness as FreeSurfer measures it (Fischl and Dale 2000)."""

import numpy as np

from neurosphere.compiling import kernel
from neurosphere.cortex.surfaces.geometry import USUAL_VERTICES, vertex_normals
from neurosphere.io.meshes.surfaces import Mesh

_GREATEST = 5.0  # mm
_CELL, _MOST_CELLS = 2.0, 128  # the side in mm of the cells that are searched, and their number along an axis


def subdivisions(count: int) -> int:
    """Into how many parts the edges of a mesh must be cut, to reach about FreeSurfer's density."""
    return max(1, round((USUAL_VERTICES / count) ** 0.5))


def thickness_between(white: Mesh, pial: np.ndarray) -> np.ndarray:
    """The mean of the distances from each surface to the other's nearest vertex, each at most 5 mm.

    A vertex is passed over if it lies on the wrong side of the pial normal, or if its own opposes that.
    """
    normals, parts = vertex_normals(Mesh(pial, white.faces)), subdivisions(len(pial))
    lattice = [
        (a, b, parts - a - b) for a in range(parts) for b in range(parts - a + 1) if b < parts and a + b
    ]
    total = np.zeros(len(pial))
    for start, end, sign in (white.vertices, pial, 1.0), (pial, white.vertices, -1.0):
        candidates = np.column_stack([end, normals])
        if parts > 1:  # a coarse mesh's nearest vertex would be too far
            candidates = np.vstack(
                [candidates, (np.divide(lattice, parts) @ candidates[white.faces]).reshape(-1, 6)]
            )
        low, extent = candidates[:, :3].min(axis=0), np.ptp(candidates[:, :3], axis=0)
        side = max(_CELL, extent.max() / _MOST_CELLS)
        shape = (extent // side).astype(int) + 1
        candidates[:, :3] -= low
        cells = np.ravel_multi_index(tuple((candidates[:, :3] // side).astype(int).T), tuple(shape))
        starts = np.append(0, np.bincount(cells, minlength=shape.prod()).cumsum())
        distances = np.linalg.norm(end - start, axis=1).clip(max=_GREATEST).astype(float)
        _shorten(distances, start - low, normals, sign, candidates[np.argsort(cells)], starts, shape, side)
        total += distances
    return total / 2


@kernel()
def _shorten(
    distances: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    sign: float,
    candidates: np.ndarray,
    starts: np.ndarray,
    shape: np.ndarray,
    side: float,
) -> None:
    """``candidates`` are places and normals, sorted by cell; ``starts`` has each cell's first row."""
    for vertex in range(len(points)):
        x, y, z, reach = points[vertex, 0], points[vertex, 1], points[vertex, 2], distances[vertex]
        nx, ny, nz, least = normals[vertex, 0], normals[vertex, 1], normals[vertex, 2], reach**2
        first = min(max(int((z - reach) / side), 0), shape[2])
        last = min(max(int((z + reach) / side) + 1, 0), shape[2])
        for i in range(max(int((x - reach) / side), 0), min(int((x + reach) / side) + 1, shape[0])):
            for j in range(max(int((y - reach) / side), 0), min(int((y + reach) / side) + 1, shape[1])):
                column = (i * shape[1] + j) * shape[2]
                for row in range(starts[column + first], starts[column + last]):
                    dx, dy, dz = candidates[row, 0] - x, candidates[row, 1] - y, candidates[row, 2] - z
                    square = dx * dx + dy * dy + dz * dz
                    if square < least and sign * (dx * nx + dy * ny + dz * nz) >= 0:
                        facing = candidates[row, 3] * nx + candidates[row, 4] * ny + candidates[row, 5] * nz
                        least = square if facing >= 0 else least
        distances[vertex] = least**0.5
