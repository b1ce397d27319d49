"""Triangle meshes on the unit sphere."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import ConvexHull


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
    a, b, c = (np.take(points.T.astype(float, order="C"), corner, axis=1) for corner in faces.T)
    volumes = sum(a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3))
    solid_angles = 2 * np.arctan2(np.abs(volumes), 1 + (a * b + b * c + c * a).sum(axis=0))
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
