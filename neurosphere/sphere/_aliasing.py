"""Makes analysis on HEALPix exact without iterating.

Short polar rings confuse one order with another, so fitting each order alone returns (I + E) c for
coefficients c. E has low rank, and never mixes harmonics that differ in sign under a mirror in x, y or z.
So it is found once by probing, in eight blocks, and undone by the Woodbury identity.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ._tensors import Constant, take_columns
from .harmonics import degrees, orders

_PROBES_PER_ROUND = 24
# The part of E that is left uncorrected in each precision.
_TOLERANCES = {torch.float32: 1e-6, torch.float64: 1e-12}

Map = Callable[[np.ndarray], np.ndarray]


class AliasCorrection:
    """Applies (I + E)⁻¹ to coefficients, (batch, n_coeffs), given maps for I + E and its transpose."""

    def __init__(self, round_trip: Map, transposed: Map, lmax: int, even: bool) -> None:
        degree, order = degrees(lmax, even=even), orders(lmax, even=even)
        symmetry = 4 * (degree % 2) + 2 * (order % 2) + (order < 0)
        members = [np.flatnonzero(symmetry == kind) for kind in np.unique(symmetry)]
        exists = np.arange(max(map(len, members))) < np.array([[len(member)] for member in members])
        padded = np.zeros(exists.shape, dtype=np.int64)
        padded[exists] = np.concatenate(members)
        slots = np.flatnonzero(exists)[np.argsort(padded[exists])]
        self._pad, self._unpad = Constant(padded.ravel()), Constant(slots)

        def error(apply: Map, blocks: np.ndarray) -> np.ndarray:
            coefficients = blocks.reshape(padded.size, -1)[slots]
            images = apply(np.ascontiguousarray(coefficients.T)).T
            return (images - coefficients)[padded] * exists[..., None]

        basis = _find_range(lambda probes: error(round_trip, probes), exists)
        rows = error(transposed, basis).mT
        rows = np.linalg.solve(np.eye(basis.shape[-1]) + rows @ basis, rows)
        rotation, strengths, rows = np.linalg.svd(rows, full_matrices=False)
        columns = basis @ (rotation * strengths[:, None])
        self._factors = {}
        for dtype, tolerance in _TOLERANCES.items():
            rank = 1 + np.count_nonzero(strengths.max(axis=0)[1:] > tolerance)
            self._factors[dtype] = Constant(columns.mT[:, :rank]), Constant(rows[:, :rank] * exists[:, None])

    def __call__(self, coefficients: Tensor, *, transposed: bool = False) -> Tensor:
        columns, rows = (factor.like(coefficients) for factor in self._factors[coefficients.dtype])
        if transposed:
            columns, rows = rows, columns
        blocks = take_columns(coefficients, self._pad).unflatten(1, (rows.shape[0], -1)).transpose(0, 1)
        corrected = torch.baddbmm(blocks, torch.bmm(blocks, rows.mT), columns, alpha=-1)
        return take_columns(corrected.transpose(0, 1).flatten(1), self._unpad)


def _find_range(error: Callable[[np.ndarray], np.ndarray], exists: np.ndarray) -> np.ndarray:
    """Grow an orthonormal basis for each block until it holds what ``error`` makes of fresh noise."""
    random = np.random.default_rng(0)
    basis = np.zeros((*exists.shape, 0))
    while True:
        images = error(random.standard_normal((*exists.shape, _PROBES_PER_ROUND)))
        missed = abs(images - basis @ (basis.mT @ images)).max()
        basis = np.linalg.qr(np.concatenate([basis, images], axis=-1))[0]
        if missed < 10 * _TOLERANCES[torch.float64] or basis.shape[-1] == exists.shape[1]:
            return basis * exists[..., None]
