"""A scan's masked voxels, as the deconvolution and the networks read them."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan


def cube_steps(size: int) -> np.ndarray:
    """Steps (size³, 3) to the voxel itself and then to the rest of the cube around it."""
    return np.array(sorted(product(range(-(size // 2), size // 2 + 1), repeat=3), key=any))


STEPS = cube_steps(3)
FEWEST_FOR_STATISTICS = 300  # voxels; fewer may well lie in one tissue
_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class MaskedScan:
    """A scan's ``signals`` (voxels, volumes) in the order of ``array[mask]``, which repairs may change."""

    signals: np.ndarray
    gradients: Gradients
    mask: np.ndarray
    affine: np.ndarray
    name: str

    @classmethod
    def of(cls, scan: Scan, mask: np.ndarray) -> "MaskedScan":
        return cls(scan.data[mask], scan.gradients, mask, scan.affine, scan.name)

    def within(self, part: np.ndarray) -> "MaskedScan":
        """The voxels of a smaller mask (X, Y, Z). If it is the same, nothing is copied."""
        rows = part[self.mask]
        return self if rows.all() else replace(self, signals=self.signals[rows], mask=part & self.mask)

    def sampled_rows(self, part: np.ndarray) -> np.ndarray:
        """Evenly spaced rows that lie in ``part`` (X, Y, Z) and hold signal."""
        rows = np.flatnonzero(part[self.mask])
        rows = rows[:: len(rows) // _SAMPLE + 1]
        return rows[self.signals[rows].any(axis=1)]


@dataclass(frozen=True, eq=False)
class Measurements:
    """``signals`` (voxels, volumes), and the responses that deconvolve them."""

    signals: np.ndarray
    gradients: Gradients
    responses: Responses


@dataclass(frozen=True, eq=False)
class Voxels:
    """Rows in the order of ``array[mask]``. Any array may be memory-mapped.

    Attributes
    ----------
    positions : ndarray of int, shape (voxels, 3)
    index : ndarray of int, shape (X + 2, Y + 2, Z + 2)
        Each voxel's row, and -1 outside the mask and in a border of one voxel.
    axes : ndarray, shape (3, 3)
        Its columns are one step along each storage axis, in mm, in the frame of the FODs.
    lar : Tissues
        The low-angular-resolution fit by SS3T-CSD. GM and CSF are zero if there are no ``measurements``.
    """

    positions: np.ndarray
    index: np.ndarray
    axes: np.ndarray
    lar: Tissues
    measurements: Measurements | None = None

    @classmethod
    def in_mask(
        cls, mask: np.ndarray, axes: np.ndarray, lar: Tissues, measurements: Measurements | None = None
    ) -> "Voxels":
        index = np.full(mask.shape, -1, dtype=np.int32)
        index[mask] = np.arange(len(lar))
        positions = np.argwhere(mask).astype(np.int32)
        return cls(positions, np.pad(index, 1, constant_values=-1), axes, lar, measurements)

    def __len__(self) -> int:
        return len(self.positions)

    def around(self, rows: np.ndarray | slice, steps: np.ndarray = STEPS) -> np.ndarray:
        """The rows (len(rows), len(steps)) that lie ``steps`` away from ``rows``; -1 where there is none."""
        where = self.positions[rows][:, None] + steps + 1
        return self.index[tuple(where.clip(0, np.array(self.index.shape) - 1).T)].T

    def isolated(self) -> "Voxels":
        """Spaced out, so that no voxel has a neighbour in any network's patch."""
        apart = np.arange(5 * len(self))[:, None, None] % 5 == 0
        return Voxels.in_mask(apart, self.axes, self.lar, self.measurements)

    def sample(self, most: int) -> slice:
        """Evenly spaced rows, no more than ``most``."""
        return slice(None, None, -(-len(self) // most))


def on_grid(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Undo ``array[mask]``, with zeros outside."""
    array = np.zeros((*mask.shape, *rows.shape[1:]), dtype=rows.dtype)
    array[mask] = rows
    return array


def is_image(mask: np.ndarray) -> bool:
    """And not a list of voxels."""
    return mask.squeeze().ndim > 1
