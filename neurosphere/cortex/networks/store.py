"""Trained parcellation models and their files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from neurosphere.cortex.networks.config import CortexArchitecture
from neurosphere.cortex.networks.legacy import LegacyCortexArchitecture, LegacyCortexNetwork
from neurosphere.cortex.networks.network import CortexNetwork
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.errors import suggest
from neurosphere.io.files import listing
from neurosphere.training.files import read_model, write_model
from neurosphere.training.settings import Settings, check_settings

if TYPE_CHECKING:
    from neurosphere.cortex.registration.fsaverage import RegisteredSphere

TASK = "cortex"
SHIPPED_ATLASES = ("aparc", "aparc.a2009s", "aparc.DKTatlas")
_WEIGHTS = Path(__file__).with_name("weights")

Shade = Annotated[int, Field(ge=0, le=255)]


class LabelTable(Settings):
    """``regions`` are the table's rows that its network tells apart."""

    names: tuple[str, ...]
    colours: tuple[tuple[Shade, Shade, Shade], ...]
    regions: tuple[int, ...]


class CortexDescription(Settings, extra="ignore"):
    """The network has ``members``, whose mean logits ``temperature`` divides, or is a ``legacy`` one."""

    atlas: str
    tables: dict[str, LabelTable]
    members: tuple[CortexArchitecture, ...] = Field(default=(), max_length=17)
    legacy: LegacyCortexArchitecture | None = None
    temperature: float = Field(default=1, gt=0)
    training: tuple[dict[str, Any], ...] = ()

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        check_atlas_name(self.atlas)
        if not (self.members or self.legacy) or self.tables.keys() - {"lh", "rh"}:
            raise ValueError("it describes no network for lh and rh")
        return self

    def build(self) -> Any:
        regions = {hemi: [table.names[row] for row in table.regions] for hemi, table in self.tables.items()}
        if self.legacy:
            return LegacyCortexNetwork(self.legacy, regions)
        return CortexNetwork(self.members, regions)


@dataclass(frozen=True, eq=False)
class ParcellationModel:
    network: CortexNetwork | LegacyCortexNetwork
    description: CortexDescription
    name: str = "fitted"
    checksum: str = ""

    @property
    def atlas(self) -> str:
        return self.description.atlas

    @property
    def tables(self) -> dict[str, LabelTable]:
        return self.description.tables

    @property
    def uses_registration(self) -> bool:
        """Whether it labels on fsaverage, and so leaves out lesions and misfit tissue."""
        return isinstance(self.network, CortexNetwork) and self.network.frame.registered

    @property
    def method(self) -> str:
        """For a report's methods text."""
        sizes = self.description.legacy or self.description.members[0]
        return (
            "a spherical U-Net"
            if sizes.backbone == "unet"
            else "a Green's-function spherical neural operator"
        )

    def table(self, hemi: str) -> LabelTable:
        if hemi not in self.tables:
            raise ValueError(f"the model {self.name} was trained for {listing(self.tables)}, not for {hemi}.")
        return self.tables[hemi]

    def probabilities(self, hemisphere: Hemisphere, registered: "RegisteredSphere | None") -> np.ndarray:
        """Give (vertices, table rows). ``registered`` is for a model that `uses_registration`."""
        network, table = self.network, self.table(hemisphere.hemi)
        rows = np.zeros((len(hemisphere), len(table.names)), dtype=np.float32)
        if isinstance(network, LegacyCortexNetwork):
            rows[:, table.regions] = network[hemisphere.hemi](hemisphere)
            return rows
        points, misfit = (registered or hemisphere).sphere.vertices, registered.misfit if registered else None
        maps = network.frame.maps(hemisphere, network.frame.resampler(hemisphere, points), misfit)
        logits = network.mean_logits(maps) / self.description.temperature
        rows[:, table.regions] = network.at_vertices(logits, hemisphere.hemi, points)
        return rows

    def save(self, path: Path) -> None:
        write_model(path, TASK, self.description, self.network)


def check_atlas_name(atlas: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", atlas):  # it goes into the names of files
        raise ValueError(f"expected an atlas name of letters, digits, '.', '-' and '_', got {atlas!r}")


def shipped_path(atlas: str) -> Path:
    if atlas not in SHIPPED_ATLASES:
        raise ValueError(f"no model is shipped for the atlas {atlas!r}; choose {', '.join(SHIPPED_ATLASES)}.")
    return _WEIGHTS / f"{atlas}.safetensors"


def choose_model(path: Path | None, atlas: str | None, device: str) -> ParcellationModel:
    """The model at ``path``, or else the shipped one for ``atlas``."""
    model = load_model(path or shipped_path(atlas or SHIPPED_ATLASES[0]), device)
    if atlas not in (None, model.atlas):
        raise suggest(ValueError(f"{path} labels the atlas {model.atlas!r}, not {atlas!r}."), "atlas")
    return model


def load_model(path: Path, device: str = "cpu") -> ParcellationModel:
    """Load a file, or a folder that `train` wrote."""
    stored = read_model(path, TASK)
    description = check_settings(CortexDescription, stored.description, f"{stored.path} is corrupt")
    name = f"shipped ({description.atlas})" if path.parent == _WEIGHTS else str(stored.path)
    return ParcellationModel(stored.network(description.build, device), description, name, stored.checksum)
