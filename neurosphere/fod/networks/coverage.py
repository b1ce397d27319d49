"""The range of scans that a model was trained on."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field

from neurosphere.fod.networks.features import Features
from neurosphere.training.settings import Settings

_WORDING = {
    "bval": ("b-value", "{:.0f}", " s/mm²"),
    "directions": ("number of directions", "{:.0f}", ""),
    "snr": ("estimated SNR", "{:.1f}", ""),
    "voxel_size": ("voxel size", "{:.2f}", " mm"),
}
_MARGIN = 1.05


class Coverage(Settings):
    """The least and the most of each quantity that `describe_scan` gives, and if a model that reads the
    signal has also learned to do without it."""

    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    from_fod: bool = False

    def including(self, scans: Iterable[dict[str, float]]) -> "Coverage":
        ranges = dict(self.ranges)
        for name, value in (item for scan in scans for item in scan.items()):
            low, high = ranges.get(name, (value, value))
            ranges[name] = min(low, value), max(high, value)
        return Coverage(ranges=ranges, from_fod=self.from_fod)

    def warnings(self, scan: dict[str, float]) -> list[str]:
        found = []
        for name, value in scan.items():
            low, high = self.ranges.get(name, (value, value))
            cleaner_than_any = name == "snr" and value > high
            if not (low / _MARGIN <= value <= high * _MARGIN or cleaner_than_any):
                label, number, unit = _WORDING[name]
                found.append(
                    f"The {label}, {number.format(value)}{unit}, lies outside the {number.format(low)} to "
                    f"{number.format(high)} that the model was trained on; check the result with care."
                )
        return found


def describe_scan(features: Features) -> dict[str, float]:
    """The edge in mm of a cube of one voxel's volume and, where the signal is read, the highest b-value, the
    distinct directions of all shells, and the SNR."""
    scan = {"voxel_size": float(np.cbrt(abs(np.linalg.det(features.voxels.axes))))}
    if features.measured is not None:
        gradients = features.measured.gradients
        directions = sum(map(gradients.count_directions, gradients.shells[1:]))
        scan |= {
            "bval": gradients.shells[-1].bval,
            "directions": float(directions),
            "snr": float(features.snr),
        }
    return scan
