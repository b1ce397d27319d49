"""The first stage: the FODs, the subject's surfaces placed in them, and the atlases."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

import numpy as np
from nibabel.affines import voxel_sizes
from scipy.ndimage import maximum_filter

from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.cortex.analysis.reference import ReferenceImage
from neurosphere.cortex.atlases import Atlas, choose_atlases
from neurosphere.cortex.inputs import read_images, read_subject
from neurosphere.cortex.registration.atlases import AtlasReader
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.layouts import counterpart, hemi_of, plain_stem, subject_folder
from neurosphere.cortex.surfaces.standard import folders_near
from neurosphere.errors import suggest
from neurosphere.fod.csd.responses import EVEN_COUNTS
from neurosphere.io.files import listing
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES, read_image, read_mask

_REACH = 4.0  # mm: grey matter may have no fibres, and was scanned all the same


@dataclass(frozen=True, eq=False)
class ConnectomeInputs:
    """``fod`` (X, Y, Z, n) is in MRtrix3's basis, and ``scanned`` (X, Y, Z) is where the scan shows brain.

    Each of ``atlases`` has yet to be labelled, or is the subject's own labels by hemisphere.
    """

    fod: np.ndarray
    scanned: np.ndarray
    subject: Sequence[Anatomy]
    reference: ReferenceImage
    atlases: dict[str, Atlas | dict[str, Labels]]


def find_fod(source: Path) -> tuple[Path, Path | None]:
    """The FOD and the mask of a folder that ``predict`` or ``csd`` wrote, or a FOD image itself."""
    if not source.is_dir():
        return source, None
    fods, masks = (
        [path for suffix in NIFTI_SUFFIXES + MRTRIX_SUFFIXES if (path := source / (stem + suffix)).exists()]
        for stem in ("wmfod", "mask")
    )
    if not fods:
        raise FileNotFoundError(f"{source} has no wmfod image; give a folder that `predict` wrote, or a FOD.")
    if len(fods) > 1:
        raise ValueError(f"{source} has {listing(path.name for path in fods)}; give the one to track.")
    return fods[0], masks[0] if len(masks) == 1 else None


def read_inputs(
    fod_path: Path, mask: Path | None, folder: Path, options: ConnectomeOptions
) -> ConnectomeInputs:
    fod, affine = read_image(fod_path)
    fod = np.nan_to_num(fod, copy=False, posinf=0, neginf=0)
    if (
        fod.ndim != 4
        or fod.shape[3] not in EVEN_COUNTS
        or (fod.any() and fod.min() >= 0 and fod[..., 1].any())
    ):
        raise ValueError(
            f"{fod_path} is not a FOD of even harmonics; give what `predict` or `dwi2fod` wrote."
        )
    if not (fibrous := fod[..., 0] > 0).any():
        raise ValueError(f"{fod_path} has no fibres, so there would be no streamlines; check it in a viewer.")
    scanned = maximum_filter(fibrous, 1 + 2 * np.rint(_REACH / voxel_sizes(affine)).astype(int))
    if mask:
        scanned |= read_mask(mask, fod.shape, affine)
    subject = read_subject(folder)
    atlases = read_atlases(options, folder, subject)
    reference = read_images(
        subject, folder, (), fod_path, Path(options.transform) if options.transform else None
    )
    assert reference
    return ConnectomeInputs(fod, scanned, subject, reference, atlases)


def read_atlases(
    options: ConnectomeOptions, folder: Path, subject: Sequence[Anatomy]
) -> dict[str, Atlas | dict[str, Labels]]:
    """By their names, in the order given."""
    atlases: dict[str, Atlas | dict[str, Labels]] = {}
    spheres, sources = list(map(Path, options.atlas_spheres)), dict[str, set[Path]]()
    for word in map(str, options.atlases):
        path = Path(word)
        found: dict[str, Atlas | dict[str, Labels]] = {}
        if own := _own_labels(path, folder, subject):
            found[plain_stem(path)] = own
        else:
            reader = AtlasReader(
                list(HEMIS), spheres if path.is_file() else [], folders_near(subject_folder(folder))
            )
            found |= choose_atlases([word], None, "cpu", reader)
        (name,), files = found, {path, counterpart(path)} if hemi_of(path) else {path}
        if sources.setdefault(name, files) != files:
            raise suggest(ValueError(f"two atlases would be written as {name}; rename {word}."), "atlas")
        atlases |= found
    return atlases


def _own_labels(path: Path, folder: Path, subject: Sequence[Anatomy]) -> dict[str, Labels] | None:
    """A pair of files in the subject's folder, on its own mesh."""
    if not (
        subject
        and hemi_of(path)
        and path.is_file()
        and subject_folder(folder) in Path(normpath(path.absolute())).parents
    ):
        return None
    labels = {hemi: read_labels(path if hemi_of(path) == hemi else counterpart(path), hemi) for hemi in HEMIS}
    fits = all(
        len(labels[each.files.hemi].indices) == len(each.surfaces["white"].vertices) for each in subject
    )
    return labels if fits else None
