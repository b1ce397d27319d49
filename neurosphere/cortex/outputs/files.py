"""The files of a parcellation."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import is_cortex
from neurosphere.cortex.analysis.volumes import freesurfer_name, freesurfer_offset
from neurosphere.cortex.outputs.earlier import Earlier, Summary
from neurosphere.cortex.outputs.names import Names
from neurosphere.cortex.outputs.report import write_report
from neurosphere.cortex.outputs.results import Atlas, Job, Result, lesion_warnings
from neurosphere.cortex.outputs.stats import write_stats
from neurosphere.cortex.registration.atlases import FileAtlas
from neurosphere.cortex.registration.fsaverage import RADIUS
from neurosphere.io.meshes.labels import write_labels
from neurosphere.io.meshes.maps import write_vertex_map
from neurosphere.io.meshes.scanner import Volume
from neurosphere.io.meshes.surfaces import Mesh, write_sphere
from neurosphere.io.tsv import write_tsv

FORMAT_VERSION = 1
COLUMNS = (
    *("hemi", "region", "index", "vertices", "mean_confidence", "area_mm2", "mean_thickness_mm"),
    *("sd_thickness_mm", "grey_volume_mm3", "lesion_vertices", "atlas", "colour"),
)


def write_results(
    folder: Path,
    results: Sequence[Result],
    job: Job,
    subject: str,
    names: Names,
    earlier: Earlier | None = None,
) -> dict[str, Any]:
    """Also give the sidecar's content."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # most of the time goes to compression
        list(pool.map(lambda result: _write_hemisphere(folder, result, subject, names), results))
    summaries = {result.hemi: _summary(result) for result in results} | (earlier.hemis if earlier else {})
    summaries = dict(sorted(summaries.items()))
    rows = [row for summary in summaries.values() for row in summary.rows]
    columns = [column for column in COLUMNS if any(row.get(column) is not None for row in rows)]
    write_tsv(folder / names.regions, columns, ([row.get(column) for column in columns] for row in rows))
    warnings = [text for summary in summaries.values() for text in summary.quality["warnings"]]
    warnings += lesion_warnings(results, job)
    for atlas in job.atlases if job.reference else ():
        assert job.reference
        warnings += _write_volume(folder, names.volume(atlas), atlas, results, job.reference, earlier)
    atlases = {name: _described(atlas) for name, atlas in job.atlases.items()}
    atlases |= {
        name: each for name, each in (earlier.atlases if earlier else {}).items() if name not in atlases
    }
    first = next(iter(job.atlases))
    sidecar = {
        "format_version": FORMAT_VERSION,
        "neurosphere_version": __version__,
        "subject": subject,
        "atlas": first,
        "model": {key: atlases[first][key] for key in ("name", "weights_sha256")},
        "atlases": {
            name: each for name, each in atlases.items() if any(row["atlas"] == name for row in rows)
        },
        "hemispheres": {hemi: summary.quality for hemi, summary in summaries.items()},
        "warnings": list(dict.fromkeys(warnings)),
    }
    if names.sidecar:
        (folder / names.sidecar).write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
    write_report(folder / names.report, sidecar, summaries)
    return sidecar


def _write_hemisphere(folder: Path, result: Result, subject: str, names: Names) -> None:
    hemi, registered, hemisphere = result.hemi, result.registered, result.registered.hemisphere
    for atlas, found in result.parcellations.items():
        annot, gifti, confidence, stats = (folder / name for name in names.parcellation(hemi, atlas))
        for path in annot, gifti:
            write_labels(path, found.labels, hemi)
        write_vertex_map(confidence, found.confidence, hemi)
        write_stats(stats, result.regions[atlas], subject, hemi, annot.name)
    for name in names.registration(hemi):
        registered.save(folder / name)
    for part in hemisphere.made:
        path = folder / names.made(hemi, part)
        if part == "sphere":
            write_sphere(path, Mesh(RADIUS * hemisphere.sphere.vertices, hemisphere.sphere.faces), hemi)
        else:
            write_vertex_map(path, getattr(hemisphere, part), hemi)


def _summary(result: Result) -> Summary:
    hemisphere = result.registered.hemisphere
    quality = {
        "inputs": hemisphere.sources,
        "made": list(hemisphere.made),
        "vertices": len(hemisphere),
        **result.registered.quality,
        "lesion_vertices": 0 if hemisphere.lesion is None else int(hemisphere.lesion.sum()),
        "mean_confidence": float(next(iter(result.parcellations.values())).confidence.mean()),
        "warnings": list(result.warnings),
    }
    rows = [
        row | {"hemi": result.hemi, "atlas": atlas} for atlas, rows in result.regions.items() for row in rows
    ]
    return Summary(quality, rows, result.pictures)


def _described(atlas: Atlas) -> dict[str, Any]:
    if not isinstance(atlas, FileAtlas):
        return {"name": atlas.name, "weights_sha256": atlas.checksum, "version": atlas.version}
    files = {
        hemi: {"labels": str(each.path), "sphere": str(each.sphere_path)}
        for hemi, each in atlas.hemis.items()
    }
    return {"name": f"projected ({atlas.name})", "weights_sha256": atlas.checksum, "files": files}


def _write_volume(
    folder: Path,
    names: list[str],
    atlas: str,
    results: Sequence[Result],
    grid: Volume,
    earlier: Earlier | None,
) -> list[str]:
    voxels, table, warnings = _earlier_volume(names, grid, earlier)
    for result in results:
        assert result.ribbon
        labels = result.parcellations[atlas].labels
        offset = freesurfer_offset(atlas, result.hemi, len(labels.names))
        rows = [row for row, name in enumerate(labels.names) if is_cortex({"index": row, "region": name})]
        # Some atlases list both hemispheres' regions in each file.
        if sum(labels.names[row].startswith(("L_", "R_")) for row in rows) == len(rows):
            rows = [
                row for row in rows if labels.names[row][0] == result.hemi[0].upper() or row in labels.indices
            ]
        found = labels.indices[result.ribbon.vertices]
        kept = np.isin(found, rows)
        voxels.flat[result.ribbon.voxels[kept]] = offset + found[kept]
        for row in rows:
            colour = " ".join(f"{part:3}" for part in labels.colours[row])
            table[offset + row] = f"{freesurfer_name(atlas, result.hemi, labels.names[row]):40} {colour} 0"
    image = nib.Nifti1Image(voxels, grid.affine)
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label")
    image.to_filename(folder / names[0])
    table = dict(sorted((table | {0: f"{'Unknown':40}   0   0   0 0"}).items()))
    for name, numbers in zip(names[1:], (table, range(len(table))), strict=True):
        lines = (f"{number:<6}{line}\n" for number, line in zip(numbers, table.values(), strict=True))
        (folder / name).write_text("".join(lines), encoding="utf-8")
    return warnings


def _earlier_volume(
    names: list[str], grid: Volume, earlier: Earlier | None
) -> tuple[np.ndarray, dict[int, str], list[str]]:
    """The other hemisphere's voxels and its lines of the lookup table; and a warning if it has none here."""
    empty = np.zeros(grid.shape, dtype=np.int16)
    if earlier is None:
        return empty, {}, []
    (hemi,), (image_path, table_path, _) = earlier.hemis, (earlier.folder / name for name in names)
    if image_path.exists() and table_path.exists():
        image = nib.Nifti1Image.from_filename(image_path)
        if image.shape == grid.shape and np.allclose(image.affine, grid.affine, atol=1e-3):
            lines = [line.split(maxsplit=1) for line in table_path.read_text(encoding="utf-8").splitlines()]
            table = {int(line[0]): line[1] for line in lines if len(line) > 1 and line[1][4:6] == hemi}
            voxels = np.asarray(image.dataobj).astype(np.int16)
            return np.where(np.isin(voxels, list(table)), voxels, empty), table, []
    return empty, {}, [f"{names[0]} lacks {hemi}, which was labelled earlier without a volume on this grid."]
