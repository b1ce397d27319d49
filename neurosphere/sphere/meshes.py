"""Triangle meshes on the unit sphere."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import ConvexHull, KDTree

# A point this far outside a triangle, in barycentric terms, is on its edge up to rounding.
_EDGE_TOLERANCE = 1e-9
# How many pairs of a point and a candidate triangle are tested at once.
_BATCH = 2**18


def triangulate(points: np.ndarray) -> NDArray[np.int64]:
    """Give the outward-facing Delaunay triangles of unit vectors that surround the centre."""
    if len(points) < 4 or np.linalg.matrix_rank(points - points[0]) < 3:
        raise ValueError(f"Expected 4 or more points that are not coplanar, received {len(points)} that are.")
    hull = ConvexHull(points)
    if hull.equations[:, 3].max() > -1e-9:
        raise ValueError("Expected points all around the sphere, received points within one hemisphere.")
    faces = hull.simplices.astype(np.int64)
    return np.where(np.linalg.det(points[faces])[:, None] > 0, faces, faces[:, ::-1])


def icosphere(order: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Split each face of an icosahedron in four, ``order`` times; give the vertices and faces."""
    golden = (1 + 5**0.5) / 2
    corners = product(range(3), (1, -1), (golden, -golden))
    points = np.array([np.roll([0, short, long], shift) for shift, short, long in corners])
    points /= np.hypot(1, golden)
    faces = triangulate(points)
    for _ in range(order):
        sides = np.sort(np.stack([faces, np.roll(faces, -1, axis=1)], axis=-1)).reshape(-1, 2)
        edges, edge_of_side = np.unique(sides, axis=0, return_inverse=True)
        (a, b, c), (ab, bc, ca) = faces.T, len(points) + edge_of_side.reshape(-1, 3).T
        faces = np.concatenate([[a, ab, ca], [b, bc, ab], [c, ca, bc], [ab, bc, ca]], axis=1).T
        middles = points[edges].sum(axis=1)
        points = np.concatenate([points, middles / np.linalg.norm(middles, axis=1, keepdims=True)])
    return points, np.ascontiguousarray(faces)


def vertex_areas(points: np.ndarray, faces: np.ndarray) -> NDArray[np.float64]:
    """Give each vertex a third of the solid angle of every triangle that it touches."""
    corners = points[faces]
    cosines = (corners * np.roll(corners, 1, axis=1)).sum(axis=(1, 2))
    solid_angles = 2 * np.arctan2(np.abs(np.linalg.det(corners)), 1 + cosines)
    return np.bincount(faces.ravel(), np.repeat(solid_angles / 3, 3), len(points)).astype(np.float64)


def check_faces(faces: ArrayLike, n_vertices: int) -> NDArray[np.int64]:
    """Check that ``faces`` lists triangles of existing vertices."""
    faces = np.asarray(faces)
    if faces.ndim != 2 or faces.shape[1] != 3 or not len(faces) or faces.dtype.kind not in "iu":
        raise ValueError(f"Expected integer faces of shape (n, 3), received {faces.dtype} of {faces.shape}.")
    if faces.min() < 0 or faces.max() >= n_vertices:
        raise ValueError(
            f"Expected faces that index 0 to {n_vertices - 1}, received {faces.min()} to {faces.max()}."
        )
    return faces.astype(np.int64)


def locate(points: np.ndarray, faces: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the triangle that the ray to each query crosses; give its vertices and barycentric weights.

    Both results have shape (n_queries, 3). Winding does not matter, and flat triangles are ignored.
    """
    a, b, c = points[faces.T].astype(np.float64, copy=False)
    adjugates = np.stack([np.cross(b, c - b), np.cross(c, a - c), np.cross(a, b - a)], axis=-1)
    volumes = np.einsum("fi,fi->f", a, np.cross(b - a, c - a))
    if not (solid := np.abs(volumes) > 1e-15).any():
        raise ValueError("Expected triangles that cover the sphere, received only ones with no area.")
    faces, inverses, centres = faces[solid], adjugates[solid] / volumes[solid, None, None], (a + b + c)[solid]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    tree = KDTree(centres, balanced_tree=False, compact_nodes=False)
    found, weights = np.zeros(len(queries), dtype=np.int64), np.zeros((len(queries), 3))
    pending, n_candidates = np.arange(len(queries)), 1
    # The nearest centre nearly always belongs to the right triangle; slivers need a wider search.
    while len(pending):
        n_candidates = min(n_candidates, len(faces))
        for batch in np.array_split(pending, min(len(pending), 1 + len(pending) * n_candidates // _BATCH)):
            candidates = tree.query(queries[batch], n_candidates)[1].reshape(len(batch), -1)
            trial = np.einsum("qi,qkij->qkj", queries[batch], inverses[candidates])
            trial /= np.abs(trial).sum(axis=-1, keepdims=True)
            best = np.arange(len(batch)), trial.min(axis=-1).argmax(axis=-1)
            found[batch], weights[batch] = candidates[best], trial[best]
            missed = batch[weights[batch].min(axis=-1) < -_EDGE_TOLERANCE]
            if n_candidates == len(faces) and len(missed):
                hole = queries[missed[0]].round(3)
                raise ValueError(f"Expected triangles that cover the sphere, received a hole at {hole}.")
        pending = pending[weights[pending].min(axis=-1) < -_EDGE_TOLERANCE]
        n_candidates *= 4
    weights = weights.clip(min=0)
    return faces[found], weights / weights.sum(axis=-1, keepdims=True)
