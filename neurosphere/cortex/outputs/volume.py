"""The labelled volume and its lookup tables."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from neurosphere.cortex.analysis.morphometry import is_cortex
from neurosphere.cortex.analysis.volumes import freesurfer_name, freesurfer_offset
from neurosphere.cortex.outputs.names import volume_names
from neurosphere.cortex.pipeline import Result
from neurosphere.io.meshes.scanner import Volume

#: The numbers of a volume's voxels, and each number's name and colour as a lookup table has them.
LabelledVolume = tuple[np.ndarray, dict[int, str]]


def write_volume(
    folder: Path, atlas: str, results: Sequence[Result], grid: Volume, other: LabelledVolume | None
) -> None:
    """``other`` is the hemisphere that an earlier run labelled."""
    voxels, table = other or (np.zeros(grid.shape, dtype=np.int16), {})
    for result in results:
        assert result.ribbon
        labels = result.parcellations[atlas].labels
        offset = freesurfer_offset(atlas, result.hemi, len(labels.names))
        rows = [row for row, name in enumerate(labels.names) if is_cortex({"index": row, "region": name})]
        # Some atlases list both hemispheres' regions in each file.
        if all(labels.names[row].startswith(("L_", "R_")) for row in rows):
            letter = result.hemi[0].upper()
            rows = [row for row in rows if labels.names[row][0] == letter or row in labels.indices]
        found = labels.indices[result.ribbon.vertices]
        kept = np.isin(found, rows)
        voxels.flat[result.ribbon.voxels[kept]] = offset + found[kept]
        for row in rows:
            colour = " ".join(f"{part:3}" for part in labels.colours[row])
            table[offset + row] = f"{freesurfer_name(atlas, result.hemi, labels.names[row]):40} {colour} 0"
    image_name, *table_names = volume_names(atlas)
    image = nib.Nifti1Image(voxels, grid.affine)
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label")
    image.to_filename(folder / image_name)
    table = dict(sorted((table | {0: f"{'Unknown':40}   0   0   0 0"}).items()))
    for name, numbers in zip(table_names, (table, range(len(table))), strict=True):
        lines = (f"{number:<6}{line}\n" for number, line in zip(numbers, table.values(), strict=True))
        (folder / name).write_text("".join(lines), encoding="utf-8")


def read_volume(folder: Path, atlas: str, hemi: str, grid: Volume) -> LabelledVolume | None:
    """One hemisphere's part of what `write_volume` wrote, if that lies on ``grid``."""
    image_path, table_path, _ = (folder / name for name in volume_names(atlas))
    if not (image_path.exists() and table_path.exists()):
        return None
    image = nib.Nifti1Image.from_filename(image_path)
    if image.shape != grid.shape or not np.allclose(image.affine, grid.affine, atol=1e-3):
        return None
    lines = [line.split(maxsplit=1) for line in table_path.read_text(encoding="utf-8").splitlines()]
    table = {int(line[0]): line[1] for line in lines if len(line) > 1 and line[1][4:6] == hemi}
    voxels = np.asarray(image.dataobj).astype(np.int16)
    return voxels * np.isin(voxels, list(table)), table
