"""Where a surface lies in the scanner's axes, and the volumes that are set against it."""

import re
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.gifti import GiftiImage

from neurosphere.io.files import reading
from neurosphere.io.meshes.surfaces import is_gifti, is_vtk, parsing
from neurosphere.io.volumes.images import open_image
from neurosphere.io.volumes.storage import MAX_VOXELS

_CONFORMED = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]])  # the axes of FreeSurfer's surface coordinates
_SCANNER_TAG = b"\0\0\0\2\0\0\0\1\0\0\0\x14valid"  # as mris_convert --to-scanner leaves it
_SCANNER_SPACE = 1  # NIFTI_XFORM_SCANNER_ANAT
_FOOTER = re.compile(rb"valid = 1.*?xras +=(.*?)\nyras +=(.*?)\nzras +=(.*?)\ncras +=(.*?)\n", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image's grid. ``affine`` takes voxel indices to scanner axes, in mm."""

    path: Path
    shape: tuple[int, ...]
    affine: np.ndarray

    def read(self) -> np.ndarray:
        if not is_mgh(self.path):
            return open_image(self.path).read()
        with reading(self.path):
            return nib.MGHImage.from_filename(self.path).get_fdata(dtype=np.float32)


def is_mgh(path: Path) -> bool:
    return path.suffix.lower() in (".mgh", ".mgz")


def open_volume(path: Path) -> Volume:
    if not is_mgh(path):
        stored = open_image(path)
        return Volume(path, stored.shape[:3], stored.affine)
    with parsing(path, "an MGH image", limited=False):
        image = nib.MGHImage.from_filename(path)
    if np.prod(image.shape, dtype=float) > MAX_VOXELS:
        raise ValueError(f"{path} claims more than the limit of {MAX_VOXELS:,} voxels.")
    return Volume(path, tuple(map(int, image.shape[:3])), image.affine)


def scanner_frames(surface: Path) -> list[np.ndarray]:
    """The affines (4, 4) that may take a surface's coordinates to the scanner's; none if it does not say.

    FreeSurfer's are centred on its conformed volume, and HCP's and fMRIPrep's are the scanner's. A GIFTI file
    may keep FreeSurfer's offset after it was applied, and Workbench overwrites the space that would tell.
    """
    if is_vtk(surface):
        return []
    with parsing(surface, "a surface"):
        if is_gifti(surface):
            points = GiftiImage.from_filename(surface).get_arrays_from_intent("pointset")[0]
            if points.coordsys.dataspace == _SCANNER_SPACE:
                return [np.eye(4)]
            if "VolGeomC_R" not in points.meta:
                return []
            frame = _affine([[points.meta[f"VolGeom{row}_{axis}"] for axis in "RAS"] for row in "XYZC"])
            return [np.eye(4)] if np.allclose(frame, np.eye(4), atol=1e-3) else [frame, np.eye(4)]
        if _SCANNER_TAG in (content := surface.read_bytes()):
            return [np.eye(4)]
        footer = _FOOTER.search(content)
        return [_affine([row.split() for row in footer.groups()])] if footer else []


def surface_frame(volume: Volume) -> np.ndarray:
    """The frame of a surface that FreeSurfer had made from this volume."""
    axes = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
    return _affine([*axes.T, (volume.affine @ [*np.divide(volume.shape, 2), 1])[:3]])


def _affine(rows: list) -> np.ndarray:
    """From the directions of a volume's three axes, and its centre."""
    geometry = np.array(rows, dtype=float)
    if not (np.isfinite(geometry).all() and abs(np.linalg.det(geometry[:3])) > 0.5):
        raise ValueError
    return nib.affines.from_matvec(geometry[:3].T @ _CONFORMED.T, geometry[3])
