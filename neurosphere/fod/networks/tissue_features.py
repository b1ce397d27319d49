"""What the three-tissue network is told, of a scan with any number of shells.

A voxel's FODs are divided by its WM and GM alone, so that free water changes nothing but their SNR.
"""

import numpy as np
from scipy.special import chdtri

from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI, convolution_matrix, shell_numbers
from neurosphere.fod.networks.features import (
    DEGREE,
    FOD_UNIT,
    SAMPLE,
    TYPICAL_COEFFICIENT,
    Features,
    residual_basis,
)
from neurosphere.fod.voxels import Measurements
from neurosphere.io.diffusion.gradients import Gradients

SCALARS = 10
PROTOCOL_SCALARS = 22
_LARGEST_FOD = 8  # a single sharp fibre has a norm of about 4
_FEWEST_FOR_RESIDUALS = 8  # six fit a tensor exactly


class TissueFeatures(Features):
    """The first of its scalars is the voxel's CSF in units of its scale, through arcsinh."""

    def _describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.measured is not None
        lar = self.voxels.lar[rows]
        total = np.maximum(SQRT_4PI * lar.total, 0.1 * self._typical)
        scale = np.maximum(SQRT_4PI * (lar.density + lar.gm), 0) + 0.1 * total
        signals = self.measured.signals[rows] / scale[:, None]
        fods = np.stack([lar.wm / scale[:, None], signals @ self._deconvolution], axis=1) / FOD_UNIT
        # An all but empty voxel's noise, divided by its scale, would make the network's products overflow.
        fods /= np.maximum(np.linalg.norm(fods, axis=-1, keepdims=True) / _LARGEST_FOD, 1)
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
            np.log(
                (np.linalg.norm(signals @ self._residual, axis=1) * scale / self._sigma).clip(0, 30) + 0.3
            ),
            2 * np.log((low * scale / self._typical).clip(0.2, 4)),
        ]
        return fods, np.stack(scalars, axis=1, dtype=np.float32), scale

    def _read_protocol(self, measured: Measurements, tissue: np.ndarray) -> None:
        gradients, (wm, gm, csf) = measured.gradients, measured.responses.by_tissue().values()
        b0, *shells = gradients.shells
        members = shell_numbers(gradients)[:, None] == np.arange(len(wm))
        means = members / members.sum(axis=0) * SQRT_4PI / wm[:, 0]
        self._means = means[:, [0, 1, -1]].astype(np.float32)

        residual, quantile = _residuals(gradients)
        freedom = residual.shape[1]
        self._residual = (residual / np.sqrt(freedom)).astype(np.float32)
        sizes = np.linalg.norm(measured.signals[self.voxels.sample(SAMPLE)] @ self._residual, axis=1)
        sizes = sizes[tissue >= 0.3 * self._typical]
        sigma = (
            np.quantile(sizes, quantile) / np.sqrt(chdtri(freedom, 1 - quantile) / freedom)
            if sizes.size
            else 0
        )
        unit = wm[0, 0] / SQRT_4PI
        # The floor stands for all that convolution leaves out, and keeps noise-free phantoms in range.
        noise = float(np.hypot(sigma / self._typical, unit / 120))
        self._sigma, self.snr = noise * self._typical, unit / noise

        # Each shell's mean is left free, since GM and CSF add to it.
        shape = convolution_matrix(gradients, wm)[:, 1:] / noise
        shape -= members @ (members.T @ shape / members.sum(axis=0)[:, None])
        inverse = np.linalg.solve(shape.T @ shape + np.diag(TYPICAL_COEFFICIENT[1:] ** -2), shape.T)
        self._deconvolution = np.column_stack([means[:, 1] / SQRT_4PI, inverse.T / noise]).astype(np.float32)
        self._resolution = np.eye(N_COEFFS, dtype=np.float32)
        self._resolution[1:, 1:] = inverse @ shape

        resolved = np.bincount(DEGREE // 2, np.diag(self._resolution)) / np.bincount(DEGREE // 2)
        protocol = [
            self._protocol[0],
            1.5 * np.log(sum(len(shell.volumes) for shell in shells) / 32),
            0.5 * np.log(len(b0.volumes)),
            1.5 * np.log(self.snr / 25),
            *(3 * resolved[1:4] - [2.4, 1.2, 0.3]),
            3 * np.log(gm[0, 0] / wm[0, 0] / 1.5),
            1.5 * np.log(csf[0, 0] / wm[0, 0] / 3),
            len(shells) > 1,
        ]
        for row, shell in (1, shells[0]), (-1, shells[-1]):
            protocol += [
                1.5 * np.log(shell.bval / 1300),
                4 * (wm[row, 0] / wm[0, 0] - 0.45),
                4 * (wm[row, 1] / wm[row, 0] + 0.4),
                8 * (wm[row, 2] / wm[row, 0] - 0.1),
                2 * np.log(gm[row, 0] / wm[row, 0]),
                np.log(wm[row, 0] / SQRT_4PI / noise / 8),
            ]
        self._protocol = np.clip(protocol, -3, 3).astype(np.float32)


def _residuals(gradients: Gradients) -> tuple[np.ndarray, float]:
    """Columns (volumes, n) that see only noise, and the quantile of voxels to read it at.

    Without directions to spare they see anisotropy too, so the noise is read from the most isotropic voxels.
    """
    shells = gradients.shells[1:]
    ample = [shell for shell in shells if len(shell.volumes) >= _FEWEST_FOR_RESIDUALS]
    blocks = []
    for shell in ample or shells:
        basis = residual_basis(gradients.directions[shell.volumes])
        blocks.append(np.zeros((len(gradients.bvals), basis.shape[1])))
        blocks[-1][shell.volumes] = basis
    return np.hstack(blocks), 0.5 if ample else 0.1
