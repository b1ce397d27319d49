"""The files of a parcellation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from scipy.spatial.transform import Rotation

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import Morphometry, read_morphometry
from neurosphere.cortex.networks.store import TrainedModel
from neurosphere.cortex.outputs.names import Names
from neurosphere.cortex.outputs.views import View
from neurosphere.cortex.pipeline import Parcellation, parcellate
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere
from neurosphere.cortex.surfaces.subjects import HemisphereFiles
from neurosphere.io.meshes.labels import write_labels
from neurosphere.io.meshes.surfaces import Mesh, write_vertex_map
from neurosphere.io.tsv import write_tsv
from neurosphere.parallel import Progress
from neurosphere.reporting.pages import embed_pixels, write_page

FORMAT_VERSION = 1
COLUMNS = ("hemi", "region", "index", "vertices", "mean_confidence", "area_mm2", "mean_thickness_mm")
_CONFIDENCE = colormaps["viridis"]


@dataclass(frozen=True, eq=False)
class Result:
    parcellation: Parcellation
    morphometry: Morphometry

    @property
    def hemi(self) -> str:
        return self.parcellation.hemisphere.side

    @property
    def warnings(self) -> tuple[str, ...]:
        return *self.parcellation.warnings, *self.morphometry.warnings


def label_subject(
    files: Sequence[HemisphereFiles],
    hemispheres: Sequence[Hemisphere],
    model: TrainedModel,
    progress: Progress,
) -> list[Result]:
    results = []
    for source, hemisphere in zip(files, hemispheres, strict=True):
        results.append(Result(parcellate(hemisphere, model), read_morphometry(source, hemisphere)))
        progress("Labelling", len(results), len(files))
    return results


def write_results(
    folder: Path, results: Sequence[Result], model: TrainedModel, subject: str, names: Names
) -> dict[str, Any]:
    """Also give the sidecar's content."""
    regions = {result.hemi: _regions(result) for result in results}
    for result in results:
        annot, gifti, confidence = (folder / name for name in names.sides[result.hemi])
        for path in annot, gifti:
            write_labels(path, result.parcellation.labels, result.hemi)
        write_vertex_map(confidence, result.parcellation.confidence, result.hemi)
    rows = [row for hemi in regions.values() for row in hemi]
    columns = [column for column in COLUMNS if any(row[column] is not None for row in rows)]
    write_tsv(folder / names.regions, columns, ([row[column] for column in columns] for row in rows))
    quality = {result.hemi: _quality(result.parcellation) for result in results}
    warnings = [warning for result in results for warning in result.warnings]
    sidecar = {
        "format_version": FORMAT_VERSION,
        "neurosphere_version": __version__,
        "atlas": model.description.atlas,
        "model": {"name": model.name, "weights_sha256": model.checksum},
        "hemispheres": quality,
        "warnings": warnings,
    }
    if names.sidecar:
        (folder / names.sidecar).write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
    page = {
        "title": "Cortical parcellation",
        "name": subject,
        "warnings": warnings,
        "hemispheres": [_pictures(result) | {"regions": regions[result.hemi]} for result in results],
        "scale": embed_pixels(_CONFIDENCE(np.linspace(0, 1, 256))[None, :, :3]),
        "facts": _facts(quality, model),
        "methods": _methods(model),
    }
    write_page(folder / names.report, "cortex.outputs/report.html", page)
    return sidecar


def _regions(result: Result) -> list[dict[str, Any]]:
    """A row for each region that has vertices."""
    labels, morphometry = result.parcellation.labels, result.morphometry
    counts = np.bincount(labels.indices)
    confidence, area, thickness = (
        None if values is None else np.bincount(labels.indices, values)
        for values in (result.parcellation.confidence, morphometry.area, morphometry.thickness)
    )
    return [
        {
            "hemi": result.hemi,
            "region": labels.names[row],
            "index": row,
            "colour": "#" + bytes(labels.colours[row]).hex(),
            "vertices": int(counts[row]),
            "mean_confidence": None if confidence is None else float(confidence[row] / counts[row]),
            "area_mm2": None if area is None else float(area[row]),
            "mean_thickness_mm": None if thickness is None else float(thickness[row] / counts[row]),
        }
        for row in np.flatnonzero(counts).tolist()
    ]


def _quality(found: Parcellation) -> dict[str, Any]:
    return {
        "inputs": found.hemisphere.sources,
        "vertices": len(found.hemisphere),
        "template_correlation": found.registration.match,
        "rotation_deg": float(
            np.degrees(Rotation.from_matrix(found.registration.rotation.numpy()).magnitude())
        ),
        "sulc_negated": found.registration.negated,
        "mean_confidence": float(found.confidence.mean()),
    }


def _pictures(result: Result) -> dict[str, Any]:
    found = result.parcellation
    mesh = result.morphometry.shape or Mesh(found.registered, found.hemisphere.sphere.faces)
    outward = -1 if result.hemi == "lh" else 1
    views = {"lateral": View(mesh, outward), "medial": View(mesh, -outward)}
    # Sulci are darkened, so that borders can be checked against them on a smooth surface too.
    depth = found.hemisphere.sulc * (-1 if found.registration.negated else 1)
    shade = np.where(depth > np.median(depth), 0.8, 1)[:, None]
    colours = {
        "labels": shade * np.array(found.labels.colours)[found.labels.indices] / 255,
        "confidence": _CONFIDENCE(found.confidence)[:, :3],
    }
    pictures = {
        kind: {name: embed_pixels(view.paint(values)) for name, view in views.items()}
        for kind, values in colours.items()
    }
    return {
        "title": HEMIS[result.hemi].capitalize(),
        "on_sphere": result.morphometry.shape is None,
        **pictures,
    }


def _facts(quality: dict[str, dict[str, Any]], model: TrainedModel) -> dict[str, str]:
    facts = {}
    for hemi, found in quality.items():
        title, typical = HEMIS[hemi].capitalize(), model.for_hemi(hemi)[1].match
        facts[f"{title} sphere"] = f"{found['inputs']['sphere']}, {found['vertices']:,} vertices"
        if typical is not None:
            facts[f"{title} registration"] = (
                f"rotated by {found['rotation_deg']:.0f}°; correlation with the template "
                f"{found['template_correlation']:.2f}, where {typical:.2f} is typical"
                + ("; sulc was negated, as HCP's files need" if found["sulc_negated"] else "")
            )
        facts[f"{title} mean confidence"] = f"{found['mean_confidence']:.2f}"
    return facts | {"Model": f"{model.name}, {model.checksum[:12]}"}


def _methods(model: TrainedModel) -> str:
    registration = {
        "nonrigid": "rotated and warped onto a Herglotz-NET template (Hanon et al. 2025), and ",
        "rigid": "rotated onto a Herglotz-NET template (Hanon et al. 2025), and ",
        "none": "",
    }[model.description.alignment.method]
    atlas = model.description.atlas
    source = {"aparc": " (Desikan et al. 2006)", "aparc.a2009s": " (Destrieux et al. 2010)"}.get(atlas, "")
    return (
        f"Sulcal depth and curvature on each hemisphere's sphere were {registration}labelled with the atlas "
        f"'{atlas}'{source} by a Green's-function spherical neural operator "
        f"(neurosphere {__version__}, weights {model.checksum[:12]}). Stray islands "
        "were given to the nearest region."
    )
