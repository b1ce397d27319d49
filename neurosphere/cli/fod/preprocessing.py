"""``preprocess``."""

from dataclasses import replace

from neurosphere.cli.fod.inputs import ScanCommand, scan_command


@scan_command
def preprocess(given: ScanCommand) -> None:
    """Correct a scan for motion and eddy currents, and repair its damage, for any other tool.

    Writes dwi.nii.gz, dwi.bval, dwi.bvec (by FSL's rule), mask.nii.gz, motion.tsv, outliers.tsv, dwi.json and
    report.html. Volumes that are of no use are left out. Susceptibility distortion is not corrected.

    \b
    Example:
      neurosphere-fod preprocess sub-01 -o clean/sub-01
    """
    from neurosphere.fod.outputs.files import write_preprocessed
    from neurosphere.fod.outputs.names import PREPROCESSED_FILES
    from neurosphere.fod.preprocess import stage
    from neurosphere.fod.preprocess.sampling import choose_shells
    from neurosphere.io.outputs import staged_output

    options, output = replace(given.options, tensors=True), given.output
    with staged_output(output, "preprocess", force=given.force, names=PREPROCESSED_FILES) as staging:
        result = stage.preprocess(
            choose_shells(given.files.read(options), given.shell), options, given.workers
        )
        write_preprocessed(staging, result, options, given.source, given.files.settings)
    given.terminal.warn(result.warnings)
    given.terminal.note(f"Wrote {output / 'dwi.nii.gz'}; check it in {output / 'report.html'}")
