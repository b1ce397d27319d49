"""What lies on an image's grid: the labelled volumes, their lookup tables and the five-tissue image."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from neurosphere.cortex.analysis.regions import VolumeRegion, node_order
from neurosphere.cortex.outputs.names import volume_names
from neurosphere.cortex.pipeline import Options, Result
from neurosphere.errors import suggest
from neurosphere.io.meshes.scanner import Volume
from neurosphere.io.transforms import TRANSFORM_FILES, write_transforms
from neurosphere.io.volumes.images import write_image

TISSUE_IMAGE = "5tt.nii.gz"
_UNKNOWN = VolumeRegion(0, "Unknown", "", (0, 0, 0))


def volume_files(options: Options) -> list[str]:
    """The names of what `write_volumes` writes."""
    if not (reference := options.reference):
        return []
    tissues = [TISSUE_IMAGE] if reference.segmentation and len(reference.whites) == 2 else []
    return [*(name for atlas in options.atlases for name in volume_names(atlas)), *TRANSFORM_FILES, *tissues]


def write_volumes(
    staging: Path, results: Sequence[Result], options: Options, folder: Path, others: Sequence[str]
) -> list[str]:
    """``others`` has the hemisphere that an earlier run labelled in ``folder``, if any. Give the warnings."""
    if not (reference := options.reference):
        return []
    placed, warnings = reference.placement, list(reference.warnings)
    for atlas in options.atlases:
        labels = {result.hemi: result.parcellations[atlas].labels for result in results}
        voxels, regions = reference.label(atlas, labels)
        for hemi in others:
            if half := _read_half(folder, atlas, hemi, placed.volume):
                voxels, regions = np.where(voxels, voxels, half[0]), node_order(regions + half[1])
            elif (earlier := folder / volume_names(atlas)[0]).exists():
                cause = f"{earlier} holds {hemi} on another grid; label both hemispheres in one run."
                raise suggest(FileExistsError(cause), "hemi")
            else:
                warnings.append(f"{atlas}.nii.gz lacks {hemi}, which was labelled without this volume.")
        image, lookup, nodes = (staging / name for name in volume_names(atlas))
        write_label_image(image, voxels, placed.volume.affine)
        _write_table(lookup, {each.number: each for each in [_UNKNOWN, *regions]})
        _write_table(nodes, dict(enumerate([_UNKNOWN, *regions])))
    write_transforms(staging, placed.transform, placed.structural, placed.volume)
    if TISSUE_IMAGE in volume_files(options):
        write_image(staging / TISSUE_IMAGE, reference.tissues(), placed.volume.affine)
    return warnings


def write_label_image(path: Path, voxels: np.ndarray, affine: np.ndarray) -> None:
    image = nib.Nifti1Image(voxels, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label")
    image.to_filename(path)


def _write_table(path: Path, regions: dict[int, VolumeRegion]) -> None:
    lines = (
        f"{number:<6}{region.name:40} {' '.join(f'{part:3}' for part in region.colour)} 0\n"
        for number, region in sorted(regions.items())
    )
    path.write_text("".join(lines), encoding="utf-8")


def _read_half(
    folder: Path, atlas: str, hemi: str, grid: Volume
) -> tuple[np.ndarray, list[VolumeRegion]] | None:
    """One hemisphere's part of an earlier volume, if that lies on ``grid``."""
    image_path, table_path, _ = (folder / name for name in volume_names(atlas))
    if not (image_path.exists() and table_path.exists()):
        return None
    image = nib.Nifti1Image.from_filename(image_path)
    if image.shape != grid.shape or not np.allclose(image.affine, grid.affine, atol=1e-3):
        return None
    starts = f"ctx-{hemi}", f"ctx_{hemi}", "Left-" if hemi == "lh" else "Right-"
    rows = [line.split() for line in table_path.read_text(encoding="utf-8").splitlines()]
    regions = [
        VolumeRegion(int(row[0]), row[1], hemi, (int(row[2]), int(row[3]), int(row[4])))
        for row in rows
        if len(row) == 6 and row[1].startswith(starts)
    ]
    voxels = np.asarray(image.dataobj).astype(np.int16)
    return voxels * np.isin(voxels, [region.number for region in regions]), regions
