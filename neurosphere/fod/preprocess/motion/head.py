"""The head in a scan: where it is, its own axes, and its images at several resolutions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.linalg import polar

from neurosphere.fod.preprocess.motion.splines import filter_axes, gaussian_matrix, sample

_CELLS = (20, 36, 72)  # along the brain's length at each level: 9, 5 and 2.5 mm in an adult
_MARGIN = 0.12  # of that length, for the head to move in
END_SLICES = 5
_BLOCKS = 8  # along that length


@dataclass(frozen=True, eq=False)
class Head:
    """``brain`` (X, Y, Z) on the grid of ``affine``. ``blank`` voxels are zero in all volumes.

    Head coordinates are in mm along the storage axes, from the brain's centre.
    """

    brain: np.ndarray
    blank: np.ndarray
    affine: np.ndarray

    @cached_property
    def voxel_size(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def voxels(self) -> np.ndarray:
        return np.argwhere(self.brain)

    @cached_property
    def from_voxels(self) -> np.ndarray:
        stretch = polar(self.affine[:3, :3])[1]
        return from_matvec(stretch, -stretch @ self.voxels.mean(axis=0))

    @cached_property
    def to_voxels(self) -> np.ndarray:
        return np.linalg.inv(self.from_voxels)

    @cached_property
    def moments(self) -> np.ndarray:
        """The brain's mean of (x, 1)(x, 1)ᵀ."""
        points = np.column_stack([self.voxels, np.ones(len(self.voxels))]) @ self.from_voxels.T
        return points.T @ points / len(points)

    @cached_property
    def extents(self) -> np.ndarray:
        return (np.ptp(self.voxels, axis=0) + 1) * self.voxel_size

    @property
    def length(self) -> float:
        return float(self.extents.max())

    @cached_property
    def ends(self) -> np.ndarray:
        """Mark the slices beside the faces that cut the brain, where zeros mean that it was out of view."""
        near = np.zeros_like(self.brain)
        for axis in range(3):
            for end in slice(0, END_SLICES), slice(-END_SLICES, None):
                if self.brain.take([0, 1] if end.stop else [-1, -2], axis, mode="wrap").any():
                    near[(slice(None),) * axis + (end,)] = True
        return near

    def block_sums(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Sum ``values`` (..., points) over cubes, whose errors are nearly independent: (..., cubes)."""
        edge = max(self.length / _BLOCKS, 4 * self.voxel_size.min())
        cubes = np.floor((points - points.min(axis=0)) / edge).astype(int)
        labels = np.ravel_multi_index(tuple(cubes.T), cubes.max(axis=0) + 1)
        order = np.argsort(labels)
        return np.add.reduceat(values[..., order], np.unique(labels[order], return_index=True)[1], axis=-1)

    def levels(self) -> list["Level"]:
        """From coarse to fine."""
        return [Level(self, self.length / cells) for cells in _CELLS]


class Level:
    """A grid around the brain, of about ``spacing`` mm but no finer than the scan's."""

    def __init__(self, head: Head, spacing: float) -> None:
        steps = np.where(spacing > 1.3 * head.voxel_size, spacing / head.voxel_size, 1)
        margin, last = np.ceil(_MARGIN * head.length / head.voxel_size), np.array(head.brain.shape) - 1
        low = np.maximum(head.voxels.min(axis=0) - margin, 0).astype(int)
        high = np.minimum(head.voxels.max(axis=0) + margin, last).astype(int)
        self.shape = np.round((high - low) / steps).astype(int) + 1
        steps = np.maximum(high - low, 1) / np.maximum(self.shape - 1, 1)
        self.head, self.spacing = head, max(spacing, head.voxel_size.min())
        self.from_grid = head.from_voxels @ from_matvec(np.diag(steps), low)
        self.to_grid = np.linalg.inv(self.from_grid)
        self._box = tuple(map(slice, low, high + 1))
        self._filters = [
            gaussian_matrix(step * np.arange(count), size, max(0.45 * self.spacing / edge, 0.2))
            for step, count, size, edge in zip(
                steps, self.shape, high - low + 1, head.voxel_size, strict=True
            )
        ]

    def reduce(self, volume: np.ndarray, ceiling: float = np.inf) -> np.ndarray:
        """Blur ``volume`` (X, Y, Z) onto this grid, within 0 and ``ceiling``."""
        return filter_axes(volume[self._box].astype(np.float32).clip(0, ceiling), self._filters)

    @cached_property
    def nodes(self) -> np.ndarray:
        """The grid's points (nodes, 3) in head coordinates."""
        return apply_affine(self.from_grid, np.indices(self.shape).reshape(3, -1).T).astype(np.float32)

    @cached_property
    def region(self) -> np.ndarray:
        """The nodes in the brain or beside it, whose blur takes in nothing that is blank in every volume."""
        near = ndimage.binary_dilation(self.reduce(self.head.brain) > 0.3)
        return (near & (ndimage.uniform_filter(self.reduce(self.head.blank), 3) < 0.1)).ravel()

    def choose_points(self, image: np.ndarray, count: int) -> np.ndarray:
        """Up to ``count`` nodes of `region`, with the steep parts of ``image`` the likelier."""
        nodes = self.nodes[self.region]
        if len(nodes) <= count:
            return nodes
        steepness = np.linalg.norm(sample(image, self.to_grid, nodes)[1:], axis=0)
        steepness = steepness.clip(*np.quantile(steepness, [0.2, 0.9])) + 1e-30
        lots = np.random.default_rng(0).random(len(nodes)) / steepness
        return nodes[np.sort(np.argpartition(lots, count)[:count])]

    def visibility(self, transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
        """From 0 to 1 (N, points): it fades out where the blur reaches beyond the field of view."""
        found = np.ones((len(transforms), len(points)), np.float32)
        matrices = (self.head.to_voxels @ transforms).astype(np.float32)
        for axis, size in enumerate(self.head.brain.shape):
            reach = min(max(self.spacing / self.head.voxel_size[axis], 1), size / 6)
            if size > 2:
                places = matrices[:, axis, :3] @ points.T + matrices[:, axis, 3:]
                found *= (np.minimum(places, size - 1 - places) / np.float32(reach)).clip(0, 1)
        return found
