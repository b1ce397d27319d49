"""What is measured on the white and pial surfaces, as FreeSurfer defines it. Faces are wound outwards."""

import numpy as np

from neurosphere.compiling import kernel
from neurosphere.cortex.surfaces import kernels
from neurosphere.cortex.surfaces.topology import adjacency
from neurosphere.io.meshes.surfaces import Mesh

USUAL_VERTICES = 130_000
_CURV_SMOOTHING = 10 / USUAL_VERTICES  # rounds of averaging for each vertex of the mesh


def vertex_normals(mesh: Mesh) -> np.ndarray:
    sums = np.zeros(mesh.vertices.shape)
    kernels.add_normals(mesh.vertices.astype(float), np.ascontiguousarray(mesh.faces, dtype=np.int32), sums)
    return sums / np.sqrt(np.einsum("ij,ij->i", sums, sums)).clip(1e-30)[:, None]


def principal_curvatures(mesh: Mesh) -> np.ndarray:
    """Both, (2, n) in 1/mm and positive in sulci, of the quadric through each vertex's two rings."""
    neighbours, normals = adjacency(mesh.faces, len(mesh.vertices)), vertex_normals(mesh)
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True).clip(1e-30)
    frames, sums = (
        np.stack([first, np.cross(normals, first), normals], axis=1),
        np.zeros((len(normals), 3, 4)),
    )
    _sum_quadric_terms(mesh.vertices.astype(float), frames, neighbours.indptr, neighbours.indices, sums)
    ridge = 1e-6 * np.trace(sums[..., :3], axis1=1, axis2=2)[:, None, None] + 1e-30
    uu, uv, vv = np.linalg.solve(sums[..., :3] + ridge * np.eye(3), sums[..., 3:])[..., 0].T
    return (uu + vv) / 2 + np.outer([1, -1], np.hypot((uu - vv) / 2, uv))


@kernel()
def _sum_quadric_terms(
    points: np.ndarray, frames: np.ndarray, starts: np.ndarray, columns: np.ndarray, sums: np.ndarray
) -> None:
    """The normal equations for the height over each vertex's tangent plane, of its neighbours' neighbours."""
    seen = np.full(len(points), -1)
    for vertex in range(len(points)):
        frame = frames[vertex]
        for near in columns[starts[vertex] : starts[vertex + 1]]:
            for entry in range(starts[near], starts[near + 1]):
                other = columns[entry]
                if seen[other] == vertex:
                    continue
                seen[other], u, v, height = vertex, 0.0, 0.0, 0.0
                for axis in range(3):
                    step = points[other, axis] - points[vertex, axis]
                    u, v, height = (
                        u + frame[0, axis] * step,
                        v + frame[1, axis] * step,
                        height + frame[2, axis] * step,
                    )
                terms = u * u / 2, u * v, v * v / 2, height
                for row in range(3):
                    for column in range(4):
                        sums[vertex, row, column] += terms[row] * terms[column]


def mean_curvature(mesh: Mesh) -> np.ndarray:
    """``?h.curv``: the mean curvature in 1/mm, averaged over a few mm."""
    values, neighbours = principal_curvatures(mesh).mean(axis=0), adjacency(mesh.faces, len(mesh.vertices))
    counts = 1 + np.diff(neighbours.indptr)
    for _ in range(round(_CURV_SMOOTHING * len(values))):
        values = (values + neighbours @ values) / counts
    return values.astype(np.float32)


def volume_between(white: Mesh, pial: np.ndarray) -> np.ndarray:
    """A third of each prism that a vertex touches, as three tetrahedra (Winkler et al. 2018)."""
    (a, b, c), (d, e, f) = white.vertices[white.faces.T], pial[white.faces.T]
    prisms = sum(
        np.abs(np.einsum("ij,ij->i", p - apex, np.cross(q - apex, r - apex))) / 6
        for p, q, r, apex in ((a, b, c, d), (e, f, b, d), (f, c, b, d))
    )
    return np.bincount(white.faces.ravel(), np.repeat(prisms / 3, 3), len(pial))
