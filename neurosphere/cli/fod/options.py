"""Options that say where a scan is."""

from pathlib import Path
from typing import Annotated

import typer

ScanPath = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A subject folder, or a scan (.nii, .nii.gz, .mif).")
]
Bval = Annotated[
    Path | None, typer.Option(metavar="FILE", help="FSL b-values. [default: found beside the scan]")
]
Bvec = Annotated[
    Path | None, typer.Option(metavar="FILE", help="FSL vectors. [default: found beside the scan]")
]
Grad = Annotated[
    Path | None, typer.Option(metavar="FILE", help="An MRtrix3 gradient table, in place of both.")
]
Mask = Annotated[
    Path | None,
    typer.Option(metavar="IMAGE", help="The brain. [default: found beside the scan, or computed]"),
]
Shell = Annotated[
    float | None, typer.Option(metavar="B", help="The shell to use, in s/mm², if the scan has several.")
]
Model = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A model that `train` wrote. [default: the shipped one]")
]
Normalise = Annotated[
    bool,
    typer.Option(
        "--normalise", help="Divide out the coil's bias, so that the tissues sum to one everywhere."
    ),
]
