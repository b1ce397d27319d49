"""``recipes``."""

import shutil
from pathlib import Path

from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import session

_PACKAGE = Path(__file__).parents[1]


def recipes(
    output: Output,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Copy out the training recipes, the Slurm job scripts and the container definition.

    They are what the manual calls pipelines/. Each file says at its top how it is used.

    \b
    Examples:
      neurosphere-fod recipes -o pipelines
      neurosphere-cortex recipes -o pipelines
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.io.outputs import staged_output

        # A wheel has them inside the package, and a checkout beside it.
        home = _PACKAGE / "pipelines" if (_PACKAGE / "pipelines").is_dir() else _PACKAGE.parent / "pipelines"
        files = [file for file in home.iterdir() if file.is_file()]
        with staged_output(output, "recipes", force=force, names=[file.name for file in files]) as staging:
            for file in files:
                shutil.copyfile(file, staging / file.name)
                if file.suffix == ".sh":
                    (staging / file.name).chmod(0o755)
        terminal.note(f"Wrote {len(files)} files to {output}")
