"""``resample``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.cortex.options import Fwhm, Registration
from neurosphere.cli.options import Device, Force, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import session


class ResamplingMethod(StrEnum):
    interpolate = "interpolate"
    adaptive = "adaptive"
    area = "area"
    herglotz = "herglotz"


class OneHemi(StrEnum):
    lh = "lh"
    rh = "rh"


def resample(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="MAP",
            help="A value or a label for each vertex; with --subject, also thickness, area or volume.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Its ending sets the format: .gii, .npy, .mgh, .annot."
        ),
    ],
    subject: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="The subject to register to fsaverage. [default: the one that holds MAP]"
        ),
    ] = None,
    sphere: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Or MAP's sphere, if it is in register with the target."),
    ] = None,
    registration: Registration = None,
    hemi: Annotated[
        OneHemi | None, typer.Option(help="Which hemisphere. [default: from the files' names]")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="fsaverage, fsaverage6, fsaverage5, fs_LR_32k, or a sphere."),
    ] = None,
    nside: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Or the HEALPix grid, in RING order.")
    ] = None,
    method: Annotated[
        ResamplingMethod | None,
        typer.Option(
            help="Barycentric; the mean by area; keeping the sum; or by a Herglotz-NET. "
            "[default: area for area and volume, else interpolate]"
        ),
    ] = None,
    fwhm: Fwhm = 0,
    array: Annotated[str, typer.Option(metavar="NAME", help="Which map of a file with several.")] = "",
    steps: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="To fit the Herglotz-NET.")
    ] = 1500,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Resample a cortical map to fsaverage, fs_LR, another sphere or HEALPix.

    A subject is registered to fsaverage first, unless MAP lies among what `predict` wrote.

    \b
    Examples:
      neurosphere-cortex resample bert/surf/lh.thickness --target fsaverage -o lh.thickness.shape.gii
      neurosphere-cortex resample out/bert/lh.thickness --target fsaverage5 --fwhm 10 -o lh.smooth.shape.gii
      neurosphere-cortex resample area --subject bert --hemi lh --target fs_LR_32k --method area -o a.gii
      neurosphere-cortex resample lh.sulc --sphere lh.sphere --nside 64 --method herglotz -o sulc.npy
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.resampling import Resampling

        if (target is None) == (nside is None):
            raise ValueError("give either --target or --nside, to say where the map should go.")
        if sphere and (subject or registration):
            raise ValueError("give --sphere, which is taken as it is, without --subject or --registration.")
        job = Resampling(
            source,
            target or nside or 1,
            subject,
            sphere,
            hemi,
            method,
            fwhm,
            registration,
            array,
            steps,
            seed,
            device,
        )
        job.write(output, force=force)
        terminal.warn(job.warnings)
        terminal.result(job.lines)
        terminal.note(f"Wrote {output}")
