"""Running a network over a scan's voxels."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import BoundedSemaphore

import numpy as np
import torch

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.features import Features, Inputs
from neurosphere.fod.voxels import STEPS
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.training.devices import one_thread

# Small enough for a CPU's cache, and no power of two, whose strides make cache lines collide.
_CHUNK = {"cpu": 360, "cuda": 8000}
_GPU_CHUNKS = 2


def stack_inputs(scans: Sequence[Inputs], device: torch.device | str = "cpu") -> Inputs:
    return Inputs(*(torch.from_numpy(np.stack(field)).to(device) for field in zip(*scans, strict=True)))


def run_network(
    network: torch.nn.Module, features: Features, rows: np.ndarray | None = None, workers: Workers = ALL_CORES
) -> tuple[Tissues, np.ndarray]:
    """Give the tissues and expected ACC of ``rows`` or of all. Without a signal, GM and CSF are the fit's."""
    rows = np.arange(len(features.voxels)) if rows is None else rows
    if 4 * len(rows) > len(features.voxels):
        features.describe_all(workers)
    tissues = Tissues(features.voxels.lar[rows].coefficients.astype(np.float32, copy=False))
    confidence, device = np.empty(len(rows), np.float32), next(network.parameters()).device
    # However many threads there are, only a few chunks of a GPU's size exist at a time.
    admitted = nullcontext() if device.type == "cpu" else BoundedSemaphore(_GPU_CHUNKS)

    def work(part: slice) -> None:
        with admitted, torch.no_grad():
            inputs, scale = features(features.around(rows[part]))
            found, logit = (each[0].cpu() for each in network(stack_inputs([inputs], device)))
        found = found if features.measured else Tissues(found).wm
        confidence[part] = torch.tanh(logit / 2).clamp(min=0).numpy()
        tissues.coefficients[part, : found.shape[1]] = found.numpy() * scale[:, : found.shape[1]]

    # A thread for each chunk keeps the cores busier than torch's threads do within these small operations.
    with one_thread():
        chunk = _CHUNK["cpu" if len(features.steps) > len(STEPS) else device.type]
        workers.run("Network", work, len(rows), chunk=chunk)
    return tissues, confidence
