"""Trained parcellation models and their files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from neurosphere.cortex.networks.config import Alignment, Architecture
from neurosphere.cortex.networks.gsno import CortexNetwork, HemisphereNetwork
from neurosphere.errors import mended_by
from neurosphere.io.files import listing
from neurosphere.training.devices import choose_device
from neurosphere.training.files import read_model, write_model
from neurosphere.training.settings import Settings, checked

TASK = "cortex"
SHIPPED_ATLASES = ("aparc", "aparc.a2009s")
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
    network: CortexNetwork
    description: Description
    name: str = "fitted"
    checksum: str = ""

    def for_hemi(self, name: str) -> tuple[HemisphereNetwork, LabelTable]:
        for known, table in self.description.sides.items():
            if known == name:
                return self.network.by_hemi()[name], table
        raise ValueError(
            f"the model {self.name} was trained for {listing(self.description.sides)}, not for {name}."
        )


def check_atlas_name(atlas: str) -> None:
    if not re.fullmatch(_ATLAS_NAME, atlas):
        raise ValueError(f"expected an atlas name of letters, digits, '.', '-' and '_', got {atlas!r}.")


def save_model(path: Path, model: TrainedModel) -> None:
    write_model(path, TASK, model.description.model_dump(mode="json"), model.network)


def shipped_path(atlas: str) -> Path:
    if atlas not in SHIPPED_ATLASES:
        raise ValueError(
            f"no model is shipped for the atlas {atlas!r}; choose {' or '.join(SHIPPED_ATLASES)}."
        )
    return _WEIGHTS / f"{atlas}.safetensors"


def choose_model(path: Path | None, atlas: str | None, device: str) -> TrainedModel:
    """The model at ``path``, or else the shipped one for ``atlas``."""
    model = load_model(path or shipped_path(atlas or SHIPPED_ATLASES[0]), device)
    if atlas not in (None, model.description.atlas):
        raise mended_by(
            ValueError(f"{path} labels the atlas {model.description.atlas!r}, not {atlas!r}."), "atlas"
        )
    return model


def load_model(path: Path, device: str = "cpu") -> TrainedModel:
    """Load a file, or a folder that `train` wrote."""
    stored = read_model(path, TASK)
    description = checked(Description, stored.description, f"{stored.path} is corrupt")
    network = stored.network(description.build).to(choose_device(device))
    name = f"shipped ({description.atlas})" if path.parent == _WEIGHTS else str(stored.path)
    return TrainedModel(network, description, name, stored.checksum)
