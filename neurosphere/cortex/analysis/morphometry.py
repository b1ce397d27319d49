"""A hemisphere's measures at each vertex, and each region's statistics as FreeSurfer defines them."""

from typing import Any

import numpy as np

from neurosphere.cortex.analysis.metrics import BACKGROUND, plain_name
from neurosphere.cortex.surfaces import geometry
from neurosphere.cortex.surfaces.anatomy import MEASURES, Anatomy
from neurosphere.io.meshes.labels import Labels


def measure(anatomy: Anatomy) -> dict[str, np.ndarray]:
    """What the files give of area (mm²), thickness (mm), volume (mm³), and curvatures k1 and k2 (1/mm)."""
    maps, white, pial = dict(anatomy.maps), anatomy.surfaces.get("white"), anatomy.surfaces.get("pial")
    if white:
        maps.setdefault("area", white.vertex_areas())
        maps["k1"], maps["k2"] = geometry.principal_curvatures(white)
    for name, between in ("thickness", geometry.thickness_between), ("volume", geometry.volume_between):
        if white and pial and name not in maps:
            maps[name] = between(white, pial.vertices)
    return maps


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
