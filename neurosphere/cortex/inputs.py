"""The first stage: a subject's files and lesions. It needs no torch, so a bad file is refused at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis import volumes
from neurosphere.cortex.surfaces.anatomy import Anatomy, read_anatomy
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.errors import Advice
from neurosphere.io.meshes.masks import VertexMask, open_mask
from neurosphere.io.meshes.scanner import Volume


def read_subject(
    folder: Path,
    hemis: Sequence[str] = tuple(HEMIS),
    given: dict[str, Path] | None = None,
    lesions: Sequence[Path] = (),
) -> list[Anatomy]:
    """The files ``given`` by their kinds replace those in the ``folder``."""
    subject = [read_anatomy(find_hemisphere(folder, hemi, given=given)) for hemi in hemis]
    masks = [open_mask(path) for path in lesions]
    if masks and not any([_mark_lesions(each, masks, len(hemis) == 1) for each in subject]):
        text = f"{lesions[0]} marks no vertex of {' or '.join(hemis)}, so nothing was left out."
        subject[0].warnings.append(Advice(text, "lesion"))
    return subject


def _mark_lesions(anatomy: Anatomy, masks: Sequence[Volume | VertexMask], alone: bool) -> bool:
    files, surfaces = anatomy.files, anatomy.surfaces
    anatomy.lesion = np.zeros(anatomy.mesh[0], dtype=bool)
    for mask in volumes.lesions_for(files, masks, alone):
        if isinstance(mask, VertexMask):
            marked = mask.read(files.hemi, *anatomy.mesh)
        elif white := surfaces.get("white"):
            marked, notes = volumes.lesion_from_volume(
                mask, white, surfaces.get("pial"), files.paths["white"]
            )
            anatomy.warnings += notes
        else:
            raise ValueError(f"{mask.path} cannot be placed without the white surface: {anatomy.warnings[0]}")
        anatomy.lesion |= marked
    return bool(anatomy.lesion.any())
