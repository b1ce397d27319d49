"""What is measured on the white and pial surfaces, as FreeSurfer defines it. Faces are wound outwards."""

import numpy as np

from neurosphere.cortex.surfaces.topology import adjacency
from neurosphere.io.meshes.surfaces import Mesh

USUAL_VERTICES = 130_000
_CURV_SMOOTHING = 10 / USUAL_VERTICES  # rounds of averaging for each vertex of the mesh
_CHUNK = 8192


def vertex_normals(mesh: Mesh) -> np.ndarray:
    a, b, c = mesh.vertices[mesh.faces.T]
    normals, corners = np.cross(b - a, c - a), mesh.faces.ravel()
    sums = np.stack(
        [np.bincount(corners, np.repeat(each, 3), len(mesh.vertices)) for each in normals.T], axis=1
    )
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-30)


def principal_curvatures(mesh: Mesh) -> np.ndarray:
    """Both, (2, n) in 1/mm and positive in sulci, of the quadric through each vertex's two rings."""
    rings = adjacency(mesh.faces, len(mesh.vertices))
    rings, normals = rings @ rings, vertex_normals(mesh).astype(np.float32)
    first = np.cross(normals, np.eye(3, dtype=np.float32)[np.abs(normals).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True).clip(1e-30)
    frames, forms = np.stack([first, np.cross(normals, first), normals]), np.zeros((len(normals), 3))
    for start in range(0, len(normals), _CHUNK):
        rows = slice(start, start + _CHUNK)
        part = rings[rows]
        sizes = np.diff(part.indptr)
        offsets = mesh.vertices[part.indices] - np.repeat(mesh.vertices[rows], sizes, axis=0)
        u, v, height = np.einsum("kni,ni->kn", np.repeat(frames[:, rows], sizes, axis=1), offsets).astype(
            float
        )
        terms = np.array([u * u / 2, u * v, v * v / 2, height])
        sums = np.add.reduceat(terms[:3, None] * terms, part.indptr[:-1], axis=-1).transpose(2, 0, 1)
        ridge = 1e-6 * np.trace(sums[..., :3], axis1=1, axis2=2)[:, None, None] + 1e-30
        forms[rows] = np.linalg.solve(sums[..., :3] + ridge * np.eye(3), sums[..., 3:])[..., 0]
    uu, uv, vv = forms.T
    return (uu + vv) / 2 + np.outer([1, -1], np.hypot((uu - vv) / 2, uv))


def smoothed_curvature(mesh: Mesh) -> np.ndarray:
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
