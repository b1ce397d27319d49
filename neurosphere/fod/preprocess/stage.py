"""The stage as a whole: the mask, screening, outliers, and the gradient table."""

from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.preprocess.findings import Action, ScanFindings
from neurosphere.fod.preprocess.gradient_check import check_table, signal_shapes
from neurosphere.fod.preprocess.inspection import choose_voxels, repair_scan
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.preprocess.screening import screen_scan
from neurosphere.fod.voxels import MaskedScan
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """``masked`` is what is fitted of ``scan``; the responses come from ``brain`` (X, Y, Z).

    ``bias_region`` differs from that in a mask that is a little generous, whose rim the responses erode away.
    """

    scan: Scan
    masked: MaskedScan
    brain: np.ndarray
    bias_region: np.ndarray
    findings: ScanFindings
    warnings: tuple[str, ...]

    def to_scan(self) -> Scan:
        """The whole scan with its repairs and its mask, and without the volumes that were left out."""
        findings, masked = self.findings, self.masked
        kept = ~np.isin(
            self.scan.file_volumes,
            [each.volume for each in findings.outliers if each.action == Action.LEFT_OUT],
        )
        data = self.scan.data[..., kept]
        data[masked.mask] = masked.signals
        origins = self.scan.file_volumes[kept]
        return replace(
            self.scan, data=data, gradients=masked.gradients, mask=masked.mask, origins=origins, gaps=None
        )


def preprocess(scan: Scan, options: FodOptions = DEFAULTS, workers: Workers = ALL_CORES) -> PreprocessedScan:
    """Make ``scan`` fit to deconvolve. Its own data are never changed."""
    mask, findings = scan_mask(scan), ScanFindings(scan.file_volumes)
    if not options.preprocess:
        return PreprocessedScan(scan, MaskedScan.of(scan, mask), mask, mask, findings, scan.warnings)
    mask, brain, region = choose_voxels(scan, mask, findings)
    repair = not options.keep_outliers
    scan, sound = screen_scan(scan, mask, findings, repair=repair)
    masked, usable = repair_scan(scan.select(sound), mask, brain, findings, repair=repair)
    if not (repair or sound.all()):
        masked = MaskedScan.of(scan, mask)
    if findings.consistent:  # last, since damage blurs the evidence and is found under any rotation
        correct = options.bvec_rule == "auto"
        findings.table_error = check_table(signal_shapes(masked), masked.mask, scan.affine, correct=correct)
    if (error := findings.table_error) and error.corrected:
        scan = replace(scan, gradients=_transform(scan.gradients, error.matrix))
        masked = replace(masked, gradients=_transform(masked.gradients, error.matrix))
    warnings = (*scan.warnings, *findings.describe(repair))
    return PreprocessedScan(scan, masked, brain & usable, region & usable, findings, warnings)


def _transform(gradients: Gradients, matrix: np.ndarray) -> Gradients:
    return Gradients(gradients.directions @ matrix.T, gradients.bvals)
