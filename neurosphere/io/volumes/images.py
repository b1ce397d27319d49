"""Images in any supported format, and bringing them to a scan's grid."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosphere.errors import suggest
from neurosphere.io.files import PathLike, reading
from neurosphere.io.volumes.foreign import foreign_format
from neurosphere.io.volumes.mif import open_mif, write_mif
from neurosphere.io.volumes.nifti import open_nifti, write_nifti
from neurosphere.io.volumes.storage import StoredImage, describe_shape

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MRTRIX_SUFFIXES = (".mif", ".mif.gz", ".mih")

_GRID_TOLERANCE = 0.1  # in voxels; a qform's single precision alone moves far corners by hundredths


def open_image(path: PathLike) -> StoredImage:
    """Read and check an image's header, and none of its values."""
    path = Path(path)
    with reading(path):
        if cause := foreign_format(path):
            raise ValueError(f"{path} {cause}")
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        return open_nifti(path)
    if path.name.lower().endswith(MRTRIX_SUFFIXES):
        return open_mif(path)
    raise ValueError(f"{path} is not named as an image; give a .nii, .nii.gz, .mif, .mif.gz or .mih file.")


def read_image(path: PathLike) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Read an image on its stored grid.

    Parameters
    ----------
    path : path
        A NIfTI or MRtrix3 image.

    Returns
    -------
    array : array, shape (X, Y, Z) or (X, Y, Z, N)
        With the header's scaling applied. NaN is kept.
    affine : array, shape (4, 4)
        From voxel indices to scanner axes (RAS+), in mm.
    """
    image = open_image(path)
    return image.read(), image.affine


def read_on_grid(path: PathLike, shape: Sequence[int], affine: NDArray[np.float64]) -> NDArray[np.float32]:
    """Read an image in the storage order of a grid that it lies on. Nothing is resampled.

    Parameters
    ----------
    path : path
    shape : sequence of int
        Of the grid; only the first three axes count.
    affine : array, shape (4, 4)
        Of the grid, from voxel indices to scanner axes (RAS+), in mm.

    Returns
    -------
    array, shape (X, Y, Z) or (X, Y, Z, N)
    """
    return _read_reordered(open_image(path), tuple(shape[:3]), affine)


def read_mask(path: PathLike, shape: Sequence[int], affine: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Read a mask in the storage order of a grid that it lies on.

    Parameters
    ----------
    path : path
    shape : sequence of int
        Of the grid; only the first three axes count.
    affine : array, shape (4, 4)
        Of the grid, from voxel indices to scanner axes (RAS+), in mm.

    Returns
    -------
    array of bool, shape (X, Y, Z)
        A voxel is inside if its value is above 0; in a probability map or an interpolated mask, if it is at
        least half the value of the mask's interior.
    """
    image = open_image(path)
    values = _read_reordered(image, tuple(shape[:3]), affine)
    values = np.nan_to_num(values.reshape(*shape[:3], -1), copy=False)
    inside = values >= mask_threshold(values)
    if (inside != inside[..., :1]).any():
        raise ValueError(f"{path} has {image.n_volumes} volumes that differ; give a mask of one volume.")
    if not inside.any():
        raise suggest(ValueError(f"{path} is an empty mask (no voxel is above 0); give another."), "mask")
    return np.ascontiguousarray(inside[..., 0])


def mask_threshold(values: NDArray[np.float32]) -> float:
    """Labels and masked images are inside wherever they are positive; maps with a soft edge, from half up."""
    positive = values[values > 0]
    if not positive.size:
        return np.inf
    highest = float(positive.max())
    # Interpolation overshoots the interior's value by up to a third, and leaves small values around it.
    upper = positive[positive > 0.4 * highest]
    interior = float(np.median(upper))
    flat = np.quantile(np.abs(upper - interior), 0.4) < 0.05 * interior
    whole = (positive == positive.round()).all()
    resampled = flat and (not whole or (interior >= 100 and len(np.unique(positive)) > 20))
    if resampled and highest > 1.001:
        return interior / 2
    return highest / 2 if highest <= 1.001 else float(positive.min())


def write_image(path: PathLike, array: ArrayLike, affine: NDArray[np.float64]) -> None:
    """Write an image as NIfTI, with both sform and qform set, or in MRtrix3's format.

    Parameters
    ----------
    path : path
        Ends in .nii, .nii.gz, .mif or .mif.gz.
    array : array, shape (X, Y, Z) or (X, Y, Z, N)
        Stored as uint8 if it is boolean, and otherwise as float32.
    affine : array, shape (4, 4)
        From voxel indices to scanner axes (RAS+), in mm.
    """
    path, array = Path(path), np.asarray(array)
    check_writable(path)
    write = write_nifti if path.name.lower().endswith(NIFTI_SUFFIXES) else write_mif
    write(path, array.astype(np.uint8 if array.dtype == bool else np.float32, copy=False), affine)


def check_writable(path: Path) -> None:
    if not path.name.lower().endswith((*NIFTI_SUFFIXES, ".mif", ".mif.gz")):
        raise ValueError(
            f"{path} cannot be written in that format; end its name in .nii, .nii.gz, .mif or .mif.gz."
        )


def _read_reordered(
    image: StoredImage, shape: tuple[int, ...], affine: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Find the exchange and reversal of axes that puts every corner where the grid has it."""
    corners = np.array(list(itertools.product(*[(0, length - 1) for length in shape])))
    to_stored = np.linalg.solve(image.affine, affine)
    found = corners @ to_stored[:3, :3].T + to_stored[:3, 3]
    for order in itertools.permutations(range(3)):
        if tuple(image.shape[axis] for axis in order) != shape:
            continue
        for flips in itertools.product((False, True), repeat=3):
            expected = np.where(flips, np.array(shape) - 1 - corners, corners)
            if np.abs(found[:, order] - expected).max() < _GRID_TOLERANCE:
                array = image.read()
                return np.flip(array.transpose(*order, *range(3, array.ndim)), tuple(np.flatnonzero(flips)))
    if sorted(image.shape[:3]) == sorted(shape):
        cause = "has the expected size but another affine"
        if not 0.01 < np.linalg.norm(to_stored[:3, 0]) < 100:
            raise ValueError(f"{image.path} {cause}, in other units; set the unit of length in its header.")
    else:
        cause = f"is {describe_shape(image.shape[:3])} where {describe_shape(shape)} is expected"
    raise ValueError(
        f"{image.path} {cause}, so it lies on another grid; resample it to the grid of the other image."
    )
