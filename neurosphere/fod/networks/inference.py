"""Running a network over a scan's voxels."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import BoundedSemaphore

import numpy as np
import torch

from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.baselines import PatchNetwork
from neurosphere.fod.networks.coverage import describe_scan
from neurosphere.fod.networks.features import FOD_UNIT, Features, Inputs
from neurosphere.fod.networks.store import Network, TrainedModel
from neurosphere.fod.networks.tissue_features import TissueFeatures
from neurosphere.fod.networks.tissue_network import TissueNetwork
from neurosphere.fod.voxels import Voxels
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.training.devices import one_thread

# Small enough for a CPU's cache, and no power of two, whose strides make cache lines collide.
_CHUNK = {"cpu": 360, "cuda": 8000}
_GPU_CHUNKS = 2


def predict_voxels(
    model: TrainedModel, voxels: Voxels, rows: np.ndarray | None = None, workers: Workers = ALL_CORES
) -> tuple[Tissues, np.ndarray, dict[str, float]]:
    """Give the tissues and the expected ACC of ``rows`` or of all, and `describe_scan`'s figures."""
    features = features_for(model.network, voxels)
    return *run_network(model.network, features, rows, workers, fade=model.fade), describe_scan(features)


def features_for(network: Network, voxels: Voxels) -> Features:
    if isinstance(network, TissueNetwork):
        return TissueFeatures(voxels, signal=True)
    if network.signal and voxels.measurements and len(voxels.measurements.gradients.shells) > 2:
        raise ValueError(
            "this network reads one shell, but was given several; use one of the kind 'multitissue'."
        )
    return Features(voxels, signal=network.signal, steps=network.steps)


def stack_inputs(inputs: Sequence[Inputs]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.stack(field)) for field in zip(*inputs, strict=True)]


def run_network(
    network: Network,
    features: Features,
    rows: np.ndarray | None = None,
    workers: Workers = ALL_CORES,
    *,
    fade: float = 0.0,
) -> tuple[Tissues, np.ndarray]:
    """Give the tissues and the expected ACC of ``rows`` or of all. What is not predicted stays as fitted."""
    rows = np.arange(len(features.voxels)) if rows is None else rows
    tissues = Tissues(features.voxels.lar[rows].coefficients.astype(np.float32, copy=False))
    confidence, device = np.empty(len(rows), np.float32), next(network.parameters()).device
    # However many threads there are, only a few chunks of a GPU's size exist at a time.
    admitted = nullcontext() if device.type == "cpu" else BoundedSemaphore(_GPU_CHUNKS)

    def work(part: slice) -> None:
        with admitted, torch.no_grad():
            inputs, scale = features(features.around(rows[part]))
            found, logit = (
                each[0].cpu() for each in network(*(x.to(device) for x in stack_inputs([inputs])))
            )
        confidence[part] = torch.tanh(logit / 2).clamp(min=0).numpy()
        tissues.coefficients[part, : found.shape[1]] = (
            _faded(found.numpy(), confidence[part], fade) * scale[:, None]
        )

    # A thread for each chunk keeps the cores busier than torch's threads do within these small operations.
    with one_thread():
        chunk = _CHUNK["cpu"] if isinstance(network, PatchNetwork) else _CHUNK[device.type]
        workers.run("Network", work, len(rows), chunk=chunk)
    return tissues, confidence


def _faded(fods: np.ndarray, confidence: np.ndarray, fade: float) -> np.ndarray:
    """Shrink FODs that are both uncertain and faint. They imitate the noise of a multi-shell fit."""
    if not fade:
        return fods
    evidence = np.maximum(confidence, FOD_UNIT * SQRT_4PI * fods[:, 0]) / fade
    return fods * np.minimum(evidence, 1)[:, None] ** 2
