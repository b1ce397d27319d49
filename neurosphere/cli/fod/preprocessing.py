"""``preprocess``."""

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.inputs import ScanFiles
from neurosphere.cli.options import Device, Force, Output, Quiet, Threads, Version
from neurosphere.cli.terminal import session
from neurosphere.fod.options import FodOptions


def preprocess(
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
    bvec_rule: flags.BvecRule = "auto",
    b0_threshold: flags.B0Threshold = None,
    device: Device = "auto",
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Correct a scan for motion and eddy currents, and repair its damage, for any other tool.

    Writes dwi.nii.gz, dwi.bval, dwi.bvec (by FSL's rule), mask.nii.gz, motion.tsv, outliers.tsv, dwi.json and
    report.html. Volumes that are of no use are left out. Susceptibility distortion is not corrected.

    \b
    Example:
      neurosphere-fod preprocess sub-01 -o clean/sub-01
    """
    files = ScanFiles(source, mask, bval, bvec, grad)
    options = FodOptions(
        shell=shell,
        bvec_rule=bvec_rule,
        b0_threshold=b0_threshold,
        motion_correction=motion_correction,
        keep_outliers=keep_outliers,
        tensors=True,
    )
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.outputs.files import write_preprocessed
        from neurosphere.fod.outputs.names import PREPROCESSED_FILES
        from neurosphere.fod.preprocess import stage
        from neurosphere.fod.preprocess.sampling import choose_shells
        from neurosphere.io.outputs import staged_output
        from neurosphere.parallel import Workers

        with staged_output(output, "preprocess", force=force, names=PREPROCESSED_FILES) as staging:
            scan = choose_shells(files.read(options), shell)
            result = stage.preprocess(scan, options, Workers(threads, terminal.progress))
            write_preprocessed(staging, result, options, source, files.settings)
        terminal.warn(result.warnings)
        terminal.note(f"Wrote {output / 'dwi.nii.gz'}; check it in {output / 'report.html'}")
