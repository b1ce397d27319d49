"""Pictures of a surface. Matplotlib's 3D axes would take a minute over a native mesh."""

import numpy as np
import torch

from neurosphere.compiling import kernel
from neurosphere.cortex.analysis.standard_maps import find_cortex
from neurosphere.cortex.pipeline import Result
from neurosphere.cortex.registration.fsaverage import RegisteredSphere
from neurosphere.cortex.registration.template import fsaverage_template
from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.cortex.surfaces.topology import border
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.reporting.pages import embed_pixels

THICKNESS_RANGE = (1, 4)  # mm
_SCALE = (
    np.array([[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]]) / 255
)  # viridis
_OUTLINE, _MISFIT, _LESION = np.array([[0.1, 0.45, 0.95], [0.95, 0.15, 0.1], [0.7, 0.3, 0.9]])
_WIDTH, _HEIGHT = 420, 280
#: For each viewpoint, the directions of the picture's right, of its bottom, and towards the eye.
_AXES = {
    "lh": ((0, -1, 0), (0, 0, -1), (-1, 0, 0)),
    "rh": ((0, 1, 0), (0, 0, -1), (1, 0, 0)),
    "lh dorsal": ((0, -1, 0), (-1, 0, 0), (0, 0, 1)),
    "rh dorsal": ((0, 1, 0), (1, 0, 0), (0, 0, 1)),
    "lh ventral": ((0, -1, 0), (1, 0, 0), (0, 0, -1)),
    "rh ventral": ((0, 1, 0), (-1, 0, 0), (0, 0, -1)),
}


def draw_views(result: Result) -> dict[str, str]:
    """Embedded images by their captions, such as "lateral labels of aparc"."""
    registered, hemi = result.registered, result.hemi
    # Sulci are darkened, so that borders can be checked against them on a smooth surface.
    depth = registered.hemisphere.sulc * (-1 if registered.quality["sulc_negated"] else 1)
    deep = (depth > np.median(depth))[:, None]
    colours = {"registration": _registration_colours(registered, np.where(deep, 0.62, 0.95))}
    if (thickness := result.maps.get("thickness")) is not None:
        scale = colour_scale(np.interp(thickness, THICKNESS_RANGE, (0, 1)))
        colours["thickness"] = np.where(find_cortex(registered, result.maps)[:, None], scale, 0.7)
    for atlas, found in result.parcellations.items():
        shade = np.where(deep, 0.72, 1) / 255
        colours[f"labels of {atlas}"] = shade * np.array(found.labels.colours)[found.labels.indices]
        colours[f"confidence of {atlas}"] = colour_scale(found.confidence)
    shape, other = result.inflated or registered.sphere, "rh" if hemi == "lh" else "lh"
    normals = vertex_normals(shape)
    places = {"lateral": hemi, "medial": other, "dorsal": f"{hemi} dorsal", "ventral": f"{hemi} ventral"}
    views = {name: View(shape, place, normals) for name, place in places.items()}
    return {
        f"{name} {kind}": embed_pixels(view.paint(values))
        for kind, values in colours.items()
        for name, view in views.items()
        if name in ("lateral", "medial") or not kind.startswith("confidence")
    }


def colour_scale(fractions: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(fractions, np.linspace(0, 1, len(_SCALE)), each) for each in _SCALE.T])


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

    def __init__(self, mesh: Mesh, seen_from: str, normals: np.ndarray) -> None:
        seen = np.array(_AXES[seen_from], dtype=float) @ mesh.vertices.T
        low, high, size = seen[:2].min(axis=1), seen[:2].max(axis=1), np.array([_WIDTH, _HEIGHT])
        scale = 0.96 * min(size / (high - low).clip(1e-9))
        seen[:2] = scale * seen[:2] + (size - scale * (low + high))[:, None] / 2
        self._vertex, self._light = np.full((_HEIGHT, _WIDTH), -1), np.ones((_HEIGHT, _WIDTH), "f4")
        facing = abs(normals @ _AXES[seen_from][2])
        _rasterise(seen.T, mesh.faces, 0.45 + 0.55 * facing, self._vertex, self._light)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """Turn the vertices' colours (n, 3), from 0 to 1, into a picture on white."""
        return (
            np.vstack([colours, np.ones(3)], dtype="f4").take(self._vertex, axis=0) * self._light[..., None]
        )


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
        for y in range(max(int(min(ay, by, cy) + 0.999), 0), min(int(max(ay, by, cy)) + 1, _HEIGHT)):
            for x in range(max(int(min(ax, bx, cx) + 0.999), 0), min(int(max(ax, bx, cx)) + 1, _WIDTH)):
                v = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                w = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                u = 1 - v - w
                z = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) > -1e-6 and z > depth[y, x]:
                    depth[y, x], light[y, x] = z, u * lights[a] + v * lights[b] + w * lights[c]
                    vertex[y, x] = a if u >= max(v, w) else b if v >= w else c
