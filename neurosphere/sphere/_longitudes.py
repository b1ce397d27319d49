"""The Fourier half of the ring transform, by torch's operations.

``project`` takes values, (batch, n_points), to their sums against cos mφ and sin mφ on each ring, of shape
(lmax + 1, 2 · batch, n_rings) with the cosines first. ``expand`` is its transpose.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ._tensors import Constant, take_columns
from .grids import Rings

#: The signs of cos mφ and sin mφ at φ, π - φ, π + φ and -φ, for even m and then for odd m.
MIRROR_SIGNS = np.array([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]])
_RINGS_PER_GROUP = 16  # padded to the longest, they take one batched product


class EqualRings:
    """Rings of one size, by FFT. A lone north pole is mirrored by a ring of zeros."""

    def __init__(self, rings: Rings, lmax: int) -> None:
        self._shape, self._n_orders = (len(rings.sizes), int(rings.sizes[0])), lmax + 1
        self._n_missing = rings.n_mirrored - len(rings.sizes)
        self._from_fft, self._to_fft = map(Constant, fft_scales(self._shape[1], lmax))

    def project(self, values: Tensor) -> Tensor:
        spectrum = torch.view_as_real(torch.fft.rfft(values.unflatten(1, self._shape)))
        sums = (
            (spectrum[:, :, : self._n_orders] * self._from_fft.like(values)).permute(2, 3, 0, 1).flatten(1, 2)
        )
        return functional.pad(sums, (0, self._n_missing))

    def expand(self, sums: Tensor) -> Tensor:
        spectrum = sums[..., : self._shape[0]].unflatten(1, (2, -1)).permute(2, 3, 0, 1).contiguous()
        spectrum = torch.view_as_complex(spectrum * self._to_fft.like(sums))
        return torch.fft.irfft(spectrum, self._shape[1], norm="forward").flatten(1)


class HealpixRings:
    """Rings of many sizes, by matrix products on their `quadrants`."""

    def __init__(self, rings: Rings, lmax: int) -> None:
        self._n_orders, self._n_pairs, self._signs = lmax + 1, lmax // 2 + 1, Constant(MIRROR_SIGNS)
        parts, self._tables = quadrants(rings), list[Constant]()
        points, weights = [], []
        for first in range(0, len(parts), _RINGS_PER_GROUP):
            group = parts[first : first + _RINGS_PER_GROUP]
            shape = len(group), max(len(each.weights) for each in group)
            padded = np.zeros(shape), np.zeros(shape), np.zeros((*shape, 2, 4), np.int64)
            for row, part in enumerate(group):
                for whole, array in zip(padded, part, strict=True):
                    whole[row, : len(array)] = array
            table = waves(padded[0], 2 * self._n_pairs).reshape(*shape, -1, 4)
            self._tables.append(Constant(np.moveaxis(table, -1, 0)))
            weights.append(padded[1].repeat(2, axis=0).ravel())
            points.append(padded[2].transpose(3, 0, 2, 1).reshape(4, -1))
        self._group_sizes, self._weights = [len(each) for each in weights], Constant(np.hstack(weights))
        self._pad = Constant(np.hstack(points).ravel())
        slots = np.flatnonzero(np.tile(self._weights.values, 4))
        self._unpad = Constant(slots[np.unique(self._pad.values[slots], return_index=True)[1]])

    def project(self, values: Tensor) -> Tensor:
        images = take_columns(values, self._pad).unflatten(1, (4, -1)) * self._weights.like(values)
        groups = []
        for constant, points in zip(
            self._tables, (self._signs.like(values) @ images).split(self._group_sizes, 2), strict=True
        ):
            table = constant.like(values)  # (4, rings, places, pairs of orders)
            groups.append(points.unflatten(2, (table.shape[1], 2, -1)).movedim(0, 2).flatten(2, 3) @ table)
        sums = torch.cat(groups, 1).permute(3, 0, 2, 1).flatten(0, 1)[: 2 * self._n_orders]
        north, south = sums.reshape(self._n_orders, -1, 2, sums.shape[-1]).unbind(2)
        return torch.cat([north, south[..., :-1].flip(2)], 2)

    def expand(self, sums: Tensor) -> Tensor:
        equator = sums.shape[2] // 2
        sums = torch.stack([sums[..., : equator + 1], sums[..., equator:].flip(2)], 2)
        sums = functional.pad(sums.flatten(1), (0, 0, 0, self._n_orders % 2))
        sums = sums.reshape(self._n_pairs, 4, -1, equator + 1).permute(1, 3, 2, 0)
        groups = [
            (group @ table.like(sums).mT).unflatten(2, (-1, 2)).movedim(2, 0).flatten(2)
            for table, group in zip(self._tables, sums.split(_RINGS_PER_GROUP, 1), strict=True)
        ]
        return take_columns((self._signs.like(sums).T @ torch.cat(groups, 2)).flatten(1), self._unpad)


class Quadrant(NamedTuple):
    """A ring's places from longitude 0 to π/2. Each wave repeats them in the other three, up to sign."""

    longitudes: np.ndarray
    weights: np.ndarray  # a half where mirror images coincide
    points: np.ndarray  # (places, north or south, the mirror images of `MIRROR_SIGNS`)


def quadrants(rings: Rings) -> list[Quadrant]:
    """For each northern ring and the equator. All must have an even size."""
    firsts, parts = np.cumsum(rings.sizes) - rings.sizes, []
    numbers = np.arange(rings.sizes.sum()) if rings.order is None else np.argsort(rings.order)
    for ring in range((len(firsts) + 1) // 2):
        size, shift = rings.sizes[ring], int(rings.first_longitudes[ring] != 0)
        place = np.arange((size + 4 - 2 * shift) // 4)
        images = np.column_stack([place, size // 2 - shift - place, size // 2 + place, -shift - place]) % size
        points = numbers[firsts[[ring, -1 - ring], None] + images[:, None]]
        parts.append(
            Quadrant((2 * place + shift) * np.pi / size, 1 / (images == images[:, :1]).sum(1), points)
        )
    return parts


def fft_scales(size: int, lmax: int) -> tuple[np.ndarray, np.ndarray]:
    """For each order's cosine and sine, from the FFT's convention and to it."""
    # The inverse FFT counts each order twice, but for those that are their own mirror image.
    is_real = 2 * np.arange(lmax + 1)[:, None] % size == 0
    return np.tile([1.0, -1.0], (lmax + 1, 1)), np.where(is_real, [1.0, 0.0], [0.5, -0.5])


def waves(longitudes: np.ndarray, n_orders: int) -> np.ndarray:
    """The cosine and the sine of each order in turn, on a new last axis."""
    return np.exp(1j * np.multiply.outer(longitudes, np.arange(n_orders))).view(np.float64)
