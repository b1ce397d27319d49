"""``csd`` and ``responses``, which run no network."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.fod.options import Bval, Bvec, Grad, Mask, Normalise, ScanPath, Shell
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import session


class Algorithm(StrEnum):
    MSMT = "msmt"
    SS3T = "ss3t"


def csd(
    source: ScanPath,
    output: Output,
    algorithm: Annotated[
        Algorithm | None, typer.Option(help="[default: msmt for several shells, ss3t for one]")
    ] = None,
    response_files: Annotated[
        tuple[Path, Path, Path] | None,
        typer.Option("--responses", metavar="WM GM CSF", help="MRtrix3 response files. [default: estimated]"),
    ] = None,
    directions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where the FOD is kept non-negative, as dirgen writes them. [default: 300]"
        ),
    ] = None,
    bval: Bval = None,
    bvec: Bvec = None,
    grad: Grad = None,
    mask: Mask = None,
    shell: Shell = None,
    normalise: Normalise = False,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Three-tissue constrained spherical deconvolution, on the CPU.

    Writes wmfod.nii.gz, gm.nii.gz, csf.nii.gz, mask.nii.gz and, unless they are given, the responses.

    \b
    Examples:
      neurosphere-fod csd sub-01 -o out
      neurosphere-fod csd sub-01 --algorithm ss3t --responses wm.txt gm.txt csf.txt -o out

    \b
    References:
      MSMT-CSD: Jeurissen et al., NeuroImage 2014
      SS3T-CSD: Dhollander and Connelly, ISMRM 2016
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.chunks import Workers
        from neurosphere.fod.csd import msmt_csd, read_constraint_directions, ss3t_csd
        from neurosphere.fod.outputs import TISSUE_FILES, write_tissues
        from neurosphere.fod.responses import RESPONSE_FILES, read_responses, write_responses
        from neurosphere.io import read_scan, staged_output

        names = TISSUE_FILES if response_files else (*TISSUE_FILES, *RESPONSE_FILES)
        workers = Workers(threads, terminal.progress)
        with staged_output(output, force=force, names=names) as staging:
            axes = read_constraint_directions(directions) if directions else None
            scan = read_scan(source, bval=bval, bvec=bvec, grad=grad, mask=mask)
            if algorithm == Algorithm.SS3T or shell is not None:
                scan = scan.single_shell(shell)
            single = len(scan.gradients.shells) == 2
            if single and algorithm == Algorithm.MSMT:
                raise ValueError(
                    f"{scan.name} gives one shell, and MSMT-CSD needs two; use --algorithm ss3t."
                )
            inside = scan.mask
            if inside is None:
                from neurosphere.fod.masking import brain_mask

                inside = brain_mask(scan)
            doubts: list[str] = []
            if response_files:
                kernels = read_responses(response_files, scan.gradients)
            else:
                from neurosphere.fod.dhollander import estimate_responses

                kernels, doubts = estimate_responses(scan, inside, workers=workers)
                write_responses(staging, kernels, scan.gradients)
            deconvolve = ss3t_csd if single else msmt_csd
            tissues = deconvolve(scan.data[inside], scan.gradients, kernels, directions=axes, workers=workers)
            write_tissues(staging, tissues, inside, scan.affine, normalise=normalise)
        terminal.warn([*scan.warnings, *doubts])
        terminal.note(f"Wrote {output / 'wmfod.nii.gz'}")


def responses(
    source: ScanPath,
    output: Output,
    bval: Bval = None,
    bvec: Bvec = None,
    grad: Grad = None,
    mask: Mask = None,
    shell: Shell = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Estimate the responses of white matter, grey matter and fluid.

    Writes response_{wm,gm,csf}.txt as MRtrix3 does, with a row for each shell.

    \b
    Example:
      neurosphere-fod responses sub-01 -o out

    \b
    Reference:
      Dhollander et al., ISMRM 2019
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.chunks import Workers
        from neurosphere.fod.dhollander import estimate_responses
        from neurosphere.fod.masking import brain_mask
        from neurosphere.fod.responses import RESPONSE_FILES, write_responses
        from neurosphere.io import read_scan, staged_output

        with staged_output(output, force=force, names=RESPONSE_FILES) as staging:
            scan = read_scan(source, bval=bval, bvec=bvec, grad=grad, mask=mask)
            scan = scan if shell is None else scan.single_shell(shell)
            inside = brain_mask(scan) if scan.mask is None else scan.mask
            kernels, doubts = estimate_responses(scan, inside, workers=Workers(threads, terminal.progress))
            write_responses(staging, kernels, scan.gradients)
        terminal.warn([*scan.warnings, *doubts])
        terminal.note(f"Wrote {output / 'response_{wm,gm,csf}.txt'}")
