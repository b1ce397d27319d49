"""What the network is told about each voxel, its neighbours and the protocol.

A voxel's FODs are divided by its own WM and GM, so that neither the scan's units nor a coil's bias matter,
and free water changes nothing but their SNR.
"""

from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from nibabel.orientations import io_orientation
from scipy.special import chdtri

from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI, convolution_matrix, shell_numbers
from neurosphere.fod.voxels import STEPS, Measurements, Voxels
from neurosphere.sphere.harmonics import degrees, n_coefficients, real_harmonics

FODS, SCALARS, PROTOCOL_SCALARS = 2, 10, 22
FOD_UNIT = 0.35  # about the size of one coefficient of a fibre that fills its voxel
FEWEST_FOR_RESIDUALS = 8  # six directions fit a tensor exactly, and leave nothing to tell the noise from

DEGREE = degrees(LMAX, even=True)
TYPICAL_COEFFICIENT = np.array([10.0, 0.12, 0.09, 0.05, 0.02])[DEGREE // 2]  # l=0 is left free
_SAMPLE = 20_000
_LARGEST_FOD = 8  # a single sharp fibre has a norm of about 4


class Inputs(NamedTuple):
    """Arrays for V voxels of one scan; or, as the network takes them, tensors with a first axis of scans.

    Of the 27 or more voxels around each, the first is itself.

    Attributes
    ----------
    fods : (V, 27, FODS, 45)
        The LAR-FOD and the signal's linear deconvolution, or without a signal the LAR-FOD again.
    scalars : (V, 27, SCALARS)
        The first is the voxel's CSF in units of its scale, through arcsinh.
    present : (V, 27)
    offsets : (26, 3)
        To the neighbours, in mm.
    protocol : (PROTOCOL_SCALARS,)
    resolution : (45, 45)
        What linear deconvolution would make of a noise-free FOD, given this scan's directions.
    """

    fods: Any
    scalars: Any
    present: Any
    offsets: Any
    protocol: Any
    resolution: Any


class Features:
    """Reads `Inputs` from a scan's voxels; with ``signal=False``, from their LAR-FODs alone."""

    def __init__(self, voxels: Voxels, *, signal: bool, steps: np.ndarray = STEPS) -> None:
        self.voxels = voxels
        # Taking steps along the nearest scanner axes makes any network blind to the storage order.
        nearest, signs = io_orientation(from_matvec(voxels.axes)).astype(int).T
        self.steps = steps[:, nearest] * signs
        self.measured = voxels.measurements if signal else None
        self._protocol = np.zeros(PROTOCOL_SCALARS, dtype=np.float32)
        self._protocol[0] = np.log(abs(np.linalg.det(voxels.axes))) - np.log(8)
        self._resolution = np.eye(N_COEFFS, dtype=np.float32)
        lar = voxels.lar[voxels.sample(_SAMPLE)]
        if self.measured is None:
            self._typical = max(SQRT_4PI * float(np.quantile(lar.density, 0.95)), 1e-20)
        else:
            tissue = SQRT_4PI * lar.total
            self._typical = float(np.median(tissue[tissue > 0])) if tissue.any() else 1.0
            self._read_noise(self.measured, tissue >= 0.3 * self._typical)
            self._read_protocol(self.measured)

    def around(self, rows: np.ndarray) -> np.ndarray:
        """The rows (len(rows), steps) of each voxel and its neighbours; -1 where there is none."""
        return self.voxels.around(rows, self.steps)

    def __call__(self, around: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """Give the inputs for rows ``around`` (V, 27), and the scale (V,) that turns outputs into FODs."""
        present = around >= 0
        rows, places = np.unique(np.where(present, around, around[:, :1]), return_inverse=True)
        fods, scalars, scale = (
            self._describe(rows, self.measured.signals[rows]) if self.measured else self._describe_fods(rows)
        )
        places = places.reshape(around.shape)
        offsets = (self.steps[1:] @ self.voxels.axes.T).astype(np.float32)
        inputs = Inputs(fods[places], scalars[places], present, offsets, self._protocol, self._resolution)
        return inputs, scale[places[:, 0]] * FOD_UNIT

    def _describe_fods(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give FODs, scalars and scales that owe nothing to the signal, GM or CSF."""
        wm, scalars = self.voxels.lar[rows].wm, np.zeros((len(rows), SCALARS), dtype=np.float32)
        scale = np.maximum(SQRT_4PI * wm[:, 0], self._typical)
        fods = wm / (FOD_UNIT * scale[:, None])
        scalars[:, 1], scalars[:, 2] = fods[:, 0], 0.5 * np.log(fods[:, 0].clip(0) + 0.02)
        return np.stack([fods] * FODS, axis=1), scalars, scale

    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lar, sigma = self.voxels.lar[rows], self._noise * self._typical
        total = np.maximum(SQRT_4PI * lar.total, 0.1 * self._typical)
        scale = np.maximum(SQRT_4PI * (lar.density + lar.gm), 0) + 0.1 * total
        signals = signals / scale[:, None]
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
            np.log((np.linalg.norm(signals @ self._residual, axis=1) * scale / sigma).clip(0, 30) + 0.3),
            2 * np.log((low * scale / self._typical).clip(0.2, 4)),
        ]
        return fods, np.stack(scalars, axis=1, dtype=np.float32), scale

    def _read_noise(self, measured: Measurements, solid: np.ndarray) -> None:
        """With no directions to spare, residuals hold anisotropy too, so the quietest voxels are used."""
        gradients, shells = measured.gradients, measured.gradients.shells[1:]
        ample = [shell for shell in shells if len(shell.volumes) >= FEWEST_FOR_RESIDUALS]
        place, directions = np.eye(len(gradients.bvals)), gradients.directions
        residual = np.hstack(
            [place[:, each.volumes] @ residual_basis(directions[each.volumes]) for each in ample or shells]
        )
        freedom, quantile = residual.shape[1], 0.5 if ample else 0.1
        self._residual = (residual / np.sqrt(freedom)).astype(np.float32)
        sizes = np.linalg.norm(measured.signals[self.voxels.sample(_SAMPLE)] @ self._residual, axis=1)[solid]
        sigma = np.quantile(sizes, quantile) if sizes.size else 0
        sigma /= np.sqrt(chdtri(freedom, 1 - quantile) / freedom)
        unit = measured.responses.wm[0, 0] / SQRT_4PI
        # The floor stands for all that convolution leaves out, and keeps noise-free phantoms in range.
        self._noise = float(np.hypot(sigma / self._typical, unit / 120))
        #: White matter's b=0 signal over the noise. Denoising raises it.
        self.snr = unit / self._noise

    def _read_protocol(self, measured: Measurements) -> None:
        gradients, (wm, gm, csf) = measured.gradients, measured.responses.by_tissue().values()
        (b0, *shells), noise = gradients.shells, self._noise
        members = shell_numbers(gradients)[:, None] == np.arange(len(wm))
        means = members / members.sum(axis=0) * SQRT_4PI / wm[:, 0]
        self._means = means[:, [0, 1, -1]].astype(np.float32)
        # Each shell's mean is left free, since GM and CSF add to it.
        shape = convolution_matrix(gradients, wm)[:, 1:] / noise
        shape -= members @ (members.T @ shape / members.sum(axis=0)[:, None])
        inverse = np.linalg.solve(shape.T @ shape + np.diag(TYPICAL_COEFFICIENT[1:] ** -2), shape.T)
        self._deconvolution = np.column_stack([means[:, 1] / SQRT_4PI, inverse.T / noise]).astype(np.float32)
        self._resolution[1:, 1:] = inverse @ shape

        protocol = [
            1.5 * np.log(sum(len(shell.volumes) for shell in shells) / 32),
            0.5 * np.log(len(b0.volumes)),
            1.5 * np.log(self.snr / 25),
            *self._resolved_degrees(),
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
        self._protocol = np.clip([self._protocol[0], *protocol], -3, 3).astype(np.float32)

    def _resolved_degrees(self) -> np.ndarray:
        """How much of degrees 2, 4 and 6 the linear deconvolution recovers, about zero in a usual scan."""
        resolved = np.bincount(DEGREE // 2, np.diag(self._resolution)) / np.bincount(DEGREE // 2)
        return 3 * resolved[1:4] - [2.4, 1.2, 0.3]


def residual_basis(directions: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what harmonics cannot fit, up to the highest degree that leaves two."""
    lmax = max(
        [0, *(degree for degree in (2, 4, 6) if n_coefficients(degree, even=True) <= len(directions) - 2)]
    )
    basis = real_harmonics(directions, lmax, even=True)
    return np.linalg.svd(basis)[0][:, basis.shape[1] :]
