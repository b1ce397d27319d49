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
# The signs of cos mφ and sin mφ at φ, π - φ, π + φ and -φ, for even m and then for odd m.
_MIRROR_SIGNS = Constant(np.array([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]]))


class EqualRings:
    """Rings of one size, by FFT."""

    def __init__(self, first_longitudes: np.ndarray, size: int, lmax: int) -> None:
        self._shape, self._n_orders = (len(first_longitudes), size), lmax + 1
        cosines, sines = waves(first_longitudes, lmax).T[:, :, None]
        self._cosines, self._sines, self._is_shifted = Constant(cosines), Constant(sines), bool(sines.any())
        # The inverse FFT counts each order twice, but for those that are their own mirror image.
        is_real = 2 * np.arange(lmax + 1)[:, None] % size == 0
        self._halve = Constant(np.where(is_real, [1.0, 0.0], 0.5))

    def project(self, values: Tensor) -> Tensor:
        spectrum = torch.view_as_real(torch.fft.rfft(values.unflatten(1, self._shape)))
        return self._shift(spectrum[:, :, : self._n_orders].permute(2, 3, 0, 1)).flatten(1, 2)

    def expand(self, sums: Tensor) -> Tensor:
        spectrum = self._shift(sums.unflatten(1, (2, -1))).permute(2, 3, 0, 1) * self._halve.like(sums)
        spectrum = torch.view_as_complex(spectrum.contiguous())
        return torch.fft.irfft(spectrum, self._shape[1], norm="forward").flatten(1)

    def _shift(self, parts: Tensor) -> Tensor:
        """From the FFT's real and imaginary parts to sums about longitude 0. It is its own transpose."""
        real, imaginary = parts.unbind(1)
        if not self._is_shifted:
            return torch.stack([real, -imaginary], 1)
        cosines, sines = self._cosines.like(parts), self._sines.like(parts)
        return torch.stack([real * cosines + imaginary * sines, real * sines - imaginary * cosines], 1)


class HealpixRings:
    """The belt of equal rings by FFT, and the polar caps, whose rings all differ, by matrix products."""

    def __init__(self, rings: Rings, lmax: int) -> None:
        self._caps = PolarCaps(rings, lmax)
        n_polar = self._caps.n_rings
        n_cap_points = int(rings.sizes[:n_polar].sum())
        self._belt_rings, self._belt_points = slice(n_polar, -n_polar), slice(n_cap_points, -n_cap_points)
        self._belt = EqualRings(rings.first_longitudes[self._belt_rings], int(rings.sizes.max()), lmax)

    def project(self, values: Tensor) -> Tensor:
        north, south = self._caps.project(values).unbind(2)
        return torch.cat([north, self._belt.project(values[:, self._belt_points]), south.flip(2)], 2)

    def expand(self, sums: Tensor) -> Tensor:
        n_polar = self._caps.n_rings
        caps = torch.stack([sums[..., :n_polar], sums[..., -n_polar:].flip(2)], 2)
        north, south = self._caps.expand(caps).chunk(2, 1)
        return torch.cat([north, self._belt.expand(sums[..., self._belt_rings]), south], 1)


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
            self._tables.append(Constant(np.moveaxis(table, -1, 0)))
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
        folded = _MIRROR_SIGNS.like(values) @ take_columns(values, self._pad).unflatten(1, (4, -1))
        groups = []
        for constant, points in zip(self._tables, folded.split(self._group_sizes, 2), strict=True):
            table = constant.like(values)  # (4, rings, places, pairs of orders)
            points = points.unflatten(2, (table.shape[1], 2, -1)).movedim(0, 2).flatten(2, 3)
            groups.append(points @ table)
        sums = torch.cat(groups, 1).permute(3, 0, 2, 1).flatten(0, 1)[: 2 * self.n_orders]
        return sums.reshape(self.n_orders, -1, 2, self.n_rings)

    def expand(self, sums: Tensor) -> Tensor:
        sums = torch.nn.functional.pad(sums.flatten(1), (0, 0, 0, self.n_orders % 2))
        sums = sums.reshape(self._n_pairs, 4, -1, self.n_rings).permute(1, 3, 2, 0)
        groups = [
            (group @ table.like(sums).mT).unflatten(2, (-1, 2)).movedim(2, 0).flatten(2)
            for table, group in zip(self._tables, sums.split(_RINGS_PER_GROUP, 1), strict=True)
        ]
        return take_columns((_MIRROR_SIGNS.like(sums).T @ torch.cat(groups, 2)).flatten(1), self._unpad)


def waves(longitudes: np.ndarray, lmax: int) -> np.ndarray:
    phases = np.multiply.outer(longitudes, np.arange(lmax + 1))
    return np.stack([np.cos(phases), np.sin(phases)], axis=-1)
