"""What the networks are told about each voxel, its neighbours and the protocol.

Every voxel is divided by its own amount of tissue, so that neither the scan's units nor a coil's bias matter.
"""

from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from nibabel.orientations import io_orientation
from scipy.special import chdtri

from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI, convolution_matrix
from neurosphere.fod.voxels import STEPS, Measurements, Voxels
from neurosphere.sphere.harmonics import degrees, n_coefficients, real_harmonics

SCALARS = 7
PROTOCOL_SCALARS = 14
FOD_UNIT = 0.35  # about the size of one coefficient of a fibre that fills its voxel

DEGREE = degrees(LMAX, even=True)
TYPICAL_COEFFICIENT = np.array([10.0, 0.12, 0.09, 0.05, 0.02])[DEGREE // 2]  # l=0 is left free
SAMPLE = 20_000


class Inputs(NamedTuple):
    """A network's input for V voxels of one scan. Of the 27 voxels around each, the first is itself.

    Attributes
    ----------
    fods : (V, 27, channels, 45)
        The LAR-FOD and, where there is a signal, its linear deconvolution.
    scalars : (V, 27, SCALARS)
    present : (V, 27)
    offsets : (26, 3)
        To the neighbours, in mm.
    protocol : (PROTOCOL_SCALARS,)
    resolution : (45, 45)
        What linear deconvolution would make of a noise-free FOD, given this scan's directions.
    """

    fods: np.ndarray
    scalars: np.ndarray
    present: np.ndarray
    offsets: np.ndarray
    protocol: np.ndarray
    resolution: np.ndarray


class Features:
    """Reads `Inputs` from a scan's voxels; with ``signal=False``, from their LAR-FODs alone."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        self.voxels = voxels
        # Taking steps along the nearest scanner axes makes any network blind to the storage order.
        nearest, signs = io_orientation(from_matvec(voxels.axes)).astype(int).T
        self._steps = steps[:, nearest] * signs
        self.measured = voxels.measurements if signal else None
        lar = voxels.lar[voxels.sample(SAMPLE)]
        self._protocol = np.zeros(PROTOCOL_SCALARS, dtype=np.float32)
        self._protocol[0] = np.log(abs(np.linalg.det(voxels.axes))) - np.log(8)
        if self.measured is None:
            self._resolution = np.eye(N_COEFFS, dtype=np.float32)
            self._typical = max(SQRT_4PI * float(np.quantile(lar.density, 0.95)), 1e-20)
        else:
            tissue = SQRT_4PI * lar.total
            self._typical = float(np.median(tissue[tissue > 0])) if tissue.any() else 1.0
            self._read_protocol(self.measured, tissue)

    def around(self, rows: np.ndarray) -> np.ndarray:
        """The rows (len(rows), steps) of each voxel and its neighbours; -1 where there is none."""
        return self.voxels.around(rows, self._steps)

    def __call__(self, around: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """Give the inputs for rows ``around`` (V, 27), and the scale (V,) that turns outputs into FODs."""
        present = around >= 0
        rows, places = np.unique(np.where(present, around, around[:, :1]), return_inverse=True)
        fods, scalars, scale = self._describe(rows)
        places = places.reshape(around.shape)
        offsets = (self._steps[1:] @ self.voxels.axes.T).astype(np.float32)
        inputs = Inputs(fods[places], scalars[places], present, offsets, self._protocol, self._resolution)
        return inputs, scale[places[:, 0]] * FOD_UNIT

    def _describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lar = self.voxels.lar[rows]
        scalars = np.zeros((len(rows), SCALARS), dtype=np.float32)
        if self.measured is None:
            scale = np.maximum(SQRT_4PI * lar.wm[:, :1], self._typical)
            fods = lar.wm[:, None] / (FOD_UNIT * scale[:, None])
            scalars[:, 0], scalars[:, 1] = fods[:, 0, 0], 0.5 * np.log(fods[:, 0, 0].clip(0) + 0.02)
            return fods, scalars, scale[:, 0]
        scale = np.maximum(SQRT_4PI * lar.total, 0.1 * self._typical)[:, None]
        signals = self.measured.signals[rows] / scale
        fods = np.stack([lar.wm / scale, signals @ self._deconvolution], axis=1) / FOD_UNIT
        scalars[:, :3] = 2 * SQRT_4PI * lar.amounts / scale - 0.7
        scalars[:, 3] = 2 * np.log((signals @ self._b0_mean).clip(0.1))
        scalars[:, 4] = 3 * (fods[:, 1, 0] - 0.7).clip(-1, 1)
        scalars[:, 5] = np.log(self._typical / scale[:, 0]).clip(-2)
        scalars[:, 6] = np.log(np.linalg.norm(signals @ self._residual, axis=1) / self._noise + 0.3)
        return fods, scalars, scale[:, 0]

    def _read_protocol(self, measured: Measurements, tissue: np.ndarray) -> None:
        b0, shell = measured.gradients.shells
        wm, gm, csf = measured.responses.by_tissue().values()
        unit = wm[0, 0] / SQRT_4PI

        def from_shell(matrix: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(measured.gradients.bvals), matrix.shape[1]), dtype=np.float32)
            padded[shell.volumes] = matrix
            return padded

        residual = residual_basis(measured.gradients.directions[shell.volumes])
        freedom = residual.shape[1]
        self._residual = from_shell(residual / np.sqrt(freedom))
        sizes = np.linalg.norm(measured.signals[self.voxels.sample(SAMPLE)] @ self._residual, axis=1)
        solid = tissue >= 0.3 * self._typical
        noise = np.median(sizes[solid]) / np.sqrt(chdtri(freedom, 0.5) / freedom) if solid.any() else 0
        # The floor stands for all that convolution leaves out, and keeps noise-free phantoms in range.
        self._noise = float(np.hypot(noise / self._typical, unit / 120))
        #: White matter's b=0 signal over the noise. Denoising raises it.
        self.snr = unit / self._noise

        design = convolution_matrix(measured.gradients, wm)[shell.volumes] / self._noise
        inverse = np.linalg.solve(design.T @ design + np.diag(TYPICAL_COEFFICIENT**-2), design.T)
        self._deconvolution = from_shell(inverse.T / self._noise)
        self._resolution = (inverse @ design).astype(np.float32)
        self._b0_mean = np.zeros(len(measured.gradients.bvals), dtype=np.float32)
        self._b0_mean[b0.volumes] = 1 / (unit * len(b0.volumes))

        resolved = np.bincount(DEGREE // 2, np.diag(self._resolution)) / np.bincount(DEGREE // 2)
        self._protocol[1:] = np.clip(
            [
                2 * np.log(shell.bval / 1300),
                1.5 * np.log(len(shell.volumes) / 32),
                0.5 * np.log(len(b0.volumes)),
                1.5 * np.log(self.snr / 25),
                *(3 * resolved[1:4] - [2.4, 1.2, 0.3]),
                6 * (wm[1, 0] / wm[0, 0] - 0.45),
                6 * (wm[1, 1] / wm[1, 0] + 0.4),
                12 * (wm[1, 2] / wm[1, 0] - 0.1),
                3 * np.log(gm[0, 0] / wm[0, 0] / 1.5),
                3 * np.log(gm[1, 0] / wm[1, 0]),
                1.5 * np.log(csf[0, 0] / wm[0, 0] / 3),
            ],
            -3,
            3,
        )


def residual_basis(directions: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what harmonics cannot fit, up to the highest degree that leaves two."""
    lmax = max(
        [0, *(degree for degree in (2, 4, 6) if n_coefficients(degree, even=True) <= len(directions) - 2)]
    )
    basis = real_harmonics(directions, lmax, even=True)
    return np.linalg.svd(basis)[0][:, basis.shape[1] :]
