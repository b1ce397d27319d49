"""The classical stage: responses, and the three-tissue fit."""

from dataclasses import dataclass

import numpy as np

from neurosphere.fod.csd.checks import fit_warnings, response_warnings
from neurosphere.fod.csd.engines import Builtin, choose_engine
from neurosphere.fod.csd.linear import quick_csd
from neurosphere.fod.csd.responses import Responses, intensity_scale
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.preprocess.stage import PreprocessedScan, preprocess
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS, MaskedScan, Measurements, Voxels, on_grid
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """``tissues`` in the rows of ``mask``, in units of ``responses``.

    ``response_scale`` is the factor that given responses were multiplied by. Unless the fit is ``exact``,
    it is `quick_csd`'s, or was interpolated.
    """

    source: PreprocessedScan
    tissues: Tissues
    responses: Responses
    response_scale: float
    warnings: tuple[str, ...]
    exact: bool = True

    @property
    def scan(self) -> Scan:
        return self.source.scan

    @property
    def mask(self) -> np.ndarray:
        return self.source.masked.mask

    @property
    def algorithm(self) -> str:
        return "ss3t" if len(self.responses.wm) == 2 else "msmt"

    def voxels(self) -> Voxels:
        fitted = self.source.masked
        measured = Measurements(fitted.signals, fitted.gradients, self.responses)
        if not 1e-9 < (unit := float(self.responses.wm[0, 0])) < 1e9:  # the networks square it in float32
            measured = Measurements(fitted.signals / unit, fitted.gradients, self.responses.scaled(1 / unit))
        axes, error = self.scan.affine[:3, :3], self.source.findings.table_error
        return Voxels.in_mask(self.mask, error.seen_axes(axes) if error else axes, self.tissues, measured)


def deconvolve_scan(
    scan: Scan, options: FodOptions = DEFAULTS, workers: Workers = ALL_CORES
) -> Deconvolution:
    """`preprocess`, and then SS3T-CSD on one shell or MSMT-CSD on several."""
    return deconvolve(preprocess(scan, options, workers), options, workers)


def deconvolve(
    source: PreprocessedScan, options: FodOptions, workers: Workers, *, exact: bool = True
) -> Deconvolution:
    """Estimate or scale the responses, and fit the three tissues."""
    engine, scale = choose_engine(options.engine), 1.0
    fitted, brain = source.masked, source.brain
    if (responses := options.responses) is None:
        responses, warnings = engine.responses(fitted, brain, workers)
    else:
        warnings = response_warnings(responses)
        if options.response_scaling == "auto":
            scale = intensity_scale(fitted.signals[fitted.sampled_rows(brain)], fitted.gradients, responses)
            responses = responses.scaled(scale)
    tissues = fit_tissues(fitted, responses, options, workers, exact=exact)
    if options.preprocess:
        checked = (fitted, tissues) if exact else _solve_sample(fitted, brain, responses, workers)
        warnings += fit_warnings(
            checked[0], brain, checked[1], responses, given=options.responses is not None
        )
    return Deconvolution(source, tissues, responses, scale, (*source.warnings, *warnings), exact)


def _solve_sample(
    scan: MaskedScan, brain: np.ndarray, responses: Responses, workers: Workers
) -> tuple[MaskedScan, Tissues]:
    """The quick fit misses the means of high shells, so it cannot tell whether the responses suit a scan."""
    rows, chosen = scan.sampled_rows(brain), np.zeros(len(scan.signals), dtype=bool)
    chosen[rows[:: max(len(rows) // (2 * FEWEST_FOR_STATISTICS), 1)]] = True
    sample = scan.within(on_grid(chosen, scan.mask))
    return sample, Builtin().deconvolve(sample, responses, Workers(workers.threads))


def fit_tissues(
    scan: MaskedScan, responses: Responses, options: FodOptions, workers: Workers, *, exact: bool = True
) -> Tissues:
    """By the options' engine, or unless ``exact`` by `quick_csd`."""
    if exact:
        tissues = choose_engine(options.engine).deconvolve(scan, responses, workers, options.directions)
    else:
        tissues = quick_csd(scan.signals, scan.gradients, responses, workers=workers)
    np.nan_to_num(tissues.coefficients, copy=False, posinf=0, neginf=0)
    return tissues
