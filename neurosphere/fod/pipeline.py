"""From a scan, or its LAR-FOD, to the tissues: preprocess, CSD, network, normalise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.csd.engines import choose_engine
from neurosphere.fod.csd.normalise import shows_bias
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve, fit_tissues
from neurosphere.fod.images import FodImage, preprocess_fod
from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.preprocess.sampling import check_shells, choose_shells
from neurosphere.fod.preprocess.stage import PreprocessedScan, preprocess
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS, Voxels, is_image
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS, Scan
from neurosphere.parallel import ALL_CORES, Workers

if TYPE_CHECKING:  # so that CSD alone needs no torch
    from neurosphere.fod.networks.store import TrainedFodModel

_MOST_TISSUE = 20  # times what was fitted in the voxel and in a typical one
_FEWEST_FOR_NOISE = 8  # directions; six fit a tensor exactly


@dataclass(frozen=True, eq=False)
class Prediction:
    """``tissues`` and their FOD's expected ACC, in the rows of ``voxels``; ``scan`` is `describe_scan`'s."""

    model: "TrainedFodModel"
    voxels: Voxels
    tissues: Tissues
    confidence: np.ndarray
    scan: dict[str, float]
    warnings: tuple[str, ...]

    @property
    def fod(self) -> np.ndarray:
        return self.tissues.wm

    @property
    def mean_confidence(self) -> float:
        return float(np.average(self.confidence, weights=self.tissues.density + 1e-12))


@dataclass(frozen=True, eq=False)
class FodResult:
    """Rows in the order of ``array[mask]``. ``tissues`` are divided by any ``bias``, and ``start`` is not.

    ``start`` is the FOD image, or the tissues of ``fit``, which a FOD image lacks. Without a model there is
    no ``prediction`` or ``confidence``. The ``prediction`` of an upsampled scan is of its acquired voxels.
    """

    options: FodOptions
    workers: Workers
    affine: np.ndarray
    mask: np.ndarray
    tissues: Tissues
    start: Tissues
    fit: Deconvolution | None
    prediction: Prediction | None
    confidence: np.ndarray | None
    bias: np.ndarray | None
    warnings: list[str]

    @property
    def fod(self) -> np.ndarray:
        return self.tissues.wm

    @cached_property
    def lar(self) -> Tissues:
        """SS3T-CSD or MSMT-CSD, divided by any ``bias``. It is solved now, if the model did not need it."""
        fit, tissues = self.fit, self.start
        if fit and not fit.exact:
            tissues = fit_tissues(fit.source.masked, fit.responses, self.options, self.workers)
        return tissues if self.bias is None else tissues / self.bias

    @cached_property
    def peaks(self) -> np.ndarray:
        """(voxels, 9): three axes, each as long as its amplitude."""
        axes, amplitudes = find_peaks(self.fod, threshold=0)
        return (axes * amplitudes[..., None]).reshape(len(axes), -1).astype(np.float32)


def run(
    source: Scan | PreprocessedScan | FodImage,
    options: FodOptions = DEFAULTS,
    model: "TrainedFodModel | None" = None,
    workers: Workers = ALL_CORES,
) -> FodResult:
    """Pass a scan, whose shells are chosen, through every stage. Without a ``model`` the result is CSD's."""
    if isinstance(source, Scan):
        source = preprocess(source, options, workers)
    if isinstance(source, FodImage):
        start: Deconvolution | FodImage = preprocess_fod(source)
        fit, affine = None, source.affine
    elif model and source.acquired:
        return _on_given_grid(run(source.acquired, options, model, workers), source)
    else:
        start = fit = deconvolve(source, options, workers, exact=model is None or model.reads_csd)
        affine = source.scan.affine
    tissues, prediction, confidence, warnings = start.tissues, None, None, [*start.warnings]
    if model:
        voxels = start.voxels() if is_image(start.mask) else start.voxels().isolated()
        prediction = enhance(voxels, model, workers)
        if fit:
            lower = fit.source.findings.lower_confidence(prediction.confidence)
            prediction = replace(prediction, confidence=lower)
        tissues, confidence = prediction.tissues, prediction.confidence
        warnings += prediction.warnings
    bias, normalise = None, options.normalise
    if fit and (shows_bias(fit.source.bias_region, affine) if normalise is None else normalise):
        # Beside a FOD that is predicted alone, the fitted GM and CSF sum to nothing in particular.
        whole = tissues if model and model.predicts_tissues else start.tissues
        bias = choose_engine(options.engine).bias(whole, fit.source.masked, fit.source.bias_region, workers)
        tissues = tissues / bias
    return FodResult(
        options,
        workers,
        affine,
        start.mask,
        tissues,
        start.tissues,
        fit,
        prediction,
        confidence,
        bias,
        warnings,
    )


def _on_given_grid(result: FodResult, source: PreprocessedScan) -> FodResult:
    """Interpolate the prediction of ``source.acquired``. `FodResult.lar` will fit the given values."""
    grid, fit, masks = source.grid, result.fit, (result.mask, source.masked.mask)
    assert grid and fit and result.confidence is not None
    tissues = Tissues(grid.enlarge_rows(result.tissues.coefficients, masks))
    confidence, fibreless = grid.enlarge_rows(result.confidence, masks, "linear"), tissues.density <= 0
    tissues.wm[fibreless], confidence[fibreless] = 0, 0
    for amount in tissues.gm, tissues.csf:
        amount.clip(0, out=amount)
    rough = Tissues(grid.enlarge_rows(result.start.coefficients, masks, "linear"))
    return replace(
        result,
        affine=source.scan.affine,
        mask=source.masked.mask,
        tissues=tissues,
        start=rough,
        fit=replace(
            fit, source=source, tissues=rough, warnings=(*source.warnings, *fit.warnings), exact=False
        ),
        confidence=confidence.clip(0, 1),
        bias=None if result.bias is None else grid.enlarge_rows(result.bias, masks, "linear"),
        warnings=[*source.warnings, *result.warnings],
    )


def shells_for(scan: Scan, bvals: list[float] | None, model: "TrainedFodModel | None") -> Scan:
    """The shells at ``bvals``; by default all, or the only one for a model that reads no more."""
    if model is None:
        return choose_shells(scan, bvals)
    return shells_for_network(scan, bvals, any_protocol=model.any_protocol)


def shells_for_network(scan: Scan, bvals: list[float] | None, *, any_protocol: bool) -> Scan:
    """As `shells_for`, before the model is loaded."""
    if not bvals:
        check_shells(scan.gradients, scan.name)
    scan = choose_shells(scan, bvals, several=any_protocol)
    count = sum(map(scan.gradients.count_directions, scan.gradients.shells[1:]))
    if count < (fewest := MIN_DIRECTIONS if any_protocol else _FEWEST_FOR_NOISE):
        raise ValueError(f"{scan.name} has too few directions ({count}); at least {fewest} are needed.")
    if count >= _FEWEST_FOR_NOISE:
        return scan
    warning = (
        f"Only {count} directions were measured. They determine a tensor and no more, so every crossing is "
        "inferred from the neighbouring voxels, and hardly any damage can be detected."
    )
    return replace(scan, warnings=(*scan.warnings, warning))


def enhance(voxels: Voxels, model: "TrainedFodModel", workers: Workers) -> Prediction:
    """Run the network on deconvolved voxels. The result stays in the frame of their LAR-FODs."""

    empty = ~voxels.lar.coefficients.any(axis=1) & (voxels.measurements is not None)
    seen = replace(voxels, index=np.where(empty[voxels.index], -1, voxels.index)) if empty.any() else voxels

    tissues = Tissues(np.zeros_like(voxels.lar.coefficients, np.float32))
    confidence = np.zeros(len(voxels), np.float32)
    found, confidence[~empty], scan = model.predict(seen, np.flatnonzero(~empty), workers)
    tissues.coefficients[~empty] = found.coefficients
    fitted = voxels.lar.total
    absurd = ~(np.abs(tissues.coefficients).max(axis=1) <= _MOST_TISSUE * (fitted + np.quantile(fitted, 0.9)))
    tissues.coefficients[absurd | ~np.isfinite(confidence)] = 0
    fibreless = tissues.density <= 0
    tissues.wm[fibreless], confidence[fibreless] = 0, 0
    known = {name: scan[name] for name in scan if name != "snr" or len(voxels) >= FEWEST_FOR_STATISTICS}
    return Prediction(model, voxels, tissues, confidence, scan, tuple(model.coverage.warnings(known)))
