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


class UNetArchitecture(Settings):
    widths: tuple[Width, ...] = Field(default=(16, 32, 48, 64), min_length=1, max_length=5)
    blocks: int = Field(default=1, ge=1, le=16)
    order: int = Field(default=1, ge=0, le=2)
    prior: bool = True
    white: bool = True


class UNet(UNetArchitecture):
    """``start`` is a shipped atlas, a model's path, or "none"."""

    start: str = "aparc"


class Variation(Settings):
    """``warp`` is in degrees (RMS); ``maps`` scales the changes to the folding and shape."""

    warp: float = Field(default=2.5, ge=0, le=15)
    maps: float = Field(default=1.0, ge=0, le=3)


class UNetSchedule(Schedule):
    """``area_weight`` is that of the regions' areas in the loss. ``bfloat16`` is for a CPU that has it."""

    steps: int = Field(default=800, ge=1)
    learning_rate: float = Field(default=0.007, gt=0, le=1)
    area_weight: float = Field(default=0, ge=0, le=10)
    bfloat16: bool = False


class UNetRecipe(Settings):
    unet: UNet = UNet()
    augmentation: Variation = Variation()
    data: Sampling = Sampling()
    split: Split = Split()
    training: UNetSchedule = UNetSchedule()
