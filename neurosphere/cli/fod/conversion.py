"""``convert``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from neurosphere.cli.options import Device, Force, Quiet, Threads, Version
from neurosphere.cli.terminal import session

Basis = Literal["mrtrix", "dipy", "descoteaux07", "tournier07-legacy"]
Axes = Literal["scanner", "voxel", "bvec"]


def convert(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A FOD image of even degrees.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="IMAGE", help="A .nii, .nii.gz, .mif or .mif.gz file.")
    ],
    old: Annotated[Basis, typer.Option("--from", help="The input's basis.")] = "mrtrix",
    new: Annotated[Basis, typer.Option("--to", help="The output's basis.")] = "mrtrix",
    from_frame: Annotated[
        Axes | None, typer.Option(help="The input's axes. [default: scanner for mrtrix, otherwise voxel]")
    ] = None,
    to_frame: Annotated[Axes | None, typer.Option(help="The output's axes. [default: likewise]")] = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Move FODs between MRtrix3's and dipy's bases and frames, or between file formats.

    dipy is dipy's default basis, descoteaux07 with legacy=True. dipy's tracking expects voxel axes. The frame
    bvec is that of an FSL .bvec as it is written.

    \b
    Examples:
      neurosphere-fod convert out/wmfod.nii.gz --to dipy -o for_dipy.nii.gz
      neurosphere-fod convert shm_coeff.nii.gz --from dipy --from-frame bvec -o wmfod.mif
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.images import Convention, convert_fod
        from neurosphere.io.outputs import staged_file
        from neurosphere.io.volumes.images import check_writable, write_image

        check_writable(output)
        with staged_file(output, force=force) as path:
            image, affine, warnings = convert_fod(
                source, Convention(old, from_frame), Convention(new, to_frame)
            )
            write_image(path, image, affine)
        terminal.warn(warnings)
        terminal.note(f"Wrote {output}")
