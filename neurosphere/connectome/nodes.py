"""The regions of an atlas as a connectome's nodes, on the grid of the FODs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from neurosphere.cortex.analysis.reference import ReferenceImage
from neurosphere.cortex.analysis.regions import VolumeRegion
from neurosphere.errors import suggest
from neurosphere.io.files import listing
from neurosphere.io.meshes.labels import Labels

_OUTSIDE, _CUT = 0.1, 0.7  # of a node that lies in the scan


@dataclass(frozen=True, eq=False)
class Nodes:
    """``image`` numbers the ``regions`` from 1.

    ``centres`` (n, 3) are in scanner axes, and ``coverage`` (n,) is the fraction that lies in the scan. Both
    are NaN for a region of the atlas that the subject lacks.
    """

    regions: list[VolumeRegion]
    image: np.ndarray
    affine: np.ndarray
    centres: np.ndarray
    coverage: np.ndarray


def place_nodes(
    reference: ReferenceImage, atlas: str, labels: Mapping[str, Labels], scanned: np.ndarray
) -> Nodes:
    numbers, regions = reference.label(atlas, labels)
    table = np.zeros(1 + max((region.number for region in regions), default=0), dtype=np.int16)
    table[[region.number for region in regions]] = range(1, len(regions) + 1)
    image = np.where(scanned, table[numbers], 0).astype(np.int16)
    sizes = np.bincount(image.ravel(), minlength=len(regions) + 1)
    centres, coverage = np.full((len(regions), 3), np.nan), np.full(len(regions), np.nan)
    for row, region in enumerate(regions):
        if not len(points := reference.points(region, labels)):
            continue
        voxels = np.rint(apply_affine(reference.placement.to_voxels, points)).astype(int)
        voxels = voxels[((voxels >= 0) & (voxels < image.shape)).all(axis=1)]
        voxels = voxels[scanned[tuple(voxels.T)]]
        centres[row] = apply_affine(reference.placement.pose, points.mean(axis=0))
        coverage[row] = len(voxels) / len(points)
        if len(voxels) and not sizes[row + 1]:
            _claim_voxel(image, sizes, row + 1, voxels)
    return Nodes(regions, image, reference.volume.affine, centres, coverage)


def _claim_voxel(image: np.ndarray, sizes: np.ndarray, node: int, voxels: np.ndarray) -> None:
    """A region without a voxel's centre takes the voxel that has most of it, but never another's last."""
    candidates, counts = np.unique(voxels, axis=0, return_counts=True)
    for voxel in map(tuple, candidates[np.argsort(-counts)]):
        if sizes[owner := image[voxel]] > 1:
            sizes[owner] -= 1
            image[voxel], sizes[node] = node, 1
            return


def check_coverage(nodes: Nodes, source: object, partial: bool) -> list[str]:
    """Refuse nodes outside the scan, whose empty rows would read as a disconnection. Give warnings."""
    names = np.array([region.name for region in nodes.regions])
    if not nodes.image.any():
        raise ValueError(f"no region of the atlas lies in {source}; check that it labels the cortex.")
    if len(outside := names[nodes.coverage < _OUTSIDE]) and not partial:
        cause = f"{len(outside)} of {len(names)} nodes lie outside the scan {source}: {listing(outside)}"
        raise suggest(ValueError(f"{cause}; a connectome needs the whole brain."), "partial")
    if len(cut := names[nodes.coverage < _CUT]):
        return [f"The scan covers under {_CUT:.0%} of {listing(cut)}, whose connections are too few."]
    return []
