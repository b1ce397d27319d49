"""The first stage: a subject's files and lesions. It needs no torch, so a bad file is refused at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis import volumes
from neurosphere.cortex.analysis.frames import WhiteSurfaces
from neurosphere.cortex.analysis.placement import lesion_pose, place_image
from neurosphere.cortex.analysis.reference import ReferenceImage
from neurosphere.cortex.surfaces.anatomy import Anatomy, read_anatomy
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.subjects import find_hemisphere, find_registration
from neurosphere.errors import Advice, suggest
from neurosphere.io.meshes.masks import VertexMask, open_mask
from neurosphere.io.meshes.scanner import Volume, open_volume


def read_subject(
    folder: Path,
    hemis: Sequence[str] = tuple(HEMIS),
    given: dict[str, Path] | None = None,
    lesions: Sequence[Path] = (),
    registration: Path | None = None,
) -> list[Anatomy]:
    """The files ``given`` by their kinds replace those in the ``folder``."""
    files = [find_hemisphere(folder, hemi, given=given) for hemi in hemis]
    for each in files if registration else ():
        each.paths["sphere.reg"] = find_registration(registration or folder, each.hemi)
    subject = [read_anatomy(each) for each in files]
    if len({each.files.person for each in subject}) > 1:
        names = " and ".join(each.files.paths.get("white", each.mesh[1]).name for each in subject)
        raise suggest(ValueError(f"{names} in {folder} are named as two people's or sessions'."), "hemi")
    read_images(subject, folder, lesions)
    return subject


def read_images(
    subject: Sequence[Anatomy],
    folder: Path,
    lesions: Sequence[Path] = (),
    volume: Path | None = None,
    transform: Path | None = None,
) -> ReferenceImage | None:
    """Mark the ``lesions``, and place ``volume``. Without that, ``transform`` places the first lesion."""
    masks = [open_mask(path) for path in lesions]
    images = [mask for mask in masks if isinstance(mask, Volume)]
    first = open_volume(volume) if volume else next(iter(images), None)
    if transform and not first:
        raise suggest(ValueError(f"{transform} places an image, but none was given."), "volume")
    placed, poses = None, {}
    if first:
        surfaces = _white_surfaces(subject, folder, first)
        placed = place_image(surfaces, first, transform) if volume or transform else None
        poses = {image: lesion_pose(surfaces, image, placed) for image in images}
    if masks and not any([_mark_lesions(each, masks, poses, len(subject) == 1) for each in subject]):
        hemis = " or ".join(each.files.hemi for each in subject)
        text = f"{lesions[0]} marks no vertex of {hemis}, so nothing was left out."
        subject[0].warnings.append(Advice(text, "lesion"))
    return ReferenceImage(subject, placed) if volume and placed else None


def _white_surfaces(subject: Sequence[Anatomy], folder: Path, image: Volume) -> WhiteSurfaces:
    for each in subject:
        if "white" not in each.surfaces:
            cause = f"{image.path} is a volume, and placing it needs {each.files.hemi}.white."
            raise ValueError(" ".join([cause, *each.warnings[:1]]))
    return WhiteSurfaces({each.files.paths["white"]: each.surfaces["white"] for each in subject}, folder)


def _mark_lesions(
    anatomy: Anatomy, masks: Sequence[Volume | VertexMask], poses: dict[Volume, np.ndarray], alone: bool
) -> bool:
    files, surfaces = anatomy.files, anatomy.surfaces
    anatomy.lesion = np.zeros(anatomy.mesh[0], dtype=bool)
    for mask in volumes.lesions_for(files, masks, alone):
        if isinstance(mask, VertexMask):
            anatomy.lesion |= mask.read(files.hemi, *anatomy.mesh)
        else:
            anatomy.lesion |= volumes.lesion_from_volume(
                mask, surfaces["white"], surfaces.get("pial"), poses[mask]
            )
    return bool(anatomy.lesion.any())
