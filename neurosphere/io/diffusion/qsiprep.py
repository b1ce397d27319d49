"""Telling QSIPrep's .bvec files, which follow the voxel axes without FSL's reversal of the first."""

import re
from typing import Literal

import numpy as np

from neurosphere.errors import Advice
from neurosphere.io.bids import dataset_root, generators
from neurosphere.io.volumes.storage import StoredImage

BvecRule = Literal["auto", "fsl", "qsiprep"]

_ITS_NAME = re.compile(r"_space-(ACPC|T1w)_desc-preproc_dwi\.")


def follows_qsiprep(image: StoredImage, rule: BvecRule) -> tuple[bool, list[str]]:
    """Whether the .bvec of ``image`` does, and a warning if that is a guess."""
    if rule not in ("auto", "fsl", "qsiprep"):
        raise ValueError(f"expected bvec_rule as 'auto', 'fsl' or 'qsiprep', got {rule!r}")
    axes = image.affine[:3, :3]
    if rule != "auto" or np.linalg.det(axes) < 0:  # in a left-handed image the rules agree
        return rule == "qsiprep", []
    if (root := dataset_root(image.path)) and (names := generators(root)):
        return any("qsiprep" in name for name in names), []
    if _ITS_NAME.search(image.path.name) and (np.sign(np.diag(axes)) == [-1, -1, 1]).all():
        warning = (
            f"{image.path.name} is named and stored as QSIPrep's scans are, so its .bvec was read by "
            "QSIPrep's rule. If another program wrote it, choose FSL's rule, or every fibre is mirrored."
        )
        return True, [Advice(warning, "bvec_rule")]
    return False, []
