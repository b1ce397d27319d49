"""The latitude half of the ring transform: a matrix product for each order.

A harmonic is even or odd about the equator, so only northern rings are tabulated, against the sum and the
difference of each ring and its mirror image. Orders come in blocks, each holding only the degrees l ≥ m that
its first order needs. Each of the two about halves the work.
"""

from functools import cached_property

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from ._tensors import Constant, take_columns
from .grids import Rings
from .harmonics import degrees, legendre_step, orders

_ORDERS_PER_BLOCK = 32
_MAX_FITTED_DEGREE = 200
# Smaller entries change no result, and become denormal in float32, which some processors are slow at.
_NEGLIGIBLE = 1e-20


def one_blas_thread() -> threadpool_limits:
    """On a busy machine, threads that wait for each other make small factorisations fifty times as slow."""
    return threadpool_limits(1, "blas")


def sectoral_harmonics(colatitudes: np.ndarray, lmax: int) -> np.ndarray:
    """Those of l = m at longitude 0, (lmax + 1, n_rings), from which the recurrence in l starts."""
    m = np.arange(1, lmax + 1)[:, None]
    steps = -np.sqrt((2 * m + 1) / (2 * m) * (1 + (m == 1))) * np.sin(colatitudes)
    return np.cumprod(np.vstack([np.full_like(colatitudes, (4 * np.pi) ** -0.5), steps]), axis=0)


def legendre_table(colatitudes: np.ndarray, lmax: int, even: bool, block: range) -> np.ndarray:
    """The harmonic of each order m in ``block``, and of degree m + parity + 2k, at longitude 0.

    The shape is (2 · n_orders, n_k, n_rings), with the parity running fastest on the first axis.
    """
    z, m = np.cos(colatitudes), np.array(block)[:, None]
    table = np.zeros((len(m), 2, (lmax - block[0]) // 2 + 1, len(z)))
    before, current = np.zeros((len(m), len(z))), sectoral_harmonics(colatitudes, block[-1])[block[0] :]
    for offset in range(lmax - block[0] + 1):
        if offset:
            before, current = current, legendre_step(m + offset, m, z, current, before)
        is_kept = (m + offset <= lmax) & ((m + offset) % (2 if even else 1) == 0)
        table[:, offset % 2, offset // 2] = current * (is_kept & (abs(current) > _NEGLIGIBLE))
    return table.reshape(2 * len(m), -1, len(z))


def legendre_tables(colatitudes: np.ndarray, lmax: int, even: bool) -> list[np.ndarray]:
    every = range(lmax + 1)
    blocks = (every[first : first + _ORDERS_PER_BLOCK] for first in every[::_ORDERS_PER_BLOCK])
    return [legendre_table(colatitudes, lmax, even, block) for block in blocks]


def least_squares_tables(
    tables: list[np.ndarray], weights: np.ndarray, sizes: np.ndarray
) -> list[np.ndarray]:
    """Turn `legendre_tables` into those that fit each order by weighted least squares.

    ``weights`` is the weight of one point of each ring, and ``sizes`` counts a ring's points with those of
    its mirror image. Each of ``tables`` is let go as it is used.
    """
    fitted: list[np.ndarray] = []
    while tables:
        table = tables.pop(0)
        weighted = table * weights
        gram = (weighted * sizes / 2) @ table.mT
        if not fitted:
            gram[:2] *= 2  # cos² mφ averages a half, except at m = 0
        unused = np.count_nonzero(table, axis=-1, keepdims=True) == 0
        fit = (
            np.linalg.inv(gram + unused * np.eye(table.shape[1])) @ weighted
        )  # gram is close to the identity
        fitted.append(fit * (abs(fit) > _NEGLIGIBLE))
    return fitted


class Latitudes:
    """The harmonics on the northern rings, or with ``fits`` the weights that give their coefficients."""

    def __init__(self, rings: Rings, lmax: int, even: bool, *, fits: bool) -> None:
        self.rings, self.lmax, self.even = rings, lmax, even
        self.colatitudes = rings.colatitudes[: (rings.n_mirrored + 1) // 2]
        self.weights = (
            rings.point_weights[: len(self.colatitudes)] if fits else np.ones_like(self.colatitudes)
        )
        north = np.arange(len(self.colatitudes))
        #: The points of each ring, with those of its mirror image.
        self.sizes = rings.sizes[north] * np.where(2 * north + 1 == rings.n_mirrored, 1, 2)
        #: Whether the tables are the harmonics times ``weights``. They are where quadrature is exact, and on
        #: a large HEALPix grid, where `_aliasing` corrects it at less cost than that of tables.
        self.follow_recurrence = (
            not fits or rings.integrates(2 * lmax) or (rings.is_healpix and lmax > _MAX_FITTED_DEGREE)
        )

    def tables(self) -> list[np.ndarray]:
        if not self.follow_recurrence:
            return self._fits
        return [table * self.weights for table in legendre_tables(self.colatitudes, self.lmax, self.even)]

    @cached_property
    def _fits(self) -> list[np.ndarray]:
        tables = legendre_tables(self.colatitudes, self.lmax, self.even)
        with one_blas_thread():
            return least_squares_tables(tables, self.weights, self.sizes)


class Legendre:
    """Between sums on rings, (lmax + 1, 2 · batch, n_rings), and coefficients, (batch, n_coeffs).

    ``expand`` is the transpose of ``project``.
    """

    def __init__(self, latitudes: Latitudes) -> None:
        tables, lmax, even = latitudes.tables(), latitudes.lmax, latitudes.even
        self._n_rings, self._tables = latitudes.rings.n_mirrored, [Constant(table) for table in tables]
        # Each product has a row for each order and parity, and in it a slot for each cosine and sine term.
        self._counts = [len(table) for table in tables]
        self._slot_counts = [2 * len(table) * table.shape[1] for table in tables]
        lengths = np.repeat([table.shape[1] for table in tables], self._counts)
        degree, order = degrees(lmax, even=even), orders(lmax, even=even)
        k, parity = np.divmod(degree - abs(order), 2)
        row = 2 * abs(order) + parity
        slots = 2 * (np.cumsum(lengths) - lengths)[row] + (order < 0) * lengths[row] + k
        # An unused slot meets only zeros, in its table or as sin 0φ, so any coefficient may fill it.
        sources = np.zeros(sum(self._slot_counts), dtype=np.int64)
        sources[slots] = np.arange(len(slots))
        self._slots, self._sources = Constant(slots), Constant(sources)

    def project(self, sums: Tensor) -> Tensor:
        north, south = sums.split([(self._n_rings + 1) // 2, self._n_rings // 2], 2)
        south = functional.pad(south.flip(2), (0, self._n_rings % 2))  # an equator has no mirror image
        folded = torch.stack([north + south, north - south], 1).flatten(0, 1)
        slots = [
            torch.bmm(block, table.like(sums).mT).unflatten(1, (2, -1)).movedim(2, 0).flatten(1)
            for block, table in zip(folded.split(self._counts), self._tables, strict=True)
        ]
        return take_columns(torch.cat(slots, 1), self._slots)

    def expand(self, coefficients: Tensor) -> Tensor:
        blocks = take_columns(coefficients, self._sources).split(self._slot_counts, 1)
        folded = [
            torch.bmm(block.unflatten(1, (count, 2, -1)).movedim(0, 2).flatten(1, 2), table.like(block))
            for block, count, table in zip(blocks, self._counts, self._tables, strict=True)
        ]
        symmetric, antisymmetric = torch.cat(folded).unflatten(0, (-1, 2)).unbind(1)
        south = (symmetric - antisymmetric)[..., : self._n_rings // 2].flip(2)
        return torch.cat([symmetric + antisymmetric, south], 2)
