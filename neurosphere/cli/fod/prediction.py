"""``predict`` and ``demo``."""

from itertools import chain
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
    Model,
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
from neurosphere.cli.terminal import first_imports, session


def predict(
    source: ScanPath,
    output: Output,
    bval: Bval = None,
    bvec: Bvec = None,
    grad: Grad = None,
    mask: Mask = None,
    shell: Shell = None,
    model: Model = None,
    from_fod: Annotated[
        bool, typer.Option("--from-fod", help="INPUT is an SS3T-CSD FOD image of lmax 8, and not a scan.")
    ] = False,
    response_files: ResponseFiles = None,
    response_scaling: ResponseScaling = ScalingName.AUTO,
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
    """Predict the FODs of a long multi-shell scan from a clinical one.

    Writes wmfod.nii.gz (the prediction), gm.nii.gz, csf.nii.gz, lar_wmfod.nii.gz (SS3T-CSD, or MSMT-CSD of
    several shells), confidence.nii.gz, mask.nii.gz, response_{wm,gm,csf}.txt, outliers.tsv, wmfod.json and
    report.html. FODs are in MRtrix3's basis and in scanner axes.

    \b
    Examples:
      neurosphere-fod predict sub-01 -o out/sub-01
      neurosphere-fod predict dwi.nii.gz --grad dwi.b --shell 1000 -o out
      neurosphere-fod predict wmfod.mif --from-fod --mask mask.mif -o out
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.csd.engines import choose_engine
        from neurosphere.fod.csd.responses import read_responses
        from neurosphere.fod.outputs.names import OUTPUT_PATTERNS, Names
        from neurosphere.io import read_scan
        from neurosphere.io.diffusion.subjects import scan_and_mask
        from neurosphere.io.outputs import leftovers, staged_output

        tables = {"bval": bval, "bvec": bvec, "grad": grad}
        for_scans = {
            **tables,
            "shell": shell,
            "responses": response_files,
            "response-scaling": response_scaling != "auto",
            "normalise": normalise,
            "keep-outliers": keep_outliers,
            "engine": engine != "builtin",
            "bvec-rule": bvec_rule != "auto",
            "b0-threshold": b0_threshold is not None,
        }
        if from_fod and (needless := [name for name, value in for_scans.items() if value]):
            raise ValueError(f"--from-fod takes no --{needless[0]}, which is for scans.")
        names = Names.plain(image_format, from_fod=from_fod, normalise=normalise, peaks=peaks)
        classical, responses = choose_engine(engine), None
        inputs = chain([source, mask] if from_fod else scan_and_mask(source, mask), response_files or ())
        with staged_output(output, force=force, names=names.all, inputs=inputs) as staging:
            # Reading comes before the slow imports, so that a bad file is refused at once.
            if from_fod:
                from neurosphere.fod.images import read_lar_fod

                voxels, affine = read_lar_fod(source, mask)
            else:
                scan = read_scan(
                    source, **tables, mask=mask, bvec_rule=bvec_rule.value, b0_threshold=b0_threshold
                )
                affine = scan.affine

            with first_imports():
                from neurosphere.fod.deconvolution import Method
                from neurosphere.fod.networks.store import load_model
                from neurosphere.fod.outputs.files import Provenance, write_prediction
                from neurosphere.fod.pipeline import enhance, predict_scan, shells_for
                from neurosphere.parallel import Workers

            trained = load_model(model, signal=not from_fod, device=device)
            if not from_fod:
                scan = shells_for(scan, trained, shell)
                responses = read_responses(response_files, scan.gradients) if response_files else None
            workers = Workers(threads, terminal.progress)
            method = Method(
                classical,
                responses,
                normalise,
                response_scaling.value,
                quality="report" if keep_outliers else "repair",
            )
            found = (
                enhance(voxels, trained, workers)
                if from_fod
                else predict_scan(scan, trained, workers, method)
            )
            settings = {
                **tables,
                "mask": mask,
                "shell": recorded_shell(shell),
                "from_fod": from_fod,
                "keep_outliers": keep_outliers,
                "normalise": normalise,
                "engine": engine,
                "responses": response_files,
                "response_scaling": response_scaling,
                "bvec_rule": None if from_fod else scan.bvec_rule,
                "b0_threshold": b0_threshold,
            }
            origin = Provenance(str(source), affine, trained, method, settings)
            write_prediction(staging, found, origin, workers, names)
        terminal.warn(found.warnings)
        terminal.warn(leftovers(output, names.all, OUTPUT_PATTERNS) if force else [])
        terminal.note(f"Wrote {output / names.fod}; check it in {output / str(names.report)}")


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
        from neurosphere.fod.deconvolution import Method
        from neurosphere.fod.networks.store import load_model
        from neurosphere.fod.outputs.files import Provenance, write_prediction
        from neurosphere.fod.outputs.names import Names
        from neurosphere.fod.pipeline import predict_scan
        from neurosphere.fod.simulation.phantom import DEMO_PROTOCOL, demo_phantom
        from neurosphere.io import write_image, write_scan
        from neurosphere.io.outputs import staged_output
        from neurosphere.parallel import Workers

        with staged_output(output, force=force, names=Names.plain().all) as staging:
            trained, workers = load_model(None, device=device), Workers(threads, terminal.progress)
            scan, truth = demo_phantom()
            write_scan(scan, staging / "phantom")
            write_image(staging / "true_wmfod.nii.gz", truth.fod, scan.affine)
            found = predict_scan(scan, trained, workers)
            origin = Provenance("Demo phantom", scan.affine, trained, Method(), {})
            write_prediction(staging, found, origin, workers, Names.plain())
        terminal.warn(found.warnings)
        wm = truth.wm[found.mask] > WM_FRACTION
        lines = [
            f"A phantom of {DEMO_PROTOCOL}, against its true fibres in {wm.sum():,} white-matter voxels:"
        ]
        for label, fods in ("before (SS3T-CSD)", found.voxels.lar.wm), ("after (neurosphere)", found.fod):
            scores = compare(fods[wm], truth.fod[found.mask][wm])
            lines.append(
                f"  ACC {label + ':':21}{scores['acc']:.3f}   peak error {scores['peak_error_deg']:.1f}°"
            )
        terminal.result(lines)
        terminal.note(f"Open {output / 'report.html'} to see both.")
