"""A hemisphere's folding as a `Field` of two channels, sulc and curv, free of units and outliers."""

import numpy as np
import torch

from neurosphere.cortex.registration.fields import Field
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.sphere import Grid, MeshResampler

_NSIDE = 64
_SATURATION = 2.5  # in standard deviations


def folding_of(hemisphere: Hemisphere) -> Field:
    """Curvature takes the sign that agrees with sulcal depth; which way is in, registration tells."""
    sphere = hemisphere.sphere
    resampler = MeshResampler(sphere.vertices, Grid.healpix(_NSIDE), faces=sphere.faces)
    sulc, curv = (
        _standardised(resampler.values(each.astype(float))) for each in (hemisphere.sulc, hemisphere.curv)
    )
    return Field.from_healpix(torch.tensor(np.stack([sulc, np.copysign(1, sulc @ curv) * curv])).float())


def _standardised(values: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(values, [0.16, 0.5, 0.84])
    squashed = np.tanh((values - middle) / (_SATURATION * (high - low) / 2 or 1))
    return (squashed - squashed.mean()) / (squashed.std() or 1)
