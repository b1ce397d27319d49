"""Replacing and leaving out what is damaged, and the record of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurosphere.fod.preprocess.findings import Action, Fault, Outlier
from neurosphere.fod.preprocess.process import CHUNK, shell_processes
from neurosphere.fod.preprocess.values import too_little_left
from neurosphere.fod.voxels import MaskedScan, on_grid
from neurosphere.io.files import listing

_FEWEST_KEPT = 8  # weighted volumes; with fewer, a prediction stands in for a lost one
_NEARLY_ALL = 0.85


class _Entry(NamedTuple):
    fault: Fault
    voxels: int
    ratio: float | None
    action: Action


class Repairs:
    """Repairs ``scan`` in place, each fault as soon as it is found, so that it hides no other.

    Attributes
    ----------
    judged, unusable : ndarray of bool, shape (voxels,)
        The voxels that statistics are taken from, and those that were given up.
    missing : ndarray of bool, shape (voxels, volumes)
        The values that are now predictions.
    left_out : ndarray of bool, shape (volumes,)
    axis : int
        The storage axis that slices are counted along.
    """

    def __init__(self, scan: MaskedScan, judged: np.ndarray, numbers: np.ndarray) -> None:
        self.scan, self.judged, self.positions, self.axis = scan, judged, np.argwhere(scan.mask), 2
        self.missing = np.zeros(scan.signals.shape, dtype=bool)
        self.unusable, self._rescaled = np.zeros((2, len(judged)), dtype=bool)
        self.left_out = np.zeros(len(numbers), dtype=bool)
        self._numbers, self._entries = numbers, dict[tuple[int, int | None], _Entry]()
        self.processes = shell_processes(scan.signals, scan.gradients, np.flatnonzero(judged))

    @property
    def slices(self) -> np.ndarray:
        """Each voxel's."""
        return self.positions[:, self.axis]

    def discard(self, values: np.ndarray) -> None:
        """Replace ``values`` (voxels, volumes), or give up on the voxels that are left with too few."""
        if not values.any():
            return
        self.missing |= values
        self.unusable = too_little_left(self.missing, self.scan.gradients)
        if not (self.judged & ~self.unusable).any():
            worst = self._numbers[self.missing[self.judged].mean(axis=0) > 0.5]
            raise ValueError(
                f"{self.scan.name} has too little sound data left to fit, with damage in volume(s) "
                f"{listing(worst)} (counting from 0); check it in a viewer, and check its gradient table."
            )
        self.judged = self.judged & ~self.unusable
        self.scan.signals[self.unusable] = 0
        for process in self.processes:
            process.impute(self.scan.signals, self.missing)

    def refit(self) -> None:
        """Estimate the noise anew, since damage inflated it, and predict again."""
        self.processes = shell_processes(self.scan.signals, self.scan.gradients, np.flatnonzero(self.judged))
        self.discard(self.missing)

    def note_values(self, values: np.ndarray, fault: Fault) -> None:
        """Record, slice by slice, ``values`` that were discarded."""
        for volume in np.flatnonzero(values.any(axis=0)).tolist():
            rows = values[:, volume]
            counts, saved = (
                np.bincount(self.slices[rows]),
                np.bincount(self.slices[rows], ~self.unusable[rows]),
            )
            for place in np.flatnonzero(counts).tolist():
                action = Action.REPLACED if saved[place] else Action.MASKED
                self._entries.setdefault((volume, place), _Entry(fault, int(counts[place]), None, action))

    def replace_slices(self, cells: np.ndarray, fault: Fault, ratios: np.ndarray | None = None) -> None:
        """``cells`` and ``ratios`` are (slices, volumes)."""
        if not cells.any():
            return
        self.discard(cells[self.slices])
        sizes, saved = np.bincount(self.slices), np.bincount(self.slices, ~self.unusable)
        for place, volume in np.argwhere(cells).tolist():
            ratio = None if ratios is None else float(ratios[place, volume])
            action = Action.REPLACED if saved[place] else Action.MASKED
            self._entries.setdefault((volume, place), _Entry(fault, int(sizes[place]), ratio, action))

    def rescale_slices(self, volume: int, factors: np.ndarray) -> None:
        """Divide each slice of ``volume`` by its factor."""
        for place in np.flatnonzero(factors != 1).tolist():
            rows = self.slices == place
            self.scan.signals[rows, volume] /= factors[place]
            self._rescaled |= rows
            self._entries[volume, place] = _Entry(
                Fault.DROPOUT, int(rows.sum()), float(factors[place]), Action.RESCALED
            )

    def note_volumes(
        self, volumes: np.ndarray, fault: Fault, action: Action, ratios: np.ndarray | None = None
    ) -> None:
        for volume in np.flatnonzero(volumes).tolist():
            ratio = None if ratios is None else float(ratios[volume])
            self._entries.setdefault((volume, None), _Entry(fault, len(self.judged), ratio, action))

    def leave_out(self, volumes: np.ndarray, fault: Fault, ratios: np.ndarray | None = None) -> None:
        """``volumes`` (volumes,) are predicted for now, so that the others keep their places."""
        self.discard(np.broadcast_to(volumes, self.missing.shape))
        weighted = self.scan.gradients.directions.any(axis=1)
        spared = volumes & (~weighted | ((weighted & ~self.left_out & ~volumes).sum() >= _FEWEST_KEPT))
        self.note_volumes(spared, fault, Action.LEFT_OUT, ratios)
        self.note_volumes(volumes, fault, Action.REPLACED, ratios)
        self.left_out |= spared

    def leave_out_remnants(self) -> None:
        """Leave out the volumes that have lost nearly all their slices."""
        for volume in np.flatnonzero(self.lost() > _NEARLY_ALL).tolist():
            entries = [entry for (other, _), entry in self._entries.items() if other == volume]
            ratios = [entry.ratio for entry in entries if entry.ratio is not None]
            typical = np.full(len(self.left_out), np.median(ratios)) if ratios else None
            fault = max(entries, key=lambda entry: entry.voxels).fault
            if (volume, None) not in self._entries:
                self.leave_out(np.arange(len(self.left_out)) == volume, fault, typical)

    def lost(self) -> np.ndarray:
        """The fraction (volumes,) of each volume that was discarded."""
        return self.missing[self.judged].mean(axis=0) if self.missing.any() else np.zeros(len(self.left_out))

    def outliers(self, *, repaired: bool) -> list[Outlier]:
        bvals = {volume: shell.bval for shell in self.scan.gradients.shells for volume in shell.volumes}
        gone = {
            volume
            for (volume, place), entry in self._entries.items()
            if place is None and entry.action != Action.KEPT
        }
        return [
            Outlier(
                int(self._numbers[volume]),
                bvals[volume],
                place,
                *entry[:3],
                entry.action if repaired else Action.KEPT,
            )
            for (volume, place), entry in sorted(
                self._entries.items(), key=lambda item: (item[0][0], item[0][1] or 0)
            )
            if place is None or volume not in gone
        ]

    def reliability(self) -> np.ndarray:
        """Predictions stand in for lost values and look like very clean data, so each counts twice."""
        left = 1 - self.missing.mean(axis=1, dtype=np.float32) if self.missing.any() else 1.0
        return left**2 * ~self.unusable * np.where(self._rescaled, 0.8, 1)

    def result(self) -> MaskedScan:
        """The scan without the voxels and volumes that were given up."""
        scan = self.scan.within(on_grid(~self.unusable, self.scan.mask))
        if not self.left_out.any():
            return scan
        kept = np.flatnonzero(~self.left_out)
        for start in range(0, len(scan.signals), CHUNK):  # in place, so that the scan is not copied
            scan.signals[start : start + CHUNK, : len(kept)] = scan.signals[start : start + CHUNK, kept]
        return replace(scan, signals=scan.signals[:, : len(kept)], gradients=scan.gradients.select(kept))
