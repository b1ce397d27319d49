"""The stage as a whole: the resolution, screening, motion, the mask, outliers, and the gradient table."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import polar

from neurosphere.fod.options import DEFAULTS, FodOptions
from neurosphere.fod.preprocess.findings import Action, Fault, Outlier, ScanFindings
from neurosphere.fod.preprocess.gradient_check import TableError, check_table, signal_shapes
from neurosphere.fod.preprocess.inspection import choose_voxels, repair_scan
from neurosphere.fod.preprocess.masking import mean_image, scan_mask
from neurosphere.fod.preprocess.motion.estimation import estimate_motion
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.fod.preprocess.motion.resampling import undo_motion
from neurosphere.fod.preprocess.regridding import AcquiredGrid
from neurosphere.fod.preprocess.resolution import find_lattices
from neurosphere.fod.preprocess.screening import screen_scan
from neurosphere.fod.preprocess.tensor import TensorMaps, tensor_maps
from neurosphere.fod.voxels import MaskedScan, on_grid
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """``scan`` is ``raw`` with its motion undone, and ``masked`` what is fitted of it, repaired.

    The responses come from ``brain`` (X, Y, Z). ``bias_region`` differs from that in a mask that is a little
    generous, whose rim the responses erode away.
    An upsampled scan was inspected as ``acquired``, on ``grid``.
    """

    raw: Scan
    scan: Scan
    masked: MaskedScan
    brain: np.ndarray
    bias_region: np.ndarray
    findings: ScanFindings
    warnings: tuple[str, ...]
    tensors: TensorMaps | None = None
    acquired: "PreprocessedScan | None" = None
    grid: AcquiredGrid | None = None

    @property
    def acquired_edges(self) -> list[float] | None:
        """Of an upsampled scan's original voxels, in mm along its storage axes."""
        if self.acquired is None:
            return None
        return np.linalg.norm(self.acquired.scan.affine[:3, :3], axis=0).round(2).tolist()

    @property
    def motion(self) -> Motion:
        return self.findings.motion

    @property
    def resampled(self) -> bool:
        return self.findings.resampled

    def mean_b0(self) -> np.ndarray:
        """(X, Y, Z), repaired inside the mask."""
        image = mean_image(self.scan, self.scan.gradients.shells[0].volumes)
        image[self.masked.mask] = self.masked.signals[:, self.masked.gradients.shells[0].volumes].mean(axis=1)
        return image

    def to_scan(self) -> Scan:
        """The whole scan with its mask and the repairs in it, and without the volumes that were left out."""
        masked, kept = self.masked, self.findings.is_kept(self.scan.file_volumes)
        data, origins = self.scan.data[..., kept], self.scan.file_volumes[kept]
        data[masked.mask] = masked.signals
        return replace(
            self.scan, data=data, gradients=masked.gradients, mask=masked.mask, origins=origins, gaps=None
        )


def preprocess(scan: Scan, options: FodOptions = DEFAULTS, workers: Workers = ALL_CORES) -> PreprocessedScan:
    """Make ``scan`` fit to deconvolve. Its own data are never changed."""
    if not options.preprocess:
        mask, findings = scan_mask(scan), ScanFindings(scan.file_volumes, Motion.unknown(scan))
        return PreprocessedScan(scan, scan, MaskedScan.of(scan, mask), mask, mask, findings, scan.warnings)
    if lattices := find_lattices(scan, workers):
        grid = AcquiredGrid(lattices)
        reduced = grid.reduce(scan, workers)
        source = _on_given_grid(scan, reduced, _inspect(reduced, options, workers), grid)
    else:
        source = _inspect(scan, options, workers)
    masked, quietly = source.masked, Workers(workers.threads)
    return replace(
        source,
        warnings=(*scan.warnings, *source.findings.describe(not options.keep_outliers)),
        tensors=tensor_maps(masked.signals, masked.gradients, quietly) if options.tensors else None,
    )


def _inspect(scan: Scan, options: FodOptions, workers: Workers) -> PreprocessedScan:
    mask, findings = scan_mask(scan), ScanFindings(scan.file_volumes, Motion.unknown(scan))
    repair = not options.keep_outliers
    raw, sound = screen_scan(scan, mask, findings, repair=repair)
    if repair:
        raw, sound = raw.select(sound), sound[sound]
    scan = _correct_motion(raw, findings, options, workers)
    if not sound.all():  # useless volumes that are kept make the sound ones seem unaligned
        findings.motion.unaligned[:] = False
    if findings.resampled or findings.outliers:
        mask = scan_mask(scan)
    mask, brain, region = choose_voxels(scan, mask, findings)
    masked, usable = repair_scan(scan.select(sound), mask, brain, findings, repair=repair)
    if not sound.all():
        masked = MaskedScan.of(scan, mask)
    # Last, since damage and motion blur the evidence, and are found as well under a wrong table.
    error = findings.table_error = _check_table(masked, findings, correct=options.bvec_rule == "auto")
    if error and error.corrected:
        table = _transform(raw.gradients, error.matrix)
        scan = replace(scan, gradients=findings.motion.rotate(table) if findings.resampled else table)
        masked = replace(masked, gradients=scan.gradients.select(findings.is_kept(scan.file_volumes)))
    return PreprocessedScan(raw, scan, masked, brain & usable, region & usable, findings, ())


def _on_given_grid(
    given: Scan, reduced: Scan, acquired: PreprocessedScan, grid: AcquiredGrid
) -> PreprocessedScan:
    """The values of ``given``, except where ``acquired`` differs from ``reduced``, which it was made of."""
    fitted = acquired.masked
    if given.mask is None or reduced.mask is None:
        mask = grid.enlarge(fitted.mask, "linear") >= 0.5
    else:
        mask = given.mask & ~grid.at_voxels(reduced.mask & ~fitted.mask)
    raw = given.select(np.isin(given.file_volumes, acquired.scan.file_volumes))
    scan = replace(raw, gradients=acquired.scan.gradients)
    if acquired.resampled:
        scan = replace(scan, data=raw.data.copy(order="K"), gaps=None)
        for volume in np.flatnonzero(acquired.motion.moved):
            scan.data[..., volume] = grid.enlarge(acquired.scan.data[..., volume])
    kept = np.flatnonzero(acquired.findings.is_kept(scan.file_volumes))
    signals = np.empty((mask.sum(), len(kept)), np.float32)
    for column, volume in enumerate(kept):
        signals[:, column] = scan.data[..., volume][mask]
        before = reduced.data[..., np.argmax(reduced.file_volumes == scan.file_volumes[volume])]
        if (changed := before[fitted.mask] != fitted.signals[:, column]).any():
            rows = grid.enlarge(on_grid(changed, fitted.mask), "linear")[mask] > 0
            signals[rows, column] = grid.enlarge_rows(fitted.signals[:, column], (fitted.mask, mask))[rows]
    brain, region = (
        mask & ~grid.at_voxels(fitted.mask & ~each) for each in (acquired.brain, acquired.bias_region)
    )
    findings = grid.enlarge_findings(acquired.findings, (fitted.mask, mask))
    masked = MaskedScan(signals, fitted.gradients, mask, given.affine, given.name)
    return PreprocessedScan(raw, scan, masked, brain, region, findings, (), acquired=acquired, grid=grid)


def _correct_motion(scan: Scan, findings: ScanFindings, options: FodOptions, workers: Workers) -> Scan:
    """Motion is estimated even if it is not to be corrected, so that it can be named."""
    motion = findings.motion = estimate_motion(scan, workers, phase_axis=scan.phase_axis)
    if not options.motion_correction:
        return scan
    corrected = undo_motion(scan, motion, workers, repair=not options.keep_outliers)
    findings.resampled = corrected is not scan
    bvals = {volume: shell.bval for shell in scan.gradients.shells for volume in shell.volumes}
    for each in () if options.keep_outliers else motion.dropouts:
        place = int(scan.file_volumes[each.volume]), bvals[each.volume], each.slice
        findings.outliers.append(Outlier(*place, Fault.DROPOUT, each.voxels, each.ratio, Action.REPLACED))
    return corrected


def _check_table(scan: MaskedScan, findings: ScanFindings, *, correct: bool) -> TableError | None:
    """In the head's mean pose, since a mistake in the table holds in the scanner's axes."""
    if not findings.consistent:
        return None
    pose = polar(findings.motion.rigid[:, :3, :3].mean(axis=0))[0] if findings.resampled else np.eye(3)
    shapes = signal_shapes(replace(scan, gradients=_transform(scan.gradients, pose)))
    return check_table(shapes, scan.mask, scan.affine, correct=correct, pose=pose)


def _transform(gradients: Gradients, matrix: np.ndarray) -> Gradients:
    return Gradients(gradients.directions @ matrix.T, gradients.bvals)
