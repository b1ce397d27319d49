"""A hemisphere's measures at each vertex, and each region's statistics as FreeSurfer defines them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurosphere.cortex.analysis.metrics import BACKGROUND, plain_name
from neurosphere.cortex.surfaces import geometry
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, checked_on
from neurosphere.cortex.surfaces.subjects import HemisphereFiles
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh

MEASURES = ("area", "thickness", "volume")
_HUMAN_AREAS = (1e3, 1e6)  # mm², far beyond any hemisphere's


@dataclass(frozen=True, eq=False)
class Morphometry:
    """``maps`` may have area (mm²), thickness (mm), volume (mm³), and curvatures k1 and k2 (1/mm).

    ``surfaces`` has what there is of white, pial and inflated.
    """

    surfaces: dict[str, Mesh]
    maps: dict[str, np.ndarray]
    warnings: tuple[str, ...] = ()


def read_morphometry(files: HemisphereFiles, hemisphere: Hemisphere, faces: np.ndarray) -> Morphometry:
    """``faces`` are wound outwards. The labels need none of these files, so a bad one is only warned of."""
    surfaces = {"white": Mesh(hemisphere.white.vertices, faces)} if hemisphere.white else {}
    maps, warnings = {}, []
    for kind in "pial", "inflated", *MEASURES:
        try:
            if (path := files.paths.get(kind)) and kind in MEASURES:
                maps[kind] = checked_on(hemisphere, read_vertex_map(path, kind, files.hemi), path)
            elif path:
                checked_on(hemisphere, (vertices := read_mesh(path).vertices)[:, 0], path)
                surfaces[kind] = Mesh(vertices, faces)
        except (ValueError, OSError) as error:
            warnings.append(f"{error} It was left out.")
    if white := surfaces.get("white"):
        maps.setdefault("area", areas := white.vertex_areas())
        if not _HUMAN_AREAS[0] < areas.sum() < _HUMAN_AREAS[1]:
            warnings.append(
                f"{files.paths['white']} has an area of {areas.sum():.3g}, so it is not in mm, "
                "as the statistics assume."
            )
        maps["k1"], maps["k2"] = geometry.principal_curvatures(white)
    if white and (pial := surfaces.get("pial")):
        if "thickness" not in maps:
            maps["thickness"] = geometry.thickness_between(white, pial.vertices)
        if "volume" not in maps:
            maps["volume"] = geometry.volume_between(white, pial.vertices)
    return Morphometry(surfaces, maps, tuple(warnings))


def region_statistics(
    labels: Labels, maps: dict[str, np.ndarray], lesion: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """A row for each region that has vertices, of those outside the ``lesion``. What is unknown is None."""
    kept = np.ones(len(labels.indices), dtype=bool) if lesion is None else ~lesion
    indices, whole = labels.indices[kept], np.bincount(labels.indices)
    area, thickness, volume, k1, k2, confidence = (
        maps.get(name, np.full(len(kept), np.nan))[kept].astype(float)
        for name in (*MEASURES, "k1", "k2", "confidence")
    )
    sharper, flatter = np.maximum(abs(k1), abs(k2)), np.minimum(abs(k1), abs(k2))

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(indices, values, len(whole))

    with np.errstate(invalid="ignore", divide="ignore"):
        mean_thickness = total(thickness) / total()
        columns = {
            "vertices": total(),
            "mean_confidence": total(confidence) / total(),
            "area_mm2": total(area),
            "mean_thickness_mm": mean_thickness,
            "sd_thickness_mm": np.sqrt(total(np.square(thickness - mean_thickness[indices])) / total()),
            "grey_volume_mm3": total(volume),
            "mean_curvature": total(area * abs(k1 + k2) / 2) / total(area),
            "gaussian_curvature": total(area * abs(k1 * k2)) / total(area),
            "folding_index": total(area * sharper * (sharper - flatter)) / (4 * np.pi),
            "curvature_index": total(area * (k1 * k2).clip(0)) / (4 * np.pi),
            "lesion_vertices": whole - total() if lesion is not None else np.full(len(whole), np.nan),
        }
    for name, column in ("area", "area_mm2"), ("volume", "grey_volume_mm3"):
        if name not in maps:  # an empty region's sum would be 0
            columns[column] = np.full(len(whole), np.nan)
    return [
        {"region": labels.names[row], "index": row, "colour": "#" + bytes(labels.colours[row]).hex()}
        | {name: values[row].item() if np.isfinite(values[row]) else None for name, values in columns.items()}
        for row in np.flatnonzero(whole).tolist()
    ]


def is_cortex(row: dict[str, Any]) -> bool:
    return row["index"] > 0 and plain_name(row["region"]) != BACKGROUND
