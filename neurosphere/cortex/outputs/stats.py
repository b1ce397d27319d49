"""``?h.ATLAS.stats``, laid out as FreeSurfer's mris_anatomical_stats writes it."""

import re
from collections.abc import Sequence
from math import nan
from pathlib import Path
from typing import Any

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import cortex_totals, is_cortex
from neurosphere.io.meshes.brain_volumes import MEASURES

# Each column's key among the region's statistics, its header, name and unit, and its format.
_COLUMNS = (
    ("region", "StructName", "Structure Name", "NA", "<40"),
    ("vertices", "NumVert", "Number of Vertices", "unitless", "4.0f"),
    ("area_mm2", "SurfArea", "Surface Area", "mm^2", "6.0f"),
    ("grey_volume_mm3", "GrayVol", "Gray Matter Volume", "mm^3", "6.0f"),
    ("mean_thickness_mm", "ThickAvg", "Average Thickness", "mm", "6.3f"),
    ("sd_thickness_mm", "ThickStd", "Thickness StdDev", "mm", "5.3f"),
    ("mean_curvature", "MeanCurv", "Integrated Rectified Mean Curvature", "mm^-1", "9.3f"),
    ("gaussian_curvature", "GausCurv", "Integrated Rectified Gaussian Curvature", "mm^-2", "9.3f"),
    ("folding_index", "FoldInd", "Folding Index", "unitless", "8.0f"),
    ("curvature_index", "CurvInd", "Intrinsic Curvature Index", "unitless", "7.1f"),
)


def write_stats(
    path: Path,
    regions: Sequence[dict[str, Any]],
    subject: str,
    hemi: str,
    annot: str,
    brain_volumes: dict[str, float],
) -> None:
    """What the subject's files do not give is ``nan``."""
    rows: list[dict[str, Any]] = [
        {key: nan if value is None else value for key, value in row.items()}
        | {"region": _word(row["region"])}
        for row in regions
        if is_cortex(row)
    ]
    count, area, thickness = (nan if value is None else value for value in cortex_totals(regions).values())
    header = [
        "Table of FreeSurfer cortical parcellation anatomical statistics",
        "",
        f"generating_program neurosphere {__version__}",
        "anatomy_type surface",
        f"subjectname {_word(subject)}",
        f"hemi {hemi}",
        f"AnnotationFile {annot}",
        f"Measure Cortex, NumVert, Number of Vertices, {count}, unitless",
        f"Measure Cortex, WhiteSurfArea, White Surface Total Area, {area:g}, mm^2",
        f"Measure Cortex, MeanThickness, Mean Thickness, {thickness:g}, mm",
        *(f"Measure {MEASURES[key]}, {value:f}, mm^3" for key, value in sorted(brain_volumes.items())),
        f"NTableCols {len(_COLUMNS)}",
    ]
    for number, (_, *facts, _) in enumerate(_COLUMNS, 1):
        kinds = zip(("ColHeader", "FieldName", "Units    "), facts, strict=True)
        header += [f"TableCol {number:2} {kind} {fact}" for kind, fact in kinds]
    header.append("ColHeaders " + " ".join(column[1] for column in _COLUMNS))
    table = [" ".join(format(row[key], style) for key, *_, style in _COLUMNS) for row in rows]
    text = "".join(f"{line}\n" for line in [*(f"# {line}" for line in header), *table])
    path.write_text(text, encoding="utf-8", errors="replace")


def _word(name: str) -> str:
    """Readers split each line at spaces, and pass over those that start with #."""
    return re.sub(r"\s|^#|^$", "_", name)
