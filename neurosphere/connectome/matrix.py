"""Counting streamlines between nodes, batch by batch, by the rules of MRtrix3's ``tck2connectome``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from neurosphere.connectome.nodes import Nodes

SEARCH_RADIUS = 4.0  # mm


@dataclass(frozen=True, eq=False)
class Connectome:
    """What `build_connectome` returns for each atlas.

    Attributes
    ----------
    matrix : ndarray, shape (n_nodes, n_nodes)
        Symmetric. The streamlines between each two nodes; with MRtrix3, the sum of their SIFT2 weights.
    lengths : ndarray, shape (n_nodes, n_nodes)
        Their mean length in mm, and 0 where there are none.
    assigned : float
        The fraction of streamlines that reached a node at both ends.
    nodes : Nodes
        With ``image`` and its ``affine``, and each node's ``coverage`` by the scan.
    """

    matrix: np.ndarray
    lengths: np.ndarray
    assigned: float
    nodes: Nodes

    @property
    def names(self) -> list[str]:
        """The nodes', in the order of the rows."""
        return [region.name for region in self.nodes.regions]

    @property
    def centres(self) -> np.ndarray:
        """The nodes' (n_nodes, 3), in mm in the FODs' scanner axes; NaN for a region that is absent."""
        return self.nodes.centres


class StreamlineCounter:
    """Each end goes to the nearest labelled voxel's centre within `SEARCH_RADIUS`."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, size = nodes, len(nodes.regions) + 1
        self._tree = KDTree(apply_affine(nodes.affine, np.argwhere(nodes.image)))
        self._numbers = np.append(nodes.image[nodes.image > 0], 0)  # the tree's answer for none is its size
        self._counts, self._lengths = np.zeros((2, size, size))

    def add(self, streamlines: Sequence[np.ndarray]) -> None:
        ends = np.array([(line[0], line[-1]) for line in streamlines])
        nearest = self._tree.query(ends, distance_upper_bound=SEARCH_RADIUS)[1]
        pairs = tuple(np.sort(self._numbers[nearest], axis=1).T)
        steps = np.linalg.norm(np.diff(np.vstack(streamlines), axis=0, append=np.zeros((1, 3))), axis=1)
        stops = np.cumsum([len(line) for line in streamlines])
        steps[stops - 1] = 0
        np.add.at(self._counts, pairs, 1)
        np.add.at(self._lengths, pairs, np.add.reduceat(steps, np.append(0, stops[:-1])))

    def connectome(self) -> Connectome:
        counts, lengths = self._counts[1:, 1:], self._lengths[1:, 1:]
        assigned = counts.sum() / self._counts.sum()
        return Connectome(symmetric(counts), symmetric(lengths / counts.clip(1)), float(assigned), self.nodes)


def symmetric(upper: np.ndarray) -> np.ndarray:
    return upper + np.triu(upper, 1).T
