"""From a command's files to its written result."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from neurosphere.fod.options import FodOptions
from neurosphere.parallel import Workers

if TYPE_CHECKING:
    from neurosphere.fod.images import FodImage
    from neurosphere.fod.networks.store import TrainedFodModel
    from neurosphere.fod.pipeline import FodResult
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


def run_and_write(
    folder: Path,
    start: "Scan | FodImage",
    files: ScanFiles,
    options: FodOptions,
    model: "TrainedFodModel | None",
    workers: Workers,
) -> "FodResult":
    from neurosphere.fod.csd.responses import read_responses
    from neurosphere.fod.outputs.files import write_result, write_sidecar
    from neurosphere.fod.outputs.names import output_names, subject_name
    from neurosphere.fod.pipeline import run, shells_for
    from neurosphere.io import Scan

    if isinstance(start, Scan):
        start = shells_for(start, options.shell, model)
        if files.responses:
            options = replace(options, responses=read_responses(files.responses, start.gradients))
    result = run(start, options, model, workers)
    names = output_names(options, network=model is not None, scan=isinstance(start, Scan))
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
