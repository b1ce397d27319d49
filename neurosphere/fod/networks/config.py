"""What a FOD recipe can set; docs/training.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from neurosphere.training.settings import Branches, Schedule, Settings, Width
from neurosphere.training.splitting import Split

Weight = Annotated[float, Field(ge=0)]


class Gsno(Settings):
    kind: Literal["gsno"] = "gsno"
    signal: bool = True
    channels: Width = 24
    hidden: Width = 24
    blocks: int = Field(default=3, ge=1, le=32)
    heads: int = Field(default=4, ge=0, le=16)
    branches: Branches = ("equivariant", "invariant", "anisotropic")


class Multitissue(Settings):
    """Any protocol in, three tissues out."""

    kind: Literal["multitissue"]
    signal: Literal[True] = True
    channels: Width = 24
    hidden: Width = 24
    blocks: int = Field(default=3, ge=1, le=32)
    heads: int = Field(default=4, ge=0, le=16)
    branches: Branches = ("equivariant",)


class Ensemble(Settings):
    """The mean of several GSNOs, which pipelines/committee.py joins after they have been trained apart."""

    kind: Literal["committee"]
    members: tuple[Gsno, ...] = Field(min_length=1, max_length=16)
    softening: float = Field(default=0.0, ge=0, le=0.1)

    @property
    def signal(self) -> bool:
        return self.members[0].signal

    @model_validator(mode="after")
    def _reads_one_input(self) -> Self:
        if any(member.signal != self.signal for member in self.members):
            raise ValueError("either all members read the signal, or none")
        return self


class Stacked(Settings):
    """The paper's network. This and its two baselines default to about the paper's parameter counts."""

    kind: Literal["stacked"]
    signal: bool = False
    channels: Width = 40


class Equivariant(Settings):
    kind: Literal["equivariant"]
    signal: bool = False
    channels: Width = 130


class FodNet(Settings):
    kind: Literal["fodnet"]
    signal: bool = False
    channels: Width = 318
    patch: Literal[3, 5, 7, 9] = 9


def _family(table: Any) -> Any:
    return table.get("kind", "gsno") if isinstance(table, dict) else getattr(table, "kind", None)


Architecture = Annotated[
    Annotated[Gsno, Tag("gsno")]
    | Annotated[Multitissue, Tag("multitissue")]
    | Annotated[Ensemble, Tag("committee")]
    | Annotated[Stacked, Tag("stacked")]
    | Annotated[Equivariant, Tag("equivariant")]
    | Annotated[FodNet, Tag("fodnet")],
    Discriminator(
        _family,
        custom_error_type="kind",
        custom_error_message=(
            "kind should be 'multitissue', 'gsno', 'committee', 'stacked', 'equivariant' or 'fodnet'"
        ),
    ),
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
    oedema: Weight = 5.0


class Sampling(Settings):
    """A batch holds ``voxels`` from each of ``scans`` pairs; ``shares`` has a weight for each data folder."""

    scans: int = Field(default=8, ge=1, le=1024)
    voxels: int = Field(default=31, ge=1, le=16384)
    shares: tuple[Annotated[float, Field(gt=0)], ...] | None = None


class Recipe(Settings):
    network: Architecture = Gsno()
    loss: LossWeights = LossWeights()
    data: Sampling = Sampling()
    split: Split = Split()
    training: Schedule = Schedule()
