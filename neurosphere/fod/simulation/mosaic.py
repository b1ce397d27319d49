"""Unrelated tiles of sharp fibres and pure tissues.

Brain-like tissue alone would teach a network that a broad lobe is nearly always one dispersed bundle.
"""

import numpy as np

from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import LMAX, convolution_matrix
from neurosphere.fod.simulation.acquisition import Compartments
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy
from neurosphere.fod.simulation.fields import unit
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.sphere.harmonics import real_harmonics

# The fractions of three fibres, grey matter and CSF in each kind of tile.
_TILES = np.array(
    [
        [1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [1, 1, 1, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
        [1, 0, 0, 1, 0.2],
        [1, 1, 0, 1, 0.2],
    ]
)
_USUAL_MIX = np.array([0.2, 0.45, 0.07, 0.1, 0.08, 0.05, 0.05])


def random_mosaic(
    shape: tuple[int, ...], voxel_size: np.ndarray, rng: np.random.Generator
) -> SimulatedAnatomy:
    """Draw tiles of one to five voxels a side, whose fibres cross at 35° to 90°, beside a slab of GM."""
    edge = int(rng.choice([1, 1, 2, 3, 4, 5]))
    tiles = tuple(-(-size // edge) for size in shape)
    kinds = np.searchsorted(_USUAL_MIX.cumsum(), rng.permutation(np.linspace(0, 0.999, np.prod(tiles))))
    fractions = _TILES[kinds.reshape(tiles)] * rng.lognormal(0, rng.uniform(0, 0.4), (*tiles, 5))
    fractions /= fractions.sum(axis=-1, keepdims=True)

    first = unit(rng.normal(size=(*tiles, 3)))
    aside = unit(np.cross(first, rng.normal(size=first.shape)))
    angle = np.radians(rng.uniform(35, 90, (*tiles, 1)))
    third = unit(np.cross(first, aside) + 0.3 * rng.normal(size=first.shape))
    fibres = np.stack([first, np.cos(angle) * first + np.sin(angle) * aside, third], axis=-2)
    fod = (fractions[..., :3, None] * real_harmonics(fibres, LMAX, even=True)).sum(axis=-2)
    tile_of = tuple(np.indices(shape) // edge)
    fod, gm, csf = fod[tile_of], fractions[tile_of][..., 3], fractions[tile_of][..., 4]
    slab = slice(rng.integers(shape[0] // 3 + 2))
    fod[slab], gm[slab], csf[slab] = 0, 1, 0
    return SimulatedAnatomy(fod, gm, csf, voxel_size, is_mosaic=True)


def textbook_compartments(
    anatomy: SimulatedAnatomy, gradients: Gradients, rng: np.random.Generator
) -> Compartments:
    """Gaussian diffusion in each tissue. White matter's signal is 1 at b=0."""
    bvals = np.array([shell.bval for shell in gradients.shells])
    fibre = zeppelin(bvals, rng.uniform(1.3, 2.0), rng.uniform(0.15, 0.45))
    contrast = max(rng.uniform(-0.4, 1), 0)
    gm = (1 + 0.7 * contrast) * np.exp(-1e-3 * rng.uniform(0.7, 1.1) * gradients.bvals)
    csf = (1 + 3 * contrast) * np.exp(-1e-3 * rng.uniform(2.7, 3.3) * gradients.bvals)
    return Compartments(anatomy.fod @ convolution_matrix(gradients, fibre).T, gm, csf, fibre)
