"""What preprocessing found in a scan, in numbers and in words."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from neurosphere.errors import Advice
from neurosphere.fod.preprocess.gains import Gains
from neurosphere.fod.preprocess.gradient_check import TableError
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.io.files import listing


class Fault(StrEnum):
    DROPOUT = "dropout"
    BRIGHT = "bright"
    PATTERN = "pattern"
    BLANK = "blank"
    IMPOSSIBLE = "impossible"
    NOT_A_NUMBER = "not finite"
    DISPLACED = "displaced"
    COPY = "copy"
    SATURATED = "saturated"
    SHUFFLED = "shuffled"


class Action(StrEnum):
    REPLACED = "replaced"
    RESCALED = "rescaled"
    EXTRAPOLATED = "extrapolated"
    LEFT_OUT = "left out"
    MASKED = "masked out"
    KEPT = "kept"


_NAMES = {
    Fault.DROPOUT: "Signal dropout",
    Fault.BRIGHT: "Excess signal",
    Fault.PATTERN: "Stripes, noise or a pattern unlike the other volumes'",
    Fault.BLANK: "Signal dropout to zero, as when the head leaves the field of view,",
    Fault.IMPOSSIBLE: "Impossible values, as from an integer overflow or a spike,",
    Fault.NOT_A_NUMBER: "Gaps in the data",
    Fault.COPY: "Exact copies of earlier volumes, which repeat directions and add no distinct ones,",
    Fault.DISPLACED: "Images that are not aligned with the rest, as after motion or opposite phase encoding,",
    Fault.SATURATED: "Saturation, with values clipped at the largest,",
    Fault.SHUFFLED: "Images out of order, which follow no gradient direction,",
}
_DONE = {
    Action.REPLACED: "Those outliers were replaced by their prediction from the other volumes.",
    Action.RESCALED: "The only b=0 volume was rescaled there, to match the slices beside them.",
    Action.EXTRAPOLATED: "They were extrapolated, so the CSF response and density are estimates.",
    Action.LEFT_OUT: "Those outliers were left out.",
    Action.MASKED: "No other volume can replace those outliers.",
    Action.KEPT: "Those outliers were kept, and distort the FODs.",
}


@dataclass(frozen=True)
class Outlier:
    """``volume`` counts as in the file; ``slice`` is None for all; ``ratio`` is measured over predicted."""

    volume: int
    bval: float
    slice: int | None
    fault: Fault
    voxels: int
    ratio: float | None
    action: Action


@dataclass(eq=False)
class ScanFindings:
    """``ratios`` (slices, volumes) are measured over predicted signal, along the storage axis ``axis``.

    Their columns are the file's ``volumes``. In the fitted voxels, ``misfit`` is the RMS residual in units of
    its usual size, and ``reliability`` the fraction of a sound scan's information that is left.
    """

    volumes: np.ndarray
    motion: Motion
    resampled: bool = False
    axis: int = 2
    ratios: np.ndarray | None = None
    outliers: list[Outlier] = field(default_factory=list)
    gains: Gains | None = None
    table_error: TableError | None = None
    air_voxels: int = 0
    unusable_voxels: int = 0
    replaced_fraction: float = 0.0
    misfit: np.ndarray | None = None
    reliability: np.ndarray | None = None
    mislabelled: str | None = None  # how the table contradicts the volumes, which nothing can repair
    consistent: bool = True  # whether no damage is left that could pass for a wrong gradient table
    motion_warnings: list[str] = field(default_factory=list)  # if it was not corrected
    warnings: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, float]:
        """For the sidecars and the group table."""
        whole = {
            each.volume
            for each in self.outliers
            if each.slice is None and each.fault not in (Fault.DISPLACED, Fault.SATURATED)
        }
        return {
            "outlier_volumes": len(whole),
            "outlier_slices": len(
                {(each.volume, each.slice) for each in self.outliers if each.slice is not None}
            ),
            "displaced_volumes": sum(each.fault == Fault.DISPLACED for each in self.outliers),
            "replaced_fraction": self.replaced_fraction,
            "gain_range": float(self.gains.factors.max() / self.gains.factors.min()) if self.gains else 1.0,
            "air_voxels": self.air_voxels,
            "unusable_voxels": self.unusable_voxels,
        } | self.motion.summary()

    def is_kept(self, volumes: np.ndarray) -> np.ndarray:
        """Mark those of the file's ``volumes`` that were not left out."""
        return ~np.isin(volumes, [each.volume for each in self.outliers if each.action == Action.LEFT_OUT])

    def lower_confidence(self, confidence: np.ndarray) -> np.ndarray:
        """An expected ACC is 1 / √(1 + noise / signal), and less information means that much more noise."""
        if self.reliability is None:
            return confidence
        squared = self.reliability * confidence**2
        lower = np.sqrt(squared / np.maximum(squared + 1 - confidence**2, 1e-12))
        return np.where(self.reliability < 1, lower, confidence).astype(np.float32)

    def describe(self, repaired: bool) -> list[str]:
        """A warning for each kind of fault."""
        warnings = [*self.warnings, *self.motion_warnings, *self._of_gains(repaired)]
        groups: dict[tuple[Fault, bool, Action], list[Outlier]] = {}
        for each in self.outliers:
            if each.fault != Fault.DISPLACED or each.action != Action.KEPT or not self.motion_warnings:
                groups.setdefault((each.fault, each.slice is None, each.action), []).append(each)
        for (fault, _, action), group in groups.items():
            warnings.append(f"{_NAMES[fault]} in {self._place(group)}. {_DONE[action]}")
        if self.mislabelled:
            warnings.append(self.mislabelled)
        if self.table_error:
            warnings.append(self.table_error.describe())
        if self.unusable_voxels:
            done = "were masked out" if repaired else "have no confidence"
            warnings.append(
                f"{self.unusable_voxels:,} voxel(s) have too little sound data left to fit, and {done}."
            )
        if self.air_voxels:
            warnings.append(
                Advice(
                    f"The mask holds {self.air_voxels:,} voxels of air or bone, which were masked out. The "
                    "responses and the bias field come from the brain alone.",
                    "mask",
                )
            )
        return warnings

    def _place(self, group: list[Outlier]) -> str:
        volumes = _list_numbers("volume", [each.volume for each in group])
        if all(each.bval == 0 for each in group):
            volumes = f"b=0 {volumes}"
        ratios = sorted(
            {f"{each.ratio:.0%}" for each in group if each.ratio is not None},
            key=lambda text: float(text[:-1]),
        )
        size = (
            f", at {' to '.join(dict.fromkeys([ratios[0], ratios[-1]]))} of the expected signal"
            if ratios
            else ""
        )
        if group[0].fault in (Fault.BLANK, Fault.IMPOSSIBLE, Fault.NOT_A_NUMBER, Fault.SATURATED):
            size = f", {sum(each.voxels for each in group):,} value(s) in all"
        if group[0].slice is None:
            return f"{volumes} (counting from 0){size}"
        slices = _list_numbers("slice", [each.slice for each in group if each.slice is not None])
        along = "" if self.axis == 2 else f" along the {('first', 'second')[self.axis]} axis"
        return f"{slices}{along} of {volumes} (counting from 0){size}"

    def _of_gains(self, repaired: bool) -> list[str]:
        if self.gains is None:
            return []
        done = "It was evened out." if repaired else "It was kept, and distorts the FODs."
        warnings = []
        if steps := self.gains.steps:
            where = listing(
                f"{factor:.2f} at volume {self.volumes[start]}" for start, factor in steps.items()
            )
            warnings.append(
                f"The intensity steps by a factor of {where} (counting from 0), as between joined series "
                f"that were scaled differently. {done}"
            )
        if self.gains.drift is not None:
            warnings.append(f"The intensity drifts by {self.gains.drift - 1:+.0%} during the scan. {done}")
        return warnings


def _list_numbers(noun: str, numbers: list[int]) -> str:
    distinct = sorted(set(numbers))
    return f"{noun}{'s' if len(distinct) > 1 else ''} {listing(distinct, limit=12)}"
