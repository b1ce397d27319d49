"""Find a scan's damage, repair what can be repaired, and record both."""

import numpy as np
from scipy.ndimage import binary_erosion

from neurosphere.fod.preprocess.findings import Action, Fault, ScanFindings
from neurosphere.fod.preprocess.gains import find_gains, mixed_shells, volume_levels
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.fod.preprocess.order import is_shuffled, shuffled_slices
from neurosphere.fod.preprocess.outliers import Verdict, judge_means, judge_patterns, overrule_dark_majority
from neurosphere.fod.preprocess.process import CHUNK, ShellProcess, residual_matrix
from neurosphere.fod.preprocess.regions import FEWEST_VOXELS, Regions
from neurosphere.fod.preprocess.repairs import Repairs
from neurosphere.fod.preprocess.sampling import (
    LEAST_EFFICIENCY,
    efficiency,
    sampling_warnings,
)
from neurosphere.fod.preprocess.values import (
    b0_dropouts,
    blanked_values,
    find_air,
    gaps_in,
    impossible_values,
    with_signal,
)
from neurosphere.fod.voxels import MaskedScan, is_image, on_grid
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import listing

#: How far the logarithm of a region's mean must be off. A smaller region varies more in a sound scan.
_LEAST_IN_VOLUME, _LEAST_IN_SLICE, _LEAST_IN_TILE = 0.1, 0.15, 0.7
_TILE = 8  # voxels along an edge
_FEWEST_INSPECTED = 4 * FEWEST_VOXELS
_MUCH_AIR = 0.07  # of a mask; one that is generous by a voxel has 4 to 5%
_INCONSISTENT = 0.5  # the reliability of a scan that is misaligned or mislabelled
_DISPLACED = 0.7  # of a voxel
_POOR_FIT = 3.0  # times the usual residual


def choose_voxels(
    scan: Scan, mask: np.ndarray, findings: ScanFindings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The voxels (X, Y, Z) to fit, and those to take the responses and the bias field from."""
    if scan.mask is None or mask.sum() < _FEWEST_INSPECTED or not is_image(mask):
        return mask, mask, mask
    air, brain = find_air(scan, mask)
    if air.sum() <= _MUCH_AIR * mask.sum():
        return mask, mask, brain
    findings.air_voxels = int(air.sum())
    return mask & ~air, brain, brain


def repair_scan(
    scan: Scan, mask: np.ndarray, brain: np.ndarray, findings: ScanFindings, *, repair: bool
) -> tuple[MaskedScan, np.ndarray]:
    """Give the voxels of ``mask``, repaired if asked, and where (X, Y, Z) enough sound data are left."""
    left, findings.volumes = 1 - _fraction_lost(findings, mask), scan.file_volumes
    findings.warnings += sampling_warnings(scan.gradients, scan.affine)
    masked, judged = MaskedScan.of(scan, mask), brain[mask]
    if judged.sum() >= _FEWEST_INSPECTED:
        judged &= with_signal(masked.signals, scan.gradients)
    evenness = np.clip(efficiency(scan.gradients) / LEAST_EFFICIENCY, 0.5, 1)
    findings.reliability = np.full(len(judged), (evenness * (1 if repair else left)) ** 2)
    if judged.sum() < _FEWEST_INSPECTED:
        return masked, mask

    repairs = Repairs(masked, judged, findings.volumes)
    consistency = _search(scan, repairs, findings)
    if findings.mislabelled and repair:
        raise ValueError(f"{scan.name} cannot be fitted. {findings.mislabelled}")
    findings.axis = repairs.axis
    findings.outliers += repairs.outliers(repaired=repair)
    findings.unusable_voxels = int(repairs.unusable.sum())
    findings.replaced_fraction = float(1 - left + left * repairs.lost().mean()) if repair else 0.0
    findings.consistent = consistency == 1 and (repair or not (findings.outliers or findings.gains))
    misfit = _misfit(masked.signals, repairs.processes, repairs.left_out)
    reliability = consistency * repairs.reliability() * (_POOR_FIT / misfit.clip(_POOR_FIT)) ** 2
    if not repair:
        for volume, column in enumerate(masked.signals.T):
            column[:] = scan.data[..., volume][mask]
        # Damage that is kept is not just missing data: it adds its own error to the noise.
        repaired, misfit = misfit, _misfit(masked.signals, repairs.processes, np.zeros_like(repairs.left_out))
        reliability *= np.divide(repaired, misfit, out=np.ones_like(misfit), where=misfit > repaired) ** 2
    rows = ~repairs.unusable if repair else slice(None)
    findings.misfit, findings.reliability = misfit[rows], (findings.reliability * reliability)[rows]
    return repairs.result() if repair else masked, on_grid(~repairs.unusable, mask)


def _fraction_lost(findings: ScanFindings, mask: np.ndarray) -> float:
    """To screening, and to the dropouts that were replaced before resampling."""
    lost = sum(each.voxels for each in findings.outliers if each.fault in (Fault.DROPOUT, Fault.PATTERN))
    return min(lost / max(int(mask.sum()), 1) / len(findings.volumes), 0.9)


def _search(scan: Scan, repairs: Repairs, findings: ScanFindings) -> float:
    """Go from gross damage to fine, and give the factor on reliability for what cannot be repaired."""
    _discard_values(scan, repairs, findings)
    consistency = _INCONSISTENT
    if _even_out(repairs, findings):
        # Motion shows as outliers in small regions, so those are judged only in a scan that is aligned.
        _find_dropouts(repairs, findings, large=True)
        if repairs.missing.any():
            repairs.refit()
        consistency = 1 if _check_alignment(scan, repairs, findings) else _INCONSISTENT
        if consistency == 1:
            _find_dropouts(repairs, findings, large=False)
            _find_local_damage(repairs)
            consistency = _check_order(repairs, findings)
        if len(b0 := scan.gradients.shells[0].volumes) == 1:
            repairs.rescale_slices(
                int(b0[0]), b0_dropouts(repairs.scan.signals, scan.gradients, _slices(repairs))
            )
    repairs.leave_out_remnants()
    return consistency


def _discard_values(scan: Scan, repairs: Repairs, findings: ScanFindings) -> None:
    signals = repairs.scan.signals
    gaps = gaps_in(scan, repairs.scan.mask)
    impossible = impossible_values(signals, scan.gradients, repairs.processes[0].noise) & ~gaps
    repairs.discard(impossible | gaps)
    repairs.axis = findings.motion.slice_axis if findings.motion.dropouts else _slice_axis(repairs)
    repairs.note_values(gaps, Fault.NOT_A_NUMBER)
    repairs.note_values(impossible, Fault.IMPOSSIBLE)
    del gaps, impossible
    blank = blanked_values(repairs.scan, repairs.processes, repairs.axis) & ~repairs.missing
    repairs.discard(blank)
    repairs.note_values(blank, Fault.BLANK)


def _slice_axis(repairs: Repairs) -> int:
    """That of the thickest voxels or the third, unless slices along another are far more damaged."""
    usual = int(np.argmax(np.linalg.norm(repairs.scan.affine[:3, :3], axis=0) * [1, 1, 1.05]))
    damage = np.zeros(3)
    for axis in range(3):
        slices = Regions.of(repairs.positions[:, axis], repairs.judged).large()
        if (slices.sizes >= FEWEST_VOXELS).sum() > 1:
            # A ghost or the pulse dims a region slightly, which along another axis would pass for slices.
            verdict = _judge(repairs, slices, _LEAST_IN_SLICE * (1 if axis == usual else 2))
            damage[axis] = slices.sizes @ ((1 - verdict.ratios.clip(0, 2)) ** 2 * verdict.outlying).sum(
                axis=1
            )
    return int(damage.argmax()) if damage.max() > 1.5 * damage[usual] else usual


def _even_out(repairs: Repairs, findings: ScanFindings) -> bool:
    """Correct the gains and find whole outlying volumes, if the shells are what their labels say."""
    signals, gradients = repairs.scan.signals, repairs.scan.gradients
    slices = Regions.of(repairs.slices, repairs.judged).large()
    levels, even = volume_levels(slices.means(signals)[slices.sizes > 0], gradients)
    if mixed := mixed_shells(signals, gradients, repairs.judged, even):
        findings.mislabelled = (
            f"The volumes labelled b={listing(f'{shell.bval:.0f}' for shell in mixed)} seem to come from "
            "several shells, since their contrast differs with their brightness; check the b-values."
        )
        return False
    gains = find_gains(levels, even & ~repairs.left_out, gradients, findings.volumes)
    if gains.steps or gains.drift:
        findings.gains = gains
        signals /= gains.factors.astype(np.float32)
        repairs.refit()
    verdict = _judge(repairs, Regions.of(np.zeros(len(signals), dtype=int), repairs.judged), _LEAST_IN_VOLUME)
    ratios, outlying = verdict.ratios[0], verdict.outlying[0] & even
    repairs.leave_out(outlying & (ratios < 1), Fault.DROPOUT, ratios)
    repairs.leave_out(outlying & (ratios > 1), Fault.BRIGHT, ratios)
    return True


def _find_dropouts(repairs: Repairs, findings: ScanFindings, *, large: bool) -> None:
    slices = _slices(repairs).large(large)
    verdict = _judge(repairs, slices, _LEAST_IN_SLICE)
    overrule_dark_majority(verdict, _slices(repairs).means(repairs.scan.signals), repairs.scan.gradients)
    others = np.nan if findings.ratios is None else findings.ratios
    findings.ratios = np.where(slices.sizes[:, None] >= FEWEST_VOXELS, verdict.ratios, others)
    repairs.replace_slices(verdict.outlying & (verdict.ratios < 1), Fault.DROPOUT, verdict.ratios)
    repairs.replace_slices(verdict.outlying & (verdict.ratios > 1), Fault.BRIGHT, verdict.ratios)


def _check_alignment(scan: Scan, repairs: Repairs, findings: ScanFindings) -> bool:
    """Leave out a few displaced volumes, and tell whether the rest are aligned."""
    motion, edge = findings.motion, float(np.linalg.norm(scan.affine[:3, :3], axis=0).min())
    far = motion.unaligned.copy()
    if motion.moved.any() and not findings.resampled:
        far |= _distances_from_shell(scan, repairs, motion) > _DISPLACED * edge
    moved = np.isin(scan.file_volumes, motion.volumes[far])
    few = np.zeros(len(moved), dtype=bool)
    for shell in scan.gradients.shells:
        left = ~(repairs.left_out | moved)[shell.volumes]
        few[shell.volumes] = left.mean() >= (0.8 if shell.bval else 0.6)
    repairs.leave_out(moved & few, Fault.DISPLACED)
    repairs.note_volumes(moved & ~few, Fault.DISPLACED, Action.KEPT)
    if not findings.resampled:
        findings.motion_warnings = motion.uncorrected_warnings(edge)
    return not ((moved & ~few).any() or motion.failure)


def _distances_from_shell(scan: Scan, repairs: Repairs, motion: Motion) -> np.ndarray:
    """How far, in mm over the mask, each of ``motion``'s volumes lies from its shell's median pose."""
    sample = repairs.positions[:: len(repairs.positions) // 500 + 1]
    places = motion.rigid @ scan.affine @ np.vstack([sample.T, np.ones(len(sample))])
    distances = np.zeros(len(places))
    for shell in scan.gradients.shells:
        rows = np.isin(motion.volumes, scan.file_volumes[shell.volumes])
        offsets = places[rows] - np.median(places[rows], axis=0)
        distances[rows] = np.sqrt(np.square(offsets).sum(axis=1).mean(axis=1))
    return distances


def _check_order(repairs: Repairs, findings: ScanFindings) -> float:
    """Give up the slices whose images are out of order, and give the factor on reliability."""
    weighted = repairs.scan.gradients.directions.any(axis=1)
    repairs.replace_slices(
        shuffled_slices(repairs.scan, _slices(repairs), repairs.axis)[:, None] & weighted, Fault.SHUFFLED
    )
    if not is_image(repairs.scan.mask) or not is_shuffled(repairs.scan, repairs.judged):
        return 1
    findings.mislabelled = (
        "The signal does not follow the gradient directions; check that the gradient table is this scan's, "
        "and in the order of its volumes."
    )
    return _INCONSISTENT


def _find_local_damage(repairs: Repairs) -> None:
    """A slice goes as a whole, as in eddy: the damage fades out beyond the tiles that show it."""
    signals, slices = repairs.scan.signals, _slices(repairs).large()
    size = np.where(np.arange(3) == repairs.axis, 1, _TILE)
    tiles = Regions.blocks(repairs.positions, size, _inner(repairs, 3) & (slices.sizes > 0)[slices.labels])
    verdict = _judge(repairs, tiles, _LEAST_IN_TILE)
    worst = np.ones((len(slices.sizes), signals.shape[1]))
    for tile, volume in np.argwhere(verdict.outlying & (verdict.ratios < 1)):
        place = slices.labels[tiles.rows(tile)[0]]
        worst[place, volume] = min(worst[place, volume], verdict.ratios[tile, volume])
    repairs.replace_slices(worst < 1, Fault.DROPOUT, worst)
    gone = np.array(
        [
            repairs.missing[slices.rows(place)].sum(axis=0) > size / 2
            for place, size in enumerate(slices.sizes)
        ]
    )
    repairs.replace_slices(judge_patterns(signals, slices, repairs.processes, gone), Fault.PATTERN)


def _judge(repairs: Repairs, regions: Regions, least: float) -> Verdict:
    return judge_means(repairs.scan.signals, regions, repairs.scan.gradients, repairs.processes, least)


def _slices(repairs: Repairs) -> Regions:
    """Their rims are not judged, since the least motion moves the brain's edge through them."""
    labels, inner = repairs.slices, _inner(repairs, 1)
    thick = np.bincount(labels, inner) >= 2 * FEWEST_VOXELS
    return Regions.of(labels, np.where(thick[labels], inner, repairs.judged))


def _inner(repairs: Repairs, depth: int) -> np.ndarray:
    mask, square = repairs.scan.mask, np.expand_dims(np.ones((3, 3), dtype=bool), repairs.axis)
    return binary_erosion(mask, square, depth, border_value=1)[mask] & repairs.judged


def _misfit(signals: np.ndarray, processes: list[ShellProcess], left_out: np.ndarray) -> np.ndarray:
    """Each voxel's RMS residual in the weighted volumes, over what noise and anisotropy explain."""
    total, count = np.zeros(len(signals)), 0
    for process in processes[1:]:
        kept = ~left_out[process.volumes]
        matrix, variances = residual_matrix(process.covariance, kept)
        matrix, count = (matrix / np.sqrt(variances)[:, None])[kept].T / process.level, count + kept.sum()
        for start in range(0, len(signals), CHUNK):
            residuals = signals[start : start + CHUNK].take(process.volumes, axis=1) @ matrix
            total[start : start + CHUNK] += np.einsum("vn,vn->v", residuals, residuals)
    return np.sqrt(total / count).clip(max=1e6).astype(np.float32)
