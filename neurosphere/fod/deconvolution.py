"""The one way from a scan to its three-tissue fit: mask, responses, deconvolution and bias field."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurosphere.fod.csd.engines import BUILTIN, Engine
from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import Measurements, Voxels
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

ResponseScaling = Literal["auto", "none"]


@dataclass(frozen=True, eq=False)
class Method:
    """Given ``responses`` replace the scan's own; ``response_scaling="auto"`` brings them to its intensity.

    ``directions`` are those on which the FOD is kept non-negative.
    """

    engine: Engine = BUILTIN
    responses: Responses | None = None
    normalise: bool = False
    response_scaling: ResponseScaling = "auto"
    directions: np.ndarray | None = None


DEFAULT_METHOD = Method()


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """``tissues`` in the rows of ``mask``, in units of ``responses``, and not yet divided by ``bias``.

    ``response_scale`` is the factor that given responses were multiplied by. ``own_responses`` are the scan's
    own, if they had to be estimated.
    """

    scan: Scan
    mask: np.ndarray
    tissues: Tissues
    responses: Responses
    response_scale: float
    own_responses: Responses | None
    bias: np.ndarray | None
    warnings: tuple[str, ...]

    def voxels(self) -> Voxels:
        measured = Measurements(self.scan.data[self.mask], self.scan.gradients, self.responses)
        return Voxels.in_mask(self.mask, self.scan.affine[:3, :3], self.tissues, measured)


def mask_of(scan: Scan) -> np.ndarray:
    """The scan's mask, or else the brain that is found in it."""
    if scan.mask is not None:
        return scan.mask
    from neurosphere.fod.quality.masking import brain_mask  # scipy.ndimage is slow to import

    return brain_mask(scan)


def deconvolve_scan(
    scan: Scan, method: Method = DEFAULT_METHOD, workers: Workers = ALL_CORES
) -> Deconvolution:
    """SS3T-CSD on one shell, and MSMT-CSD on several."""
    mask, engine, responses = mask_of(scan), method.engine, method.responses
    own, scale, warnings = None, 1.0, list[str]()
    if responses is None or method.response_scaling == "auto":
        own, warnings = engine.responses(scan, mask, workers)
        scale = 1.0 if responses is None else float(own.wm[0, 0] / responses.wm[0, 0])
        responses = (responses or own).scaled(scale)
    tissues = engine.deconvolve(scan, mask, responses, workers, method.directions)
    bias = engine.bias(tissues, mask, scan.affine, workers) if method.normalise else None
    return Deconvolution(scan, mask, tissues, responses, scale, own, bias, (*scan.warnings, *warnings))
