"""Trained FOD models and their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import FodArchitecture
from neurosphere.fod.networks.coverage import Coverage, describe_scan
from neurosphere.fod.networks.inference import run_network
from neurosphere.fod.networks.legacy import LegacyFodArchitecture, LegacyFodNetwork
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.voxels import Voxels
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.training.files import MODEL_FILE, read_model, write_model
from neurosphere.training.settings import Settings, check_settings

TASK = "fod"
_SHIPPED = Path("multitissue")
_SHIPPED_FILE = Path(__file__).with_name("weights") / f"{_SHIPPED}.safetensors"
_SHIPPED_NAME = f"shipped ({_SHIPPED})"


class _FodDescription(Settings, extra="ignore"):
    architecture: FodArchitecture | LegacyFodArchitecture
    coverage: Coverage = Coverage()
    training: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class TrainedFodModel:
    """A network with what it was trained on; ``training`` has an entry for each run that went into it."""

    network: FodNetwork | LegacyFodNetwork
    coverage: Coverage
    training: tuple[dict[str, Any], ...]
    name: str = ""
    checksum: str = ""

    @property
    def is_shipped(self) -> bool:
        return self.name == _SHIPPED_NAME

    @property
    def any_protocol(self) -> bool:
        """Whether it reads several shells together, and as few as 6 directions."""
        return isinstance(self.network, FodNetwork)

    @property
    def predicts_tissues(self) -> bool:
        """Whether its GM and CSF are predicted, and not those of the fit."""
        return self.any_protocol and self.network.architecture.signal

    @property
    def reads_csd(self) -> bool:
        """Whether it needs the exact fit of a scan as `Voxels.lar`. Otherwise it reads only the signal."""
        return not isinstance(self.network, FodNetwork) or (
            self.network.architecture.csd or not self.network.architecture.signal
        )

    def predict(
        self, voxels: Voxels, rows: np.ndarray | None = None, workers: Workers = ALL_CORES
    ) -> tuple[Tissues, np.ndarray, dict[str, float]]:
        """Give the tissues and the expected ACC of ``rows`` or of all, and `describe_scan`'s figures."""
        features = self.network.features(voxels)
        return *run_network(self.network, features, rows, workers), describe_scan(features)

    def save(self, path: Path) -> None:
        description = _FodDescription(
            architecture=self.network.architecture, coverage=self.coverage, training=self.training
        )
        write_model(path, TASK, description, self.network)


def model_path(path: Path | None) -> Path | None:
    """The shipped model's bare name stands for its file, unless a model of the user's has that path."""
    shipped = path == _SHIPPED and not (_SHIPPED.is_file() or (_SHIPPED / MODEL_FILE).exists())
    return _SHIPPED_FILE if shipped else path


def load_model(path: Path | None, *, signal: bool = True, device: str = "cpu") -> TrainedFodModel:
    """Load what `train` wrote, or the shipped model. Without ``signal``, it must read FODs alone."""
    stored = read_model(model_path(path) or _SHIPPED_FILE, TASK)
    found = check_settings(_FodDescription, stored.description, f"{stored.path} is corrupt")
    if (architecture := found.architecture).signal and not (signal or found.coverage.from_fod):
        raise ValueError(f"{path} reads the signal, so it cannot start from FODs; give it the scan instead.")
    kind: Any = LegacyFodNetwork if isinstance(architecture, LegacyFodArchitecture) else FodNetwork
    network = stored.network(lambda: kind(architecture), device)
    name = _SHIPPED_NAME if stored.path == _SHIPPED_FILE else str(stored.path)
    return TrainedFodModel(network, found.coverage, found.training, name, stored.checksum)
