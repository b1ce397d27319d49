"""Rigid boundary-based registration: a search of all shifts and of rotations, then descent."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft, ndimage
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from neurosphere.cortex.analysis.boundary import LEAST_AGREEMENT, LEVER, Boundary, ScalarImage, agreement

_SEARCH_VOXEL = 4.0  # mm
_SEARCH_STEP = 10.0  # degrees
_SEARCH_SHELLS = (-1, 16, 26, 34, 41)  # degrees
_TRIES = 3  # of each shell's best


def register_boundary(
    boundary: Boundary, image: ScalarImage, starts: Sequence[np.ndarray]
) -> np.ndarray | None:
    """The pose in which the image fits the surface, or None. The search is about the first of ``starts``."""
    for start in starts:
        if agreement(boundary, image, start) > LEAST_AGREEMENT:
            return _polish(boundary, image, start)
    blurred = image.blur(2.0)
    for start in _search(boundary, image, starts[0]):
        pose = _descend(boundary[::4], image, blurred, start)
        pose = _descend(boundary[::4], image, image.values, pose)
        if agreement(boundary, image, pose) > LEAST_AGREEMENT:
            return _polish(boundary, image, pose)
    return None


def _polish(boundary: Boundary, image: ScalarImage, pose: np.ndarray) -> np.ndarray:
    """Twice, since a move changes which points a slab covers."""
    return _descend(boundary, image, image.values, _descend(boundary[::4], image, image.values, pose))


def _descend(boundary: Boundary, image: ScalarImage, values: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Maximise the mean of tanh of the step across the surface, whichever its sign."""
    pairs = boundary.pairs(pose)
    pairs = pairs[:, image.covers(pairs[0])]
    steps = np.subtract(*image.sample(values, pairs))
    if not (scale := np.sign(np.sign(steps).sum()) * np.abs(steps).sum()):
        return pose
    scale, centre = scale / len(steps), pairs[0].mean(axis=0)
    to_voxels, levers = np.linalg.inv(image.affine), (pairs - centre).reshape(-1, 3)

    def motion(parameters: np.ndarray) -> np.ndarray:
        rotation = Rotation.from_rotvec(parameters[:3] / LEVER).as_matrix()
        return from_matvec(rotation, centre + parameters[3:])

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        moved = motion(parameters)
        found, slopes = _trilinear(values, apply_affine(to_voxels @ moved, levers))
        scores = np.tanh(np.subtract(*found.reshape(2, -1)) / scale)
        weights = (1 - scores**2) / scale
        forces = (slopes * np.r_[weights, -weights]).T @ to_voxels[:3, :3]
        moments = moved[:3, :3] @ levers.T @ forces
        torque = (moments - moments.T)[[1, 2, 0], [2, 0, 1]] / LEVER
        return -scores.mean(), -np.r_[torque, forces.sum(axis=0)] / len(scores)

    best = minimize(cost, np.zeros(6), jac=True, method="L-BFGS-B", options={"maxfun": 40, "ftol": 1e-6}).x
    return motion(best) @ from_matvec(np.eye(3), -centre) @ pose


def _trilinear(values: np.ndarray, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values (n,) at voxel coordinates, and their slopes (3, n). Beyond the image they stay constant."""
    last = np.array(values.shape)[:, None] - 1
    within = voxels.T.clip(0, last)
    low = within.astype(np.intp)
    x, y, z = np.stack([low, np.minimum(low + 1, last)], axis=1)
    rows = (x[:, None, None] * values.shape[1] + y[:, None]) * values.shape[2] + z
    parts = [values.take(rows)]
    for fraction in (within - low).astype(np.float32):
        slope = parts[0][1] - parts[0][0]
        parts = [*(part[0] + fraction * (part[1] - part[0]) for part in parts), slope]
    return parts[0], np.array(parts[1:]) * (within == voxels.T)


def _search(boundary: Boundary, image: ScalarImage, start: np.ndarray) -> Iterator[np.ndarray]:
    """Likely poses, small rotations first. One Fourier transform scores every shift of a rotation.

    The folds are matched, not the centres of mass, which a slab or a neck would mislead.
    """
    folds, to_scanner = _folds(image)
    spectrum, pairs = fft.rfftn(folds), boundary.pairs(start).reshape(-1, 3)
    centre, signs = pairs.mean(axis=0), np.repeat([1.0, -1.0], len(boundary.points))
    levers = ((pairs - centre) / _SEARCH_VOXEL).T

    def best_shift(rotation: np.ndarray) -> tuple[float, np.ndarray]:
        cells = np.ravel_multi_index(
            tuple(np.rint(rotation @ levers).astype(np.intp)), folds.shape, mode="wrap"
        )
        dipoles = np.bincount(cells, signs, folds.size).astype(np.float32).reshape(folds.shape)
        scores = np.abs(fft.irfftn(spectrum * fft.rfftn(dipoles).conj(), folds.shape))
        place = apply_affine(to_scanner, np.unravel_index(scores.argmax(), folds.shape))
        return scores.max(), from_matvec(rotation, place - rotation @ centre) @ start

    # A body-centred lattice covers the rotations with the fewest points.
    lattice = np.mgrid[-4:5, -4:5, -4:5].reshape(3, -1).T
    vectors = _SEARCH_STEP * np.vstack([lattice, lattice + 0.5])
    angles = np.linalg.norm(vectors, axis=1)
    for low, high in pairwise(_SEARCH_SHELLS):
        rotations = Rotation.from_rotvec(vectors[(angles > low) & (angles <= high)], degrees=True)
        found = sorted(map(best_shift, rotations.as_matrix()), key=lambda each: -each[0])
        yield from (pose for _, pose in found[:_TRIES])


def _folds(image: ScalarImage) -> tuple[np.ndarray, np.ndarray]:
    """The detail of a gyrus's size, equally strong everywhere, on a coarse grid; and the grid's affine."""
    detail = ScalarImage(image.blur(1.5) - image.blur(5.0), image.affine, image.support)
    power = ScalarImage(detail.values**2, image.affine, image.support).blur(8.0)
    even = (
        np.tanh(detail.values / np.sqrt(power + 0.05 * power[image.support].mean() + 1e-30)) * image.support
    )
    middle = apply_affine(image.affine, (np.array(even.shape) - 1) / 2)
    to_scanner = from_matvec(_SEARCH_VOXEL * np.eye(3), middle - 32 * _SEARCH_VOXEL)
    matrix = np.linalg.inv(image.affine) @ to_scanner
    return ndimage.affine_transform(even, matrix, output_shape=(64,) * 3, order=1), to_scanner
