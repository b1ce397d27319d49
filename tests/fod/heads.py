"""A small textured head, scanned in any pose: its tissue is looked up where each voxel came from."""

from functools import cache

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation
from scipy.special import expit

from neurosphere.fod.simulation.acquisition import shell_scheme
from neurosphere.io import Scan

SHAPE, VOXEL = (34, 40, 30), 3.0
RADII = np.array([38.0, 47.0, 33.0])


def centred(axes, shape=SHAPE):
    """The affine with these ``axes`` whose image has its centre at the origin."""
    return from_matvec(axes, -axes @ (np.array(shape) - 1) / 2)


AFFINE = centred(VOXEL * np.eye(3))


@cache
def _fields():
    noise = np.random.default_rng(0).normal(size=(5, 64, 64, 64))
    fields = [
        gaussian_filter(each, sigma, mode="wrap")
        for each, sigma in zip(noise, (1.7, 2.2, 5, 5, 5), strict=True)
    ]
    return [field / field.std() for field in fields]


def poses(parameters):
    """From shifts in mm and rotations in degrees, (N, 6)."""
    rotations = Rotation.from_euler("xyz", parameters[:, 3:], degrees=True).as_matrix()
    return np.array([from_matvec(*each) for each in zip(rotations, parameters[:, :3], strict=True)])


def random_walk(count, seed=0):
    walk = np.vstack([np.zeros(6), np.random.default_rng(seed).normal(size=(count - 1, 6)).cumsum(axis=0)])
    return 4 * walk / np.abs(walk).max()


def table(shells=None, b0_volumes=1):
    rng = np.random.default_rng(0)
    gradients = shell_scheme(shells or {1000: 15}, b0_volumes, rng)
    return gradients.select(np.concatenate([rng.permutation(each.volumes) for each in gradients.shells]))


def scan_head(gradients, rigid=None, eddy=None, affine=AFFINE, shape=SHAPE, noise=0.02):
    """The scan of a head that ``rigid`` (N, 4, 4) moves, and whose image ``eddy`` (N, 4, 4) distorts."""
    count, rng = len(gradients.bvals), np.random.default_rng(1)
    rigid, eddy = (np.tile(np.eye(4), (count, 1, 1)) if each is None else each for each in (rigid, eddy))
    voxels, data = np.indices(shape).reshape(3, -1).T, np.empty((*shape, count), np.float32)
    for volume, b in enumerate(gradients.bvals / 1000):
        back = np.linalg.inv(eddy[volume] @ rigid[volume])
        points = apply_affine(back @ affine, voxels)
        inside = expit(35 * (1 - np.linalg.norm(points / RADII, axis=1)))
        near = inside > 1e-3
        csf, wm, *fibre = (map_coordinates(each, points[near].T / 2 + 32, order=1) for each in _fields())
        csf, wm = expit(3 * (csf - 1.2)), expit(3 * wm)
        along = (gradients.directions[volume] @ rigid[volume, :3, :3] @ fibre) ** 2 / np.square(fibre).sum(
            axis=0
        )
        tissue = wm * np.exp(-b * (0.35 + 1.2 * along)) + 1.3 * (1 - wm) * np.exp(-0.85 * b)
        inside[near] *= (3 * csf * np.exp(-3 * b) + (1 - csf) * tissue) * np.linalg.det(back)
        real, imaginary = noise * rng.normal(size=(2, len(inside)))
        data[..., volume] = 1000 * np.hypot(inside + real, imaginary).reshape(shape)
    return Scan(data, affine, gradients)
