"""The page that shows a parcellation."""

from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import THICKNESS_SOURCES
from neurosphere.cortex.outputs.views import THICKNESS_RANGE, colour_scale
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.reporting.pages import embed_pixels, write_page

_SOURCES = {
    "aparc": " (Desikan et al. 2006)",
    "aparc.a2009s": " (Destrieux et al. 2010)",
    "aparc.DKTatlas": " (Klein and Tourville 2012)",
}
_COLUMNS = {
    "vertices": ("Vertices", "{:,}"),
    "mean_confidence": ("Conf.", "{:.2f}"),
    "area_mm2": ("mm²", "{:,.0f}"),
    "mean_thickness_mm": ("mm thick", "{:.2f}"),
    "grey_volume_mm3": ("mm³", "{:,.0f}"),
}


def write_report(
    path: Path, sidecar: dict[str, Any], rows: list[dict[str, Any]], views: dict[str, dict[str, str]]
) -> None:
    page = {
        "title": "Cortical parcellation",
        "name": sidecar["subject"],
        "warnings": sidecar["warnings"],
        "atlases": list(sidecar["atlases"]),
        "hemispheres": {hemi: HEMIS[hemi].capitalize() for hemi in sidecar["hemispheres"]},
        "rows": rows,
        "pictures": views,
        "columns": {
            key: each for key, each in _COLUMNS.items() if any(row.get(key) is not None for row in rows)
        },
        "scale": embed_pixels(colour_scale(np.linspace(0, 1, 256))[None]),
        "thickness_range": THICKNESS_RANGE,
        "facts": _facts(sidecar),
        "methods": _methods(sidecar),
    }
    write_page(path, "cortex.outputs/report.html", page)


def _facts(sidecar: dict[str, Any]) -> dict[str, str]:
    facts, atlases = {}, sidecar["atlases"]
    for hemi, found in sidecar["hemispheres"].items():
        title = HEMIS[hemi].capitalize()
        facts[f"{title} sphere"] = f"{found['inputs']['sphere']}, {found['vertices']:,} vertices" + (
            "; too distorted, so another was made from the white surface"
            if found.get("sphere_remade")
            else ""
        )
        if repairs := found.get("repairs"):
            facts[f"{title} mesh repairs"] = "; ".join(repairs)
        if kept := found.get("kept_registration"):
            facts[f"{title} registration kept from"] = kept
        if "registered_correlation" in found:
            facts[f"{title} registration"] = (
                f"rotated by {found['rotation_deg']:.0f}°; correlation with the template "
                f"{found['template_correlation']:.2f} after the rotation and "
                f"{found['registered_correlation']:.2f} after the warp"
                + ("; sulc was negated, as HCP's files need" if found["sulc_negated"] else "")
            )
            facts[f"{title} tissue left out"] = (
                f"{found['misfit_fraction']:.0%} as misfit; "
                f"{found['lesion_vertices']:,} vertices as a given lesion"
            )
        if source := found.get("thickness_source"):
            facts[f"{title} thickness"] = THICKNESS_SOURCES[source]
        facts[f"{title} mean confidence"] = f"{found['mean_confidence']:.2f}"
    return facts | {
        f"Atlas {name}": f"{each['name']}, {each['weights_sha256'][:12]}" for name, each in atlases.items()
    }


def _methods(sidecar: dict[str, Any]) -> str:
    hemispheres = sidecar["hemispheres"].values()
    words = {"sphere": "the sphere", "curv": "curvature", "sulc": "sulcal depth"}
    made = [word for part, word in words.items() if any(part in each.get("made", ()) for each in hemispheres)]
    text = [f"Computed from the white surface: {', '.join(made)}."] if made else []
    if any(each.get("repairs") for each in hemispheres):
        text.insert(0, "The white surface's mesh was repaired, with all results given on its own vertices.")
    text.append(
        "An existing registration to fsaverage was kept, and tissue that did not fit the template was left "
        f"out of the statistics (neurosphere {__version__})."
        if all(each.get("kept_registration") for each in hemispheres)
        else f"Each hemisphere was registered to fsaverage by its sulcal depth and curvature "
        f"(neurosphere {__version__}), leaving out tissue that did not fit the template; "
        "that entered no statistics either."
    )
    if any(each.get("lesion_vertices") for each in hemispheres):
        text.append("The lesion was left out of the registration and the statistics.")
    for name, each in sidecar["atlases"].items():
        if "files" in each:
            text.append(f"The atlas '{name}' was projected through that registration.")
        else:
            text.append(
                f"The atlas '{name}'{_SOURCES.get(name, '')} was labelled by "
                f"{each.get('method', 'a spherical network')} (weights {each['weights_sha256'][:12]}), "
                "and stray islands were given to the nearest region."
            )
    return " ".join(text)
