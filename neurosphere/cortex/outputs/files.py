"""The files of a parcellation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import cortex_totals, thickness_source
from neurosphere.cortex.analysis.standard_maps import find_cortex
from neurosphere.cortex.atlases import Atlas
from neurosphere.cortex.outputs.names import REGIONS, REGISTRATION, REPORT, CortexNames
from neurosphere.cortex.outputs.report import write_report
from neurosphere.cortex.outputs.stats import write_stats
from neurosphere.cortex.outputs.views import draw_views
from neurosphere.cortex.pipeline import Options, Result, in_threads
from neurosphere.cortex.registration.atlases import FileAtlas
from neurosphere.cortex.registration.fsaverage import RADIUS
from neurosphere.cortex.surfaces.anatomy import MEASURES
from neurosphere.io.meshes.labels import write_labels
from neurosphere.io.meshes.maps import write_vertex_map
from neurosphere.io.meshes.masks import write_label
from neurosphere.io.meshes.surfaces import Mesh, write_mesh
from neurosphere.io.tsv import write_tsv

FORMAT_VERSION = 1
_SHAPES = {"inflated": "Inflated", "white.repaired": "Anatomical"}  # in GIFTI's words
#: The columns of regions.tsv, and their types.
COLUMNS = {
    **{"hemi": str, "region": str, "index": int, "vertices": int, "mean_confidence": float},
    **dict.fromkeys(("area_mm2", "mean_thickness_mm", "sd_thickness_mm", "grey_volume_mm3"), float),
    **{"lesion_vertices": int, "misfit_vertices": int, "atlas": str, "colour": str},
}


@dataclass(eq=False)
class Summary:
    """What the files that cover both hemispheres hold: the ``sidecar``, the regions and the pictures."""

    sidecar: dict[str, Any]
    rows: list[dict[str, Any]] = field(default_factory=list)
    views: dict[str, dict[str, str]] = field(default_factory=dict)

    def part(self, hemi: str) -> "Summary":
        sidecar, rows = self.sidecar, [row for row in self.rows if row["hemi"] == hemi]
        quality = {"warnings": sidecar.get("warnings", [])} | sidecar["hemispheres"][hemi]
        own = {
            "hemispheres": {hemi: quality},
            "atlases": {row["atlas"]: sidecar["atlases"][row["atlas"]] for row in rows},
            "warnings": quality["warnings"],
        }
        return Summary(sidecar | own, rows, {hemi: self.views.get(hemi, {})})

    def add(self, other: "Summary") -> None:
        """Take in the other hemisphere's."""
        ours, theirs = self.sidecar, other.sidecar
        self.rows = sorted(self.rows + other.rows, key=lambda row: row["hemi"])
        self.views |= other.views
        ours["hemispheres"] = dict(sorted((theirs["hemispheres"] | ours["hemispheres"]).items()))
        ours["atlases"] |= theirs["atlases"] | ours["atlases"]
        ours["warnings"] = list(dict.fromkeys(ours["warnings"] + theirs["warnings"]))


def write_hemispheres(
    folder: Path, results: Sequence[Result], options: Options, names: CortexNames
) -> Summary:
    """Write each hemisphere's own files."""
    atlases = {name: _describe(atlas) for name, atlas in options.atlases.items()}
    first = next(iter(atlases))
    sidecar: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "neurosphere_version": __version__,
        "subject": names.stem or results[0].anatomy.files.subject,
        "atlas": first,
        "model": {key: atlases[first][key] for key in ("name", "weights_sha256")},
        "atlases": atlases,
        "hemispheres": {result.hemi: _quality(result) for result in results},
        "warnings": list(dict.fromkeys(text for result in results for text in result.warnings)),
    }

    def write(result: Result) -> tuple[str, dict[str, str]]:
        _write_hemisphere(folder, result, sidecar["subject"], names)
        return result.hemi, draw_views(result)

    rows = [
        row | {"hemi": result.hemi, "atlas": atlas}
        for result in results
        for atlas, rows in result.regions.items()
        for row in rows
    ]
    views = dict(in_threads(write, results))
    if options.reference:
        from neurosphere.cortex.outputs.slices import placement_figure  # Matplotlib is slow to import

        sidecar["volume"] = options.reference.placement.describe()
        views["volume"] = placement_figure(options.reference.placement)
    return Summary(sidecar, rows, views)


def write_summary(folder: Path, summary: Summary, names: CortexNames) -> None:
    """Write the table of regions and the report."""
    rows, atlas = summary.rows, summary.sidecar["atlas"]
    columns = [column for column in COLUMNS if any(row.get(column) is not None for row in rows)]
    write_tsv(folder / names.shared(REGIONS, atlas), columns, ([*map(row.get, columns)] for row in rows))
    write_report(folder / names.shared(REPORT, atlas), summary.sidecar, rows, summary.views)


def _write_hemisphere(folder: Path, result: Result, subject: str, names: CortexNames) -> None:
    hemi, hemisphere = result.hemi, result.registered.hemisphere

    def path(kind: str, atlas: str = "") -> Path:
        return folder / names.of(hemi, kind, atlas)

    for atlas, found in result.parcellations.items():
        for kind in "annot", "gifti":
            write_labels(path(kind, atlas), found.labels, hemi)
        write_vertex_map(path("confidence", atlas), found.confidence, hemi)
        write_stats(
            path("stats", atlas),
            result.regions[atlas],
            subject,
            hemi,
            path("annot", atlas).name,
            result.anatomy.brain_volumes,
        )
    for kind, content in _surfaces_and_maps(result).items():
        if path(kind).name in names.taken:
            continue
        if isinstance(content, Mesh):
            # A GIFTI file does not say whether the offset was applied, which only the white surface needs.
            known = kind != "white.repaired" or (
                hemisphere.geometry and hemisphere.geometry.in_scanner is not None
            )
            geometry = hemisphere.geometry if known else None
            write_mesh(path(kind), content, hemi, geometry, _SHAPES.get(kind, "Spherical"))
        elif path(kind).suffix == ".label":
            write_label(path(kind), content, (hemisphere.white or result.registered.sphere).vertices)
        else:
            write_vertex_map(path(kind), content, hemi)


def _surfaces_and_maps(result: Result) -> dict[str, Mesh | np.ndarray]:
    registered, hemisphere = result.registered, result.registered.hemisphere
    made: dict[str, Mesh | np.ndarray] = {
        "sphere": _at_radius(hemisphere.sphere),
        "curv": hemisphere.curv,
        "sulc": hemisphere.sulc,
    }
    found: dict[str, Mesh | np.ndarray | None] = {
        **dict.fromkeys(REGISTRATION, _at_radius(registered.sphere)),
        **{kind: made[kind] for kind in hemisphere.made},
        **{kind: result.maps.get(kind) for kind in MEASURES},
        "inflated": result.inflated,
        "white.repaired": hemisphere.white if hemisphere.repairs else None,
        "cortex.label": find_cortex(registered, result.maps),
    }
    for space, maps in result.resampled.items():
        found |= {f"{space}_{'desc-cortex_mask' if kind == 'cortex' else kind}": maps[kind] for kind in maps}
    return {kind: content for kind, content in found.items() if content is not None}


def _at_radius(sphere: Mesh) -> Mesh:
    return Mesh(RADIUS * sphere.vertices, sphere.faces)


def _quality(result: Result) -> dict[str, Any]:
    hemisphere = result.registered.hemisphere
    return {
        "inputs": hemisphere.sources,
        "person": result.anatomy.files.person,
        "made": list(hemisphere.made),
        "repairs": list(hemisphere.repairs),
        "kept_registration": str(result.anatomy.files.paths.get("sphere.reg", "")) or None,
        "vertices": len(hemisphere),
        **result.registered.quality,
        "lesion_vertices": 0 if hemisphere.lesion is None else int(hemisphere.lesion.sum()),
        "mean_confidence": float(next(iter(result.parcellations.values())).confidence.mean()),
        "misfit_vertices": sum(row["misfit_vertices"] for row in next(iter(result.regions.values()))),
        **cortex_totals(next(iter(result.regions.values()))),
        "thickness_source": thickness_source(result.anatomy, result.maps),
        "brain_volumes_mm3": result.anatomy.brain_volumes,
        "warnings": result.warnings,
    }


def _describe(atlas: Atlas) -> dict[str, Any]:
    if not isinstance(atlas, FileAtlas):
        return {"name": atlas.name, "weights_sha256": atlas.checksum, "method": atlas.method}
    files = {
        hemi: {"labels": str(each.path), "sphere": str(each.sphere_path)}
        for hemi, each in atlas.hemis.items()
    }
    return {"name": f"projected ({atlas.name})", "weights_sha256": atlas.checksum, "files": files}
