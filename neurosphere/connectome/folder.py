"""The Python function, and the output folder that it and the command write."""

import json
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from neurosphere import __version__
from neurosphere.connectome.files import ConnectomeNames, quality, run_into
from neurosphere.connectome.inputs import find_fod, read_inputs
from neurosphere.connectome.matrix import Connectome
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.connectome.pipeline import ConnectomeResult, check_engine, run
from neurosphere.io.files import PathLike
from neurosphere.io.outputs import staged_output
from neurosphere.io.reads import noting_reads
from neurosphere.parallel import Workers

FORMAT_VERSION = 1
SIDECAR = "connectome.json"


def build_connectome(
    fod: PathLike,
    subject: PathLike,
    options: ConnectomeOptions | None = None,
    *,
    output: PathLike | None = None,
    force: bool = False,
    threads: int | None = None,
) -> dict[str, Connectome]:
    """Register FODs to a subject's surfaces, track through them, and count the streamlines between regions.

    Parameters
    ----------
    fod : path
        A folder that ``predict`` or ``csd`` wrote, or a FOD image in MRtrix3's basis.
    subject : path
        A folder with both white surfaces, laid out as FreeSurfer, HCP or BIDS derivatives have it.
    options : ConnectomeOptions, optional
        The atlases, the number of streamlines and the engine.
    output : path, optional
        A folder for what the command writes. By default nothing is written.
    force : bool
        Whether to replace outputs that exist.
    threads : int, optional
        For the tracking. By default, all that the process may use.

    Returns
    -------
    dict of Connectome
        By atlas, in the order given. Faults of the inputs are raised as warnings.
    """
    options, workers = options or ConnectomeOptions(), Workers(threads)
    if output is not None:
        with noting_reads():
            result = write_folder(Path(output), Path(fod), Path(subject), options, workers, force)
    elif options.tractogram:
        raise ValueError("expected an output folder for the tractogram, got none")
    else:
        check_engine(options)
        with TemporaryDirectory() as work:
            result = run(
                read_inputs(*find_fod(Path(fod)), Path(subject), options), options, workers, Path(work)
            )
    for text in result.warnings:
        warnings.warn(str(text), stacklevel=2)
    return result.connectomes


def write_folder(
    folder: Path, source: Path, subject: Path, options: ConnectomeOptions, workers: Workers, force: bool
) -> ConnectomeResult:
    """Write everything or nothing."""
    check_engine(options)
    inputs = read_inputs(*find_fod(source), subject, options)
    names = ConnectomeNames(list(inputs.atlases))
    with staged_output(folder, "connectome", force=force, names=[*names.all(options), SIDECAR]) as staging:
        result = run_into(staging, inputs, options, workers, names)
        sidecar = {
            "format_version": FORMAT_VERSION,
            "neurosphere_version": __version__,
            "subject": str(subject),
            "settings": options.settings,
            "registration": result.reference.placement.describe(),
            "atlases": {
                atlas: {"matrix": names.of("connectome.csv", atlas), **quality(each)}
                for atlas, each in result.connectomes.items()
            },
            "warnings": result.warnings,
        }
        (staging / SIDECAR).write_text(json.dumps(sidecar, indent=1), encoding="utf-8")
    return result
