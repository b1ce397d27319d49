"""The inputs of a network that reads the CSD fit: beside the signal, or twice over where there is none."""

import numpy as np

from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.networks.features import FOD_UNIT, SCALARS, Described, Features, within_largest
from neurosphere.fod.voxels import STEPS, Voxels


class CsdFeatures(Features):
    """Each voxel's FODs are divided by the WM and GM that CSD found in it."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        super().__init__(voxels, signal=signal, steps=steps)
        self._protocol[0] = np.log(abs(np.linalg.det(voxels.axes)) / 8)

    def _own(self, fods: np.ndarray, values: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return fods

    def _totals(self, rows: slice) -> np.ndarray:
        return SQRT_4PI * self.voxels.lar[rows].total

    def _describe_fods(self, wm: np.ndarray) -> Described:
        scalars = np.zeros((len(wm), SCALARS), dtype=np.float32)
        scale = np.maximum(SQRT_4PI * wm[:, 0], self._typical)
        fods = wm / (FOD_UNIT * scale[:, None])
        scalars[:, 1], scalars[:, 2] = fods[:, 0], 0.5 * np.log(fods[:, 0].clip(0) + 0.02)
        return np.stack([fods, fods], axis=1), scalars, scale

    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> Described:
        lar = self.voxels.lar[rows]
        total = np.maximum(SQRT_4PI * lar.total, 0.1 * self._typical)
        scale = np.maximum(SQRT_4PI * (lar.density + lar.gm), 0) + 0.1 * total
        signals = signals / scale[:, None]
        fods = np.stack([lar.wm / scale[:, None], signals @ self._deconvolution], axis=1) / FOD_UNIT
        b0, low, high = (signals @ self._means).T
        scalars = [
            np.arcsinh(3 * SQRT_4PI * lar.csf / scale),
            2 * SQRT_4PI * lar.density / scale - 1,
            2 * SQRT_4PI * lar.gm / scale - 0.7,
            2 * np.log((b0 * scale / total).clip(0.1, 10)),
            4 * (low - 0.9).clip(-1, 1),
            3 * (high - 0.9).clip(-1, 1),
            2 * np.log(self._typical / total).clip(-1.5),
            np.log(self._typical / scale).clip(-2),
            self._misfit(signals, scale),
            2 * np.log((low * scale / self._typical).clip(0.2, 4)),
        ]
        return within_largest(fods), np.stack(scalars, axis=1, dtype=np.float32), scale
