"""Trained parcellation models and their files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from neurosphere.cortex.networks.config import Alignment, Architecture, UNetArchitecture
from neurosphere.cortex.networks.gsno import CortexNetwork, HemisphereNetwork
from neurosphere.cortex.networks.unet import ParcellationUNet
from neurosphere.errors import mended_by
from neurosphere.io.files import listing
from neurosphere.training.devices import choose_device
from neurosphere.training.files import read_model, write_model
from neurosphere.training.settings import Settings, checked

if TYPE_CHECKING:
    from neurosphere.cortex.registration.fsaverage import RegisteredSphere

TASK = "cortex"
SHIPPED_ATLASES = ("aparc", "aparc.a2009s", "aparc.DKTatlas")
#: An atlas's name goes into the names of files.
_ATLAS_NAME = r"^\w[\w.+-]{0,99}$"
_WEIGHTS = Path(__file__).with_name("weights")

Shade = Annotated[int, Field(ge=0, le=255)]


class LabelTable(Settings):
    """``regions`` are the table's rows that its network tells apart; ``match`` is typical of its subjects."""

    names: tuple[str, ...]
    colours: tuple[tuple[Shade, Shade, Shade], ...]
    regions: tuple[int, ...]
    match: float | None = None


class Description(Settings, extra="ignore"):
    atlas: str = Field(pattern=_ATLAS_NAME)
    alignment: Alignment
    architecture: Architecture
    sides: dict[Literal["lh", "rh"], LabelTable]
    training: list[dict[str, Any]] = Field(default_factory=list)

    def build(self) -> CortexNetwork:
        registered = self.alignment.method != "none"
        return CortexNetwork(
            {
                name: HemisphereNetwork(self.architecture, len(table.regions), registered=registered)
                for name, table in self.sides.items()
            }
        )


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Version 1: a GSNO and a template for each hemisphere."""

    version: ClassVar[int] = 1
    network: CortexNetwork
    description: Description
    name: str = "fitted"
    checksum: str = ""

    def for_hemi(self, name: str) -> tuple[HemisphereNetwork, LabelTable]:
        table = _table_for(self, name)
        return self.network.by_hemi()[name], table


class UNetDescription(Settings, extra="ignore"):
    """``temperature`` divides the logits. ``companions`` are the further networks of an ensemble."""

    format_version: Literal[2] = 2
    atlas: str = Field(pattern=_ATLAS_NAME)
    architecture: UNetArchitecture
    companions: tuple[UNetArchitecture, ...] = Field(default=(), max_length=16)
    sides: dict[Literal["lh", "rh"], LabelTable]
    temperature: float = Field(default=1, gt=0)
    training: list[dict[str, Any]] = Field(default_factory=list)

    def build(self) -> ParcellationUNet:
        regions: dict[str, list[str]] = {
            hemi: [table.names[row] for row in table.regions] for hemi, table in self.sides.items()
        }
        return ParcellationUNet(self.architecture, regions, self.companions)


@dataclass(frozen=True, eq=False)
class UNetModel:
    """Version 2: one U-Net for both hemispheres, on fsaverage."""

    version: ClassVar[int] = 2
    network: ParcellationUNet
    description: UNetDescription
    name: str = "fitted"
    checksum: str = ""

    def for_hemi(self, name: str) -> tuple[ParcellationUNet, LabelTable]:
        return self.network, _table_for(self, name)

    def probabilities(self, registered: "RegisteredSphere") -> np.ndarray:
        """Give (vertices, table rows)."""
        hemisphere, points = registered.hemisphere, registered.sphere.vertices
        network, _ = self.for_hemi(hemisphere.hemi)
        maps = network.frame.maps(hemisphere, network.frame.resampler(hemisphere, points), registered.misfit)
        return self.at_vertices(network.averaged_logits(maps), hemisphere.hemi, points)

    def at_vertices(self, logits: torch.Tensor, hemi: str, points: np.ndarray) -> np.ndarray:
        """Interpolating logits, not probabilities, lets a border fall anywhere between two pixels."""
        network, table = self.for_hemi(hemi)
        rows = np.full((len(logits), len(table.names)), -1e4, dtype=np.float32)
        rows[:, table.regions] = logits.numpy() / self.description.temperature
        return torch.from_numpy(network.to_vertices(hemi, points) @ rows).softmax(dim=1).numpy()


Model = TrainedModel | UNetModel


def _table_for(model: Model, hemi: str) -> LabelTable:
    for known, table in model.description.sides.items():
        if known == hemi:
            return table
    raise ValueError(
        f"the model {model.name} was trained for {listing(model.description.sides)}, not for {hemi}."
    )


def check_atlas_name(atlas: str) -> None:
    if not re.fullmatch(_ATLAS_NAME, atlas):
        raise ValueError(f"expected an atlas name of letters, digits, '.', '-' and '_', got {atlas!r}.")


def save_model(path: Path, model: Model) -> None:
    write_model(path, TASK, model.description.model_dump(mode="json"), model.network)


def shipped_path(atlas: str) -> Path:
    if atlas not in SHIPPED_ATLASES:
        raise ValueError(f"no model is shipped for the atlas {atlas!r}; choose {', '.join(SHIPPED_ATLASES)}.")
    return _WEIGHTS / f"{atlas}.safetensors"


def choose_model(path: Path | None, atlas: str | None, device: str) -> Model:
    """The model at ``path``, or else the shipped one for ``atlas``."""
    model = load_model(path or shipped_path(atlas or SHIPPED_ATLASES[0]), device)
    if atlas not in (None, model.description.atlas):
        raise mended_by(
            ValueError(f"{path} labels the atlas {model.description.atlas!r}, not {atlas!r}."), "atlas"
        )
    return model


def load_model(path: Path, device: str = "cpu") -> Model:
    """Load a file, or a folder that `train` wrote."""
    stored = read_model(path, TASK)
    first = "alignment" in stored.description
    kind: Any = TrainedModel if first else UNetModel
    description: Any = checked(
        Description if first else UNetDescription, stored.description, f"{stored.path} is corrupt"
    )
    network = stored.network(description.build).to(choose_device(device))
    name = f"shipped ({description.atlas})" if path.parent == _WEIGHTS else str(stored.path)
    return kind(network, description, name, stored.checksum)
