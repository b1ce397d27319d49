"""Trained networks: their files, and running them over a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.networks.baselines import PatchNetwork, StackedNetwork
from neurosphere.fod.networks.config import Architecture, Ensemble, FodNet, Gsno
from neurosphere.fod.networks.coverage import Coverage
from neurosphere.fod.networks.features import FOD_UNIT, Features, Inputs
from neurosphere.fod.networks.gsno import EnsembleNetwork, FodNetwork
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.training.devices import choose_device, one_thread
from neurosphere.training.files import read_model, write_model
from neurosphere.training.settings import Settings, checked

TASK = "fod"
_WEIGHTS = Path(__file__).with_name("weights")
# Small enough for a CPU's cache, and no power of two, whose strides make cache lines collide.
_CHUNK = {"cpu": 360, "cuda": 8000}
VERSION_1_FADE = 0.7

Network = FodNetwork | EnsembleNetwork | StackedNetwork | PatchNetwork


class _Description(Settings, extra="ignore"):
    architecture: Architecture
    coverage: Coverage
    training: list[dict[str, Any]]
    fade: float = VERSION_1_FADE


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A network with what it was trained on; ``training`` has an entry for each run that went into it.

    A FOD is shrunk where both its expected ACC and its WM fraction are under ``fade``.
    """

    network: Network
    architecture: Architecture
    coverage: Coverage
    training: list[dict[str, Any]]
    name: str = ""
    checksum: str = ""
    fade: float = VERSION_1_FADE


def build_network(architecture: Architecture) -> Network:
    if isinstance(architecture, Ensemble):
        members = [FodNetwork(**member.model_dump(exclude={"kind"})) for member in architecture.members]
        return EnsembleNetwork(members, architecture.softening)
    sizes = architecture.model_dump(exclude={"kind"})
    if isinstance(architecture, Gsno):
        return FodNetwork(**sizes)
    if isinstance(architecture, FodNet):
        return PatchNetwork(**sizes)
    return StackedNetwork(
        **sizes, branches=ALL_BRANCHES if architecture.kind == "stacked" else ["equivariant"]
    )


def save_model(path: Path, model: TrainedModel) -> None:
    description = _Description(
        architecture=model.architecture, coverage=model.coverage, training=model.training, fade=model.fade
    )
    write_model(path, TASK, description.model_dump(mode="json"), model.network)


def load_model(path: Path | None, *, signal: bool = True, device: str = "cpu") -> TrainedModel:
    """Load a file or a folder that `train` wrote; with no path, the shipped model for a scan or for FODs."""
    stored = read_model(path or _WEIGHTS / ("scan.safetensors" if signal else "from_fod.safetensors"), TASK)
    path = stored.path
    description = checked(_Description, stored.description, f"{path} is corrupt")
    network = stored.network(lambda: build_network(description.architecture)).to(choose_device(device))
    if network.signal and not signal:
        raise ValueError(f"{path} reads the signal, so it cannot start from FODs; give it the scan instead.")
    name = f"shipped ({path.stem})" if path.parent == _WEIGHTS else str(path)
    return TrainedModel(network, **dict(description), name=name, checksum=stored.checksum)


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
