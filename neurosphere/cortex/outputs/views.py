"""Lateral and medial pictures of a surface. Matplotlib's 3D axes would take a minute over a native mesh."""

import numpy as np
import torch
from matplotlib import colormaps

from neurosphere.cortex.pipeline import Result
from neurosphere.cortex.registration.fsaverage import RegisteredSphere
from neurosphere.cortex.registration.template import fsaverage_template
from neurosphere.cortex.surfaces.topology import border
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.reporting.pages import embed_pixels

CONFIDENCE_COLOURS = colormaps["viridis"]
_OUTLINE, _MISFIT, _LESION = np.array([[0.1, 0.45, 0.95], [0.95, 0.15, 0.1], [0.7, 0.3, 0.9]])
_WIDTH, _HEIGHT = 560, 400
_MOST_DIVISIONS = 24


def draw_views(result: Result) -> dict[str, str]:
    """Embedded images by their captions, such as "lateral labels of aparc"."""
    registered, hemisphere, surfaces = (
        result.registered,
        result.registered.hemisphere,
        result.anatomy.surfaces,
    )
    # Sulci are darkened, so that borders can be checked against them on a smooth surface too.
    depth = hemisphere.sulc * (-1 if registered.quality["sulc_negated"] else 1)
    deep = (depth > np.median(depth))[:, None]
    colours = {"registration": _registration_colours(registered, np.where(deep, 0.62, 0.95))}
    for atlas, found in result.parcellations.items():
        colours[f"labels of {atlas}"] = (
            np.where(deep, 0.8, 1) * np.array(found.labels.colours)[found.labels.indices] / 255
        )
        colours[f"confidence of {atlas}"] = CONFIDENCE_COLOURS(found.confidence)[:, :3]
    shape = surfaces.get("inflated") or surfaces.get("white") or registered.sphere
    outward = -1 if hemisphere.hemi == "lh" else 1
    views = {"lateral": View(shape, outward), "medial": View(shape, -outward)}
    return {
        f"{name} {kind}": embed_pixels(view.paint(values))
        for kind, values in colours.items()
        for name, view in views.items()
    }


def _registration_colours(registered: RegisteredSphere, shade: np.ndarray) -> np.ndarray:
    hemisphere, misfit = registered.hemisphere, registered.misfit[:, None]
    average = (
        fsaverage_template(hemisphere.hemi).mean(torch.from_numpy(registered.sphere.vertices))[0].numpy()
    )
    colours = shade * (1 - misfit + misfit * _MISFIT)
    if hemisphere.lesion is not None:
        colours[hemisphere.lesion] = shade[hemisphere.lesion] * _LESION
    colours[border(average > 0, registered.sphere.faces) & (average > 0)] = _OUTLINE
    return colours


class View:
    """What is seen of ``mesh``, in RAS axes, from the subject's left (-1) or right (+1)."""

    def __init__(self, mesh: Mesh, towards: int) -> None:
        centred = mesh.vertices - (mesh.vertices.max(axis=0) + mesh.vertices.min(axis=0)) / 2
        seen = centred[:, [1, 2, 0]] * [towards, -1, towards]  # rightward, downward, towards the eye
        seen *= 0.96 * min(np.array([_WIDTH, _HEIGHT]) / np.ptp(seen[:, :2], axis=0).clip(1e-9))
        seen[:, :2] += [_WIDTH / 2, _HEIGHT / 2]
        a, b, c = seen.astype(np.float32)[mesh.faces.T]
        normals = np.cross(b - a, c - a)
        # The mesh is closed and evenly wound, so the triangles that face one way hide the others.
        front = np.flatnonzero(normals[:, 2] * np.einsum("ij,ij->", a, normals) > 0)
        face, weights, (x, y, depth) = _samples(seen.astype(np.float32)[mesh.faces[front]])
        pixel, nearest = y.astype(int) * _WIDTH + x.astype(int), np.full(_HEIGHT * _WIDTH, -1)
        np.maximum.at(top := np.full(len(nearest), -np.inf, dtype=np.float32), pixel, depth)
        shown = np.flatnonzero(depth == top[pixel])
        nearest[pixel[shown]] = shown
        self._covered, nearest = (nearest >= 0).reshape(_HEIGHT, _WIDTH), nearest[nearest >= 0]
        corners, weights = mesh.faces[front[face[nearest]]], weights[nearest]
        self._vertex = corners[np.arange(len(corners)), weights.argmax(axis=1)]
        self._light = 0.45 + 0.55 * (weights * _facing(normals, mesh.faces, len(seen))[corners]).sum(axis=1)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """Turn the vertices' colours (n, 3), from 0 to 1, into a picture on white."""
        picture = np.ones((_HEIGHT, _WIDTH, 3))
        picture[self._covered] = colours[self._vertex] * self._light[:, None]
        return picture


def _samples(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points dense enough to reach every pixel: their triangles, barycentric weights and places (3, n)."""
    sides = triangles[..., :2] - np.roll(triangles[..., :2], 1, axis=1)
    longest = np.maximum.reduce(np.hypot(sides[..., 0], sides[..., 1]).T)
    divisions = np.ceil(1.2 * longest).clip(1, _MOST_DIVISIONS).astype(int)
    faces, weights, places = [], [], []
    for count in np.flatnonzero(np.bincount(divisions)):
        steps = np.array([(a, b, count - 1 - a - b) for a in range(count) for b in range(count - a)])
        lattice, members = ((steps + 1 / 3) / count).astype(np.float32), np.flatnonzero(divisions == count)
        faces.append(np.repeat(members, len(lattice)))
        weights.append(np.tile(lattice, (len(members), 1)))
        places.append((triangles[members].transpose(2, 0, 1) @ lattice.T).reshape(3, -1))
    return np.concatenate(faces), np.concatenate(weights), np.concatenate(places, axis=1)


def _facing(normals: np.ndarray, faces: np.ndarray, count: int) -> np.ndarray:
    """How squarely the surface faces the eye at each vertex."""
    seen, whole = (
        np.bincount(faces.ravel(), np.repeat(area, 3), count)
        for area in (np.abs(normals[:, 2]), np.linalg.norm(normals, axis=1))
    )
    return seen / whole.clip(1e-20)
