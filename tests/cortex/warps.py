"""Random warps of the sphere, with about the spectrum of those between two brains."""

import numpy as np
import torch

from neurosphere.cortex.registration.fields import Field
from neurosphere.sphere import degrees


def random_displacement(rng, size):
    """Of ``size`` degrees (RMS)."""
    degree = degrees(40)
    spread = 1 / (1 + degree * (degree + 1) / 3)
    # Two of the three components run along the sphere.
    spread *= np.radians(size) * np.sqrt(4 * np.pi / (2 * np.square(spread).sum()))
    return Field(torch.tensor(spread * rng.normal(size=(3, len(degree)))).float())
