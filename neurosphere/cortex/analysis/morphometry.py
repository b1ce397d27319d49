"""A hemisphere's measures at each vertex, and each region's statistics as FreeSurfer defines them."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from neurosphere.cortex.analysis.metrics import BACKGROUND, plain_name
from neurosphere.cortex.analysis.thickness import subdivisions, thickness_between
from neurosphere.cortex.surfaces import geometry
from neurosphere.cortex.surfaces.anatomy import MEASURES, Anatomy
from neurosphere.cortex.surfaces.checks import LEAST_THICKNESS, check_curvature
from neurosphere.cortex.surfaces.layouts import is_warped
from neurosphere.io.meshes.labels import Labels

FROM_MAP, FROM_SURFACES, FROM_COARSE_SURFACES = "map", "surfaces", "coarse surfaces"
#: The first two agree, and the third is about a tenth higher.
THICKNESS_SOURCES = {
    FROM_MAP: "from the subject's own map",
    FROM_SURFACES: "between the white and pial surfaces, by FreeSurfer's definition",
    FROM_COARSE_SURFACES: "between white and pial surfaces that are coarser than FreeSurfer's",
}


def measure(anatomy: Anatomy) -> dict[str, np.ndarray]:
    """What the files give of area (mm²), thickness (mm), volume (mm³), and curvatures k1 and k2 (1/mm)."""
    maps = {kind: values for kind, values in anatomy.maps.items() if kind in MEASURES}
    white, pial = anatomy.surfaces.get("white"), anatomy.surfaces.get("pial")
    if white and not is_warped(anatomy.files.paths["white"]):
        maps["area"] = (anatomy.repair or white).vertex_areas()
        maps["k1"], maps["k2"] = geometry.principal_curvatures(white)
        if "curv" in anatomy.maps and anatomy.lesion is None:  # a large lesion hides the likeness
            sources = anatomy.files.paths["curv"], anatomy.files.paths["white"]
            check_curvature(anatomy.maps["curv"], maps["k1"] + maps["k2"], sources)
        if pial:
            maps["volume"] = geometry.volume_between(white, pial.vertices)
        if pial and "thickness" not in maps:
            maps["thickness"] = thickness_between(white, pial.vertices)
    return maps


def thickness_source(anatomy: Anatomy, maps: dict[str, np.ndarray]) -> str | None:
    if "thickness" in anatomy.maps or "thickness" not in maps:
        return FROM_MAP if "thickness" in maps else None
    return FROM_SURFACES if subdivisions(len(maps["thickness"])) == 1 else FROM_COARSE_SURFACES


def region_statistics(
    labels: Labels, maps: dict[str, np.ndarray], left_out: Mapping[str, np.ndarray] | None = None
) -> list[dict[str, Any]]:
    """A row for each region that has vertices. What is unknown is None.

    The vertices that are ``left_out``, as "lesion" or "misfit", are only counted.
    """
    left_out = left_out or {}
    kept = ~np.any([np.zeros(len(labels.indices), dtype=bool), *left_out.values()], axis=0)
    indices, whole = labels.indices[kept], np.bincount(labels.indices)
    area, thickness, volume, k1, k2, confidence = (
        maps.get(name, np.full(len(kept), np.nan))[kept].astype(float)
        for name in (*MEASURES, "k1", "k2", "confidence")
    )
    sharper, flatter = np.maximum(abs(k1), abs(k2)), np.minimum(abs(k1), abs(k2))
    cortex = thickness >= LEAST_THICKNESS  # a region's border may reach into the medial wall

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(indices, values, len(whole))

    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total(cortex * thickness) / total(cortex)
        columns = {
            "vertices": total(),
            "thickness_vertices": total(cortex),
            "mean_confidence": total(confidence) / total(),
            "area_mm2": total(area),
            "mean_thickness_mm": mean,
            "sd_thickness_mm": np.sqrt(total(cortex * np.square(thickness - mean[indices])) / total(cortex)),
            "grey_volume_mm3": total(volume),
            "mean_curvature": total(area * abs(k1 + k2) / 2) / total(),
            "gaussian_curvature": total(area * abs(k1 * k2)) / total(),
            "folding_index": total(area * sharper * (sharper - flatter)) / (4 * np.pi),
            "curvature_index": total(area * (k1 * k2).clip(0)) / (4 * np.pi),
        }
    for cause, marked in left_out.items():
        columns[f"{cause}_vertices"] = np.bincount(labels.indices[marked], minlength=len(whole))
    for column in "area_mm2", "grey_volume_mm3", "folding_index", "curvature_index":
        columns[column] = np.where(total() > 0, columns[column], np.nan)
    return [
        {
            "region": labels.names[row],
            "index": labels.row_numbers[row],
            "colour": "#" + bytes(labels.colours[row]).hex(),
        }
        | {name: values[row].item() if np.isfinite(values[row]) else None for name, values in columns.items()}
        for row in np.flatnonzero(whole).tolist()
    ]


def cortex_totals(regions: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """Over a hemisphere's ``regions``, without the medial wall."""
    rows = [row for row in regions if is_cortex(row) and row["vertices"]]
    thick = [
        (row["mean_thickness_mm"], row["thickness_vertices"]) for row in rows if row["thickness_vertices"]
    ]
    return {
        "cortex_vertices": sum(row["vertices"] for row in rows),
        "area_mm2": sum(row["area_mm2"] or 0 for row in rows) or None,
        "mean_thickness_mm": fmean(*zip(*thick, strict=True)) if thick else None,
    }


def is_cortex(row: dict[str, Any]) -> bool:
    return plain_name(row["region"]) != BACKGROUND
