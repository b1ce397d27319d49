"""FSL's and MRtrix3's gradient files, and lists of directions."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.errors import suggest
from neurosphere.io.diffusion.gradients import B0_LIMIT, Gradients
from neurosphere.io.files import PathLike
from neurosphere.io.tables import read_matrix

MAX_DIRECTIONS = 10_000


def read_bvals(path: PathLike) -> NDArray[np.float64]:
    """Read FSL's b-values (N,)."""
    bvals = read_matrix(path)
    if 1 not in bvals.shape:
        raise ValueError(
            f"{path} has {bvals.shape[0]} rows of {bvals.shape[1]} values where one row or column of "
            "b-values is expected; check that the .bval and .bvec files are not swapped."
        )
    return bvals.ravel()


def read_bvecs(path: PathLike, affine: NDArray[np.float64], *, flip: bool = True) -> NDArray[np.float64]:
    """Read FSL's vectors (N, 3) into scanner axes, with their lengths as written."""
    vectors = read_matrix(path, allow_nan=True)
    if 3 not in vectors.shape:
        raise ValueError(
            f"{path} has {vectors.shape[0]} rows of {vectors.shape[1]} values where 3 rows or 3 columns "
            "are expected; check that the file is complete."
        )
    return _rotate(vectors.T if len(vectors) == 3 else vectors, bvec_to_scanner(affine, flip=flip))


def read_mrtrix_table(path: PathLike) -> NDArray[np.float64]:
    """Read a ``.b`` file as rows (N, 4) of x, y, z in scanner axes and b, lengths as written."""
    table = read_matrix(path, allow_nan=True)
    if 4 not in table.shape:
        found = f"{path} has {table.shape[0]} rows of {table.shape[1]} values"
        error = ValueError(f"{found} where rows of x y z b are expected; FSL's files are given as a pair.")
        raise suggest(error, "bval", "bvec")
    table = table if table.shape[1] == 4 else table.T
    if (table[:, 0] > B0_LIMIT).any() and not (table[:, 3] > B0_LIMIT).any():
        raise ValueError(f"{path} has its b-values first; give rows of x y z b, in scanner axes.")
    return table


def write_fsl_gradients(
    gradients: Gradients, affine: NDArray[np.float64], bval_path: PathLike, bvec_path: PathLike
) -> None:
    """Write gradients as FSL's .bval and .bvec files.

    Parameters
    ----------
    gradients : Gradients
        In scanner axes.
    affine : array, shape (4, 4)
        Of the image that the files belong to, since a .bvec follows its voxel axes.
    bval_path, bvec_path : path
        Get one row of N b-values in s/mm², and three rows of N components.
    """
    vectors = _rotate(gradients.directions, np.linalg.inv(bvec_to_scanner(affine)))
    np.savetxt(Path(bval_path), gradients.bvals[None], fmt="%.10g")
    np.savetxt(Path(bvec_path), vectors.T + 0.0, fmt="%.10g")  # adding 0.0 turns -0 into 0


def read_directions(path: PathLike) -> NDArray[np.float64]:
    """Read a set of directions, as MRtrix3's ``dirgen`` writes it.

    Parameters
    ----------
    path : path
        Rows of azimuth and inclination in radians, or of x, y, z.

    Returns
    -------
    array, shape (N, 3)
        Unit vectors.
    """
    table = read_matrix(path)
    if table.shape[1] > 3 and len(table) in (2, 3):
        table = table.T
    if table.shape[1] not in (2, 3):
        raise ValueError(
            f"{path} has {table.shape[1]} column(s) where 2 (azimuth, inclination) or 3 (x, y, z) are "
            "expected; write it with MRtrix3's dirgen."
        )
    if len(table) > MAX_DIRECTIONS:
        raise ValueError(f"{path} has {len(table):,} directions; use at most {MAX_DIRECTIONS:,}.")
    if table.shape[1] == 2:
        if np.abs(table).max() > 2 * np.pi + 0.01:
            raise ValueError(f"{path} has angles up to {np.abs(table).max():g}; give them in radians.")
        if np.abs(table[:, 1] - np.pi / 2).max() > np.pi / 2 + 0.01:
            raise ValueError(
                f"{path} has inclinations outside 0 to π; give the azimuth first, then the angle from +z."
            )
        azimuth, inclination = table.T
        radius = np.sin(inclination)
        return np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), np.cos(inclination)])
    lengths = np.linalg.norm(table, axis=1, keepdims=True)
    if not lengths.all():
        raise ValueError(f"{path}: direction {lengths.argmin() + 1} has zero length; remove it.")
    return table / lengths


def bvec_to_scanner(affine: NDArray[np.float64], *, flip: bool = True) -> NDArray[np.float64]:
    """By FSL's rule, or without ``flip`` from the plain voxel axes."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # FSL's frame is always left-handed: its first axis runs backwards in a right-handed image.
    return axes * [-1, 1, 1] if flip and np.linalg.det(axes) > 0 else axes


def _rotate(vectors: NDArray[np.float64], matrix: NDArray[np.floating]) -> NDArray[np.float64]:
    """Map vectors and keep their lengths, which a sheared affine would change."""
    rotated = vectors @ matrix.T
    before, after = (np.linalg.norm(each, axis=1, keepdims=True) for each in (vectors, rotated))
    return rotated * before / np.where(after > 0, after, 1.0)
