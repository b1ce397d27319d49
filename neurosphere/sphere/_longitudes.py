"""The Fourier half of the ring transform.

``project`` takes values, (batch, n_points), to their sums against cos mφ and sin mφ on each ring, of shape
(lmax + 1, 2 · batch, n_rings) with the cosines first. ``expand`` is its transpose.
"""

import numpy as np
import torch
from torch import Tensor

from ._tensors import Constant, take_columns
from .grids import Rings

# Polar rings are padded to the longest of their group, which then takes one batched product.
_RINGS_PER_GROUP = 16
_MAX_SHORT_RING = 128


def longitudes_for(rings: Rings, n_rings: int, lmax: int) -> "Longitudes":
    """Choose the fastest way for these rings."""
    if rings.first_longitudes.any():
        return HealpixRings(rings, lmax)
    size = int(rings.sizes[0])
    return ShortRings(n_rings, size, lmax) if size <= _MAX_SHORT_RING else EqualRings(n_rings, size, lmax)


class ShortRings:
    """Equal rings so short that one matrix product beats an FFT and the transposition after it."""

    def __init__(self, n_rings: int, size: int, lmax: int) -> None:
        self.n_rings, self.size, self.n_orders = n_rings, size, lmax + 1
        self._table = Constant(_waves(2 * np.pi * np.arange(size) / size, lmax).reshape(size, -1).T)

    def project(self, values: Tensor) -> Tensor:
        sums = values.new_empty(2 * self.n_orders, len(values) * self.n_rings)
        torch.mm(self._table.like(values), values.view(-1, self.size).T, out=sums)
        return sums.view(self.n_orders, -1, self.n_rings)

    def expand(self, sums: Tensor) -> Tensor:
        sums = sums.view(2 * self.n_orders, -1)
        values = torch.mm(sums.T, self._table.like(sums), out=sums.new_empty(sums.shape[1], self.size))
        return values.view(-1, self.n_rings * self.size)


class EqualRings:
    """Rings of one size that start at longitude 0, by FFT."""

    def __init__(self, n_rings: int, size: int, lmax: int) -> None:
        self.n_rings, self.size, self.n_orders = n_rings, size, lmax + 1
        self._conjugate = Constant(np.tile([1.0, -1.0], (lmax + 1, 1)))
        # The inverse FFT counts each order twice, but for those that are their own mirror image.
        is_real = 2 * np.arange(lmax + 1)[:, None] % size == 0
        self._halve = Constant(np.where(is_real, [1.0, 0.0], [0.5, -0.5]))

    def project(self, values: Tensor) -> Tensor:
        return _order_first(self.project_by_ring(values))

    def expand(self, sums: Tensor) -> Tensor:
        return self.expand_by_ring(_order_last(sums))

    def project_by_ring(self, values: Tensor) -> Tensor:
        """Give the sums in the order of the FFT, (batch, n_rings, lmax + 1, 2)."""
        spectrum = torch.fft.rfft(values.view(-1, self.n_rings, self.size))
        return torch.view_as_real(spectrum).narrow(2, 0, self.n_orders) * self._conjugate.like(values)

    def expand_by_ring(self, sums: Tensor) -> Tensor:
        """Apply the transpose of `project_by_ring`, overwriting ``sums``."""
        spectrum = torch.view_as_complex(sums.mul_(self._halve.like(sums)))
        return torch.fft.irfft(spectrum, self.size, norm="forward").flatten(1)


class HealpixRings:
    """The belt of equal rings by FFT, and the polar caps, whose rings all differ, by matrix products."""

    def __init__(self, rings: Rings, lmax: int) -> None:
        self.n_rings, self.n_orders = len(rings.sizes), lmax + 1
        self.n_polar = int(rings.sizes.argmax())
        starts = np.r_[0, np.cumsum(rings.sizes)]
        self._belt_rings = slice(self.n_polar, self.n_rings - self.n_polar)
        self._belt_points = slice(starts[self._belt_rings.start], starts[self._belt_rings.stop])
        self._belt = EqualRings(self.n_rings - 2 * self.n_polar, int(rings.sizes.max()), lmax)
        self._shifts = Constant(_waves(rings.first_longitudes[self._belt_rings], lmax))

        self._tables: list[Constant] = []
        points, is_point = [], []
        for first in range(0, self.n_polar, _RINGS_PER_GROUP):
            group = np.arange(first, min(first + _RINGS_PER_GROUP, self.n_polar))[:, None]
            place = np.arange(rings.sizes[group].max())
            longitudes = rings.first_longitudes[group] + 2 * np.pi * place / rings.sizes[group]
            exists = place < rings.sizes[group]
            table = _waves(longitudes, lmax).reshape(*exists.shape, -1) * exists[..., None]
            self._tables.append(Constant(table))
            both_caps = starts[np.stack([group, self.n_rings - 1 - group])] + place * exists
            points.append(both_caps.reshape(2, -1))
            is_point.append(np.tile(exists.ravel(), (2, 1)))
        padded, slots = np.hstack(points).ravel(), np.flatnonzero(np.hstack(is_point))
        self._pad = Constant(padded)
        self._unpad = Constant(slots[np.argsort(padded[slots])])
        self._group_sizes = [group.shape[1] for group in points]

    def project(self, values: Tensor) -> Tensor:
        batch = len(values)
        sums = values.new_empty(batch, self.n_rings, self.n_orders, 2)
        belt = torch.view_as_complex(self._belt.project_by_ring(values[:, self._belt_points]))
        shifts = torch.view_as_complex(self._shifts.like(values))
        torch.mul(belt, shifts, out=torch.view_as_complex(sums)[:, self._belt_rings])

        padded = take_columns(values, self._pad).view(2 * batch, -1)
        caps = values.new_empty(self.n_polar, 2 * batch, 2 * self.n_orders)
        groups = zip(
            self._tables, padded.split(self._group_sizes, 1), caps.split(_RINGS_PER_GROUP), strict=True
        )
        for table, points, out in groups:
            torch.bmm(points.view(2 * batch, len(out), -1).transpose(0, 1), table.like(values), out=out)
        north, south = caps.view(self.n_polar, batch, 2, self.n_orders, 2).transpose(0, 2)
        sums[:, : self.n_polar], sums[:, -self.n_polar :] = north, south.flip(1)
        return _order_first(sums)

    def expand(self, sums: Tensor) -> Tensor:
        sums = _order_last(sums)
        batch = len(sums)
        shifts = torch.view_as_complex(self._shifts.like(sums)).conj()
        belt = self._belt.expand_by_ring(
            torch.view_as_real(torch.view_as_complex(sums)[:, self._belt_rings] * shifts)
        )

        caps = torch.stack([sums[:, : self.n_polar], sums[:, -self.n_polar :].flip(1)], 1)
        caps = caps.view(2 * batch, self.n_polar, -1).transpose(0, 1)
        groups = []
        for table, group in zip(self._tables, caps.split(_RINGS_PER_GROUP), strict=True):
            out = sums.new_empty(len(group), 2 * batch, table.values.shape[1])
            groups.append(torch.bmm(group, table.like(sums).mT, out=out).transpose(0, 1).flatten(1))
        north, south = take_columns(torch.cat(groups, 1).view(batch, -1), self._unpad).chunk(2, 1)
        return torch.cat([north, belt, south], 1)


Longitudes = ShortRings | EqualRings | HealpixRings


def _order_first(sums: Tensor) -> Tensor:
    batch, n_rings, n_orders, _ = sums.shape
    return sums.view(-1, 2 * n_orders).T.contiguous().view(n_orders, 2 * batch, n_rings)


def _order_last(sums: Tensor) -> Tensor:
    n_orders, _, n_rings = sums.shape
    return sums.view(2 * n_orders, -1).T.contiguous().view(-1, n_rings, n_orders, 2)


def _waves(longitudes: np.ndarray, lmax: int) -> np.ndarray:
    phases = np.multiply.outer(longitudes, np.arange(lmax + 1))
    return np.stack([np.cos(phases), np.sin(phases)], axis=-1)
