"""Affine transforms (..., 4, 4), and small changes of them."""

import numpy as np
from scipy.spatial.transform import Rotation


def _generators() -> np.ndarray:
    found = np.zeros((12, 3, 4))
    for axis in range(3):
        first, second = (axis + 1) % 3, (axis + 2) % 3
        found[axis, axis, 3] = found[6 + axis, axis, axis] = 1
        found[3 + axis, second, first], found[3 + axis, first, second] = 1, -1
        found[9 + axis, second, first] = found[9 + axis, first, second] = 1
    return found


#: The displacement (3, 4) that each parameter causes: three shifts, rotations, scalings and shears.
GENERATORS = _generators()
RIGID, AFFINE = 6, 12  # how many of them are free


def displacement_fields(points: np.ndarray, generators: np.ndarray) -> np.ndarray:
    """How each of ``generators`` moves ``points`` (points, 3), as (generators, 3, points)."""
    generators = generators.astype(np.float32)
    return generators[:, :, :3] @ points.T + generators[:, :, 3:]


def transforms_of(parameters: np.ndarray, generators: np.ndarray = GENERATORS) -> np.ndarray:
    """The transforms (N, 4, 4) with ``parameters`` (N, 6 or more). The first six alone are exactly rigid."""
    found = np.tile(np.eye(4), (len(parameters), 1, 1))
    found[:, :3, :3] = Rotation.from_rotvec(parameters[:, 3:RIGID]).as_matrix()
    found[:, :3, 3] = parameters[:, :3]
    found[:, :3] += np.tensordot(parameters[:, RIGID:], generators[RIGID : parameters.shape[1]], 1)
    return found


def rigid_part(transforms: np.ndarray) -> np.ndarray:
    """``transforms`` with the nearest rotation in place of each linear part."""
    left, _, right = np.linalg.svd(transforms[..., :3, :3])
    found = transforms.copy()
    found[..., :3, :3] = left @ right
    return found


def rms_displacement(transforms: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """How far ``transforms`` move points whose mean of (x, 1)(x, 1)ᵀ is ``moments`` (4, 4)."""
    change = transforms - np.eye(4)
    return np.sqrt(((change @ moments) * change).sum(axis=(-2, -1)).clip(0))


def standard_error(parts: np.ndarray, moments: np.ndarray, generators: np.ndarray = GENERATORS) -> float:
    """The RMS displacement by a sum of independent errors ``parts`` (parts, parameters)."""
    return float(np.linalg.norm(rms_displacement(transforms_of(parts, generators), moments)))
