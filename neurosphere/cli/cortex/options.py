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
    def hemis(self) -> list[str]:
        return ["lh", "rh"] if self is Hemi.both else [self.value]


HemiOption = Annotated[Hemi, typer.Option("--hemi", help="Which hemispheres.")]
_SHIPPED = "aparc (Desikan-Killiany), aparc.a2009s (Destrieux) or aparc.DKTatlas"
ShippedAtlas = Annotated[
    str | None, typer.Option("--atlas", metavar="NAME", help=f"{_SHIPPED}. [default: aparc]")
]
Atlases = Annotated[
    list[str] | None,
    typer.Option(
        "--atlas",
        metavar="NAME|FILE",
        help=f"{_SHIPPED}; or an annot, label GIFTI or dlabel on fsaverage or fs_LR. Repeatable. "
        "[default: aparc]",
    ),
]
AtlasSphere = Annotated[
    list[Path] | None,
    typer.Option(
        "--atlas-sphere",
        metavar="FILE",
        help="An atlas file's sphere, in register with fsaverage. Repeatable. "
        "[default: beside it, or FreeSurfer's]",
    ),
]
Registration = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER|FILE",
        help="Keep this ?h.sphere.reg and make none: what `predict` wrote, or the subject for FreeSurfer's.",
    ),
]
Fwhm = Annotated[
    float, typer.Option(min=0, max=200, metavar="MM", help="Smooth along the surface, inside the cortex.")
]
ModelFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What `train` wrote. [default: the shipped one for --atlas]"),
]
StudyPath = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A manifest, or a folder of subjects such as a SUBJECTS_DIR.")
]
