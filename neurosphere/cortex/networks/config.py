"""What a cortex recipe can set; docs/cortex-training.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from neurosphere.training.settings import Branches, Recipe, Schedule, Settings, Width, by_backbone


class _CortexInputs(Settings):
    """What the network reads, whichever its backbone."""

    registration: Literal["fsaverage", "none"] = "fsaverage"
    nside: Literal[8, 16, 32, 64] = 32
    prior: bool = True
    white: bool = True


class UNetSizes(_CortexInputs):
    backbone: Literal["unet"] = "unet"
    widths: tuple[Width, ...] = Field(default=(16, 32, 48, 64), min_length=1, max_length=5)
    blocks: int = Field(default=1, ge=1, le=16)
    order: int = Field(default=1, ge=0, le=2)

    @model_validator(mode="after")
    def _fits_the_grid(self) -> Self:
        if len(self.widths) > (most := self.nside.bit_length() - 1):
            raise ValueError(f"widths may have {most} scales at nside {self.nside}, not {len(self.widths)}")
        return self


class CortexGsnoSizes(_CortexInputs):
    backbone: Literal["gsno"] = "gsno"
    channels: Width = 16
    degrees: tuple[Annotated[int, Field(ge=1)], ...] = Field(default=(32, 24), min_length=1, max_length=32)
    branches: Branches = ("equivariant", "invariant", "anisotropic")

    @model_validator(mode="after")
    def _fits_the_grid(self) -> Self:
        if (highest := max(self.degrees)) > 2 * self.nside:
            raise ValueError(f"degrees may reach {2 * self.nside} at nside {self.nside}, not {highest}")
        return self


CortexArchitecture = Annotated[
    Annotated[UNetSizes, Tag("unet")] | Annotated[CortexGsnoSizes, Tag("gsno")], by_backbone("unet", "gsno")
]


class Augmentation(Settings):
    """``warp`` is in degrees (RMS); ``maps`` scales the changes to the folding and shape."""

    warp: float = Field(default=2.5, ge=0, le=15)
    maps: float = Field(default=1.0, ge=0, le=3)


class HemisphereSampling(Settings):
    hemispheres: int = Field(default=1, ge=1, le=256)


class CortexSchedule(Schedule):
    """``init`` is a shipped atlas, a model's path, or "none". ``bfloat16`` is for a CPU that has it."""

    steps: int = Field(default=800, ge=1)
    learning_rate: float = Field(default=0.007, gt=0, le=1)
    init: str | None = None
    area_weight: float = Field(default=0, ge=0, le=10)
    bfloat16: bool = False


class CortexRecipe(Recipe):
    network: CortexArchitecture = UNetSizes()
    augmentation: Augmentation = Augmentation()
    data: HemisphereSampling = HemisphereSampling()
    training: CortexSchedule = CortexSchedule()
