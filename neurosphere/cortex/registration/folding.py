"""A hemisphere's folding as a `Field` of two channels, sulc and curv, free of units and outliers."""

import numpy as np
import torch

from neurosphere.cortex.registration.fields import Field
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.sphere import Grid, MeshResampler

NSIDE = 64
_SATURATION = 2.5  # in standard deviations


def folding_of(hemisphere: Hemisphere) -> Field:
    sphere = hemisphere.sphere
    resampler = MeshResampler(sphere.vertices, Grid.healpix(NSIDE), faces=sphere.faces)
    return folding_from(resampler.values(np.array([hemisphere.sulc, hemisphere.curv], dtype=float)))


def folding_from(maps: np.ndarray, kept: np.ndarray | slice = slice(None)) -> Field:
    """From sulc and curv on HEALPix, (2, pixels). Pixels that are not ``kept`` get the mean, 0.

    Curvature takes the sign that agrees with sulcal depth; which way is in, registration tells.
    """
    sulc, curv = (_standardise(each[kept]) for each in maps)
    values = np.zeros(maps.shape, dtype=np.float32)
    values[:, kept] = sulc, np.copysign(1, sulc @ curv) * curv
    return Field.from_healpix(torch.from_numpy(values))


def _standardise(values: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(values, [0.16, 0.5, 0.84])
    squashed = np.tanh((values - middle) / (_SATURATION * (high - low) / 2 or 1))
    return (squashed - squashed.mean()) / (squashed.std() or 1)
