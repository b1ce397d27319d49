"""Affine transforms between two images, in the files of MRtrix3, FSL and ITK.

Here a transform (4, 4) takes a point of the fixed image to the moving one, in scanner axes (RAS+) and mm.
"""

import re
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy.io.matlab import MatReadError, loadmat

from neurosphere.io.files import reading
from neurosphere.io.meshes.scanner import Volume

TRANSFORM_FILES = ("transform_mrtrix.txt", "transform_fsl.mat", "transform_itk.txt")
_LPS = np.diag([-1.0, -1, 1, 1])
_ITK_AFFINE = r"(AffineTransform|MatrixOffsetTransformBase)_(double|float)_3_3"
_SCALES = (0.7, 1.4)


def write_transforms(folder: Path, transform: np.ndarray, fixed: Volume, moving: Volume) -> None:
    """Each resamples the moving image into the fixed one's space. FSL's holds for these two grids only."""
    mrtrix, fsl, itk = (folder / name for name in TRANSFORM_FILES)
    np.savetxt(mrtrix, transform, "%.9f")
    np.savetxt(fsl, _to_fsl(fixed) @ np.linalg.inv(_to_fsl(moving) @ transform), "%.9f")
    lps = _LPS @ transform @ _LPS
    parameters = " ".join(f"{each:.9f}" for each in (*lps[:3, :3].flat, *lps[:3, 3]))
    itk.write_text(
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3\n"
        f"Parameters: {parameters}\nFixedParameters: 0 0 0\n"
    )


def read_transform(path: Path, fixed: Volume, moving: Volume) -> tuple[list[np.ndarray], bool]:
    """The transform as written and as if the images had been exchanged; and whether the file is FSL's."""
    with reading(path):
        content = path.read_bytes()
        text = content.decode("utf-8-sig", errors="replace")
        try:
            is_itk = bool(re.search(_ITK_AFFINE, text))
            matrix = _itk_matrix(path, text) if is_itk else _plain_matrix(text)
        except (ValueError, LookupError, TypeError, MatReadError):
            raise ValueError(
                f"{path} is not one affine transform; give four rows of four numbers, FSL's .mat or ITK's "
                "affine. `lta_convert --outitk` converts an LTA file."
            ) from None
    scales = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if np.linalg.det(matrix) < 0 or not _SCALES[0] < scales.min() <= scales.max() < _SCALES[1]:
        raise ValueError(f"{path} mirrors or rescales the head, so it is not between two of its scans in mm.")
    readings, is_fsl = [matrix, np.linalg.inv(matrix)], not is_itk and path.suffix.lower() == ".mat"
    if is_fsl:
        readings = [np.linalg.inv(_to_fsl(moving)) @ each @ _to_fsl(fixed) for each in readings[::-1]]
    return readings, is_fsl


def _plain_matrix(text: str) -> np.ndarray:
    lines = [line.partition("#")[0].replace(",", " ").split() for line in text.splitlines()]
    rows = np.array([line for line in lines if line], dtype=float)
    if rows.shape not in ((3, 4), (4, 4)) or not np.isfinite(rows).all():
        raise ValueError
    if not np.allclose(rows[3:], [0, 0, 0, 1], atol=1e-5):
        raise ValueError
    return from_matvec(rows[:3, :3], rows[:3, 3])


def _itk_matrix(path: Path, text: str) -> np.ndarray:
    """From ITK's text file, or the MATLAB one that ANTs writes."""
    if text.startswith("#Insight"):
        parts = [each.split() for each in re.findall(r"(?m)^(?:Fixed)?Parameters:(.*)", text)]
    else:
        parts = [each for name, each in sorted(loadmat(path).items()) if not name.startswith("__")]
    parameters, centre = (np.asarray_chkfinite(each, dtype=float).ravel() for each in parts)
    linear = parameters[:9].reshape(3, 3)
    return _LPS @ from_matvec(linear, parameters[9:] + centre - linear @ centre) @ _LPS


def _to_fsl(volume: Volume) -> np.ndarray:
    """From scanner axes to FSL's: voxel indices in mm, with the first reversed if they are right-handed."""
    flip = np.eye(4)
    if np.linalg.det(volume.affine) > 0:
        flip[0] = -1, 0, 0, volume.shape[0] - 1
    return np.diag([*voxel_sizes(volume.affine), 1]) @ flip @ np.linalg.inv(volume.affine)
