"""Options that the cortex commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Hemi(StrEnum):
    lh = "lh"
    rh = "rh"
    both = "both"

    @property
    def sides(self) -> list[str]:
        return ["lh", "rh"] if self is Hemi.both else [self.value]


Sides = Annotated[Hemi, typer.Option("--hemi", help="Which hemispheres.")]
ShippedAtlas = Annotated[
    str | None,
    typer.Option(
        "--atlas",
        metavar="NAME",
        help="aparc (Desikan-Killiany) or aparc.a2009s (Destrieux). [default: aparc]",
    ),
]
Model = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What `train` wrote. [default: the shipped one for --atlas]"),
]
Study = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A manifest, or a folder of subjects such as a SUBJECTS_DIR.")
]
