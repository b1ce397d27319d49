"""Slices and blocks of a mask, over which signals are pooled."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

FEWEST_VOXELS = 25  # in a region whose mean is judged
_LARGE = 0.3


@dataclass(frozen=True, eq=False)
class Regions:
    """``labels`` (voxels,) number the regions, and ``members`` (regions, voxels) marks the judged voxels."""

    labels: np.ndarray
    members: csr_array

    @classmethod
    def of(cls, labels: np.ndarray, judged: np.ndarray) -> "Regions":
        rows = np.flatnonzero(judged).astype(np.int32)
        entries = np.ones(len(rows), np.float32), (labels[rows].astype(np.int32), rows)
        return cls(labels, csr_array(entries, shape=(labels.max() + 1, len(labels))))

    @classmethod
    def blocks(cls, positions: np.ndarray, size: np.ndarray, judged: np.ndarray) -> "Regions":
        """Boxes of about ``size`` (3,) voxels, which divide the extent of ``positions`` evenly."""
        offsets = positions - positions.min(axis=0)
        extent = offsets.max(axis=0) + 1
        counts = np.maximum(np.rint(extent / size), 1).astype(int)
        return cls.of(np.ravel_multi_index(tuple((offsets * counts // extent).T), tuple(counts)), judged)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.members.indptr)

    def large(self, wanted: bool = True) -> "Regions":
        """Only the regions that are of like size with the largest, or only the others."""
        chosen = (self.sizes >= _LARGE * self.sizes.max()) == wanted
        judged = np.zeros(len(self.labels), dtype=bool)
        judged[self.members.indices] = True
        return Regions.of(self.labels, judged & chosen[self.labels])

    def rows(self, region: int | np.integer) -> np.ndarray:
        return self.members.indices[self.members.indptr[region] : self.members.indptr[region + 1]]

    def sample(self, region: int | np.integer, most: int) -> np.ndarray:
        rows = self.rows(region)
        return rows[:: -(-len(rows) // most)]

    def means(self, values: np.ndarray) -> np.ndarray:
        """(regions, columns), from ``values`` (voxels, columns)."""
        return (self.members @ values).astype(float) / np.maximum(self.sizes, 1)[:, None]
