"""The one way from a scan to its three-tissue fit: mask, quality, responses, deconvolution, bias field."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurosphere.fod.csd.engines import BUILTIN, Engine
from neurosphere.fod.csd.responses import Responses, intensity_scale
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.preprocess.findings import Findings
from neurosphere.fod.preprocess.fits import fit_warnings, response_warnings
from neurosphere.fod.preprocess.inspection import Inspection, inspect_scan
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.voxels import MaskedScan, Measurements, Voxels
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

ResponseScaling = Literal["auto", "none"]
Quality = Literal["repair", "report", "skip"]


@dataclass(frozen=True, eq=False)
class Method:
    """Given ``responses`` replace the scan's own; ``response_scaling="auto"`` brings them to its intensity.

    ``directions`` are those on which the FOD is kept non-negative. ``quality`` says whether damage is
    repaired, only reported, or not looked for.
    """

    engine: Engine = BUILTIN
    responses: Responses | None = None
    normalise: bool = False
    response_scaling: ResponseScaling = "auto"
    directions: np.ndarray | None = None
    quality: Quality = "repair"


DEFAULT_METHOD = Method()


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """``tissues`` in the rows of ``mask``, in units of ``responses``, and not yet divided by ``bias``.

    ``scan`` is as it was given, and ``inspection`` holds what was fitted of it. ``response_scale`` is the
    factor that given responses were multiplied by.
    """

    scan: Scan
    inspection: Inspection
    tissues: Tissues
    responses: Responses
    response_scale: float
    bias: np.ndarray | None
    warnings: tuple[str, ...]

    @property
    def mask(self) -> np.ndarray:
        return self.inspection.scan.mask

    @property
    def findings(self) -> Findings:
        return self.inspection.findings

    @property
    def algorithm(self) -> str:
        return "ss3t" if len(self.responses.wm) == 2 else "msmt"

    @property
    def shells(self) -> list[int]:
        """The b-values that were fitted, beside b=0."""
        return [round(shell.bval) for shell in self.scan.gradients.shells[1:]]

    def voxels(self) -> Voxels:
        fitted = self.inspection.scan
        measured = Measurements(fitted.signals, fitted.gradients, self.responses)
        if not 1e-9 < (unit := float(self.responses.wm[0, 0])) < 1e9:  # the networks square it in float32
            measured = Measurements(fitted.signals / unit, fitted.gradients, self.responses.scaled(1 / unit))
        return Voxels.in_mask(self.mask, self.scan.affine[:3, :3], self.tissues, measured)


def mask_of(scan: Scan) -> np.ndarray:
    """The scan's mask, or else the brain that is found in it."""
    return brain_mask(scan) if scan.mask is None else scan.mask


def inspected(scan: Scan, quality: Quality = "repair") -> Inspection:
    mask = mask_of(scan)
    if quality == "skip":
        return Inspection(MaskedScan.of(scan, mask), mask, mask, Findings(scan.file_volumes), [])
    return inspect_scan(scan, mask, repair=quality == "repair")


def deconvolve_scan(
    scan: Scan, method: Method = DEFAULT_METHOD, workers: Workers = ALL_CORES
) -> Deconvolution:
    """SS3T-CSD on one shell, and MSMT-CSD on several."""
    inspection, engine, scale = inspected(scan, method.quality), method.engine, 1.0
    fitted, brain = inspection.scan, inspection.brain
    if (responses := method.responses) is None:
        responses, warnings = engine.responses(fitted, brain, workers)
    else:
        warnings = response_warnings(responses)
        if method.response_scaling == "auto":
            scale = intensity_scale(fitted.signals[fitted.sampled_rows(brain)], fitted.gradients, responses)
            responses = responses.scaled(scale)
    tissues = engine.deconvolve(fitted, responses, workers, method.directions)
    np.nan_to_num(tissues.coefficients, copy=False, posinf=0, neginf=0)
    if method.quality != "skip":
        warnings += fit_warnings(fitted, brain, tissues, responses, given=method.responses is not None)
    bias = engine.bias(tissues, fitted, inspection.bias_region, workers) if method.normalise else None
    notes = (*scan.warnings, *inspection.warnings, *warnings)
    return Deconvolution(scan, inspection, tissues, responses, scale, bias, notes)
