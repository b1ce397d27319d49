"""From a single-shell scan, or its LAR-FOD, to the predicted FOD."""

from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import DEFAULT_METHOD, Deconvolution, Method, deconvolve_scan
from neurosphere.fod.networks.inference import predict_voxels
from neurosphere.fod.networks.store import TrainedModel
from neurosphere.fod.quality.gradient_check import check_frame
from neurosphere.fod.voxels import Voxels
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers

FEWEST_DIRECTIONS = 8  # six fit a tensor exactly, and leave nothing to tell the noise from


@dataclass(frozen=True, eq=False)
class Prediction:
    """``tissues`` and their FOD's expected ACC, in the rows of ``voxels``; ``scan`` is `describe_scan`'s.

    ``deconvolution`` is what it started from, unless that was a FOD image.
    """

    voxels: Voxels
    tissues: Tissues
    confidence: np.ndarray
    scan: dict[str, float]
    warnings: tuple[str, ...]
    deconvolution: Deconvolution | None = None

    @property
    def fod(self) -> np.ndarray:
        return self.tissues.wm

    @property
    def mask(self) -> np.ndarray:
        return self.voxels.index[1:-1, 1:-1, 1:-1] >= 0


def check_directions(gradients: Gradients, name: str) -> None:
    if (count := gradients.count_directions(gradients.shells[1])) < FEWEST_DIRECTIONS:
        raise ValueError(f"{name} has too few directions ({count}); at least {FEWEST_DIRECTIONS} are needed.")


def predict_scan(
    scan: Scan, model: TrainedModel, workers: Workers, method: Method = DEFAULT_METHOD
) -> Prediction:
    """Deconvolve a single-shell ``scan``, and run the network on the result."""
    check_directions(scan.gradients, scan.name)
    start = deconvolve_scan(scan, method, workers)
    prediction = enhance(start.voxels(), model, workers)
    return replace(prediction, warnings=(*start.warnings, *prediction.warnings), deconvolution=start)


def enhance(voxels: Voxels, model: TrainedModel, workers: Workers) -> Prediction:
    """Run the network on deconvolved voxels. The result stays in the frame of their LAR-FODs."""
    warnings, seen = [], voxels
    if misfit := check_frame(voxels):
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
    fibreless = tissues.density <= 0
    tissues.wm[fibreless], confidence[fibreless] = 0, 0
    return Prediction(voxels, tissues, confidence, scan, (*warnings, *model.coverage.warnings(scan)))
