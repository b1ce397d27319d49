"""Running a network over a scan's voxels."""

from collections.abc import Sequence

import numpy as np
import torch

from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.baselines import PatchNetwork
from neurosphere.fod.networks.coverage import describe_scan
from neurosphere.fod.networks.features import FOD_UNIT, Features, Inputs
from neurosphere.fod.networks.store import Network, TrainedModel
from neurosphere.fod.voxels import Voxels
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.training.devices import one_thread

# Small enough for a CPU's cache, and no power of two, whose strides make cache lines collide.
_CHUNK = {"cpu": 360, "cuda": 8000}


def predict_voxels(
    model: TrainedModel, voxels: Voxels, rows: np.ndarray | None = None, workers: Workers = ALL_CORES
) -> tuple[Tissues, np.ndarray, dict[str, float]]:
    """Give the tissues and the expected ACC of ``rows`` or of all, and `describe_scan`'s figures."""
    features = Features(voxels, signal=model.network.signal, steps=model.network.steps)
    fods, confidence = run_network(model.network, features, rows, workers, fade=model.fade)
    start = voxels.lar[slice(None) if rows is None else rows]
    return Tissues.of(fods, start.gm, start.csf), confidence, describe_scan(features)


def stack_inputs(inputs: Sequence[Inputs]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.stack(field)) for field in zip(*inputs, strict=True)]


def run_network(
    network: Network,
    features: Features,
    rows: np.ndarray | None = None,
    workers: Workers = ALL_CORES,
    *,
    fade: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the FODs (voxels, 45) and their expected ACC (voxels,), for ``rows`` or for all."""
    rows = np.arange(len(features.voxels)) if rows is None else rows
    fods, confidence = np.empty((len(rows), N_COEFFS), np.float32), np.empty(len(rows), np.float32)
    device = next(network.parameters()).device

    def work(part: slice) -> None:
        inputs, scale = features(features.around(rows[part]))
        with torch.no_grad():
            fod, logit = network(*(tensor.to(device) for tensor in stack_inputs([inputs])))
        confidence[part] = torch.tanh(logit[0] / 2).clamp(min=0).cpu().numpy()
        fods[part] = _faded(fod[0].cpu().numpy(), confidence[part], fade) * scale[:, None]

    # A thread for each chunk keeps the cores busier than torch's threads do within these small operations.
    with one_thread():
        chunk = _CHUNK["cpu"] if isinstance(network, PatchNetwork) else _CHUNK[device.type]
        workers.run("Network", work, len(rows), chunk=chunk)
    return fods, confidence


def _faded(fods: np.ndarray, confidence: np.ndarray, fade: float) -> np.ndarray:
    """Shrink FODs that are both uncertain and faint. They imitate the noise of a multi-shell fit."""
    if not fade:
        return fods
    evidence = np.maximum(confidence, FOD_UNIT * SQRT_4PI * fods[:, 0]) / fade
    return fods * np.minimum(evidence, 1)[:, None] ** 2
