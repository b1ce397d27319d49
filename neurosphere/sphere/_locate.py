"""Which triangle of a spherical mesh holds each point."""

import numpy as np

from neurosphere.compiling import kernel

# A point this far outside a triangle, in barycentric terms, is on its edge up to rounding.
_EDGE_TOLERANCE = 1e-9
_MOST_CELLS = 96  # along each axis


def locate(points: np.ndarray, faces: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the triangle that the ray to each query crosses; give its vertices and barycentric weights.

    Both results have shape (n_queries, 3). Winding does not matter, and flat triangles are ignored.
    ``points`` and ``queries`` are unit vectors.
    """
    points, queries = (np.array(each, dtype=np.float64, order="C") for each in (points, queries))
    if not (np.isfinite(points).all() and np.isfinite(queries).all()):
        raise ValueError("Expected finite points, received NaN or infinity.")
    size = int(np.clip(np.sqrt(len(queries) / 5), 1, _MOST_CELLS))
    cells = ((queries + 1) * (size / 2)).astype(np.int64).clip(0, size - 1) @ [size**2, size, 1]
    order, starts = np.argsort(cells), np.append(0, np.bincount(cells, minlength=size**3).cumsum())
    found, weights = np.zeros(len(queries), dtype=np.int64), np.full(queries.shape, -1.0)
    if not _search(points, np.ascontiguousarray(faces), queries[order], order, starts, found, weights):
        raise ValueError("Expected triangles that cover the sphere, received only ones with no area.")
    if len(weights) and weights.min() < -_EDGE_TOLERANCE:
        hole = queries[weights.argmin() // 3].round(3)
        raise ValueError(f"Expected triangles that cover the sphere, received a hole at {hole}.")
    weights = weights.clip(min=0)
    return faces[found], weights / (weights @ np.ones((3, 1)))


@kernel(fastmath=False)
def _search(
    points: np.ndarray,
    faces: np.ndarray,
    queries: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
    weights: np.ndarray,
) -> bool:
    """Try each triangle on the queries in the cells around it. Tell whether any has an area."""
    size, solid, box = round((len(starts) - 1) ** (1 / 3)), False, np.zeros((2, 3), dtype=np.int64)
    for face in range(len(faces)):
        a, b, c = _row(points, faces[face, 0]), _row(points, faces[face, 1]), _row(points, faces[face, 2])
        ab, bc, ca = _minus(b, a), _minus(c, b), _minus(a, c)
        volume = _dot(a, _cross(ca, ab))
        if abs(volume) <= 1e-15:
            continue
        solid, across = True, (_cross(b, bc), _cross(c, ca), _cross(a, ab))
        bulge = max(_dot(ab, ab), _dot(bc, bc), _dot(ca, ca)) / 3 + 1e-6  # of the sphere over the triangle
        for axis in range(3):
            box[0, axis] = max(int((min(a[axis], b[axis], c[axis]) - bulge + 1) * size / 2), 0)
            box[1, axis] = min(int((max(a[axis], b[axis], c[axis]) + bulge + 1) * size / 2) + 1, size)
        for i in range(box[0, 0], box[1, 0]):
            for j in range(box[0, 1], box[1, 1]):
                column = (i * size + j) * size
                for row in range(starts[column + min(box[0, 2], size)], starts[column + max(box[1, 2], 0)]):
                    query = _row(queries, row)
                    u, v, w = _dot(query, across[0]), _dot(query, across[1]), _dot(query, across[2])
                    scale = np.sign(volume) / (abs(u) + abs(v) + abs(w))
                    least = min(u * scale, v * scale, w * scale)
                    if least > -1e-3:
                        own = order[row]
                        if least > min(weights[own, 0], weights[own, 1], weights[own, 2]):
                            found[own], weights[own, 0] = face, u * scale
                            weights[own, 1], weights[own, 2] = v * scale, w * scale
    return solid


Vector = tuple[float, float, float]


@kernel(fastmath=False)
def _row(array: np.ndarray, index: int) -> Vector:
    return array[index, 0], array[index, 1], array[index, 2]


@kernel(fastmath=False)
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel(fastmath=False)
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel(fastmath=False)
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
