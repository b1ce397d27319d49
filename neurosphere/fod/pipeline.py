"""From a scan, or its LAR-FOD, to the predicted tissues."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import DEFAULT_METHOD, Deconvolution, Method, deconvolve_scan
from neurosphere.fod.networks.inference import predict_voxels
from neurosphere.fod.networks.store import FEWEST_DIRECTIONS, TrainedModel
from neurosphere.fod.preprocess.gradient_check import check_frame
from neurosphere.fod.preprocess.sampling import check_shells, choose_shells, voxel_warnings
from neurosphere.fod.voxels import Voxels
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS, Scan
from neurosphere.parallel import Workers

_MOST_TISSUE = 20  # times what was fitted in the voxel and in a typical one


@dataclass(frozen=True, eq=False)
class Prediction:
    """``tissues`` and their FOD's expected ACC, in the rows of ``voxels``; ``scan`` is `describe_scan`'s.

    ``deconvolution`` is what it started from, unless that was a FOD image. ``bias`` is the field that
    normalisation would divide by, if it was asked for.
    """

    voxels: Voxels
    tissues: Tissues
    confidence: np.ndarray
    scan: dict[str, float]
    warnings: tuple[str, ...]
    deconvolution: Deconvolution | None = None
    bias: np.ndarray | None = None

    @property
    def fod(self) -> np.ndarray:
        return self.tissues.wm

    @property
    def mask(self) -> np.ndarray:
        return self.voxels.index[1:-1, 1:-1, 1:-1] >= 0


def shells_for(scan: Scan, model: TrainedModel, bvals: Sequence[float] | None = None) -> Scan:
    """The shells at ``bvals``; by default all, or the only one for a model that reads no more."""
    if not bvals:
        check_shells(scan.gradients, scan.name)
    return choose_shells(scan, bvals, several=model.any_protocol)


def check_directions(gradients: Gradients, model: TrainedModel, name: str) -> list[str]:
    """Refuse too few distinct directions for ``model``, and warn of barely enough."""
    count = sum(map(gradients.count_directions, gradients.shells[1:]))
    if count < (fewest := MIN_DIRECTIONS if model.any_protocol else FEWEST_DIRECTIONS):
        raise ValueError(f"{name} has too few directions ({count}); at least {fewest} are needed.")
    if count >= FEWEST_DIRECTIONS:
        return []
    return [
        f"Only {count} directions were measured. They determine a tensor and no more, so every crossing is "
        "inferred from the neighbouring voxels, and hardly any damage can be detected."
    ]


def predict_scan(
    scan: Scan, model: TrainedModel, workers: Workers, method: Method = DEFAULT_METHOD
) -> Prediction:
    """Deconvolve ``scan``, and run the network on the result."""
    few = check_directions(scan.gradients, model, scan.name)
    start = deconvolve_scan(scan, replace(method, normalise=False), workers)
    prediction = predict_from(start, start.voxels(), model, workers)
    bias = None
    if method.normalise:
        tissues = tissues_to_normalise(prediction, model)
        bias = method.engine.bias(tissues, start.inspection.scan, start.inspection.bias_region, workers)
    return replace(prediction, warnings=(*start.warnings, *few, *prediction.warnings), bias=bias)


def tissues_to_normalise(prediction: Prediction, model: TrainedModel) -> Tissues:
    """A model that predicts the FOD alone leaves GM and CSF to complete the fitted one."""
    return prediction.tissues if model.any_protocol else prediction.voxels.lar


def predict_from(
    start: Deconvolution,
    voxels: Voxels,
    model: TrainedModel,
    workers: Workers,
    tables: Mapping[str, np.ndarray] | None = None,
) -> Prediction:
    """`enhance` the ``voxels`` of ``start``, with less confidence where the scan was damaged."""
    prediction = enhance(voxels, model, workers, tables, check=start.findings.consistent)
    return replace(prediction, confidence=start.findings.lowered(prediction.confidence), deconvolution=start)


def enhance(
    voxels: Voxels,
    model: TrainedModel,
    workers: Workers,
    tables: Mapping[str, np.ndarray] | None = None,
    *,
    check: bool = True,
) -> Prediction:
    """Run the network on deconvolved voxels. The result stays in the frame of their LAR-FODs.

    With ``check``, that frame is checked, and ``tables`` are as for `check_frame`.
    """
    # A scan's voxels have been judged already.
    warnings, seen = [] if voxels.measurements else voxel_warnings(voxels.axes), voxels
    if check and (misfit := check_frame(voxels, tables)):
        source = "gradient table" if voxels.measurements else "gradient table behind these FODs"
        warnings.append(
            f"The {source} may be wrong: fibres continue better from voxel to voxel if {misfit.advice}. "
            "It was used as given, so the FODs may point the wrong way."
        )
        # Neighbours are looked for where the fibres really lead, so the result rotates with the table.
        seen = replace(seen, axes=misfit.rotation.T @ voxels.axes)
    empty = np.zeros(len(voxels), dtype=bool)
    if voxels.measurements:
        empty[:] = ~voxels.lar.coefficients.any(axis=1)
    if empty.any():
        seen = replace(seen, index=np.where(empty[voxels.index], -1, voxels.index))

    tissues = Tissues(np.zeros_like(voxels.lar.coefficients, np.float32))
    confidence = np.zeros(len(voxels), np.float32)
    found, confidence[~empty], scan = predict_voxels(model, seen, np.flatnonzero(~empty), workers)
    tissues.coefficients[~empty] = found.coefficients
    fitted = voxels.lar.total
    absurd = ~(np.abs(tissues.coefficients).max(axis=1) <= _MOST_TISSUE * (fitted + np.quantile(fitted, 0.9)))
    tissues.coefficients[absurd | ~np.isfinite(confidence)] = 0
    fibreless = tissues.density <= 0
    tissues.wm[fibreless], confidence[fibreless] = 0, 0
    return Prediction(voxels, tissues, confidence, scan, (*warnings, *model.coverage.warnings(scan)))
