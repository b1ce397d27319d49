"""Who does the classical steps: our own code, or MRtrix3's programs."""

from typing import Protocol

import numpy as np
from nibabel.affines import apply_affine

from neurosphere.fod.csd.deconvolve import msmt_csd, ss3t_csd
from neurosphere.fod.csd.normalise import bias_field
from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers


class Engine(Protocol):
    #: A sentence for the methods text, or nothing.
    credit: str

    def responses(self, scan: Scan, mask: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        """Estimate the three responses, and give any warnings."""

    def deconvolve(
        self,
        scan: Scan,
        mask: np.ndarray,
        responses: Responses,
        workers: Workers,
        directions: np.ndarray | None = None,
    ) -> Tissues:
        """SS3T-CSD on one shell, and MSMT-CSD on several."""

    def bias(self, tissues: Tissues, mask: np.ndarray, affine: np.ndarray, workers: Workers) -> np.ndarray:
        """The field (voxels,) that multi-tissue normalisation divides by."""


class Builtin:
    credit = ""

    def responses(self, scan: Scan, mask: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        from neurosphere.fod.csd.dhollander import estimate_responses

        return estimate_responses(scan, mask, workers=workers)

    def deconvolve(
        self,
        scan: Scan,
        mask: np.ndarray,
        responses: Responses,
        workers: Workers,
        directions: np.ndarray | None = None,
    ) -> Tissues:
        solve = ss3t_csd if len(scan.gradients.shells) == 2 else msmt_csd
        return solve(scan.data[mask], scan.gradients, responses, directions=directions, workers=workers)

    def bias(self, tissues: Tissues, mask: np.ndarray, affine: np.ndarray, workers: Workers) -> np.ndarray:
        return bias_field(tissues.amounts, apply_affine(affine, np.argwhere(mask)))


BUILTIN = Builtin()


def choose_engine(name: str) -> Engine:
    if name == "builtin":
        return BUILTIN
    from neurosphere.fod.csd.mrtrix_engine import MrtrixEngine

    return MrtrixEngine()
