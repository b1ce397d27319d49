"""``csd`` and ``responses``, which run no network."""

from dataclasses import replace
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
    KeepOutliers,
    Mask,
    Normalise,
    Peaks,
    ResponseFiles,
    ResponseScaling,
    RuleName,
    ScalingName,
    ScanPath,
    Shell,
    recorded_shell,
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
    keep_outliers: KeepOutliers = False,
    peaks: Peaks = False,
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

    Writes wmfod.nii.gz, gm.nii.gz, csf.nii.gz, mask.nii.gz, wmfod.json, outliers.tsv and any estimated
    responses.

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
        from neurosphere.fod.csd.responses import read_responses
        from neurosphere.fod.deconvolution import Method, deconvolve_scan
        from neurosphere.fod.outputs.names import OUTPUT_PATTERNS, Names
        from neurosphere.fod.outputs.sidecar import SIDECAR, write_sidecar
        from neurosphere.fod.outputs.tissues import tissue_images, write_rows, write_tables
        from neurosphere.fod.preprocess.sampling import choose_shells
        from neurosphere.io import read_scan
        from neurosphere.io.diffusion.subjects import scan_and_mask
        from neurosphere.io.outputs import leftovers, staged_output
        from neurosphere.parallel import Workers

        names = Names.plain(image_format, network=False, normalise=normalise, peaks=peaks)
        names = replace(names, responses=()) if response_files else names
        workers, classical = Workers(threads, terminal.progress), choose_engine(engine)
        with staged_output(
            output, force=force, names=names.all, inputs=scan_and_mask(source, mask)
        ) as staging:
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
            scan = choose_shells(scan, shell, several=algorithm != Algorithm.SS3T)
            if len(scan.gradients.shells) == 2 and algorithm == Algorithm.MSMT:
                raise ValueError(
                    f"{scan.name} gives one shell, and MSMT-CSD needs two; use --algorithm ss3t."
                )
            given = read_responses(response_files, scan.gradients) if response_files else None
            method = Method(
                classical,
                given,
                normalise,
                response_scaling.value,
                axes,
                "report" if keep_outliers else "repair",
            )
            fit = deconvolve_scan(scan, method, workers)
            write_tables(staging, fit, names)
            for name, rows in tissue_images(fit.tissues, fit.bias, names).items():
                write_rows(staging, name, rows, fit.mask, scan.affine)
            settings: dict[str, object] = {
                "algorithm": fit.algorithm,
                "shell": recorded_shell(shell),
                "mask": mask,
                "engine": engine,
                "bvec_rule": scan.bvec_rule,
                "b0_threshold": b0_threshold,
            }
            settings |= {
                "responses": response_files,
                "response_scaling": response_scaling,
                "normalise": normalise,
                "keep_outliers": keep_outliers,
            }
            details = {
                "response_scale": fit.response_scale,
                "mask_voxels": len(fit.tissues),
                "shells": fit.shells,
                "quality": fit.findings.counts,
            }
            write_sidecar(staging / SIDECAR, str(source), settings, details, fit.warnings)
        terminal.warn(fit.warnings)
        terminal.warn(leftovers(output, names.all, OUTPUT_PATTERNS) if force else [])
        terminal.note(f"Wrote {output / names.fod}")


def responses(
    source: ScanPath,
    output: Output,
    bval: Bval = None,
    bvec: Bvec = None,
    grad: Grad = None,
    mask: Mask = None,
    shell: Shell = None,
    keep_outliers: KeepOutliers = False,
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
        from neurosphere.fod.deconvolution import inspected
        from neurosphere.fod.preprocess.sampling import choose_shells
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
            scan = choose_shells(scan, shell)
            found = inspected(scan, "report" if keep_outliers else "repair")
            kernels, warnings = choose_engine(engine).responses(
                found.scan, found.brain, Workers(threads, terminal.progress)
            )
            write_responses(staging, kernels, scan.gradients)
        terminal.warn([*scan.warnings, *found.warnings, *warnings])
        terminal.note(f"Wrote {output / 'response_{wm,gm,csf}.txt'}")
