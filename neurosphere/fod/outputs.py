"""The names of what the commands write, and the images of a three-tissue fit."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from neurosphere.fod.csd import Tissues
from neurosphere.fod.normalise import bias_field
from neurosphere.fod.responses import RESPONSE_FILES
from neurosphere.fod.voxels import on_grid
from neurosphere.io.images import write_image

TISSUE_FILES = ("wmfod.nii.gz", "gm.nii.gz", "csf.nii.gz", "mask.nii.gz")
FROM_FOD_FILES = (
    "wmfod.nii.gz",
    "lar_wmfod.nii.gz",
    "confidence.nii.gz",
    "mask.nii.gz",
    "wmfod.json",
    "report.html",
)
PREDICTION_FILES = (*FROM_FOD_FILES, *RESPONSE_FILES)


def write_tissues(
    folder: Path, tissues: Tissues, mask: np.ndarray, affine: np.ndarray, *, normalise: bool
) -> None:
    if normalise:
        field = bias_field(tissues.amounts, apply_affine(affine, np.argwhere(mask)))
        tissues = Tissues(tissues.coefficients / field[:, None])
    for name, rows in zip(TISSUE_FILES, (tissues.wm, tissues.gm, tissues.csf, mask[mask]), strict=True):
        write_image(folder / name, on_grid(rows, mask), affine)
