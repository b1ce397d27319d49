"""What a cortex recipe can set; docs/cortex-training.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from neurosphere.training.settings import Branches, Schedule, Settings, Width
from neurosphere.training.splitting import Split


class Alignment(Settings):
    method: Literal["nonrigid", "rigid", "none"] = "nonrigid"
    stiffness: float = Field(default=3.0, gt=0)
    registered: bool = False
    template_steps: int = Field(default=3000, ge=1)


class Augmentation(Settings):
    """Each training hemisphere gives ``copies`` more, rotated and warped by ``warp`` degrees (RMS)."""

    copies: int = Field(default=3, ge=0, le=1000)
    warp: float = Field(default=4.5, ge=0, le=15)


class Architecture(Settings):
    nside: Literal[8, 16, 32, 64] = 32
    channels: Width = 16
    degrees: tuple[Annotated[int, Field(ge=1)], ...] = Field(default=(32, 24), min_length=1, max_length=32)
    atoms: int = Field(default=12, ge=0, le=512)
    prior: bool = True
    smoothing: float = Field(default=1.8, ge=0, le=5)
    branches: Branches = ("equivariant", "invariant", "anisotropic")

    @model_validator(mode="after")
    def _fits_the_grid(self) -> Self:
        if max(self.degrees) > 2 * self.nside:
            raise ValueError(
                f"degrees may reach {2 * self.nside} at nside {self.nside}, not {max(self.degrees)}"
            )
        return self


class Sampling(Settings):
    hemispheres: int = Field(default=1, ge=1, le=256)


class Recipe(Settings):
    alignment: Alignment = Alignment()
    augmentation: Augmentation = Augmentation()
    network: Architecture = Architecture()
    data: Sampling = Sampling()
    split: Split = Split()
    training: Schedule = Schedule()
