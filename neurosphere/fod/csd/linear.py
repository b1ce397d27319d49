"""Deconvolution by a few products of matrices: a Wiener filter, and a rough constrained fit."""

from functools import cache

import numpy as np

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import LMAX, SQRT_4PI, Responses, convolution_matrix, shell_numbers
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.sphere.harmonics import degrees, real_harmonics

DEGREE = degrees(LMAX, even=True)
TYPICAL_COEFFICIENT = np.array([10.0, 0.12, 0.09, 0.05, 0.02])[DEGREE // 2]  # l=0 is left free
_LARGE_COEFFICIENT = np.array([0.1, 0.25, 0.25, 0.2, 0.15])[DEGREE // 2]  # l=0 is held as low as it can be
_AXES, _ITERATIONS, _PENALTY = 128, 10, 12.0
_USUAL_SNR = 20


def shell_means(gradients: Gradients) -> np.ndarray:
    """From a signal to its mean in each shell, (volumes, shells)."""
    members = shell_numbers(gradients)[:, None] == np.arange(len(gradients.shells))
    return members / members.sum(axis=0)


def shape_design(gradients: Gradients, wm: np.ndarray) -> np.ndarray:
    """From degrees 2 to 8 to the signal (volumes, 44), less each shell's mean, which GM and CSF add to."""
    design = convolution_matrix(gradients, wm)[:, 1:]
    return design - (shell_means(gradients).T @ design)[shell_numbers(gradients)]


def wiener_filter(design: np.ndarray, noise: float) -> np.ndarray:
    """The regularised inverse (44, volumes) of a `shape_design`."""
    return np.linalg.solve(design.T @ design + np.diag((noise / TYPICAL_COEFFICIENT[1:]) ** 2), design.T)


class RoughFit:
    """A nearly non-negative FOD of the least density that explains the signal's shape, by steps of ADMM.

    It scales with the signal, and no isotropic signal changes it.
    """

    def __init__(self, design: np.ndarray, noise: float) -> None:
        design, basis = np.pad(design, ((0, 0), (1, 0))) / noise, _basis().astype(float)
        inverse = np.linalg.inv(
            design.T @ design + np.diag(_LARGE_COEFFICIENT**-2) + _PENALTY * basis.T @ basis
        )
        self._start = (design @ inverse / noise).astype(np.float32)
        self._pull = (_PENALTY * basis @ inverse).astype(np.float32)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """From (voxels, volumes) to (voxels, 45)."""
        fods = start = signals.astype(np.float32, copy=False) @ self._start
        amplitudes = np.zeros((len(signals), _AXES), np.float32)  # with the scaled multipliers added
        for _ in range(_ITERATIONS):
            amplitudes = fods @ _basis().T + np.minimum(amplitudes, 0)
            fods = start + abs(amplitudes) @ self._pull
        return fods


def quick_csd(
    signals: np.ndarray, gradients: Gradients, responses: Responses, *, workers: Workers = ALL_CORES
) -> Tissues:
    """A `RoughFit` of ``signals`` (voxels, volumes), with the GM and CSF that explain their means."""
    wm = responses.wm[:, 0]
    rough = RoughFit(shape_design(gradients, responses.wm) / wm[0], 1 / SQRT_4PI / _USUAL_SNR)
    to_means = shell_means(gradients) / wm
    gm, csf = (each[:, 0] / wm for each in (responses.gm, responses.csf))
    fit = Tissues(np.empty((len(signals), len(DEGREE) + 2), dtype=np.float32))

    def work(rows: slice) -> None:
        part, fods, means = fit[rows], rough(signals[rows] / wm[0]), signals[rows] @ to_means
        part.wm[:] = fods * (means[:, 1:2] / fods[:, :1].clip(1e-20)).clip(0, 1)
        b0, low = means[:, :2].T - part.density
        part.gm[:] = np.minimum((low * csf[0] - b0 * csf[1]) / (gm[1] * csf[0] - gm[0] * csf[1]), low / gm[1])
        part.gm[:] = part.gm.clip(0)
        part.csf[:] = ((b0 - gm[0] * part.gm) / csf[0]).clip(0)

    workers.run("Deconvolution", work, len(signals), chunk=1000)
    return fit


@cache
def _basis() -> np.ndarray:
    return real_harmonics(spread_axes(_AXES), LMAX, even=True).astype(np.float32)
