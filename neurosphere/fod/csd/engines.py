"""Who does the classical steps: our own code, or MRtrix3's programs."""

from typing import Protocol

import numpy as np
from nibabel.affines import apply_affine

from neurosphere.fod.csd.deconvolve import msmt_csd, ss3t_csd
from neurosphere.fod.csd.dhollander import eroded_mask, responses_of
from neurosphere.fod.csd.normalise import bias_field
from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import MaskedScan
from neurosphere.parallel import Workers


class Engine(Protocol):
    """``brain`` (X, Y, Z) is the part of the scan's mask that estimates come from."""

    def responses(self, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        """Estimate the three responses, and give any warnings."""

    def deconvolve(
        self, scan: MaskedScan, responses: Responses, workers: Workers, directions: np.ndarray | None = None
    ) -> Tissues:
        """SS3T-CSD on one shell, and MSMT-CSD on several."""

    def bias(self, tissues: Tissues, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> np.ndarray:
        """The field (voxels,) that multi-tissue normalisation divides by."""


class Builtin:
    def responses(self, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        return responses_of(scan.within(eroded_mask(brain)), workers)

    def deconvolve(
        self, scan: MaskedScan, responses: Responses, workers: Workers, directions: np.ndarray | None = None
    ) -> Tissues:
        solve = ss3t_csd if len(scan.gradients.shells) == 2 else msmt_csd
        return solve(scan.signals, scan.gradients, responses, directions=directions, workers=workers)

    def bias(self, tissues: Tissues, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> np.ndarray:
        # An animal's brain is treated as a scale model.
        scale = max(1.0, 1.5 / float(np.median(np.linalg.norm(scan.affine[:3, :3], axis=0))))
        positions = scale * apply_affine(scan.affine, np.argwhere(scan.mask))
        return bias_field(tissues.amounts, positions, brain[scan.mask])


def choose_engine(name: str) -> Engine:
    if name == "builtin":
        return Builtin()
    from neurosphere.fod.csd.mrtrix_engine import MrtrixEngine

    return MrtrixEngine()
