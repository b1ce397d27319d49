"""``csd`` and ``responses``, which run no network."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.inputs import ScanFiles, fod_output, run_and_write
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import session
from neurosphere.fod.options import FodOptions


def csd(
    source: flags.ScanPath,
    output: Output,
    mask: flags.Mask = None,
    bval: flags.Bval = None,
    bvec: flags.Bvec = None,
    grad: flags.Grad = None,
    shell: flags.Shell = None,
    algorithm: Annotated[
        Literal["msmt", "ss3t"] | None, typer.Option(help="[default: msmt for several shells, ss3t for one]")
    ] = None,
    response_files: flags.ResponseFiles = None,
    normalise: Annotated[bool, typer.Option(help="Divide out the coil's bias, as mtnormalise does.")] = False,
    peaks: flags.Peaks = False,
    force: Force = False,
    threads: Threads = None,
    image_format: flags.Format = "nii.gz",
    motion_correction: flags.MotionCorrection = True,
    keep_outliers: flags.KeepOutliers = False,
    response_scaling: flags.Scaling = "none",
    directions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where the FOD is kept non-negative, as dirgen writes them. [default: 300]"
        ),
    ] = None,
    engine: flags.Engine = "builtin",
    bvec_rule: flags.BvecRule = "auto",
    b0_threshold: flags.B0Threshold = None,
    device: Device = "auto",
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Three-tissue constrained spherical deconvolution, on the CPU.

    Writes wmfod.nii.gz, gm.nii.gz, csf.nii.gz, mask.nii.gz, wmfod.json, motion.tsv, outliers.tsv and any
    estimated responses.

    \b
    Examples:
      neurosphere-fod csd sub-01 -o fit
      neurosphere-fod csd sub-01 --algorithm ss3t --responses wm.txt gm.txt csf.txt -o fit

    \b
    References:
      MSMT-CSD: Jeurissen et al., NeuroImage 2014
      SS3T-CSD: Dhollander and Connelly, ISMRM 2016
    """
    files = ScanFiles(source, mask, bval, bvec, grad, response_files)
    options = FodOptions(
        shell=shell,
        bvec_rule=bvec_rule,
        b0_threshold=b0_threshold,
        motion_correction=motion_correction,
        keep_outliers=keep_outliers,
        engine=engine,
        response_scaling=response_scaling,
        normalise=normalise,
        peaks=peaks,
        format=image_format,
    )
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.csd.deconvolve import read_constraint_directions
        from neurosphere.fod.outputs.names import output_names
        from neurosphere.fod.preprocess.sampling import choose_shells
        from neurosphere.parallel import Workers

        names, workers = output_names(options, network=False), Workers(threads, terminal.progress)
        expected = [name for name in names.values() if not (response_files and name.endswith(".txt"))]
        with fod_output(output, expected, force) as staging:
            options = replace(
                options, directions=read_constraint_directions(directions) if directions else None
            )
            scan = choose_shells(files.read(options), shell, several=algorithm != "ss3t")
            if len(scan.gradients.shells) == 2 and algorithm == "msmt":
                raise ValueError(
                    f"{scan.name} gives one shell, and MSMT-CSD needs two; use --algorithm ss3t."
                )
            result = run_and_write(staging, scan, files, options, None, workers)
        terminal.warn(result.warnings)
        terminal.note(f"Wrote {output / names['wmfod']}")


def responses(
    source: flags.ScanPath,
    output: Output,
    mask: flags.Mask = None,
    bval: flags.Bval = None,
    bvec: flags.Bvec = None,
    grad: flags.Grad = None,
    shell: flags.Shell = None,
    force: Force = False,
    threads: Threads = None,
    motion_correction: flags.MotionCorrection = True,
    keep_outliers: flags.KeepOutliers = False,
    engine: flags.Engine = "builtin",
    bvec_rule: flags.BvecRule = "auto",
    b0_threshold: flags.B0Threshold = None,
    device: Device = "auto",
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
    options = FodOptions(
        bvec_rule=bvec_rule,
        b0_threshold=b0_threshold,
        motion_correction=motion_correction,
        keep_outliers=keep_outliers,
    )
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.csd.engines import choose_engine
        from neurosphere.fod.csd.responses import RESPONSE_FILES, write_responses
        from neurosphere.fod.preprocess.sampling import choose_shells
        from neurosphere.fod.preprocess.stage import preprocess
        from neurosphere.io.outputs import staged_output
        from neurosphere.parallel import Workers

        workers, classical = Workers(threads, terminal.progress), choose_engine(engine)
        with staged_output(output, "responses", force=force, names=RESPONSE_FILES) as staging:
            scan = choose_shells(ScanFiles(source, mask, bval, bvec, grad).read(options), shell)
            found = preprocess(scan, options, workers)
            kernels, warnings = classical.responses(found.masked, found.brain, workers)
            write_responses(staging, kernels, scan.gradients)
        terminal.warn([*found.warnings, *warnings])
        terminal.note(f"Wrote {output / 'response_{wm,gm,csf}.txt'}")
