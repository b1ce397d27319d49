"""Trained networks and their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosphere.fod.networks.baselines import PatchNetwork, StackedNetwork
from neurosphere.fod.networks.config import Architecture, Ensemble, FodNet, Gsno, Multitissue
from neurosphere.fod.networks.coverage import Coverage
from neurosphere.fod.networks.gsno import EnsembleNetwork, FodNetwork
from neurosphere.fod.networks.tissue_network import TissueNetwork
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.training.devices import choose_device
from neurosphere.training.files import MODEL_FILE, read_model, write_model
from neurosphere.training.settings import Settings, checked

TASK = "fod"
_WEIGHTS = Path(__file__).with_name("weights")
VERSION_1_FADE = 0.7
#: The names of the shipped models that read a scan: the default, and that of release 0.1.0.
MULTITISSUE, VERSION_1_SCAN_MODEL = Path("multitissue"), Path("scan")
FEWEST_DIRECTIONS = 8  # six fit a tensor exactly, and leave nothing to tell the noise from

Network = TissueNetwork | FodNetwork | EnsembleNetwork | StackedNetwork | PatchNetwork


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

    @property
    def any_protocol(self) -> bool:
        """Whether it reads several shells together, and as few as 6 directions."""
        return isinstance(self.network, TissueNetwork)


def fade_for(architecture: Architecture) -> float:
    """Networks that predict the FOD alone need it to keep tracking out of grey matter."""
    return 0.0 if isinstance(architecture, Multitissue) else VERSION_1_FADE


def build_network(architecture: Architecture) -> Network:
    if isinstance(architecture, Multitissue):
        return TissueNetwork(**architecture.model_dump(exclude={"kind", "signal"}))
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
    version = {"format_version": 1 if model.fade == VERSION_1_FADE else 2}
    write_model(path, TASK, description.model_dump(mode="json") | version, model.network)


def model_path(path: Path | None) -> Path | None:
    """A shipped model's bare name stands for its file, unless a model of the user's has that path."""
    if path is None or path.is_file() or (path / MODEL_FILE).exists():
        return path
    return _WEIGHTS / f"{path}.safetensors" if path in (MULTITISSUE, VERSION_1_SCAN_MODEL) else path


def load_model(path: Path | None, *, signal: bool = True, device: str = "cpu") -> TrainedModel:
    """Load a file or a folder that `train` wrote; with no path, the shipped model for a scan or for FODs."""
    stored = read_model(
        model_path(path) or _WEIGHTS / f"{MULTITISSUE if signal else 'from_fod'}.safetensors", TASK
    )
    path = stored.path
    description = checked(_Description, stored.description, f"{path} is corrupt")
    network = stored.network(lambda: build_network(description.architecture)).to(choose_device(device))
    if network.signal and not signal:
        raise ValueError(f"{path} reads the signal, so it cannot start from FODs; give it the scan instead.")
    name = f"shipped ({path.stem})" if path.parent == _WEIGHTS else str(path)
    return TrainedModel(network, **dict(description), name=name, checksum=stored.checksum)
