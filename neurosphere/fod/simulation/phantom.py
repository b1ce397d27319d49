"""A phantom whose bundles are plain to see: an arch, and straight bundles that cross it and each other."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from neurosphere.fod.csd.responses import LMAX, SQRT_4PI
from neurosphere.fod.simulation.acquisition import compartments, shell_scheme, with_rician_noise
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy
from neurosphere.fod.simulation.fields import unit
from neurosphere.io.diffusion.scans import Scan
from neurosphere.sphere.harmonics import degrees, real_harmonics

SHAPE = (36, 36, 5)
RADIUS = 17.5  # of the disc that holds it, in voxels
_VOXEL_SIZE = 2.0
_BVAL, _DIRECTIONS, _SNR = 1000, 30, 20
DEMO_PROTOCOL = f"{_DIRECTIONS} directions at b={_BVAL} and SNR {_SNR}"


@dataclass(frozen=True, eq=False)
class Bundle:
    """How much of each voxel it would fill alone (X, Y, Z), and its direction there (X, Y, Z, 3)."""

    fraction: np.ndarray
    course: np.ndarray


def phantom_points() -> np.ndarray:
    """Each voxel's place (X, Y, Z, 3), in voxels from the disc's axis."""
    return (np.indices(SHAPE).transpose(1, 2, 3, 0) - (np.array(SHAPE) - 1) / 2) * [1, 1, 0]


def phantom_bundles() -> list[Bundle]:
    """Four bundles that run from rim to rim and cross at 55° to 90°."""
    points, bundles = phantom_points(), []
    for angle, offset in (90, 5), (0, -7), (55, -3):
        along = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle)), 0])
        aside = points @ np.cross([0, 0, 1], along) - offset
        bundles.append(Bundle(expit(4 * (2.8 - np.abs(aside))), np.broadcast_to(along, points.shape)))
    outward = points - [-2, 19, 0]
    aside = np.linalg.norm(outward, axis=-1) - 14
    return [*bundles, Bundle(expit(4 * (2.8 - np.abs(aside))), unit(np.cross([0, 0, 1], outward)))]


def phantom_tissues(bundles: list[Bundle]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fractions of each bundle (bundles, X, Y, Z) and of CSF, and the disc; the rest is grey matter."""
    points = phantom_points()
    fractions = np.stack([bundle.fraction for bundle in bundles])
    fractions /= np.maximum(fractions.sum(axis=0), 1)
    pools = [
        expit(4 * (3.5 - np.linalg.norm(points - place, axis=-1))) for place in ([-13, 1, 0], [13, -1, 0])
    ]
    return (
        fractions,
        np.maximum(*pools) * (1 - fractions.sum(axis=0)),
        np.linalg.norm(points, axis=-1) < RADIUS,
    )


def demo_phantom() -> tuple[Scan, SimulatedAnatomy]:
    """Give an ordinary single-shell scan of the phantom, and the truth behind it.

    The truth draws each fibre as about the narrowest lobe of degree 8 that stays positive, as CSD must.
    """
    rng, bundles, degree = np.random.default_rng(0), phantom_bundles(), degrees(LMAX, even=True)
    fractions, csf, disc = phantom_tissues(bundles)
    fibres = np.stack([real_harmonics(bundle.course, LMAX, even=True) for bundle in bundles])
    fod = (
        (fractions[..., None] * fibres).sum(axis=0) * np.exp(-0.01 * degree * (degree + 1)) * disc[..., None]
    )
    gm = (1 - csf - SQRT_4PI * fod[..., 0]).clip(0)
    truth = SimulatedAnatomy(fod, gm * disc, csf * disc, np.full(3, _VOXEL_SIZE))
    gradients = shell_scheme({_BVAL: _DIRECTIONS}, 1, rng)
    data = 1000 * with_rician_noise(
        compartments(truth, gradients, rng).signals(truth).sum(axis=0), 1 / _SNR, rng
    )
    scan = Scan(data.astype(np.float32), np.diag([*truth.voxel_size, 1]), gradients, disc, "the phantom")
    return scan, replace(truth, fod=fod * np.exp(-0.015 * degree * (degree + 1)))
