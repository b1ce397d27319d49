"""Makes analysis on HEALPix exact without iterating, by two corrections of low rank.

Across rings, the quadrature errs only at the poles and where the caps meet the belt. So each order's Gram
matrix differs from the identity in a few directions. Small transforms have this folded into their tables.

Short polar rings confuse one order with another, so fitting each order alone returns (I + E) c for
coefficients c. E dies away exponentially with the order, and never mixes harmonics that differ in sign under
a mirror in x, y or z. So it is found by probing, in eight blocks, and undone by the Woodbury identity.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ._legendre import Latitudes, legendre_table
from ._tensors import Constant, take_columns
from .harmonics import degrees, orders

_PROBES_PER_ROUND = 12
_ORDERS_PER_E_FOLD = 6
_ORDERS_AT_A_TIME = 16

Map = Callable[[np.ndarray], np.ndarray]


class Correction:
    """Applies I - columnsᵀ rows to blocks of coefficients.

    ``members`` is (blocks, copies, size), and both factors are (blocks, rank, size), with zeros for padding.
    """

    def __init__(self, members: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> None:
        self._shape, self._members = members.shape, Constant(members.ravel())
        self._factors = Constant(columns), Constant(rows)

    def __call__(self, coefficients: Tensor, *, transposed: bool = False) -> Tensor:
        columns, rows = (factor.like(coefficients) for factor in self._factors[:: -1 if transposed else 1])
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        blocks = take_columns(flat, self._members).unflatten(1, self._shape).transpose(0, 1).flatten(1, 2)
        changes = torch.bmm(-torch.bmm(blocks, rows.mT), columns)
        changes = changes.unflatten(1, (-1, self._shape[1])).transpose(0, 1).flatten(1)
        return flat.scatter_add(1, self._members.like(flat).expand_as(changes), changes).view_as(coefficients)


def corrections(fit: Latitudes, tolerance: float) -> list[Correction]:
    """Those that follow the product with ``fit``, in their order. They leave about ``tolerance``."""
    n_aliased = min(1 + int(-_ORDERS_PER_E_FOLD * np.log(tolerance)), fit.lmax + 1)
    n_short = np.count_nonzero(fit.rings.sizes[: len(fit.sizes)] < 2 * n_aliased)
    wanted, size = range(fit.lmax + 1 if fit.follow_recurrence else n_aliased), fit.lmax // 2 + 1
    rank = min(size, 4 - round(np.log10(tolerance)))
    columns, rows = np.zeros((2, 2 * len(wanted), rank, size))
    polar = np.zeros((2 * n_aliased, size, n_short))
    for first in wanted[::_ORDERS_AT_A_TIME]:
        table = legendre_table(fit.colatitudes, fit.lmax, fit.even, wanted[first : first + _ORDERS_AT_A_TIME])
        part, length = slice(2 * first, 2 * first + len(table)), table.shape[1]
        weights = np.tile(fit.weights * fit.sizes / 2, (len(table), 1, 1))
        weights[: 0 if first else 2] *= 2  # cos² mφ averages a half, except at m = 0
        directions, changes = _invert_gram(table, weights, rank)
        columns[part, : changes.shape[1], :length] = directions
        rows[part, : changes.shape[1], :length] = changes[..., None] * directions
        polar[part, :length] = table[: len(polar[part]), :, :n_short]
    fitted = polar - columns[: len(polar)].mT @ (rows[: len(polar)] @ polar)
    aliasing = [_undo_aliasing(fit, polar, fitted, tolerance)] if n_short else []
    if not fit.follow_recurrence:
        return aliasing
    rows[:2] /= 2  # order 0 has no sine, so its cosine is corrected twice
    return [Correction(_places(fit, len(wanted)).clip(0), columns, rows), *aliasing]


def _invert_gram(table: np.ndarray, weights: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows U and numbers d, such that I - Uᵀ d U is the inverse of ``table * weights @ table.mT``."""
    used = np.expand_dims(table.any(axis=2), 1)

    def error(vectors: np.ndarray) -> np.ndarray:
        return (vectors @ table * weights) @ table.mT - vectors * used

    probes = np.random.default_rng(0).standard_normal((rank + 4, table.shape[1]))
    basis = np.linalg.qr(error(probes).mT)[0].mT
    values, vectors = np.linalg.eigh(error(basis) @ basis.mT)
    largest = np.argsort(-abs(values))[:, :rank]
    directions = np.take_along_axis(vectors.mT, largest[..., None], 1) @ basis * used
    return directions, np.take_along_axis(values / (1 + values), largest, 1)


def _places(fit: Latitudes, n_orders: int) -> np.ndarray:
    """The coefficient of each row of `legendre_table`, (2 · n_orders, cos or sin, n_k), or -1."""
    order, parity = np.divmod(np.arange(2 * n_orders)[:, None, None], 2)
    degree, step = order + parity + 2 * np.arange(fit.lmax // 2 + 1), 1 + fit.even
    places = degree * (degree + 1) // step + order * np.array([[1], [-1]])
    return np.where((degree <= fit.lmax) & (degree % step == 0), places, -1)


def _confusions(fit: Latitudes, n_rings: int, n_orders: int) -> np.ndarray:
    """What each order adds to the weighted sum of another on each ring: (rings, cos or sin, m, m)."""
    sizes, starts = (each[:n_rings, None, None] for each in (fit.rings.sizes, fit.rings.first_longitudes))
    m = np.arange(n_orders)
    less, more = (
        ((k % sizes == 0) & (k != 0)) * np.cos(k * starts) for k in (m[:, None] - m, m[:, None] + m)
    )
    weights = (fit.weights * fit.sizes / 2)[:n_rings, None, None, None]
    return weights * np.stack([less + more, less - more], axis=1)


def _undo_aliasing(fit: Latitudes, polar: np.ndarray, fitted: np.ndarray, tolerance: float) -> Correction:
    """``polar`` is `legendre_table` on the short rings, and ``fitted`` that times the Gram's inverse."""
    n_orders, (degree, order) = len(polar) // 2, (of(fit.lmax, even=fit.even) for of in (degrees, orders))
    confusions, aliases = _confusions(fit, polar.shape[2], n_orders), abs(order) < n_orders
    symmetry = 4 * (degree % 2) + 2 * (order % 2) + (order < 0)
    members = [np.flatnonzero(aliases & (symmetry == kind)) for kind in np.unique(symmetry[aliases])]
    exists = np.arange(max(map(len, members))) < np.array([[len(member)] for member in members])
    padded = np.zeros(exists.shape, dtype=np.int64)
    padded[exists] = kept = np.concatenate(members)
    slots = (
        2 * abs(order[kept]) + (degree - order)[kept] % 2,
        1 * (order[kept] < 0),
        (degree - abs(order))[kept] // 2,
    )

    def error(blocks: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        given = np.zeros((len(polar), 2, polar.shape[1], blocks.shape[1]))
        given[slots] = blocks.mT[exists]
        sums = (first.mT[:, None] @ given).reshape(n_orders, 2, 2, -1, blocks.shape[1])
        sums = (confusions @ sums.transpose(1, 3, 2, 0, 4)).transpose(3, 0, 2, 1, 4)
        result = np.zeros_like(blocks)
        result.mT[exists] = (second[:, None] @ sums.reshape(len(polar), *sums.shape[2:]))[slots]
        return result

    basis = _find_range(lambda probes: error(probes, polar, fitted), exists, tolerance)
    rows = error(basis, fitted, polar)
    return Correction(padded[:, None], basis, np.linalg.inv(np.eye(basis.shape[1]) + rows @ basis.mT) @ rows)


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
