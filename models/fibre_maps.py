"""SimulatedAnatomy from the fibre directions of a real brain."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from neurosphere.fod.csd.responses import LMAX, SQRT_4PI
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy, random_anatomy
from neurosphere.fod.simulation.fields import unit
from neurosphere.sphere.harmonics import degrees, real_harmonics

_DEGREE = degrees(LMAX, even=True)


@dataclass(frozen=True, eq=False)
class FibreMap:
    """``peaks`` (X, Y, Z, fibres, 3) in voxel axes, scaled by their density, and the ``csf`` fraction."""

    peaks: np.ndarray
    csf: np.ndarray

    def random_crop(self, size: int, voxel_size: np.ndarray, rng: np.random.Generator) -> SimulatedAnatomy:
        """A cube from inside the brain. Where neighbours disagree the map holds noise, which becomes GM."""
        lengths = np.linalg.norm(self.peaks, axis=-1)
        filled = uniform_filter((lengths.any(axis=-1) | (self.csf > 0)).astype(float), size, mode="constant")
        corner = rng.choice(np.argwhere(filled > 0.95 * filled.max())) - size // 2
        window = tuple(slice(start, start + size) for start in corner.clip(0, np.array(filled.shape) - size))
        fibres = real_harmonics(unit(self.peaks[window] + 1e-9), LMAX, even=True) * lengths[window][..., None]
        fod = gaussian_filter(fibres.sum(axis=-2), rng.uniform(0.35, 0.55), axes=(0, 1, 2))
        order = np.linalg.norm(gaussian_filter(fod[..., 1:], 0.7, axes=(0, 1, 2)), axis=-1)
        floor, full = np.quantile(order, [0.1, rng.uniform(0.55, 0.8)])
        wm = (0.08 + 0.87 * (order - floor) / (full - floor)).clip(0.03, 0.95)
        fod *= np.exp(-rng.uniform(0.003, 0.012) * _DEGREE * (_DEGREE + 1)) / (SQRT_4PI * fod[..., :1] + 1e-9)
        # These maps miss most minor fibres and sulci, so those are made up.
        other = random_anatomy((size,) * 3, voxel_size, rng)
        csf = np.maximum(self.csf[window] ** 2, other.csf * (1 - wm))
        fod += rng.uniform(0, 0.7) * (1 - 0.8 * order / order.max())[..., None] * other.fod
        fod *= (wm * (1 - csf))[..., None] / (SQRT_4PI * fod[..., :1] + 1e-9)
        return SimulatedAnatomy(fod, (1 - csf - SQRT_4PI * fod[..., 0]).clip(0), csf, voxel_size)
