"""``csd`` and ``responses``, which run no network."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.fod.options import (
    B0Threshold,
    Bval,
    Bvec,
    BvecRule,
    Engine,
    EngineName,
    Format,
    FormatName,
    Grad,
    Mask,
    Normalise,
    ResponseFiles,
    ResponseScaling,
    RuleName,
    ScalingName,
    ScanPath,
    Shell,
)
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
    response_files: ResponseFiles = None,
    response_scaling: ResponseScaling = ScalingName.NONE,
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
    engine: Engine = EngineName.BUILTIN,
    image_format: Format = FormatName.NII_GZ,
    bvec_rule: BvecRule = RuleName.AUTO,
    b0_threshold: B0Threshold = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Three-tissue constrained spherical deconvolution, on the CPU.

    Writes wmfod.nii.gz, gm.nii.gz, csf.nii.gz, mask.nii.gz, wmfod.json and any estimated responses.

    \b
    Examples:
      neurosphere-fod csd sub-01 -o fit
      neurosphere-fod csd sub-01 --algorithm ss3t --responses wm.txt gm.txt csf.txt -o fit

    \b
    References:
      MSMT-CSD: Jeurissen et al., NeuroImage 2014
      SS3T-CSD: Dhollander and Connelly, ISMRM 2016
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.csd.deconvolve import read_constraint_directions
        from neurosphere.fod.csd.engines import choose_engine
        from neurosphere.fod.csd.responses import RESPONSE_FILES, read_responses, write_responses
        from neurosphere.fod.deconvolution import Method, deconvolve_scan
        from neurosphere.fod.outputs.names import OUTPUT_PATTERNS, tissue_files, write_tissues
        from neurosphere.fod.outputs.sidecar import SIDECAR, write_sidecar
        from neurosphere.io import read_scan
        from neurosphere.io.diffusion.subjects import scan_and_mask
        from neurosphere.io.outputs import leftovers, staged_output
        from neurosphere.parallel import Workers

        names = [*tissue_files(image_format), SIDECAR, *(() if response_files else RESPONSE_FILES)]
        workers, classical = Workers(threads, terminal.progress), choose_engine(engine)
        with staged_output(output, force=force, names=names, inputs=scan_and_mask(source, mask)) as staging:
            axes = read_constraint_directions(directions) if directions else None
            scan = read_scan(
                source,
                bval=bval,
                bvec=bvec,
                grad=grad,
                mask=mask,
                bvec_rule=bvec_rule.value,
                b0_threshold=b0_threshold,
            )
            if algorithm == Algorithm.SS3T or shell is not None:
                scan = scan.single_shell(shell)
            single = len(scan.gradients.shells) == 2
            if single and algorithm == Algorithm.MSMT:
                raise ValueError(
                    f"{scan.name} gives one shell, and MSMT-CSD needs two; use --algorithm ss3t."
                )
            given = read_responses(response_files, scan.gradients) if response_files else None
            fit = deconvolve_scan(
                scan, Method(classical, given, normalise, response_scaling.value, axes), workers
            )
            if not given:
                write_responses(staging, fit.responses, scan.gradients)
            tissues = fit.tissues if fit.bias is None else fit.tissues / fit.bias
            write_tissues(staging, tissues, fit.mask, scan.affine, image_format)
            settings: dict[str, object] = {
                "algorithm": "ss3t" if single else "msmt",
                "shell": shell,
                "mask": mask,
                "engine": engine,
                "bvec_rule": scan.bvec_rule,
                "b0_threshold": b0_threshold,
            }
            settings |= {
                "responses": response_files,
                "response_scaling": response_scaling,
                "normalise": normalise,
            }
            details = {"response_scale": fit.response_scale, "mask_voxels": len(tissues)}
            write_sidecar(staging / SIDECAR, str(source), settings, details, fit.warnings)
        terminal.warn(fit.warnings)
        terminal.warn(leftovers(output, names, OUTPUT_PATTERNS) if force else [])
        terminal.note(f"Wrote {output / names[0]}")


def responses(
    source: ScanPath,
    output: Output,
    bval: Bval = None,
    bvec: Bvec = None,
    grad: Grad = None,
    mask: Mask = None,
    shell: Shell = None,
    engine: Engine = EngineName.BUILTIN,
    bvec_rule: BvecRule = RuleName.AUTO,
    b0_threshold: B0Threshold = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Estimate the responses of white matter, grey matter and CSF.

    Writes response_{wm,gm,csf}.txt as MRtrix3 does, with a row for each shell.

    \b
    Example:
      neurosphere-fod responses sub-01 -o out

    \b
    Reference:
      Dhollander et al., ISMRM 2019
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.csd.engines import choose_engine
        from neurosphere.fod.csd.responses import RESPONSE_FILES, write_responses
        from neurosphere.fod.deconvolution import mask_of
        from neurosphere.io import read_scan
        from neurosphere.io.outputs import staged_output
        from neurosphere.parallel import Workers

        with staged_output(output, force=force, names=RESPONSE_FILES) as staging:
            scan = read_scan(
                source,
                bval=bval,
                bvec=bvec,
                grad=grad,
                mask=mask,
                bvec_rule=bvec_rule.value,
                b0_threshold=b0_threshold,
            )
            scan = scan if shell is None else scan.single_shell(shell)
            kernels, warnings = choose_engine(engine).responses(
                scan, mask_of(scan), Workers(threads, terminal.progress)
            )
            write_responses(staging, kernels, scan.gradients)
        terminal.warn([*scan.warnings, *warnings])
        terminal.note(f"Wrote {output / 'response_{wm,gm,csf}.txt'}")
