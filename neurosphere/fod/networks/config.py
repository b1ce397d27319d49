"""What a FOD recipe can set; docs/training.md explains each key."""

from typing import Annotated, Literal

from pydantic import Field, Tag

from neurosphere.training.settings import Branches, Recipe, Settings, Width, by_backbone

Weight = Annotated[float, Field(ge=0)]


class GsnoSizes(Settings):
    """The shipped backbone, at the shipped sizes."""

    backbone: Literal["gsno"] = "gsno"
    signal: bool = True
    csd: bool = False
    noise_spectrum: bool = True
    channels: Width = 24
    hidden: Width = 20
    context: Width = 96
    blocks: int = Field(default=4, ge=1, le=32)
    heads: int = Field(default=4, ge=0, le=16)
    branches: Branches = ("equivariant",)


class _PaperSizes(Settings):
    """The paper's backbone and its two baselines default to the paper's input and parameter counts."""

    signal: bool = False
    csd: bool = True
    noise_spectrum: bool = True
    context: Width = 128


class StackedSizes(_PaperSizes):
    backbone: Literal["stacked"] = "stacked"
    channels: Width = 38


class EquivariantSizes(_PaperSizes):
    backbone: Literal["equivariant"] = "equivariant"
    channels: Width = 126


class FodNetSizes(_PaperSizes):
    backbone: Literal["fodnet"] = "fodnet"
    channels: Width = 310
    patch: Literal[3, 5, 7, 9] = 9


FodArchitecture = Annotated[
    Annotated[GsnoSizes, Tag("gsno")]
    | Annotated[StackedSizes, Tag("stacked")]
    | Annotated[EquivariantSizes, Tag("equivariant")]
    | Annotated[FodNetSizes, Tag("fodnet")],
    by_backbone("gsno", "stacked", "equivariant", "fodnet"),
]


class LossWeights(Settings):
    """Beside ACC, which has weight 1."""

    squared: Weight = 0.3
    sharpness: Weight = 0.3
    density: Weight = 2.0
    negative: Weight = 1.0
    missed: Weight = 0.55
    extra: Weight = 0.05
    distilled: Weight = 3.0
    distilled_lobes: Weight = 0.0
    oedema: Weight = 1.0
    trackable: Weight = 0.0
    exact: Weight = 0.6
    lesion: Weight = 8.0


class VoxelSampling(Settings):
    """A batch holds ``voxels`` from each of ``scans`` pairs; ``fractions`` has one for each data folder."""

    scans: int = Field(default=8, ge=1, le=1024)
    voxels: int = Field(default=31, ge=1, le=16384)
    lesions: float = Field(default=0.25, ge=0, le=0.5)
    from_fod: float = Field(default=0.2, ge=0, le=1)
    rehearsal: float = Field(default=0.4, ge=0, lt=1)
    fractions: tuple[Annotated[float, Field(gt=0)], ...] | None = None


class FodRecipe(Recipe):
    network: FodArchitecture = GsnoSizes()
    loss: LossWeights = LossWeights()
    data: VoxelSampling = VoxelSampling()
