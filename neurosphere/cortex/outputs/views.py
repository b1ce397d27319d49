"""Lateral and medial pictures of a surface. Matplotlib's 3D axes would take a minute over a native mesh."""

import numpy as np
import torch
from matplotlib import colormaps

from neurosphere.compiling import kernel
from neurosphere.cortex.pipeline import Result
from neurosphere.cortex.registration.fsaverage import RegisteredSphere
from neurosphere.cortex.registration.template import fsaverage_template
from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.cortex.surfaces.topology import border
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.reporting.pages import embed_pixels

CONFIDENCE_COLOURS = colormaps["viridis"]
_OUTLINE, _MISFIT, _LESION = np.array([[0.1, 0.45, 0.95], [0.95, 0.15, 0.1], [0.7, 0.3, 0.9]])
_WIDTH, _HEIGHT = 560, 400
#: For each viewpoint, the directions of the picture's right, of its bottom, and towards the eye.
_AXES = {"lh": ((0, -1, 0), (0, 0, -1), (-1, 0, 0)), "rh": ((0, 1, 0), (0, 0, -1), (1, 0, 0))}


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
    other = "rh" if result.hemi == "lh" else "lh"
    views = {"lateral": View(shape, result.hemi), "medial": View(shape, other)}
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
    """What is seen of ``mesh``, in RAS axes, from one of `_AXES`."""

    def __init__(self, mesh: Mesh, seen_from: str) -> None:
        centred = mesh.vertices - (mesh.vertices.max(axis=0) + mesh.vertices.min(axis=0)) / 2
        seen = centred @ np.transpose(_AXES[seen_from])
        seen *= 0.96 * min(np.array([_WIDTH, _HEIGHT]) / np.ptp(seen[:, :2], axis=0).clip(1e-9))
        seen[:, :2] += [_WIDTH / 2, _HEIGHT / 2]
        self._vertex, self._light = np.full((_HEIGHT, _WIDTH), -1), np.ones((_HEIGHT, _WIDTH))
        facing = abs(vertex_normals(Mesh(seen, mesh.faces))[:, 2])
        _rasterise(seen, mesh.faces, 0.45 + 0.55 * facing, self._vertex, self._light)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """Turn the vertices' colours (n, 3), from 0 to 1, into a picture on white."""
        return np.vstack([colours, np.ones(3)])[self._vertex] * self._light[..., None]


@kernel()
def _rasterise(
    points: np.ndarray, faces: np.ndarray, lights: np.ndarray, vertex: np.ndarray, light: np.ndarray
) -> None:
    """Give each pixel the nearest corner of the front triangle there, and the light between its corners."""
    depth = np.full(vertex.shape, -1e30)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, bx, cx = points[a, 0], points[b, 0], points[c, 0]
        ay, by, cy = points[a, 1], points[b, 1], points[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-12:
            continue
        for y in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, _HEIGHT)):
            for x in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, _WIDTH)):
                v = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                w = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                u = 1 - v - w
                z = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) > -1e-6 and z > depth[y, x]:
                    depth[y, x], light[y, x] = z, u * lights[a] + v * lights[b] + w * lights[c]
                    vertex[y, x] = a if u >= max(v, w) else b if v >= w else c
