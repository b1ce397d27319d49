"""Signals of simple tissue models. Diffusivities are in µm²/ms and b-values in s/mm²."""

import numpy as np
from scipy.special import eval_legendre

from neurosphere.fod.csd.responses import SQRT_4PI, Responses

_COSINES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_DEGREES = np.arange(0, 11, 2)


def zonal_basis(cosines: np.ndarray) -> np.ndarray:
    """The m=0 harmonics of degrees 0, 2, ..., 10 at the given cosines: (...,) to (..., 6)."""
    return eval_legendre(_DEGREES, cosines[..., None]) * np.sqrt((2 * _DEGREES + 1) / (4 * np.pi))


def zeppelin(bvals: np.ndarray, parallel: float, perpendicular: float) -> np.ndarray:
    """The response (shells, 6) of Gaussian diffusion about z, with unit signal at b=0."""
    decay = np.exp(-1e-3 * bvals[:, None] * (perpendicular + (parallel - perpendicular) * _COSINES**2))
    return 2 * np.pi * (decay * _WEIGHTS) @ zonal_basis(_COSINES)


def typical_responses(bvals: np.ndarray, b0: float) -> Responses:
    """A healthy adult's responses for shells at ``bvals``, where white matter's b=0 signal is ``b0``."""
    dispersion = np.exp(-0.02 * _DEGREES * (_DEGREES + 1))
    wm = (0.55 * zeppelin(bvals, 2.2, 0) + 0.45 * zeppelin(bvals, 1.6, 0.6)) * dispersion
    gm = 0.25 * zeppelin(bvals, 2.0, 0) + 0.75 * zeppelin(bvals, 0.95, 0.95)
    csf = SQRT_4PI * np.exp(-3e-3 * bvals[:, None])
    return Responses(b0 * wm, 1.4 * b0 * gm[:, :1], 3.5 * b0 * csf)
