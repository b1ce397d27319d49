"""``predict`` and ``demo``."""

from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.inputs import ScanFiles, fod_output, run_and_write
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import first_imports, session
from neurosphere.fod.options import DEFAULTS, FodOptions


def predict(
    source: flags.ScanPath,
    output: Output,
    mask: flags.Mask = None,
    bval: flags.Bval = None,
    bvec: flags.Bvec = None,
    grad: flags.Grad = None,
    shell: flags.Shell = None,
    peaks: flags.Peaks = False,
    force: Force = False,
    threads: Threads = None,
    image_format: flags.Format = "nii.gz",
    normalise: flags.Normalise = None,
    motion_correction: flags.MotionCorrection = True,
    keep_outliers: flags.KeepOutliers = False,
    response_files: flags.ResponseFiles = None,
    response_scaling: flags.Scaling = "auto",
    model: flags.Model = None,
    from_fod: Annotated[
        bool, typer.Option("--from-fod", help="INPUT is an SS3T-CSD FOD image of lmax 8, and not a scan.")
    ] = False,
    engine: flags.Engine = "builtin",
    bvec_rule: flags.BvecRule = "auto",
    b0_threshold: flags.B0Threshold = None,
    device: Device = "auto",
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Predict the FODs of a long multi-shell scan from a clinical one.

    Writes wmfod.nii.gz (the prediction), gm.nii.gz, csf.nii.gz, lar_wmfod.nii.gz (SS3T-CSD, or MSMT-CSD of
    several shells), {confidence,mask,fa,md,b0}.nii.gz, response_{wm,gm,csf}.txt, motion.tsv, outliers.tsv,
    wmfod.json and report.html. FODs are in MRtrix3's basis and in scanner axes.

    \b
    Examples:
      neurosphere-fod predict sub-01 -o out/sub-01
      neurosphere-fod predict dwi.nii.gz --grad dwi.b --shell 1000 -o out
      neurosphere-fod predict wmfod.mif --from-fod --mask mask.mif -o out
    """
    files = ScanFiles(source, mask, bval, bvec, grad, response_files)
    options = FodOptions(
        shell=shell,
        bvec_rule=bvec_rule,
        b0_threshold=b0_threshold,
        motion_correction=motion_correction,
        keep_outliers=keep_outliers,
        tensors=True,
        engine=engine,
        response_scaling=response_scaling,
        normalise=normalise,
        peaks=peaks,
        format=image_format,
    )
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.images import read_lar_fod
        from neurosphere.fod.outputs.names import output_names
        from neurosphere.parallel import Workers

        if from_fod:
            _refuse_scan_flags(files, options)
        names = output_names(options, scan=not from_fod)
        with fod_output(output, names.values(), force) as staging:
            # Reading comes before the slow imports, so that a bad file is refused at once.
            start = read_lar_fod(source, mask) if from_fod else files.read(options)
            with first_imports():
                from neurosphere.fod.networks.store import load_model

            trained = load_model(model, signal=not from_fod, device=device)
            workers = Workers(threads, terminal.progress)
            result = run_and_write(staging, start, files, options, trained, workers)
        terminal.warn(result.warnings)
        terminal.note(f"Wrote {output / names['wmfod']}; check it in {output / 'report.html'}")


def _refuse_scan_flags(files: ScanFiles, options: FodOptions) -> None:
    for name, value in (files.settings | options.settings | {"normalise": options.normalise or None}).items():
        if name not in ("mask", "peaks", "format") and value != DEFAULTS.settings.get(name):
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

    Needs no data and no network. Writes what `predict` does, the scan in phantom/, and true_wmfod.nii.gz.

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
        from neurosphere.parallel import Workers

        options = FodOptions(tensors=True)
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
