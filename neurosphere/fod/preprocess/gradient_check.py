"""Does the frame of the FODs agree with the image's? Fibres change least along their own course, so a voxel
should be most like the neighbours that it points at."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.voxels import STEPS, Voxels
from neurosphere.sphere.harmonics import real_harmonics

_MOST_VOXELS = 30_000
_BLOCK = 3  # voxels along an edge of the blocks that count as independent evidence
_FEWEST_BLOCKS = 12
_CLEARLY_WORSE = 0.75  # the fraction of the best coherence below which a frame is in doubt
_STANDARD_ERRORS = 4.0
_HALF_STEPS = STEPS[1:14]  # one of each pair of opposites


@dataclass(frozen=True, eq=False)
class Misfit:
    """``rotation`` takes the FODs' directions to where they fit the image; ``advice`` says so in words."""

    rotation: np.ndarray
    advice: str


def check_frame(voxels: Voxels, tables: Mapping[str, np.ndarray] | None = None) -> Misfit | None:
    """Find a flip, swap or rotation under which fibres clearly continue better than as they are given.

    The advice is spelt out for ``tables``, each a name and its axes (3, 3); by default FSL's and MRtrix3's.
    """
    blocks = _evidence(voxels)
    if len(blocks) < _FEWEST_BLOCKS:
        return None
    total = blocks.sum(axis=0)
    best = _best_rotation(total)
    gains = _coherence(blocks, best) - _coherence(blocks, np.eye(3))
    certain = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    if not certain or _coherence(total, np.eye(3)) > _CLEARLY_WORSE * _coherence(total, best):
        return None

    fixes = []
    tables = tables or {"a .bvec file": _fsl_axes(voxels.axes), "an MRtrix3 table": np.eye(3)}
    for table, frame in tables.items():
        orders = _signed_permutations()
        scores = _coherence(total, frame @ orders @ frame.T)
        if scores.max() > 0.85 * _coherence(total, best):
            fixes.append(f"({_spell(orders[scores.argmax()])}) in {table}")
    if fixes:
        return Misfit(best, f"(x, y, z) becomes {', or '.join(fixes)}")
    angle = np.degrees(Rotation.from_matrix(best).magnitude())
    return Misfit(best, f"the table is rotated by about {angle:.0f}°, as if the image had been rotated alone")


def _evidence(voxels: Voxels) -> np.ndarray:
    """For each block, the covariance (3, 3, 3, 3) of a step's direction, the fibres' and their likeness."""
    rows = np.arange(len(voxels))[voxels.sample(_MOST_VOXELS)]
    others, offsets = voxels.around(rows, _HALF_STEPS), _HALF_STEPS @ voxels.axes.T
    shapes = voxels.lar.wm[:, 1:6] / (
        np.quantile(np.linalg.norm(voxels.lar.wm[rows, 1:6], axis=1), 0.8) + 1e-20
    )
    sizes = np.linalg.norm(shapes, axis=1) + 1e-6
    shapes, sizes = shapes / sizes[:, None], sizes.clip(max=1)
    strength = np.maximum(sizes[rows, None], sizes[others]) * (others >= 0)
    unlike = np.linalg.norm(shapes[rows, None] - shapes[others], axis=2)

    # Farther neighbours are less alike whichever way the fibres run.
    trend = np.column_stack([np.ones(len(offsets)), np.log(np.linalg.norm(offsets, axis=1))])
    weights, sums = np.square(strength).sum(axis=0), (strength**2 * unlike).sum(axis=0)
    usual = trend @ np.linalg.lstsq(trend.T * weights @ trend, trend.T @ sums, rcond=1e-9)[0]
    both = (shapes * sizes[:, None])[rows, None] + (shapes * sizes[:, None])[others]
    block = np.unique(voxels.positions[rows] // _BLOCK, axis=0, return_inverse=True)[1].ravel()
    totals = np.zeros((block.max() + 1, len(offsets), 5))
    np.add.at(totals, block, (strength * (usual - unlike))[..., None] * both)

    probes = spread_axes(30)
    basis = real_harmonics(probes, 2, even=True)[:, 1:]
    to_tensor = np.linalg.lstsq(basis, _quadrupoles(probes).reshape(-1, 9))[0]
    tensors = (totals[totals.any(axis=(1, 2))] @ to_tensor).reshape(-1, len(offsets), 3, 3)
    return np.einsum("sij,nsab->nijab", _quadrupoles(offsets), tensors, optimize=True)


def _quadrupoles(vectors: np.ndarray) -> np.ndarray:
    axes = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return axes[:, :, None] * axes[:, None] - np.eye(3) / 3


def _coherence(evidence: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    return np.einsum("...ijab,...ia,...jb->...", evidence, rotation, rotation)


def _best_rotation(evidence: np.ndarray) -> np.ndarray:
    """Rotations are enough: an FOD cannot tell a reflection from the rotation opposite it."""
    evidence = evidence / np.abs(evidence).max()
    trials = Rotation.random(2000, rng=0).as_matrix()
    start = trials[_coherence(evidence, trials).argmax()]
    found = minimize(
        lambda step: -_coherence(evidence, Rotation.from_rotvec(step).as_matrix() @ start), np.zeros(3)
    )
    return Rotation.from_rotvec(found.x).as_matrix() @ start


def _fsl_axes(axes: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(axes / np.linalg.norm(axes, axis=0))
    return left @ right * [-np.sign(np.linalg.det(axes)), 1, 1]


def _signed_permutations() -> np.ndarray:
    """All 24, since negating every axis changes nothing."""
    flips = [signs for signs in product((1, -1), repeat=3) if sum(signs) > 0]
    return np.array([np.diag(signs) @ order for order in permutations(np.eye(3)) for signs in flips])


def _spell(matrix: np.ndarray) -> str:
    matrix = matrix.round() * np.sign(matrix.round().sum())
    return ", ".join(("-" if row.sum() < 0 else "") + "xyz"[np.abs(row).argmax()] for row in matrix)
