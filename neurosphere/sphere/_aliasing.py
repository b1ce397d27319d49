"""Makes analysis on HEALPix exact without iterating.

Short polar rings confuse one order with another, so fitting each order alone returns (I + E) c for
coefficients c. E has low rank, and never mixes harmonics that differ in sign under a mirror in x, y or z.
So it is found once by probing, in eight blocks, and undone by the Woodbury identity. It dies away
exponentially with the order, except for the one order that the longest rings cannot resolve.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ._tensors import Constant, take_columns
from .harmonics import degrees, orders

_PROBES_PER_ROUND = 12
_ORDERS_PER_E_FOLD = 6

Map = Callable[[np.ndarray], np.ndarray]


class AliasCorrection:
    """Applies (I + E)⁻¹ to coefficients, (batch, n_coeffs), given maps for I + E and its transpose.

    A part of E of about ``tolerance`` is left uncorrected.
    """

    def __init__(self, round_trip: Map, transposed: Map, lmax: int, even: bool, *, tolerance: float) -> None:
        degree, order = degrees(lmax, even=even), orders(lmax, even=even)
        aliases = (abs(order) <= -_ORDERS_PER_E_FOLD * np.log(tolerance)) | (abs(order) == lmax)
        symmetry = 4 * (degree % 2) + 2 * (order % 2) + (order < 0)
        members = [np.flatnonzero(aliases & (symmetry == kind)) for kind in np.unique(symmetry[aliases])]
        exists = np.arange(max(map(len, members))) < np.array([[len(member)] for member in members])
        padded = np.zeros(exists.shape, dtype=np.int64)
        padded[exists] = np.concatenate(members)

        def error(apply: Map, blocks: np.ndarray) -> np.ndarray:
            coefficients = np.zeros((blocks.shape[1], len(degree)))
            coefficients[:, padded[exists]] = blocks.swapaxes(0, 1)[:, exists]
            return ((apply(coefficients) - coefficients)[:, padded] * exists).swapaxes(0, 1)

        basis = _find_range(lambda probes: error(round_trip, probes), exists, tolerance)
        rows = error(transposed, basis)
        rows = np.linalg.inv(np.eye(basis.shape[1]) + rows @ basis.mT) @ rows
        self._members, self._factors = Constant(padded.ravel()), (Constant(basis), Constant(rows))

    def __call__(self, coefficients: Tensor, *, transposed: bool = False) -> Tensor:
        columns, rows = (factor.like(coefficients) for factor in self._factors[:: -1 if transposed else 1])
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        blocks = take_columns(flat, self._members).unflatten(1, (rows.shape[0], -1)).transpose(0, 1)
        changes = torch.bmm(-torch.bmm(blocks, rows.mT), columns).transpose(0, 1).flatten(1)
        return flat.scatter_add(1, self._members.like(flat).expand_as(changes), changes).view_as(coefficients)


def _find_range(error: Map, exists: np.ndarray, tolerance: float) -> np.ndarray:
    """Orthonormal rows for each block, (blocks, rank, members), that span what ``error`` makes of noise."""
    random, (n_blocks, size) = np.random.default_rng(0), exists.shape
    basis = images = np.zeros((n_blocks, 0, size))
    while True:
        fresh = error(random.standard_normal((n_blocks, _PROBES_PER_ROUND, size)))
        images, missed = np.concatenate([images, fresh], axis=1), fresh - fresh @ basis.mT @ basis
        if np.linalg.norm(missed, axis=-1).max() < 3 * tolerance or basis.shape[1] == size:
            break
        basis = np.linalg.qr(images.mT)[0].mT
    _, strengths, basis = np.linalg.svd(images, full_matrices=False)
    rank = 1 + np.count_nonzero(strengths.max(axis=0)[1:] > tolerance * images.shape[1] ** 0.5)
    return basis[:, :rank] * exists[:, None]
