"""FreeSurfer's segmentation on another grid, and the five-tissue image of MRtrix3's ACT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from scipy.spatial import KDTree

from neurosphere.cortex.analysis.frames import SEGMENTATIONS, WhiteSurfaces, find_image
from neurosphere.cortex.analysis.placement import Placement, place_image
from neurosphere.cortex.analysis.volumes import inside
from neurosphere.io.meshes.scanner import open_volume
from neurosphere.io.meshes.surfaces import Mesh

TISSUE_NAMES = (
    "cortical grey matter",
    "subcortical grey matter",
    "white matter",
    "CSF",
    "pathological tissue",
)
_CORTEX, _NUCLEI, _WHITE, _CSF = range(4)
# Labels of aseg.mgz that count wherever they are.
_ASEG_TISSUES = {
    _CORTEX: (8, 47, 17, 53, 18, 54),
    _NUCLEI: (9, 10, 11, 12, 13, 26, 48, 49, 50, 51, 52, 58),
    _WHITE: (7, 46, 16, 28, 60, 85, 192, 251, 252, 253, 254, 255),
    _CSF: (4, 5, 14, 15, 24, 31, 43, 44, 63, 72),
}
_ASEG_WHITE = (2, 41, 77)  # which only fill what the surfaces leave
_FINEST = 0.9  # mm
# In mm. White surfaces that have two cortices between them lie farther apart than the first gap.
_CORTEX_GAP, _WALL_GAP, _WALL_THICKNESS = 2.5, 6.0, 0.5


@dataclass(frozen=True, eq=False)
class Segmentation:
    """FreeSurfer's ``labels``, and the affine from the surfaces' coordinates to their voxels."""

    labels: np.ndarray
    to_voxels: np.ndarray

    def resample(self, to_voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """On the grid that ``to_voxels`` takes the surfaces' coordinates to."""
        matrix = self.to_voxels @ np.linalg.inv(to_voxels)
        return ndimage.affine_transform(self.labels, matrix, output_shape=tuple(shape), order=0)

    def points(self, number: int) -> np.ndarray:
        """A label's voxels, in the surfaces' coordinates."""
        return apply_affine(np.linalg.inv(self.to_voxels), np.argwhere(self.labels == number))


def read_segmentation(surfaces: WhiteSurfaces) -> Segmentation | None:
    """The subject's own, if it has one. It must fit the surfaces."""
    if (path := find_image(surfaces.folder, surfaces.path, SEGMENTATIONS)) is None:
        return None
    volume = open_volume(path)
    labels = np.nan_to_num(volume.read()).reshape(*volume.shape, -1)[..., 0]
    if not (labels == _ASEG_WHITE[0]).any() and not (labels == _ASEG_WHITE[1]).any():
        raise ValueError(
            f"{volume.path} lacks FreeSurfer's labels of white matter; make it again or remove it."
        )
    try:
        to_voxels = place_image(surfaces, volume).to_voxels
    except ValueError:
        raise ValueError(f"{path} does not fit {surfaces.path}; check that both are one subject's.") from None
    box = ndimage.find_objects((labels > 0).view(np.uint8))[0]
    shift = from_matvec(np.eye(3), [1 - axis.start for axis in box])
    return Segmentation(np.pad(labels[box].astype(np.int16), 1), shift @ to_voxels)


def five_tissues(
    whites: Sequence[Mesh], pials: Sequence[np.ndarray], segmentation: Segmentation | None, placed: Placement
) -> np.ndarray:
    """The fractions (X, Y, Z, 5) of `TISSUE_NAMES`, which sum to 1 in the brain and are 0 outside it."""
    factors = np.rint(voxel_sizes(placed.volume.affine) / _FINEST).clip(1).astype(int)
    points = list(pials)
    if segmentation:
        corners = np.argwhere(np.ones((2, 2, 2))) * segmentation.labels.shape
        points.append(apply_affine(np.linalg.inv(segmentation.to_voxels), corners))
    voxels = apply_affine(placed.to_voxels, np.vstack(points))
    low = (voxels.min(axis=0) - 3).clip(0, placed.volume.shape).astype(int)
    high = (voxels.max(axis=0) + 4).clip(0, placed.volume.shape).astype(int)
    to_fine = from_matvec(factors * np.eye(3), (factors - 1) / 2 - factors * low) @ placed.to_voxels
    fine = _tissue_labels(whites, pials, segmentation, to_fine, (high - low) * factors)
    fractions = np.zeros((*placed.volume.shape, 5), dtype=np.float32, order="F")
    box = fractions[tuple(map(slice, low, high))]
    for offset in np.ndindex(*factors):
        part = fine[tuple(map(slice, offset, [None] * 3, factors))]
        for tissue in _ASEG_TISSUES:
            box[..., tissue] += part == tissue
    brain = ndimage.binary_fill_holes(ndimage.maximum_filter(box[..., _CSF] < factors.prod(), 3))
    box *= (brain / factors.prod())[..., None]
    return fractions


def _tissue_labels(
    whites: Sequence[Mesh],
    pials: Sequence[np.ndarray],
    segmentation: Segmentation | None,
    to_voxels: np.ndarray,
    shape: Sequence[int],
) -> np.ndarray:
    tissues = np.full(shape, _CSF, dtype=np.int8)
    for tissue, surfaces in (_CORTEX, pials), (_WHITE, _join_hemispheres(whites, pials)):
        for vertices, white in zip(surfaces, whites, strict=True):
            tissues[inside(apply_affine(to_voxels, vertices), white.faces, shape)] = tissue
    if segmentation:
        labels, table = segmentation.resample(to_voxels, shape).clip(0, 256), np.full(257, -1, dtype=np.int8)
        for tissue, numbers in _ASEG_TISSUES.items():
            table[list(numbers)] = tissue
        tissues[np.isin(labels, _ASEG_WHITE) & (tissues == _CSF)] = _WHITE
        tissues = np.where((known := table[labels]) < 0, tissues, known)
    return tissues


def _join_hemispheres(whites: Sequence[Mesh], pials: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The white vertices, made to overlap at the corpus callosum, where a gap would stop every commissure."""
    for own, pial, other in zip(whites, pials, whites[::-1], strict=True):
        tree = KDTree(other.vertices, balanced_tree=False)
        gaps, nearest = tree.query(own.vertices, distance_upper_bound=_WALL_GAP)
        is_wall = np.linalg.norm(pial - own.vertices, axis=1) < _WALL_THICKNESS
        cut = gaps < np.where(is_wall, _WALL_GAP, _CORTEX_GAP)
        yield np.where(cut[:, None], other.vertices.take(nearest, axis=0, mode="clip"), own.vertices)
