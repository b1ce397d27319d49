"""From a single-shell scan, or its LAR-FOD, to the predicted FOD."""

from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.csd.deconvolve import Tissues
from neurosphere.fod.csd.engines import BUILTIN, Engine
from neurosphere.fod.csd.responses import N_COEFFS, Responses
from neurosphere.fod.networks.coverage import describe_scan
from neurosphere.fod.networks.features import Features
from neurosphere.fod.networks.store import TrainedModel, run_network
from neurosphere.fod.quality.gradient_check import check_frame
from neurosphere.fod.quality.masking import brain_mask
from neurosphere.fod.training.preparation import deconvolved_voxels
from neurosphere.fod.voxels import Voxels
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers

FEWEST_DIRECTIONS = 8  # six fit a tensor exactly, and leave nothing to tell the noise from


@dataclass(frozen=True, eq=False)
class Method:
    """``responses`` replace the scan's own in shape, but take on their brightness, as the network expects."""

    engine: Engine = BUILTIN
    responses: Responses | None = None
    normalise: bool = False


_USUAL = Method()


@dataclass(frozen=True, eq=False)
class Prediction:
    """``fod`` (voxels, 45) and its expected ACC, in the rows of ``voxels``; ``scan`` is `describe_scan`'s.

    ``bias`` (voxels,) is the field that normalisation found, not yet divided out.
    """

    voxels: Voxels
    fod: np.ndarray
    confidence: np.ndarray
    scan: dict[str, float]
    warnings: tuple[str, ...]
    own_responses: Responses | None = None
    bias: np.ndarray | None = None

    @property
    def mask(self) -> np.ndarray:
        return self.voxels.index[1:-1, 1:-1, 1:-1] >= 0


def check_directions(scan: Scan) -> None:
    if (count := scan.gradients.count_directions(scan.gradients.shells[1])) < FEWEST_DIRECTIONS:
        raise ValueError(
            f"{scan.name} has too few directions ({count}); at least {FEWEST_DIRECTIONS} are needed."
        )


def predict_scan(scan: Scan, model: TrainedModel, workers: Workers, method: Method = _USUAL) -> Prediction:
    """Predict inside the mask of a single-shell ``scan``, or else inside the brain that is found in it."""
    check_directions(scan)
    mask, engine = brain_mask(scan) if scan.mask is None else scan.mask, method.engine
    own, warnings = engine.responses(scan, mask, workers)
    responses = method.responses.as_bright_as(own) if method.responses else own
    voxels = deconvolved_voxels(scan, mask, responses, engine, workers)
    prediction = enhance(voxels, model, workers)
    return replace(
        prediction,
        warnings=(*scan.warnings, *warnings, *prediction.warnings),
        own_responses=own,
        bias=engine.bias(Tissues(voxels.lar), mask, scan.affine, workers) if method.normalise else None,
    )


def enhance(voxels: Voxels, model: TrainedModel, workers: Workers) -> Prediction:
    """Run the network on deconvolved voxels. The result stays in the frame of their LAR-FODs."""
    warnings, seen = [], voxels
    if misfit := check_frame(voxels):
        source = "gradient table" if voxels.measurements else "gradient table behind these FODs"
        warnings.append(
            f"The {source} may be wrong: fibres continue better from voxel to voxel if {misfit.advice}. "
            "It was used as given, so the FODs may point the wrong way."
        )
        # Neighbours are looked for where the fibres really lead, so the result turns with the table.
        seen = replace(seen, axes=misfit.turn.T @ voxels.axes)
    empty = np.zeros(len(voxels), dtype=bool)
    if voxels.measurements:
        empty[:] = ~voxels.lar.any(axis=1)
    if empty.any():
        seen = replace(seen, index=np.where(empty[voxels.index], -1, voxels.index))

    features = Features(seen, signal=model.network.signal, steps=model.network.steps)
    fod, confidence = np.zeros((len(voxels), N_COEFFS), np.float32), np.zeros(len(voxels), np.float32)
    fod[~empty], confidence[~empty] = run_network(model.network, features, np.flatnonzero(~empty), workers)
    fibreless = fod[:, 0] <= 0
    fod[fibreless], confidence[fibreless] = 0, 0
    scan = describe_scan(features)
    return Prediction(voxels, fod, confidence, scan, (*warnings, *model.coverage.warnings(scan)))
