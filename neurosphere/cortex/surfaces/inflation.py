"""From a white surface to its inflated form, its sulcal depth and a sphere. Faces are wound outwards."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ive

from neurosphere.cortex.surfaces import kernels
from neurosphere.cortex.surfaces.topology import adjacency, check_shape, remove_folds, signed_volumes
from neurosphere.io.meshes.surfaces import Mesh

# Rounds of averaging with the neighbours, for each vertex of the mesh: so any density is smoothed as far.
_INFLATION, _ROUNDING = 580 / 130_000, 1000 / 130_000
_MOST_CROWDING, _MOST_ROUNDINGS = 3, 4
_RELAXATION_STEPS = 16
# The points along each side, and the weight. With equal weights, a dense mesh's lobes take hundreds of steps.
_GRIDS = {3: 16, 6: 16, 14: 8, 32: 4, 72: 2}


def inflate(white: Mesh, steps: int = 7) -> tuple[np.ndarray, np.ndarray]:
    """Give the inflated vertices, and ``?h.sulc``: how far each moved outwards, in mm about a mean of 0.

    Under smoothing, sulci rise and gyri sink (Fischl, Sereno and Dale 1999). Only sulc needs many steps.
    """
    check_shape(white, "the white surface")
    neighbours = adjacency(white.faces, len(white.vertices))
    points = white.vertices - white.vertices.mean(axis=0, dtype=float)
    (normals, area), depth = _normals(points, white.faces), np.zeros(len(points))
    densities = _densities(white, neighbours)
    # Early steps are short, because the normals change fastest then.
    for time in np.diff(np.linspace(0, 1, steps + 1) ** 2) * _INFLATION:
        moved = _diffuse(points, neighbours, time * densities)
        later, shrunk = _normals(moved, white.faces)
        # Smoothing shrinks the surface, more than FreeSurfer's inflation does.
        depth += (area / shrunk) ** 0.25 * np.einsum("ij,ij->i", moved - points, normals + later) / 2
        points, normals = moved, later
    return points, (depth - depth.mean()).astype(np.float32)


def spherical_map(white: Mesh, inflated: np.ndarray) -> np.ndarray:
    """Unit vectors that keep the white surface's lengths and areas as well as they can, with no fold."""
    return remove_folds(relax_onto_sphere(white, inflated), white.faces)


def relax_onto_sphere(white: Mesh, inflated: np.ndarray) -> np.ndarray:
    """`spherical_map`, before its last folds are removed."""
    neighbours = adjacency(white.faces, len(inflated))
    rounds = _ROUNDING * _densities(white, neighbours)
    # A fold in the projection can outlast the relaxation, so a thin lobe is rounded until it has none.
    for _ in range(_MOST_ROUNDINGS):
        inflated = _diffuse(inflated, neighbours, rounds)
        check_shape(Mesh(inflated, white.faces), "the inflated surface")
        inflated -= inflated.mean(axis=0)
        variances, axes = np.linalg.eigh(inflated.T @ inflated)
        points = _unit(inflated @ (axes / np.sqrt(variances)) @ axes.T)
        if np.mean(signed_volumes(points, white.faces) < 0) < 1e-4:
            break
    return _relax(points, white)


def _relax(points: np.ndarray, white: Mesh) -> np.ndarray:
    """Conjugate gradients on the distortion. Blurring the gradient at all scales moves whole lobes."""
    cotangents, areas = _resting_shapes(white)
    grids = [np.zeros((size, size, size, 3)) for size in _GRIDS if size**2 < len(points) / 10]

    def gradient(points: np.ndarray) -> np.ndarray:
        kernels.add_distortion_gradient(points, white.faces, cotangents, areas, out := np.zeros_like(points))
        return _tangent(out, points)

    slope, direction = gradient(points), np.zeros_like(points)
    former, former_size, step = slope, np.inf, 0.01
    for _ in range(_RELAXATION_STEPS):
        if not np.isfinite(points).all():  # they become indices
            raise ValueError(
                "the white surface cannot be mapped to a sphere; check that it is a hemisphere's."
            )
        blurred = slope / 2
        for grid in grids:
            grid.fill(0)
            kernels.add_blur(points, _GRIDS[len(grid)] * slope, grid, blurred)
        size = np.vdot(slope, blurred)
        direction = _tangent(
            max(0, (size - np.vdot(former, blurred)) / former_size) * direction - blurred, points
        )
        descent = np.vdot(slope, direction)
        change = np.vdot(gradient(_unit(points + step * direction)), direction) - descent
        if descent < 0 < change:
            step = min(-descent / change, 3) * step
        elif descent >= 0:
            direction[:] = 0
        points = _unit(points + step * direction)
        former, former_size, slope = slope, size, gradient(points)
    return points


def _resting_shapes(white: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Each triangle's cotangents (m, 3) and area, scaled to cover the unit sphere. Slivers are fattened."""
    corners = white.vertices[white.faces].astype(float)
    squares = np.square(np.roll(corners, -1, axis=1) - np.roll(corners, 1, axis=1)).sum(axis=2)
    squares += 0.1 * squares.mean(axis=1, keepdims=True) + 0.05 * squares.mean()
    total = squares.sum(axis=1, keepdims=True)
    areas = np.sqrt(total[:, 0] ** 2 - 2 * np.square(squares).sum(axis=1)) / 4
    return (total - 2 * squares) / (4 * areas[:, None]), areas * (4 * np.pi / areas.sum())


def _diffuse(points: np.ndarray, neighbours: csr_array, rounds: np.ndarray) -> np.ndarray:
    """The heat flow of so many ``rounds`` at each vertex, in about the root of the most."""
    weights = ive(np.arange(2 + int(3.7 * rounds.max() ** 0.5)), rounds.max())
    weights[1:] *= 2
    single = (each.astype(np.float32) for each in (rounds / rounds.max(), weights / weights.sum()))
    # Unsigned indices spare the loop its tests for negative ones.
    graph = neighbours.indptr.astype(np.uint32), neighbours.indices.astype(np.uint32)
    return kernels.diffuse(points.astype(np.float32), *graph, *single).astype(float)


def _densities(white: Mesh, neighbours: csr_array) -> np.ndarray:
    """How many vertices the mesh would have, were it everywhere as dense as around each."""
    areas, counts = white.vertex_areas(), np.diff(neighbours.indptr).clip(1)
    for _ in range(5):
        areas = neighbours @ areas / counts
    densities = areas.sum() / areas.clip(areas.mean() / _MOST_CROWDING)
    return densities.clip(max=np.quantile(densities, 0.95))


def _normals(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, float]:
    """And the whole area."""
    kernels.add_normals(points, faces, sums := np.zeros_like(points))
    return (normals := _unit(sums)), np.vdot(normals, sums) / 6


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-30)[:, None]


def _tangent(vectors: np.ndarray, points: np.ndarray) -> np.ndarray:
    return vectors - np.einsum("ij,ij->i", vectors, points)[:, None] * points
