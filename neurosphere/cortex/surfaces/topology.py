"""How a mesh's triangles join: its neighbours, its winding, and its folds on a sphere."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from neurosphere.cortex.surfaces import kernels
from neurosphere.io.meshes.surfaces import Mesh, validate_mesh

_MOST_ROUNDS = 60
_EXTENTS = (1e-4, 1e6)  # of a brain in any unit from metres to micrometres
_LEAST_THICKNESS = 0.05  # of the length; a hemisphere has about 0.4
_FARTHEST = 20  # times the median distance from the centre, which no vertex of a hemisphere doubles
_LEAST_VOLUME = 5e-10  # keeps a triangle from folding when a file rounds its corners


def adjacency(faces: np.ndarray, count: int) -> csr_array:
    """The symmetric matrix (count, count) with 1 for each edge."""
    start, end = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    edges = csr_array((np.ones(len(start), dtype=np.float32), (start, end)), shape=(count, count))
    edges = edges + edges.T
    edges.data[:] = 1
    return edges


def border(labels: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Which vertices share a triangle with another label."""
    a, b, c = labels[faces.T]
    return np.bincount(faces[(a != b) | (b != c)].ravel(), minlength=len(labels)) > 0


def check_shape(mesh: Mesh, source: object) -> None:
    """Refuse coordinates that cannot be a hemisphere's. Compiled loops rely on this, and check no index."""
    mesh = validate_mesh(mesh.vertices, mesh.faces, source)
    used = np.bincount(mesh.faces.ravel(), minlength=len(mesh.vertices)) > 0
    points = mesh.vertices.T.astype(float, order="C").compress(used, axis=1)
    sample = slice(None, None, 1 + used.sum() // 5000)
    radii = np.linalg.norm(points - np.median(points[:, sample], axis=1, keepdims=True), axis=0)
    if (largest := np.abs(points).max()) > _EXTENTS[1]:
        fault = f"has coordinates as large as {largest:.3g}"
    elif (size := np.median(radii[sample])) < _EXTENTS[0]:
        fault = f"has {'all' if radii.max() < _EXTENTS[0] else 'most'} of its vertices at one point"
    elif radii.max() > _FARTHEST * size:
        fault = f"has a vertex {radii.max() / size:.0f} times as far from its centre as most are"
    elif (variances := np.linalg.eigvalsh(np.cov(points)))[0] < _LEAST_THICKNESS**2 * variances[2]:
        fault = "is flat"
    else:
        return
    raise ValueError(f"{source} {fault}, so it is not a hemisphere's surface; check how it was written.")


def outward_faces(mesh: Mesh) -> np.ndarray:
    """The triangles of a closed mesh, all wound anticlockwise as seen from outside."""
    faces, count, keys = mesh.faces, len(mesh.faces), edge_keys(mesh.faces)
    rising = (faces < np.roll(faces, -1, axis=1)).ravel()
    # Two triangles agree if they run along their common edge in opposite directions. A checksum tells
    # whether all do, and spares the sorting.
    if (keys * keys * keys) @ (2 * rising - 1):
        order = np.argsort(keys)
        clash = rising[order[::2]] == rising[order[1::2]]
        first, second = order[::2] // 3, order[1::2] // 3
        links = np.r_[first, first + count], np.r_[second + count * clash, second + count * ~clash]
        group = connected_components(csr_array((np.ones(len(order)), links), shape=(2 * count,) * 2))[1]
        faces = np.where((group[:count] == group[0])[:, None], faces, faces[:, ::-1])
    centred = mesh.vertices - mesh.vertices.mean(axis=0, dtype=float)
    return np.ascontiguousarray(faces if signed_volumes(centred, faces).sum() > 0 else faces[:, ::-1])


def signed_volumes(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Of the tetrahedra from the origin to each triangle. On a sphere, a folded triangle's is negative."""
    arrays = np.ascontiguousarray(points, dtype=float), np.ascontiguousarray(faces, dtype=np.int32)
    kernels.fill_volumes(*arrays, volumes := np.empty(len(faces)))
    return volumes


def remove_folds(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Relax unit ``points`` around each folded triangle, over a widening ring, until there is none."""
    points, suspects, neighbours, (a, b, c) = points.astype(float), faces, None, faces.T.astype(np.intp)
    for round_ in range(_MOST_ROUNDS):
        if not len(folded := suspects[signed_volumes(points, suspects) < _LEAST_VOLUME]):
            break
        neighbours = adjacency(faces, len(points)) if neighbours is None else neighbours
        near = np.bincount(folded.ravel(), minlength=len(points)) > 0
        for _ in range(round_ // 2):
            near = neighbours @ near > 0
        rows, suspects = neighbours[moving := np.flatnonzero(near)], faces[near[a] | near[b] | near[c]]
        for _ in range(1 + round_):
            middle = rows @ points
            points[moving] += middle / np.linalg.norm(middle, axis=1, keepdims=True)
            points[moving] /= np.linalg.norm(points[moving], axis=1, keepdims=True)
    return points.astype(np.float32)


def edge_keys(faces: np.ndarray) -> np.ndarray:
    """A number for each side of each triangle, (3 n_faces,), the same for the sides of one edge."""
    start, end = faces.astype(np.int64).ravel(), np.roll(faces, -1, axis=1).ravel()
    return np.minimum(start, end) * (int(faces.max()) + 1) + np.maximum(start, end)
