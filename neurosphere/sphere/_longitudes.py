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
_MAX_SHORT_RING = 64
# The signs of cos mφ and sin mφ at φ, π - φ, π + φ and -φ, for even m and then for odd m.
_MIRROR_SIGNS = Constant(np.array([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]]))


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
        self._table = Constant(waves(2 * np.pi * np.arange(size) / size, lmax).reshape(size, -1).T)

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
        self._caps = PolarCaps(rings, lmax)
        n_polar = self._caps.n_rings
        n_cap_points = int(rings.sizes[:n_polar].sum())
        self._belt_rings, self._belt_points = slice(n_polar, -n_polar), slice(n_cap_points, -n_cap_points)
        self._belt = EqualRings(self.n_rings - 2 * n_polar, int(rings.sizes.max()), lmax)
        self._shifts = Constant(waves(rings.first_longitudes[self._belt_rings], lmax))

    def project(self, values: Tensor) -> Tensor:
        belt = self._belt.project_by_ring(values[:, self._belt_points])
        torch.view_as_complex(belt).mul_(torch.view_as_complex(self._shifts.like(values)))
        north, south = self._caps.project(values).unbind(2)
        return torch.cat([north, _order_first(belt), south.flip(2)], 2)

    def expand(self, sums: Tensor) -> Tensor:
        belt = _order_last(sums[..., self._belt_rings].contiguous())
        torch.view_as_complex(belt).mul_(torch.view_as_complex(self._shifts.like(sums)).conj())
        n_polar = self._caps.n_rings
        caps = torch.stack([sums[..., :n_polar], sums[..., -n_polar:].flip(2)], 2)
        north, south = self._caps.expand(caps).chunk(2, 1)
        return torch.cat([north, self._belt.expand_by_ring(belt), south], 1)


class PolarCaps:
    """The short rings of HEALPix, whose sums are (lmax + 1, 2 · batch, 2 caps, n_rings from the pole).

    Each wave repeats its first quadrant in the other three, up to sign, so only that one is tabulated.
    """

    def __init__(self, rings: Rings, lmax: int) -> None:
        self.n_rings, self.n_orders = int(rings.sizes.argmax()), lmax + 1
        self._n_pairs = lmax // 2 + 1
        starts = np.r_[0, np.cumsum(rings.sizes)]
        self._tables: list[Constant] = []
        points, is_point = [], []
        for first in range(0, self.n_rings, _RINGS_PER_GROUP):
            group = np.arange(first, min(first + _RINGS_PER_GROUP, self.n_rings))[:, None]
            quarter = rings.sizes[group] // 4
            place = np.arange(quarter.max())
            exists = place < quarter
            quadrant = waves(np.pi / 2 * (place + 0.5) / quarter, 2 * self._n_pairs - 1)
            table = quadrant.reshape(*exists.shape, self._n_pairs, 4) * exists[..., None, None]
            self._tables.append(Constant(np.moveaxis(table, -1, 0).reshape(-1, len(place), self._n_pairs)))
            mirrored = np.stack([place + 0 * quarter, 2 * quarter - 1 - place])
            mirrored = np.concatenate([mirrored, mirrored + 2 * quarter]) * exists
            both_caps = starts[np.stack([group, len(rings.sizes) - 1 - group])]
            points.append(np.moveaxis(both_caps[:, None] + mirrored, 0, 2).reshape(4, -1))
            is_point.append(np.broadcast_to(exists[:, None], (4, len(group), 2, len(place))).reshape(4, -1))
        padded, slots = np.hstack(points).ravel(), np.flatnonzero(np.hstack(is_point))
        self._pad = Constant(padded)
        self._unpad = Constant(slots[np.argsort(padded[slots])])
        self._group_sizes = [group.shape[1] for group in points]

    def project(self, values: Tensor) -> Tensor:
        batch = len(values)
        folded = _mix_quadrants(_MIRROR_SIGNS.like(values), take_columns(values, self._pad))
        groups = []
        for table, points in zip(self._tables, folded.split(self._group_sizes, 2), strict=True):
            count, length, _ = table.values.shape
            points = points.view(batch, 4, -1, 2 * length).permute(1, 2, 0, 3).reshape(count, -1, length)
            out = values.new_empty(count, 2 * batch, self._n_pairs)
            groups.append(torch.bmm(points, table.like(values), out=out).view(4, count // 4, -1))
        sums = torch.cat(groups, 1).view(4, self.n_rings, 2 * batch, -1).permute(3, 0, 2, 1).contiguous()
        return sums.view(-1, 2 * batch, 2, self.n_rings)[: self.n_orders]

    def expand(self, sums: Tensor) -> Tensor:
        batch = sums.shape[1] // 2
        sums = torch.nn.functional.pad(sums.flatten(1), (0, 0, 0, self.n_orders % 2))
        sums = sums.view(self._n_pairs, 4, 2 * batch, self.n_rings).permute(1, 3, 2, 0)
        groups = []
        for table, group in zip(self._tables, sums.split(_RINGS_PER_GROUP, 1), strict=True):
            count, length, _ = table.values.shape
            out = sums.new_empty(count, 2 * batch, length)
            torch.bmm(group.contiguous().flatten(0, 1), table.like(sums).mT, out=out)
            groups.append(out.view(4, -1, batch, 2 * length).permute(2, 0, 1, 3).flatten(2))
        quadrants = _mix_quadrants(_MIRROR_SIGNS.like(sums).T, torch.cat(groups, 2))
        return take_columns(quadrants.flatten(1), self._unpad)


Longitudes = ShortRings | EqualRings | HealpixRings


def _mix_quadrants(signs: Tensor, values: Tensor) -> Tensor:
    values = values.view(len(values), 4, -1)
    return torch.bmm(signs.expand(len(values), 4, 4), values, out=torch.empty_like(values))


def _order_first(sums: Tensor) -> Tensor:
    batch, n_rings, n_orders, _ = sums.shape
    return sums.view(-1, 2 * n_orders).T.contiguous().view(n_orders, 2 * batch, n_rings)


def _order_last(sums: Tensor) -> Tensor:
    n_orders, _, n_rings = sums.shape
    return sums.view(2 * n_orders, -1).T.contiguous().view(-1, n_rings, n_orders, 2)


def waves(longitudes: np.ndarray, lmax: int) -> np.ndarray:
    phases = np.multiply.outer(longitudes, np.arange(lmax + 1))
    return np.stack([np.cos(phases), np.sin(phases)], axis=-1)
