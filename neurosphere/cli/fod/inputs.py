"""From a command's files to its written result."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurosphere.cli.fod import options as flags
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import Terminal, session
from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.parallel import Workers

if TYPE_CHECKING:
    from neurosphere.fod.images import FodImage
    from neurosphere.fod.networks.store import TrainedFodModel
    from neurosphere.fod.pipeline import FodResult
    from neurosphere.fod.preprocess.stage import PreprocessedScan
    from neurosphere.io import Scan


@dataclass(frozen=True)
class ScanFiles:
    source: Path
    mask: Path | None = None
    bval: Path | None = None
    bvec: Path | None = None
    grad: Path | None = None
    responses: tuple[Path, Path, Path] | None = None

    @property
    def settings(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "source"}

    def read(self, options: FodOptions) -> "Scan":
        from neurosphere.io import read_scan

        files = {"bval": self.bval, "bvec": self.bvec, "grad": self.grad, "mask": self.mask}
        return read_scan(self.source, **files, bvec_rule=options.bvec_rule, b0_threshold=options.b0_threshold)

    def with_responses(self, options: FodOptions, scan: "Scan") -> FodOptions:
        from neurosphere.fod.csd.responses import read_responses

        if self.responses is None:
            return options
        return replace(options, responses=read_responses(self.responses, scan.gradients))


@dataclass(frozen=True)
class ScanCommand:
    """The running command's ``terminal``, and the options of every command that reads one scan."""

    terminal: Terminal
    source: flags.ScanPath
    output: Output
    mask: flags.Mask = None
    bval: flags.Bval = None
    bvec: flags.Bvec = None
    grad: flags.Grad = None
    shell: flags.Shell = None
    motion_correction: flags.MotionCorrection = True
    keep_outliers: flags.KeepOutliers = False
    bvec_rule: flags.BvecRule = "auto"
    b0_threshold: flags.B0Threshold = None
    force: Force = False
    threads: Threads = None
    device: Device = "auto"
    quiet: Quiet = False
    version: Version = False

    @property
    def files(self) -> ScanFiles:
        return ScanFiles(self.source, self.mask, self.bval, self.bvec, self.grad)

    @property
    def options(self) -> FodOptions:
        return FodOptions(**{name: value for name, value in vars(self).items() if name in vars(DEFAULTS)})

    @property
    def workers(self) -> Workers:
        return Workers(self.threads, self.terminal.progress)


def scan_command(command: Callable[..., None]) -> Callable[..., None]:
    """Make ``command(given, **its_options)`` a command with `ScanCommand`'s too, and run it in a session."""
    _, *shared = inspect.signature(ScanCommand).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        options = {each.name: given.pop(each.name) for each in own}
        with session(given["threads"], given["device"], given["quiet"]) as terminal:
            command(ScanCommand(terminal, **given), **options)

    place = [each.name for each in shared].index("motion_correction")
    parameters = [*shared[:place], *own, *shared[place:]]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def run_and_write(
    folder: Path,
    start: "Scan | PreprocessedScan | FodImage",
    files: ScanFiles,
    options: FodOptions,
    model: "TrainedFodModel | None",
    workers: Workers,
) -> "FodResult":
    from neurosphere.fod.outputs.files import write_result, write_sidecar
    from neurosphere.fod.outputs.names import output_names, subject_name
    from neurosphere.fod.pipeline import run

    options = replace(options, lar=True) if model and model.reads_csd else options
    result = run(start, options, model, workers)
    names = output_names(options, network=model is not None, scan=result.fit is not None)
    write_result(folder, result, names, subject_name(files.source), workers)
    write_sidecar(folder / names["wmfod.json"], result, str(files.source), files.settings)
    return result


def fod_output(folder: Path, names: Iterable[str], force: bool) -> AbstractContextManager[Path]:
    """Stage a fit or a prediction, either of which takes the place of the other."""
    from neurosphere.fod.outputs.names import unrecorded_names
    from neurosphere.io.outputs import staged_output

    return staged_output(
        folder, "fod", force=force, names=names, unrecorded={"fod": unrecorded_names(folder)}
    )
