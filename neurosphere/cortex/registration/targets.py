"""The cortex and the white surface on a standard mesh, which smoothing there needs."""

import numpy as np
import torch

from neurosphere.cortex.registration.template import fsaverage_template
from neurosphere.cortex.surfaces.resample import Resampler
from neurosphere.cortex.surfaces.smoothing import smooth
from neurosphere.cortex.surfaces.standard import average_white
from neurosphere.errors import suggest
from neurosphere.io.meshes.surfaces import Mesh

_MOST_IN_WALL = 0.25


def template_cortex(hemi: str, sphere: Mesh) -> np.ndarray:
    """Which vertices of a unit sphere in fsaverage's frame lie outside its medial wall."""
    return fsaverage_template(hemi).cortex(torch.from_numpy(sphere.vertices).float())[0].numpy() > 0.5


def smooth_on_target(
    values: np.ndarray, resampler: Resampler, cortex: np.ndarray, fwhm: float, hemi: str | None
) -> np.ndarray:
    """Smooth a resampled map along the subject's white surface, inside the source's ``cortex``.

    Given ``hemi``, the spheres are in fsaverage's frame, whose surface and cortex stand in where needed.
    """
    target = resampler.target
    if not 0 <= fwhm < np.inf:
        raise suggest(ValueError(f"expected a width in mm that is not negative, got {fwhm}"), "fwhm")
    if resampler.white:
        surface = resampler.white_on_target()
    elif hemi:
        surface = average_white(hemi, target)
    else:
        cause = "smoothing by mm needs the white surface, or a hemisphere in fsaverage's frame."
        raise suggest(ValueError(cause), "subject", "hemi")
    parts = ((values != 0) | cortex.all()).astype(int)
    # Unless its zeros cover the medial wall, a map has values there that must not spread.
    if hemi and parts[~(inside := template_cortex(hemi, target))].mean() > _MOST_IN_WALL:
        parts *= 1 + inside
    return smooth(values, surface, fwhm, parts)
