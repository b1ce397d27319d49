"""Between surfaces and volumes: the labelled ribbon, and a lesion's vertices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from neurosphere.cortex.surfaces.anatomy import HemisphereFiles
from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.cortex.surfaces.layouts import hemi_of
from neurosphere.cortex.surfaces.topology import outward_faces
from neurosphere.errors import suggest
from neurosphere.io.meshes.masks import VertexMask
from neurosphere.io.meshes.scanner import Volume
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.io.volumes.images import mask_threshold

USUAL_THICKNESS = 2.5  # mm
# Keeps a column of voxels from passing exactly through an edge, where two triangles would both count.
_JITTER = np.array([1.2345e-6, 2.7182e-6, 0])


@dataclass(frozen=True, eq=False)
class Ribbon:
    """The flat indices of the ``voxels`` between white and pial, and the ``vertices`` nearest to them."""

    voxels: np.ndarray
    vertices: np.ndarray
    warnings: tuple[str, ...]


def pial_of(white: Mesh, pial: Mesh | None, thickness: np.ndarray | float) -> np.ndarray:
    if pial is not None:
        return pial.vertices
    normals = vertex_normals(Mesh(white.vertices, outward_faces(white)))
    return white.vertices + np.reshape(thickness, (-1, 1)) * normals


def fill_ribbon(white: Mesh, pial: np.ndarray, source: Path, volume: Volume, pose: np.ndarray) -> Ribbon:
    """``pose`` takes the surfaces' coordinates to the volume's scanner axes."""
    to_voxels, warnings = np.linalg.inv(volume.affine) @ pose, tuple[str, ...]()
    inner, outer = (apply_affine(to_voxels, each) for each in (white.vertices, pial))
    ribbon = inside(outer, white.faces, volume.shape) & ~inside(inner, white.faces, volume.shape)
    if not len(voxels := np.flatnonzero(ribbon)):
        raise suggest(
            ValueError(f"{source} lies outside {volume.path}; check that they are in register."), "volume"
        )
    if (beyond := ((outer < -0.5) | (outer > np.array(volume.shape) - 0.5)).any(axis=1).mean()) > 0.02:
        warnings = (f"{beyond:.0%} of {source} lies outside the field of view of {volume.path}.",)
    centres = apply_affine(np.linalg.inv(to_voxels), np.transpose(np.unravel_index(voxels, volume.shape)))
    nearest = KDTree(np.vstack([white.vertices, pial]), balanced_tree=False).query(centres)[1]
    return Ribbon(voxels, nearest % len(pial), warnings)


def inside(points: np.ndarray, faces: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The voxels whose centres a closed surface winds around. Its ``points`` are in voxel indices."""
    corners = (points + _JITTER)[faces]
    low = np.ceil(corners[..., :2].min(axis=1)).clip(0).astype(int)
    high = np.minimum(np.floor(corners[..., :2].max(axis=1)), np.array(shape[:2]) - 1).astype(int)
    sizes = (high - low + 1).clip(0)
    counts = sizes.prod(axis=1)
    face = np.repeat(np.arange(len(faces)), counts)
    rank = np.arange(len(face)) - np.repeat(counts.cumsum() - counts, counts)
    columns = low[face] + np.column_stack(np.divmod(rank, sizes[face, 1]))
    x, y = (corners[face, :, :2] - columns[:, None]).T
    weights = np.roll(x, -1, axis=0) * np.roll(y, 1, axis=0) - np.roll(y, -1, axis=0) * np.roll(x, 1, axis=0)
    hit = (weights > 0).all(axis=0) | (weights < 0).all(axis=0)
    weights, crossings = weights[:, hit], np.zeros((*shape[:2], shape[2] + 1), dtype=np.int8)
    depths = (weights * corners[face[hit], :, 2].T).sum(axis=0) / weights.sum(axis=0)
    after = np.ceil(depths).clip(0, shape[2]).astype(int)
    np.add.at(crossings, (*columns[hit].T, after), np.sign(weights[0]).astype(np.int8))
    return crossings.cumsum(axis=2, dtype=np.int8)[..., :-1] != 0


def lesion_from_volume(volume: Volume, white: Mesh, pial: Mesh | None, pose: np.ndarray) -> np.ndarray:
    """The vertices whose cortex the mask touches, at any depth."""
    values = np.nan_to_num(volume.read()).reshape(*volume.shape, -1).max(axis=-1)
    mask = values >= mask_threshold(values)
    outer, found = pial_of(white, pial, USUAL_THICKNESS), np.zeros(len(white.vertices), dtype=bool)
    for depth in np.linspace(0, 1, 4):
        points = white.vertices + depth * (outer - white.vertices)
        voxels = np.rint(apply_affine(np.linalg.inv(volume.affine) @ pose, points)).astype(int)
        within = ((voxels >= 0) & (voxels < volume.shape)).all(axis=1)
        found[within] |= mask[tuple(voxels[within].T)]
    return found


def lesions_for(
    files: HemisphereFiles, lesions: Sequence[Volume | VertexMask], alone: bool
) -> list[Volume | VertexMask]:
    """Those that concern a hemisphere, which is ``alone`` if the run has no other."""
    for each in lesions:
        if isinstance(each, VertexMask) and not (alone or each.both or hemi_of(each.path)):
            error = ValueError(
                f"{each.path} does not say which hemisphere it is; put lh. or rh. before its name."
            )
            raise suggest(error, "hemi")
    return [
        each
        for each in lesions
        if isinstance(each, Volume) or each.both or hemi_of(each.path) in (None, files.hemi)
    ]
