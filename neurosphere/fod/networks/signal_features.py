"""The inputs of the shipped network, which reads the signal or, where there is none, a LAR-FOD.

A voxel's FOD is divided by its own amount of tissue, so that neither the scan's units nor a coil's bias
matter, and free water changes nothing but its SNR.
"""

from typing import Any

import numpy as np

from neurosphere.fod.csd.linear import DEGREE, RoughFit, shape_design
from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.networks.features import (
    FOD_UNIT,
    SCALARS,
    SEVERAL_SHELLS,
    Described,
    Features,
    within_largest,
)
from neurosphere.fod.voxels import STEPS, Measurements, Voxels

_TAPER = np.array([1, 0.9, 0.6, 0.4, 0.3], np.float32)[DEGREE // 2]  # a sharp fit's high degrees are noisy


class SignalFeatures(Features):
    """The FODs are a `RoughFit` of the signal, or the LAR-FODs."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        super().__init__(voxels, signal=signal, steps=steps)
        # Only the voxels' proportions count. Their likeness tells more of their size than a header does.
        self._offsets *= 2 / np.cbrt(abs(np.linalg.det(voxels.axes)))
        if self.measured is None:
            self._protocol[SEVERAL_SHELLS] = -2
            return
        # GM is predicted as the WM whose signal it has, so the network need not know their ratio.
        tissue, water = self._split(*self._gm)
        tissue = max(tissue, 0.1 * self._gm[0])
        self._units[N_COEFFS], self._water_in_gm = 1 / tissue, water / tissue

    def _read_protocol(self, measured: Measurements) -> None:
        super()._read_protocol(measured)
        self._rough_fit = RoughFit(shape_design(measured.gradients, measured.responses.wm), self._noise)

    def _own(self, fods: np.ndarray, values: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The second is the signal's linear deconvolution, or the LAR-FOD as it is."""
        second = values @ self._deconvolution if self.measured else values
        return np.concatenate([fods, within_largest(second / (FOD_UNIT * scale))[:, None]], axis=1)

    def _describe_fods(self, wm: np.ndarray) -> Described:
        density, scalars = SQRT_4PI * wm[:, 0].clip(0), np.zeros((len(wm), SCALARS), dtype=np.float32)
        scale = density + 0.2 * self._typical
        fods = within_largest(wm * _TAPER / (FOD_UNIT * scale[:, None]))
        scalars[:, 3] = 2 * (density / self._typical).clip(max=2) - 1
        scalars[:, 5] = 4 * np.linalg.norm(fods[:, 15:], axis=1) - 1.5
        scalars[:, 7] = np.log(self._typical / scale)
        scalars[:, 8], scalars[:, 9] = self._anisotropies(fods, scale)
        return fods[:, None], scalars, scale

    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> Described:
        b0, low, high = (signals @ self._means).T
        tissue, water = self._split(b0, low)
        total = np.maximum(tissue + water.clip(0), 0.1 * self._typical)
        scale = tissue.clip(0) + 0.05 * total
        signals = signals / scale[:, None]
        fods = within_largest(self._rough_fit(signals) * (_TAPER / FOD_UNIT))
        scalars = [
            np.arcsinh(3 * water / scale),
            np.tanh(6 * water / scale),
            np.tanh(6 * (water - self._water_in_gm * tissue) / scale),
            2 * np.log((b0 / self._typical).clip(0.2, 8)) - 1,
            2 * np.log(self._typical / total).clip(-1.5),
            3 * (high / scale - 0.9).clip(-1, 1),
            self._misfit(signals, scale),
            2 * np.log(self._typical / scale).clip(-1.5, 2),
            *self._anisotropies(fods, scale),
        ]
        return fods[:, None], np.stack(scalars, axis=1, dtype=np.float32), scale

    def _anisotropies(self, fods: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The size of degree 2, against the voxel's own tissue and against that of a typical voxel."""
        size = np.linalg.norm(fods[:, 1:6], axis=1)
        return 2 * size - 1, np.log(size * scale / self._typical + 0.02) + 1

    def _split(self, b0: Any, low: Any) -> tuple[Any, Any]:
        """The amounts of WM and CSF that have these two means. GM counts as WM with a little CSF."""
        water = (b0 - low) / max(self._csf[0] - self._csf[1], 0.2 * self._csf[0])
        return low - self._csf[1] * water, water

    def _totals(self, rows: slice) -> np.ndarray:
        assert self.measured is not None
        tissue, water = self._split(*(self.measured.signals[rows] @ self._means[:, :2]).T)
        return tissue + water.clip(0)
