"""Options that the FOD commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from neurosphere.fod.options import EngineName, ImageFormat, ResponseScaling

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
    list[float] | None,
    typer.Option(metavar="B", help="A shell to use, in s/mm²; repeat it for several. [default: all]"),
]
MotionCorrection = Annotated[
    bool, typer.Option(help="Correct head motion and eddy currents. A still scan is never resampled.")
]
KeepOutliers = Annotated[
    bool, typer.Option("--keep-outliers", help="Find and name damaged data, but repair nothing.")
]
Peaks = Annotated[bool, typer.Option("--peaks", help="Also write the three largest peaks, as sh2peaks does.")]
Lar = Annotated[
    bool, typer.Option("--lar", help="Also solve and write the scan's own CSD, which takes much longer.")
]
Model = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What `train` wrote. [default: the shipped model]"),
]
Normalise = Annotated[
    bool | None,
    typer.Option(
        help="Divide out the coil's bias. [default: yes, but not in a small crop or a single slice]"
    ),
]
Engine = Annotated[EngineName, typer.Option(help="Who estimates responses, deconvolves and normalises.")]
Format = Annotated[ImageFormat, typer.Option("--format", help="Of the images that are written.")]
BvecRule = Annotated[
    Literal["auto", "fsl", "qsiprep"],
    typer.Option(help="Whose frame a .bvec is in. Only auto corrects a table that does not fit the image."),
]
Scaling = Annotated[
    ResponseScaling, typer.Option(help="auto scales given responses by one factor, to the scan's intensity.")
]
B0Threshold = Annotated[
    float | None,
    typer.Option(min=0, metavar="B", help="The highest b-value that counts as b=0, in s/mm². [default: 80]"),
]
ResponseFiles = Annotated[
    tuple[Path, Path, Path] | None,
    typer.Option("--responses", metavar="WM GM CSF", help="MRtrix3 response files. [default: estimated]"),
]
