"""The quality stage: find a scan's damage, repair what can be repaired, and record both."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_erosion

from neurosphere.fod.quality.alignment import displacements
from neurosphere.fod.quality.findings import Action, Fault, Findings, Outlier
from neurosphere.fod.quality.gains import find_gains, mixed_shells, volume_levels
from neurosphere.fod.quality.outliers import judge_means, judge_patterns
from neurosphere.fod.quality.process import CHUNK, residual_matrix, shell_processes
from neurosphere.fod.quality.regions import FEWEST_VOXELS, Regions
from neurosphere.fod.quality.sampling import LEAST_EFFICIENCY, copied_volumes, efficiency, sampling_warnings
from neurosphere.fod.quality.values import (
    b0_dropouts,
    blanked_values,
    find_air,
    impossible_values,
    too_little_left,
    with_signal,
)
from neurosphere.fod.voxels import MaskedScan, on_grid
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS, Scan

#: How far the logarithm of a region's mean must be off. A smaller region varies more in a sound scan.
_LEAST_IN_VOLUME, _LEAST_IN_SLICE, _LEAST_IN_TILE = 0.1, 0.15, 0.7
_TILE = 8  # voxels along an edge
_FEWEST_INSPECTED = 4 * FEWEST_VOXELS
_POOR_FIT = 3.0  # times the usual residual


@dataclass(frozen=True, eq=False)
class Inspection:
    """``scan`` is what is fit to deconvolve, and ``brain`` (X, Y, Z) its part for responses and field."""

    scan: MaskedScan
    brain: np.ndarray
    findings: Findings
    warnings: list[str]


def inspect_scan(scan: Scan, mask: np.ndarray, *, repair: bool = True) -> Inspection:
    """Inspect ``scan`` inside ``mask``. Its own data are never changed."""
    numbers = scan.file_volumes
    findings, brain = Findings(numbers, warnings=sampling_warnings(scan.gradients, scan.affine)), mask
    if scan.mask is not None and mask.sum() >= _FEWEST_INSPECTED and scan.mask.squeeze().ndim > 1:
        air, brain = find_air(scan, mask)
        mask, findings.air_voxels = mask & ~air, int(air.sum())
    masked = MaskedScan.of(scan, mask)
    reliability = np.full(
        len(masked.signals), min(efficiency(scan.gradients) / LEAST_EFFICIENCY, 1) ** 2, np.float32
    )
    judged = brain[mask]
    if judged.sum() >= _FEWEST_INSPECTED:
        judged &= with_signal(masked.signals, scan.gradients)
    if judged.sum() >= _FEWEST_INSPECTED:
        search = _Search(masked, judged, findings, repair)
        search.run(scan.data)
        reliability *= search.reliability()
        brain = brain & ~on_grid(search.unusable, mask)
        if not repair:
            del masked, search.scan
            masked = MaskedScan.of(scan, mask)
        findings.misfit = search.misfit(masked.signals)
        reliability *= np.minimum(_POOR_FIT / np.maximum(findings.misfit, 1), 1) ** 2
        if repair:
            masked, usable = search.repaired(), ~search.unusable
            reliability, findings.misfit = reliability[usable], findings.misfit[usable]
    findings.reliability = reliability
    return Inspection(masked, brain, findings, findings.describe(repair))


class _Search:
    """Goes from gross damage to fine. Each is repaired in ``scan`` at once, so that it hides no other."""

    def __init__(self, scan: MaskedScan, judged: np.ndarray, findings: Findings, repair: bool) -> None:
        self.scan, self.findings, self._judged, self._repair = scan, findings, judged, repair
        self.unusable, self._rescaled = np.zeros((2, len(judged)), dtype=bool)
        self._positions, self._consistency = np.argwhere(scan.mask), 1.0
        self._missing = np.zeros(scan.signals.shape, dtype=bool)
        self._left_out, self._copies = np.zeros((2, scan.signals.shape[1]), dtype=bool)
        self._found: dict[tuple[int, int | None], tuple[Fault, int, float | None, Action]] = {}
        self._processes = shell_processes(scan.signals, scan.gradients, np.flatnonzero(judged))

    def run(self, data: np.ndarray) -> None:
        self._copies = copied_volumes(self.scan.signals, self.scan.gradients)
        self._leave_out(self._copies, Fault.COPY)
        impossible = impossible_values(self.scan.signals, self.scan.gradients, self._processes[0].noise)
        self._discard(impossible)
        self.findings.axis = self._slice_axis()
        self._note_values(impossible, Fault.IMPOSSIBLE)
        blank = blanked_values(self.scan, self._processes, self.findings.axis) & ~self._missing
        self._discard(blank)
        self._note_values(blank, Fault.BLANK)
        del impossible, blank
        if self._even_out():
            # Motion shows as outliers in small regions, so those are judged only in a scan that is aligned.
            self._find_dropouts(large=True)
            if self._missing.any():
                self._refit()
            if self._check_alignment(data):
                self._find_dropouts(large=False)
                self._find_local_damage()
            self._check_only_b0()
        self._record()

    def _discard(self, values: np.ndarray) -> None:
        """Replace ``values`` (voxels, volumes), or give up on the voxels that are left with too few."""
        if not values.any():
            return
        self._missing |= values
        self.unusable = too_little_left(
            self._missing[:, ~self._copies], self.scan.gradients.select(~self._copies)
        )
        self._judged = self._judged & ~self.unusable
        if not self._judged.any():
            raise ValueError(
                f"{self.scan.name} has no voxel with enough sound volumes left to fit; check it in a "
                "viewer, and that its gradient table is in the order of its volumes."
            )
        self.scan.signals[self.unusable] = 0
        for process in self._processes:
            process.impute(self.scan.signals, self._missing)

    def _refit(self) -> None:
        """Damage inflates the noise that was first estimated."""
        self._processes = shell_processes(
            self.scan.signals, self.scan.gradients, np.flatnonzero(self._judged)
        )
        self._discard(self._missing)

    def _leave_out(self, volumes: np.ndarray, fault: Fault, ratios: np.ndarray | None = None) -> None:
        for volume in np.flatnonzero(volumes & ~self._left_out):
            ratio = None if ratios is None else float(ratios[volume])
            self._found[int(volume), None] = fault, len(self._judged), ratio, Action.LEFT_OUT
        self._left_out |= volumes
        if fault != Fault.COPY:
            self._discard(np.broadcast_to(volumes, self._missing.shape))

    def _note_values(self, values: np.ndarray, fault: Fault) -> None:
        for volume in np.flatnonzero(values.any(axis=0)):
            places = self._positions[values[:, volume], self.findings.axis]
            counts, saved = np.bincount(places), np.bincount(places, ~self.unusable[values[:, volume]])
            for place in np.flatnonzero(counts).tolist():
                action = Action.REPLACED if saved[place] else Action.MASKED
                self._found.setdefault((int(volume), place), (fault, int(counts[place]), None, action))

    def _slices(self, axis: int | None = None) -> Regions:
        """Their rims are not judged, since the least motion moves the brain's edge through them."""
        axis = self.findings.axis if axis is None else axis
        labels = self._positions[:, axis]
        inner = self._inner(axis)
        thick = np.bincount(labels, inner) >= 2 * FEWEST_VOXELS
        return Regions.of(labels, np.where(thick[labels], inner, self._judged))

    def _inner(self, axis: int, depth: int = 1) -> np.ndarray:
        square = np.expand_dims(np.ones((3, 3), dtype=bool), axis)
        return (binary_erosion(self.scan.mask, square, depth, border_value=1))[self.scan.mask] & self._judged

    def _slice_axis(self) -> int:
        """That of the thickest voxels or the third, unless slices along another are far more damaged."""
        edges = np.linalg.norm(self.scan.affine[:3, :3], axis=0)
        usual = int(np.argmax(edges * [1, 1, 1.05]))
        damage = np.zeros(3)
        for axis in range(3):
            slices = Regions.of(self._positions[:, axis], self._judged).large()
            if (slices.sizes >= FEWEST_VOXELS).sum() > 1:
                verdict = judge_means(
                    self.scan.signals, slices, self.scan.gradients, self._processes, _LEAST_IN_SLICE
                )
                loss = (1 - verdict.ratios.clip(0, 2)) ** 2 * verdict.outlying
                damage[axis] = slices.sizes @ loss.sum(axis=1)
        return int(damage.argmax()) if damage.max() > 1.5 * damage[usual] else usual

    def _even_out(self) -> bool:
        """Correct the gains and find whole outlying volumes, if the shells are what their labels say."""
        signals, gradients = self.scan.signals, self.scan.gradients
        slices = Regions.of(self._positions[:, self.findings.axis], self._judged).large()
        levels, even = volume_levels(slices.means(signals)[slices.sizes > 0], gradients)
        for shell in (mixed := mixed_shells(signals, gradients, self._judged, even)):
            self.findings.warnings.append(
                f"The volumes labelled b={shell.bval:.0f} seem to come from several shells, since their "
                "contrast differs with their brightness; check the b-values. The FODs are distorted."
            )
            self._consistency, self.findings.consistent = 0.2, False
        if mixed:
            return False
        gains = find_gains(levels, even & ~self._left_out, gradients, self.findings.volumes)
        if gains.steps or gains.drift:
            self.findings.gains = gains
            signals /= gains.factors.astype(np.float32)
            self._refit()
        whole = Regions.of(np.zeros(len(signals), dtype=int), self._judged)
        verdict = judge_means(signals, whole, gradients, self._processes, _LEAST_IN_VOLUME)
        ratios, outlying = verdict.ratios[0], verdict.outlying[0] & even
        self._leave_out(outlying & (ratios < 1), Fault.DROPOUT, ratios)
        self._leave_out(outlying & (ratios > 1), Fault.BRIGHT, ratios)
        return True

    def _find_dropouts(self, *, large: bool) -> None:
        slices = self._slices().large(large)
        verdict = judge_means(
            self.scan.signals, slices, self.scan.gradients, self._processes, _LEAST_IN_SLICE
        )
        others = np.nan if self.findings.ratios is None else self.findings.ratios
        self.findings.ratios = np.where(slices.sizes[:, None] >= FEWEST_VOXELS, verdict.ratios, others)
        self._replace_slices(verdict.outlying & (verdict.ratios < 1), Fault.DROPOUT, verdict.ratios)
        self._replace_slices(verdict.outlying & (verdict.ratios > 1), Fault.BRIGHT, verdict.ratios)

    def _replace_slices(self, cells: np.ndarray, fault: Fault, ratios: np.ndarray | None = None) -> None:
        labels = self._positions[:, self.findings.axis]
        sizes = np.bincount(labels)
        for place, volume in np.argwhere(cells).tolist():
            ratio = None if ratios is None else float(ratios[place, volume])
            self._found.setdefault((volume, place), (fault, int(sizes[place]), ratio, Action.REPLACED))
        if cells.any():
            self._discard(cells[labels])

    def _check_alignment(self, data: np.ndarray) -> bool:
        """Leave out a few displaced volumes, and tell whether the rest are aligned."""
        if self.scan.mask.squeeze().ndim < 2:
            return True
        moved = displacements(self.scan, data, self._judged, self._processes)
        self.findings.displacement = float(
            moved.max() * np.linalg.norm(self.scan.affine[:3, :3], axis=0).min()
        )
        few = np.zeros(len(moved), dtype=bool)
        for shell in self.scan.gradients.shells:
            left = ~self._left_out[shell.volumes] & (moved[shell.volumes] == 0)
            few[shell.volumes] = left.mean() >= (0.8 if shell.bval else 0.6) and (
                left.sum() > MIN_DIRECTIONS or not shell.bval
            )
        self._leave_out(few & (moved > 0), Fault.DISPLACED)
        for volume in np.flatnonzero(~few & (moved > 0)):
            self._found.setdefault(
                (int(volume), None), (Fault.DISPLACED, len(self._judged), None, Action.KEPT)
            )
            self._consistency, self.findings.consistent = 0.5, False
        return self._consistency == 1

    def _find_local_damage(self) -> None:
        """A slice goes as a whole, as in eddy: the damage fades out beyond the tiles that show it."""
        signals, slices, axis = self.scan.signals, self._slices().large(), self.findings.axis
        size = np.where(np.arange(3) == axis, 1, _TILE)
        tiles = Regions.blocks(
            self._positions, size, self._inner(axis, 3) & (slices.sizes > 0)[slices.labels]
        )
        verdict = judge_means(signals, tiles, self.scan.gradients, self._processes, _LEAST_IN_TILE)
        worst = np.ones((len(slices.sizes), signals.shape[1]))
        for tile, volume in np.argwhere(verdict.outlying & (verdict.ratios < 1)):
            place = slices.labels[tiles.rows(tile)[0]]
            worst[place, volume] = min(worst[place, volume], verdict.ratios[tile, volume])
        self._replace_slices(worst < 1, Fault.DROPOUT, worst)
        gone = slices.means(self._missing) > 0.5
        self._replace_slices(judge_patterns(signals, slices, self._processes, gone), Fault.PATTERN)

    def _check_only_b0(self) -> None:
        b0 = self.scan.gradients.shells[0].volumes
        if len(b0) > 1:
            return
        slices = self._slices()
        factors = b0_dropouts(self.scan.signals, self.scan.gradients, slices)
        self.scan.signals[:, b0[0]] /= factors[slices.labels]
        for place in np.flatnonzero(factors < 1).tolist():
            rows = slices.labels == place
            self._found[int(b0[0]), place] = (
                Fault.DROPOUT,
                int(rows.sum()),
                float(factors[place]),
                Action.RESCALED,
            )
            self._rescaled |= rows

    def _record(self) -> None:
        """A volume that has lost nearly all its slices is left out, if enough others remain."""
        gradients, findings = self.scan.gradients, self.findings
        lost = (
            self._missing[self._judged].mean(axis=0) if self._missing.any() else np.zeros(len(self._left_out))
        )
        for volume in np.flatnonzero((lost > 0.85) & ~self._left_out).tolist():
            found = [each for (other, _), each in self._found.items() if other == volume]
            fault, _, _, action = max(found, key=lambda each: each[1])
            if action == Action.REPLACED:
                ratios = [each[2] for each in found if each[2] is not None]
                self._leave_out(
                    np.arange(len(lost)) == volume,
                    fault,
                    np.full(len(lost), np.median(ratios)) if ratios else None,
                )
        bvals = np.zeros(len(lost))
        for shell in gradients.shells:
            bvals[shell.volumes] = shell.bval
        for volume, place in sorted(self._found, key=lambda cell: (cell[0], cell[1] or 0)):
            if place is None or not self._left_out[volume]:
                fault, voxels, ratio, action = self._found[volume, place]
                number, action = int(findings.volumes[volume]), action if self._repair else Action.KEPT
                findings.outliers.append(Outlier(number, bvals[volume], place, fault, voxels, ratio, action))
        findings.consistent &= self._repair or not (findings.outliers or findings.gains)
        findings.unusable_voxels = int(self.unusable.sum())
        findings.replaced_fraction = float(lost.mean()) * self._repair

    def reliability(self) -> np.ndarray:
        """Predictions stand in for lost values and look like very clean data, so each counts twice."""
        left = 1 - self._missing.mean(axis=1, dtype=np.float32)
        return self._consistency * left**2 * ~self.unusable * np.where(self._rescaled, 0.8, 1)

    def misfit(self, signals: np.ndarray) -> np.ndarray:
        """Each voxel's RMS residual in the weighted volumes, over what noise and anisotropy explain."""
        total = np.zeros(len(signals))
        for process in self._processes[1:]:
            kept = ~self._left_out[process.volumes] | (not self._repair)
            matrix, variances = residual_matrix(process.covariance, kept)
            matrix = (matrix / np.sqrt(variances)[:, None])[kept].T / process.level
            for start in range(0, len(signals), CHUNK):
                total[start : start + CHUNK] += np.square(
                    signals[start : start + CHUNK, process.volumes] @ matrix
                ).sum(axis=1)
        count = sum(len(process.volumes) for process in self._processes[1:])
        return np.sqrt(total / count).clip(max=1e6).astype(np.float32)

    def repaired(self) -> MaskedScan:
        scan = self.scan.within(on_grid(~self.unusable, self.scan.mask))
        if not self._left_out.any():
            return scan
        kept = np.flatnonzero(~self._left_out)
        for start in range(0, len(scan.signals), CHUNK):  # in place, so that the scan is not copied
            scan.signals[start : start + CHUNK, : len(kept)] = scan.signals[start : start + CHUNK, kept]
        return replace(scan, signals=scan.signals[:, : len(kept)], gradients=scan.gradients.select(kept))
