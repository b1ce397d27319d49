"""The stage as a whole: the mask, and then the outliers."""

from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.preprocess.findings import Action, ScanFindings
from neurosphere.fod.preprocess.inspection import choose_voxels, repair_scan
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.voxels import MaskedScan, on_grid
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
        outliers, mask = self.findings.outliers, self.masked.mask
        gone = [each.volume for each in outliers if each.action == Action.LEFT_OUT]
        scan = self.scan.select(~np.isin(self.scan.file_volumes, gone))
        data = np.where(mask[..., None], on_grid(self.masked.signals, mask), scan.data)
        return replace(scan, data=data, mask=mask, gaps=None)


def preprocess(scan: Scan, options: FodOptions = DEFAULTS, workers: Workers = ALL_CORES) -> PreprocessedScan:
    """Make ``scan`` fit to deconvolve. Its own data are never changed."""
    mask, findings = scan_mask(scan), ScanFindings(scan.file_volumes)
    if not options.preprocess:
        return PreprocessedScan(scan, MaskedScan.of(scan, mask), mask, mask, findings, scan.warnings)
    mask, brain, region = choose_voxels(scan, mask, findings)
    masked, usable = repair_scan(scan, mask, brain, findings, repair=not options.keep_outliers)
    warnings = (*scan.warnings, *findings.describe(not options.keep_outliers))
    return PreprocessedScan(scan, masked, brain & usable, region & usable, findings, warnings)
