"""``predict`` and ``demo``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.inputs import ScanCommand, ScanFiles, fod_output, run_and_write, scan_command
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import first_imports, importing_meanwhile, session
from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.parallel import Workers

if TYPE_CHECKING:
    from neurosphere.fod.networks.store import TrainedFodModel
    from neurosphere.fod.pipeline import FodResult


@scan_command
def predict(
    given: ScanCommand,
    peaks: flags.Peaks = False,
    lar: flags.Lar = False,
    image_format: flags.Format = "nii.gz",
    normalise: flags.Normalise = None,
    response_files: flags.ResponseFiles = None,
    response_scaling: flags.Scaling = "auto",
    model: flags.Model = None,
    from_fod: Annotated[
        bool, typer.Option("--from-fod", help="INPUT is an SS3T-CSD FOD image of lmax 8, and not a scan.")
    ] = False,
    engine: flags.Engine = "builtin",
) -> None:
    """Predict the FODs of a long multi-shell scan from a clinical one.

    Writes wmfod.nii.gz (the prediction), {gm,csf,confidence,mask,fa,md,b0}.nii.gz, response_{wm,gm,csf}.txt,
    motion.tsv, outliers.tsv, wmfod.json and report.html. --lar adds lar_wmfod.nii.gz, by SS3T-CSD or for
    several shells by MSMT-CSD. FODs are in MRtrix3's basis and in scanner axes.

    \b
    Examples:
      neurosphere-fod predict sub-01 -o out/sub-01
      neurosphere-fod predict dwi.nii.gz --grad dwi.b --shell 1000 -o out
      neurosphere-fod predict wmfod.mif --from-fod --mask mask.mif -o out
    """
    from neurosphere.fod.outputs.names import output_names

    files, output = replace(given.files, responses=response_files), given.output
    options = replace(
        given.options,
        tensors=True,
        engine=engine,
        response_scaling=response_scaling,
        normalise=normalise,
        peaks=peaks,
        lar=lar,
        format=image_format,
    )
    if from_fod:
        _refuse_scan_flags(files, options)
    names = output_names(options, scan=not from_fod)
    with fod_output(output, names.values(), given.force) as staging:
        stages = _predict_from_fod if from_fod else _predict_scan
        result = stages(staging, files, options, model, given.device, given.workers)
    given.terminal.warn(result.warnings)
    given.terminal.note(f"Wrote {output / names['wmfod']}; check it in {output / 'report.html'}")


def _predict_from_fod(
    folder: Path, files: ScanFiles, options: FodOptions, model: Path | None, device: str, workers: Workers
) -> "FodResult":
    from neurosphere.fod.images import read_lar_fod

    image = read_lar_fod(files.source, files.mask)  # before the slow imports, to refuse a bad file at once
    return run_and_write(folder, image, files, options, _load_model(model, device, signal=False), workers)


def _predict_scan(
    folder: Path, files: ScanFiles, options: FodOptions, model: Path | None, device: str, workers: Workers
) -> "FodResult":
    """Torch is imported during the preprocessing, unless a model or a GPU that was named may be refused."""
    scan = files.read(options)

    from neurosphere.fod.pipeline import shells_for_network
    from neurosphere.fod.preprocess.stage import preprocess

    trained = _load_model(model, device) if model or device.startswith("cuda") else None
    scan = shells_for_network(scan, options.shell, any_protocol=trained is None or trained.any_protocol)
    options = files.with_responses(options, scan)
    with importing_meanwhile(["torch", "matplotlib.figure"], workers):
        source = preprocess(scan, options, workers)
    return run_and_write(folder, source, files, options, trained or _load_model(None, device), workers)


def _load_model(path: Path | None, device: str, *, signal: bool = True) -> "TrainedFodModel":
    with first_imports():
        from neurosphere.fod.networks.store import load_model

    return load_model(path, signal=signal, device=device)


def _refuse_scan_flags(files: ScanFiles, options: FodOptions) -> None:
    for name, value in (files.settings | options.settings | {"normalise": options.normalise or None}).items():
        if name not in ("mask", "peaks", "lar", "format") and value != DEFAULTS.settings.get(name):
            raise ValueError(f"--from-fod takes no --{name.replace('_', '-')}, which is for scans.")


def demo(
    output: Output,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Simulate a phantom, predict its FODs, and score them against the truth.

    Needs no data and no network. Writes what `predict --lar` does, the scan in phantom/, and
    true_wmfod.nii.gz.

    \b
    Example:
      neurosphere-fod demo -o demo
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.analysis.metrics import WM_FRACTION, compare
        from neurosphere.fod.networks.store import load_model
        from neurosphere.fod.outputs.names import output_names
        from neurosphere.fod.simulation.phantom import DEMO_PROTOCOL, demo_phantom
        from neurosphere.io import write_image, write_scan

        options = FodOptions(tensors=True, lar=True)
        with fod_output(output, output_names(options).values(), force) as staging:
            trained, workers = load_model(None, device=device), Workers(threads, terminal.progress)
            scan, truth = demo_phantom()
            write_scan(scan, staging / "phantom")
            write_image(staging / "true_wmfod.nii.gz", truth.fod, scan.affine)
            found = run_and_write(staging, scan, ScanFiles(Path("Demo phantom")), options, trained, workers)
        terminal.warn(found.warnings)
        wm = truth.wm[found.mask] > WM_FRACTION
        lines = [
            f"A phantom of {DEMO_PROTOCOL}, against its true fibres in {wm.sum():,} white-matter voxels:"
        ]
        for label, fods in ("before (SS3T-CSD)", found.lar.wm), ("after (neurosphere)", found.fod):
            scores = compare(fods[wm], truth.fod[found.mask][wm])
            lines.append(
                f"  ACC {label + ':':21}{scores['acc']:.3f}   peak error {scores['peak_error_deg']:.1f}°"
            )
        terminal.result(lines)
        terminal.note(f"Open {output / 'report.html'} to see both.")
