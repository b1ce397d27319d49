"""Lateral and medial pictures of a surface. Matplotlib's 3D axes would take a minute over a native mesh."""

import numpy as np

from neurosphere.io.meshes.surfaces import Mesh

_WIDTH, _HEIGHT = 560, 400
_MOST_DIVISIONS = 24


class View:
    """What is seen of ``mesh``, in RAS axes, from the subject's left (-1) or right (+1)."""

    def __init__(self, mesh: Mesh, towards: int) -> None:
        centred = mesh.vertices - (mesh.vertices.max(axis=0) + mesh.vertices.min(axis=0)) / 2
        seen = centred[:, [1, 2, 0]] * [towards, -1, towards]  # rightward, downward, towards the eye
        seen *= 0.96 * min(np.array([_WIDTH, _HEIGHT]) / np.ptp(seen[:, :2], axis=0).clip(1e-9))
        seen[:, :2] += [_WIDTH / 2, _HEIGHT / 2]
        face, weights = _samples(seen[mesh.faces, :2])
        x, y, depth = np.einsum("nk,nki->in", weights, seen.astype(np.float32)[mesh.faces[face]])
        order = np.argsort(depth)
        nearest = np.full((_HEIGHT, _WIDTH), -1)
        nearest[y[order].astype(int), x[order].astype(int)] = order
        self._covered, nearest = nearest >= 0, nearest[nearest >= 0]
        corners, weights = mesh.faces[face[nearest]], weights[nearest]
        self._vertex = corners[np.arange(len(corners)), weights.argmax(axis=1)]
        self._light = 0.45 + 0.55 * (weights * _facing(seen, mesh.faces)[corners]).sum(axis=1)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """Turn the vertices' colours (n, 3), from 0 to 1, into a picture on white."""
        picture = np.ones((_HEIGHT, _WIDTH, 3))
        picture[self._covered] = colours[self._vertex] * self._light[:, None]
        return picture


def _samples(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points dense enough to reach every pixel: each one's triangle, and its barycentric weights."""
    longest = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    divisions = np.ceil(1.2 * longest).clip(1, _MOST_DIVISIONS).astype(int)
    faces, weights = [], []
    for count in np.unique(divisions):
        lattice = np.array([(a, b, count - 1 - a - b) for a in range(count) for b in range(count - a)])
        members = np.flatnonzero(divisions == count)
        faces.append(np.repeat(members, len(lattice)))
        weights.append(np.tile(((lattice + 1 / 3) / count).astype(np.float32), (len(members), 1)))
    return np.concatenate(faces), np.concatenate(weights)


def _facing(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """How squarely the surface faces the eye at each vertex, whichever way its triangles are wound."""
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    seen, whole = (
        np.bincount(faces.ravel(), np.repeat(area, 3), len(vertices))
        for area in (np.abs(normals[:, 2]), np.linalg.norm(normals, axis=1))
    )
    return seen / whole.clip(1e-20)
