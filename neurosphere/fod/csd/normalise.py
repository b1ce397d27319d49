"""Multi-tissue intensity normalisation in the log domain (Raffelt et al., ISMRM 2017, 3541)."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyvander

REFERENCE = 1 / np.sqrt(4 * np.pi)
_MOST_VOXELS = 30_000  # ample for 20 coefficients
_FEWEST_TO_BALANCE = 100
_SPAN_PER_ORDER = 14.0  # mm of standard deviation along an axis; a whole brain has 25 to 40
_WIDE = 17.0  # mm, likewise, along two axes: a newborn's brain, or a slab
_WIDE_VOXELS = 12.0  # an animal's brain


def shows_bias(mask: np.ndarray, affine: np.ndarray) -> bool:
    """Whether ``mask`` is wide enough, and three slices thick, to tell a bias field from anatomy."""
    indices = np.argwhere(mask)
    if min(len(np.unique(along)) for along in indices.T) < 3:
        return False
    spread, axes = np.cov(indices.T), affine[:3, :3]
    voxels, mm = (np.sqrt(np.linalg.eigvalsh(each)[1].clip(0)) for each in (spread, axes @ spread @ axes.T))
    return bool(mm > _WIDE or voxels > _WIDE_VOXELS)


def bias_field(amounts: np.ndarray, positions: np.ndarray, brain: np.ndarray | None = None) -> np.ndarray:
    """The smooth field (voxels,) that, divided out, brings the balanced tissue sum to 1/√(4π).

    Parameters
    ----------
    amounts : ndarray, shape (voxels, tissues)
        Each tissue's l=0 term.
    positions : ndarray, shape (voxels, 3)
        Voxel centres in mm. A whole brain or a slab gets a cubic polynomial. A crop gets a lower order along
        its short axes, where a cubic would follow the anatomy.
    brain : ndarray of bool, shape (voxels,), optional
        The voxels that it is fitted to. In the others it stays within the range that it has in these.
    """
    brain = np.ones(len(amounts), dtype=bool) if brain is None else brain
    usable = np.flatnonzero(brain & (amounts.sum(axis=1) > 0))
    if not usable.size:
        return np.ones(len(amounts), dtype=np.float32)
    usable = usable[:: -(-len(usable) // _MOST_VOXELS)]
    terms = _polynomial_terms(positions[brain])
    basis, tissues = terms(positions[usable]), amounts[usable].astype(float)
    # A tissue that is all but absent has no balance factor to be found.
    balanced = tissues.mean(axis=0) > 0.02 * tissues.sum(axis=1).mean()
    balanced &= len(usable) >= _FEWEST_TO_BALANCE
    balance, field = np.ones(tissues.shape[1]), np.ones(len(tissues))
    for iteration in range(15):
        scaled = tissues / field[:, None]
        for _ in range(3):
            inliers = _inliers(np.log(scaled @ balance), 1.5 if iteration else 3)
            factors = np.linalg.lstsq(scaled[inliers][:, balanced], np.ones(inliers.sum()))[0]
            if factors.size and (factors > 0).all():
                balance[balanced] = factors / np.exp(np.log(factors).mean())
        chosen = basis[inliers]
        logs = np.log(tissues[inliers] @ balance / REFERENCE)
        weights = np.linalg.lstsq(chosen.T @ chosen, chosen.T @ logs, rcond=1e-9)[0]
        field = np.exp(basis @ weights)
    chunks = np.array_split(positions, -(-len(positions) // _MOST_VOXELS))
    logs = np.concatenate([terms(chunk) @ weights for chunk in chunks])
    return np.exp(logs.clip(logs[brain].min(), logs[brain].max())).astype(np.float32)


def _inliers(values: np.ndarray, ranges: float) -> np.ndarray:
    low, high = np.percentile(values, [25, 75])
    margin = ranges * (high - low) + 1e-9
    return (values >= low - margin) & (values <= high + margin)


def _polynomial_terms(positions: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Give the map from points (N, 3) to the monomials (N, terms) that the spread of ``positions`` allows."""
    centre = positions.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(positions.T, bias=True))
    spans = np.sqrt(variances.clip(1e-6))
    limits = np.full(3, 3) if spans[0] > _SPAN_PER_ORDER or spans[1] > _WIDE else spans // _SPAN_PER_ORDER
    powers = [power for power in product(range(4), repeat=3) if sum(power) <= 3 and (power <= limits).all()]

    def terms(points: np.ndarray) -> np.ndarray:
        x, y, z = (polyvander(along, 3).T for along in ((points - centre) @ axes / spans).T)
        return np.stack([x[i] * y[j] * z[k] for i, j, k in powers], axis=1)

    return terms
