"""Eddy-current distortion: a scaling and two shears along the phase-encoding axis."""

import numpy as np

from neurosphere.fod.preprocess.motion.poses import rigid_part

_ERROR = 0.002  # of one volume's strain; anisotropy mimics about this much
_FREE = 1.0  # the variance of a shell's common strain, which its volumes cannot tell
FEWEST_VOLUMES = 6


def eddy_strains(transforms: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The likeliest true strains (N, 3, 3) behind one shell's fitted affine ``transforms``.

    Each entry is linear in the gradient, plus a scatter. The sizes of both are taken from the data.
    """
    count = len(directions)
    strains = transforms[:, :3, :3] @ rigid_part(transforms)[:, :3, :3].mT - np.eye(3)
    design, found = np.column_stack([np.ones(count), directions]), np.zeros((count, 9))
    for entry, values in enumerate(strains.reshape(count, 9).T):
        scatter = np.square(values - design @ np.linalg.lstsq(design, values)[0]).sum() / (count - 4)
        slope = max(values.var(ddof=1) - scatter, 0) / directions.var(axis=0).sum()
        prior = slope * directions @ directions.T + max(scatter - _ERROR**2, 0) * np.eye(count)
        noise = np.clip(scatter, (0.1 * _ERROR) ** 2, _ERROR**2)
        found[:, entry] = prior @ np.linalg.solve(prior + noise * np.eye(count) + _FREE, values)
    return found.reshape(count, 3, 3)


def find_phase_axis(strains: np.ndarray, extents: np.ndarray) -> int:
    """Distortion along an axis strains only its row and column. In a tie it is the second axis.

    It is never the thin axis of a slab, by the brain's ``extents`` (3,).
    """
    power = np.square(strains).sum(axis=0)
    return int(
        np.argmax(
            (2 * power.sum(axis=0) - np.diag(power)) * [1, 1.05, 0.95] * (extents > 0.45 * extents.max())
        )
    )


def distortions(strains: np.ndarray, axis: int) -> np.ndarray:
    """The transforms (N, 4, 4) along ``axis`` that have these ``strains`` in its row."""
    found = np.tile(np.eye(4), (len(strains), 1, 1))
    found[:, axis, :3] += strains[:, axis] * np.where(np.arange(3) == axis, 1, 2)
    return found


def eddy_generators(axis: int) -> np.ndarray:
    """The displacements (3, 3, 4) along ``axis`` that grow with each coordinate."""
    found = np.zeros((3, 3, 4))
    found[:, axis, :3] = np.eye(3)
    return found


def head_motion(transforms: np.ndarray, axis: int | None, encodings: np.ndarray) -> np.ndarray:
    """The rigid part of all volumes' ``transforms``, in the order of time, with the gradients ``encodings``.

    Eddy currents also shift the image along ``axis``, which no single volume can tell from motion. The part
    of that shift which follows the gradient from one volume to the next is taken out.
    """
    if axis is None:
        return rigid_part(transforms)
    rigid = transforms.copy()
    rigid[:, axis, :3] = np.cross(rigid[:, (axis + 1) % 3, :3], rigid[:, (axis + 2) % 3, :3])
    rigid = rigid_part(rigid)
    steps, changes = np.diff(rigid[:, axis, 3]), np.diff(encodings, axis=0)
    slope = np.linalg.lstsq(changes, steps)[0]
    explained = np.square(changes @ slope).sum() / 3 + 1e-30
    chance = np.square(steps - changes @ slope).sum() / (len(steps) - 3)
    rigid[:, axis, 3] -= max(1 - 2 * chance / explained, 0) * encodings @ slope
    return rigid
