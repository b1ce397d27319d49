"""The latitude half of the ring transform: a matrix product for each order.

A harmonic is even or odd about the equator, so only northern rings are tabulated, against the sum and the
difference of each ring and its mirror image. Orders come in blocks, each holding only the degrees l ≥ m that
its first order needs. Each of the two about halves the work. Within one block, folding costs more than it
saves, and all rings are tabulated.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ._tensors import Constant, take_columns
from .harmonics import degrees, legendre_step, orders

_ORDERS_PER_BLOCK = 32
# Smaller entries change no result, and become denormal in float32, which some processors are slow at.
_NEGLIGIBLE = 1e-20


def legendre_tables(colatitudes: np.ndarray, lmax: int, even: bool) -> list[np.ndarray]:
    """Tabulate, block by block, the harmonic of order m and degree m + parity + 2k at longitude 0.

    Each block has shape (2 · n_orders, n_k, n_rings), with the parity running fastest on its first axis.
    """
    z, all_orders = np.cos(colatitudes), np.arange(1, lmax + 1)[:, None]
    steps = -np.sqrt((2 * all_orders + 1) / (2 * all_orders) * (1 + (all_orders == 1))) * np.sin(colatitudes)
    sectoral = np.cumprod(np.vstack([np.full_like(z, (4 * np.pi) ** -0.5), steps]), axis=0)
    tables = []
    for first in range(0, lmax + 1, _ORDERS_PER_BLOCK):
        m = np.arange(first, min(first + _ORDERS_PER_BLOCK, lmax + 1))[:, None]
        table = np.zeros((len(m), 2, (lmax - first) // 2 + 1, len(z)))
        before, current = np.zeros((len(m), len(z))), sectoral[m[:, 0]]
        for offset in range(lmax - first + 1):
            if offset:
                before, current = current, legendre_step(m + offset, m, z, current, before)
            is_kept = (m + offset <= lmax) & ((m + offset) % (2 if even else 1) == 0)
            table[:, offset % 2, offset // 2] = current * (is_kept & (abs(current) > _NEGLIGIBLE))
        tables.append(table.reshape(2 * len(m), -1, len(z)))
    return tables


def least_squares_tables(
    tables: list[np.ndarray], weights: np.ndarray, sizes: np.ndarray
) -> list[np.ndarray]:
    """Turn `legendre_tables` into those that fit each order by weighted least squares.

    ``weights`` is the weight of one point of each ring, and ``sizes`` counts a ring's points with those of
    its mirror image.
    """
    fitted: list[np.ndarray] = []
    for table in tables:
        weighted = table * weights
        gram = (weighted * sizes / 2) @ table.mT
        if not fitted:
            gram[:2] *= 2  # cos² mφ averages a half, except at m = 0
        unused = np.count_nonzero(table, axis=-1, keepdims=True) == 0
        fit = np.linalg.solve(gram + unused * np.eye(table.shape[1]), weighted)
        fitted.append(fit * (abs(fit) > _NEGLIGIBLE))
    return fitted


class Legendre:
    """Between sums on rings, (lmax + 1, 2 · batch, n_rings), and coefficients, (batch, n_coeffs).

    ``expand`` is the transpose of ``project``.
    """

    def __init__(self, tables: list[np.ndarray], n_rings: int, lmax: int, even: bool) -> None:
        self.n_rings, self.n_northern, self.n_orders = n_rings, (n_rings + 1) // 2, lmax + 1
        self.is_folded = len(tables) > 1
        self._tables = [
            Constant(table if self.is_folded else _unfold_table(table, n_rings)) for table in tables
        ]
        # Each product has a row for each order and parity, and in it a slot for each cosine and sine term.
        lengths = np.concatenate([np.full(len(table), table.shape[1]) for table in tables])
        starts = 2 * (np.cumsum(lengths) - lengths)
        degree, order = degrees(lmax, even=even), orders(lmax, even=even)
        k, parity = np.divmod(degree - abs(order), 2)
        row = 2 * abs(order) + parity
        if self.is_folded:
            slots = starts[row] + (order < 0) * lengths[row] + k
        else:
            slots = starts[row - parity] + (2 * (order < 0) + parity) * lengths[row] + k
        self._n_slots = 2 * int(lengths.sum())
        # An unused slot meets only zeros, in its table or as sin 0φ, so any coefficient may fill it.
        sources = np.zeros(self._n_slots, dtype=np.int64)
        sources[slots] = np.arange(len(slots))
        self._slots, self._sources = Constant(slots), Constant(sources)

    def project(self, sums: Tensor) -> Tensor:
        width = sums.shape[1]
        slots = sums.new_empty(width // 2, self._n_slots)
        for table, ring_block, slot_block in self._blocks(
            self._fold(sums) if self.is_folded else sums, slots
        ):
            # With the few maps as rows, not columns, the product is twice as fast.
            products = torch.bmm(ring_block, table.mT, out=sums.new_empty(len(table), width, table.shape[1]))
            slot_block.copy_(products.view_as(slot_block))
        return take_columns(slots, self._slots)

    def expand(self, coefficients: Tensor) -> Tensor:
        width = 2 * len(coefficients)
        slots = take_columns(coefficients, self._sources)
        shape = (2, width, self.n_northern) if self.is_folded else (width, self.n_rings)
        sums = slots.new_empty(self.n_orders, *shape)
        for table, ring_block, slot_block in self._blocks(sums, slots):
            torch.bmm(slot_block.reshape(len(table), width, -1), table, out=ring_block)
        return self._unfold(sums) if self.is_folded else sums

    def _fold(self, sums: Tensor) -> Tensor:
        n_northern = self.n_northern
        north, south = sums.narrow(2, 0, n_northern), sums.narrow(2, -n_northern, n_northern).flip(2)
        if self.n_rings % 2:
            south[..., -1] = 0  # the equator is its own mirror image
        folded = sums.new_empty(self.n_orders, 2, sums.shape[1], n_northern)
        symmetric, antisymmetric = folded.unbind(1)
        torch.add(north, south, out=symmetric)
        torch.sub(north, south, out=antisymmetric)
        return folded

    def _unfold(self, folded: Tensor) -> Tensor:
        symmetric, antisymmetric = folded.unbind(1)
        south = (symmetric - antisymmetric).narrow(2, 0, self.n_rings - self.n_northern).flip(2)
        return torch.cat([symmetric + antisymmetric, south], 2)

    def _blocks(self, sums: Tensor, slots: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each table with its views of ``sums`` and ``slots``, which each fill their own storage."""
        ring_offset = slot_offset = 0
        width, n_rings = sums.shape[-2:]
        for table in self._tables:
            count, length, _ = table.values.shape
            ring_block = sums.as_strided((count, width, n_rings), (width * n_rings, n_rings, 1), ring_offset)
            slot_shape = 2 * count, len(slots), length
            slot_block = slots.as_strided(slot_shape, (length, self._n_slots, 1), slot_offset)
            yield table.like(slots), ring_block, slot_block
            ring_offset += count * width * n_rings
            slot_offset += 2 * count * length


def _unfold_table(table: np.ndarray, n_rings: int) -> np.ndarray:
    south = table[..., : n_rings // 2][..., ::-1] * (-1.0) ** np.arange(len(table))[:, None, None]
    return np.concatenate([table, south], axis=-1).reshape(len(table) // 2, -1, n_rings)
