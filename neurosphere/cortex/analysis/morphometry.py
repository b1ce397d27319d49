"""A hemisphere's other files, which give the regions' sizes and the report's shape."""

from dataclasses import dataclass

import numpy as np

from neurosphere.cortex.surfaces.hemisphere import Hemisphere, checked_on
from neurosphere.cortex.surfaces.subjects import HemisphereFiles, find_file
from neurosphere.io.meshes.surfaces import Mesh, read_mesh, read_vertex_map

OPTIONAL = ("inflated", "white", "area", "thickness")


@dataclass(frozen=True, eq=False)
class Morphometry:
    """``shape`` is a surface to draw; ``area`` (mm²) and ``thickness`` (mm) are for each vertex."""

    shape: Mesh | None
    area: np.ndarray | None
    thickness: np.ndarray | None
    warnings: tuple[str, ...]


def read_morphometry(files: HemisphereFiles, hemisphere: Hemisphere) -> Morphometry:
    """None of these is needed for the labels, so a bad one is left out with a warning."""
    meshes: dict[str, Mesh] = {}
    maps: dict[str, np.ndarray] = {}
    warnings = []
    for kind in OPTIONAL:
        try:
            if files.folder is None or (path := find_file(files.folder, files.hemi, kind)) is None:
                continue
            if kind in ("area", "thickness"):
                maps[kind] = checked_on(hemisphere, read_vertex_map(path, kind), path)
            else:
                checked_on(hemisphere, (mesh := read_mesh(path)).vertices[:, 0], path)
                meshes[kind] = mesh
        except (ValueError, OSError) as error:
            warnings.append(f"{error} It was left out.")
    area = maps.get("area", meshes["white"].vertex_areas() if "white" in meshes else None)
    return Morphometry(
        meshes.get("inflated", meshes.get("white")), area, maps.get("thickness"), tuple(warnings)
    )
