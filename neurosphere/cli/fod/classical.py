"""``csd`` and ``responses``, which run no network."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.inputs import ScanCommand, fod_output, run_and_write, scan_command


@scan_command
def csd(
    given: ScanCommand,
    algorithm: Annotated[
        Literal["msmt", "ss3t"] | None, typer.Option(help="[default: msmt for several shells, ss3t for one]")
    ] = None,
    response_files: flags.ResponseFiles = None,
    normalise: Annotated[bool, typer.Option(help="Divide out the coil's bias, as mtnormalise does.")] = False,
    peaks: flags.Peaks = False,
    image_format: flags.Format = "nii.gz",
    response_scaling: flags.Scaling = "none",
    directions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where the FOD is kept non-negative, as dirgen writes them. [default: 300]"
        ),
    ] = None,
    engine: flags.Engine = "builtin",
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
    from neurosphere.fod.csd.deconvolve import read_constraint_directions
    from neurosphere.fod.outputs.names import output_names
    from neurosphere.fod.preprocess.sampling import choose_shells

    files = replace(given.files, responses=response_files)
    options = replace(
        given.options,
        engine=engine,
        response_scaling=response_scaling,
        normalise=normalise,
        peaks=peaks,
        format=image_format,
    )
    names = output_names(options, network=False)
    expected = [name for name in names.values() if not (response_files and name.endswith(".txt"))]
    with fod_output(given.output, expected, given.force) as staging:
        options = replace(options, directions=read_constraint_directions(directions) if directions else None)
        scan = choose_shells(files.read(options), given.shell, several=algorithm != "ss3t")
        if len(scan.gradients.shells) == 2 and algorithm == "msmt":
            raise ValueError(f"{scan.name} gives one shell, and MSMT-CSD needs two; use --algorithm ss3t.")
        result = run_and_write(staging, scan, files, files.with_responses(options, scan), None, given.workers)
    given.terminal.warn(result.warnings)
    given.terminal.note(f"Wrote {given.output / names['wmfod']}")


@scan_command
def responses(given: ScanCommand, engine: flags.Engine = "builtin") -> None:
    """Estimate the responses of white matter, grey matter and CSF.

    Writes response_{wm,gm,csf}.txt as MRtrix3 does, with a row for each shell.

    \b
    Example:
      neurosphere-fod responses sub-01 -o out

    \b
    Reference:
      Dhollander et al., ISMRM 2019
    """
    from neurosphere.fod.csd.engines import choose_engine
    from neurosphere.fod.csd.responses import RESPONSE_FILES, write_responses
    from neurosphere.fod.preprocess.sampling import choose_shells
    from neurosphere.fod.preprocess.stage import preprocess
    from neurosphere.io.outputs import staged_output

    classical = choose_engine(engine)
    with staged_output(given.output, "responses", force=given.force, names=RESPONSE_FILES) as staging:
        scan = choose_shells(given.files.read(given.options), given.shell)
        found = preprocess(scan, given.options, given.workers)
        kernels, warnings = classical.responses(found.masked, found.brain, given.workers)
        write_responses(staging, kernels, scan.gradients)
    given.terminal.warn([*found.warnings, *warnings])
    given.terminal.note(f"Wrote {given.output / 'response_{wm,gm,csf}.txt'}")
