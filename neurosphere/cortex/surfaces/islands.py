"""Stray patches of a region, far from the rest of it."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from neurosphere.io.meshes.surfaces import Mesh

# Some of Destrieux's regions really come in parts, so only small ones go.
_SMALLEST_FRACTION = 0.1


def remove_islands(labels: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Give each patch under a tenth of its region's largest to the nearest patch that stays."""
    start, end = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    alike = labels[start] == labels[end]
    edges = coo_array(
        (np.ones(alike.sum(), dtype=bool), (start[alike], end[alike])), shape=(len(labels),) * 2
    )
    patch = connected_components(edges, directed=False)[1]
    size, largest = np.bincount(patch)[patch], np.zeros(labels.max() + 1, dtype=int)
    np.maximum.at(largest, labels, size)
    stray, cleaned = size < _SMALLEST_FRACTION * largest[labels], labels.copy()
    if stray.any():
        cleaned[stray] = labels[~stray][KDTree(mesh.vertices[~stray]).query(mesh.vertices[stray])[1]]
    return cleaned
