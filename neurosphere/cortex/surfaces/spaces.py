"""Which frame a sphere is in: fsaverage's, fs_LR's, or a subject's own."""

import re
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.layouts import find_files, plain_stem
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh

FSAVERAGE_COUNTS = (642, 2562, 10_242, 40_962, 163_842)
FS_LR_COUNTS = (32_492, 59_292)
_DEFORMED = re.compile(r"to-fsaverage|space-fsaverage")
_FS_LR = re.compile(r"(?i)fs_?LR")
_NATIVE_FS_LR = re.compile(r"(?i)space-fsLR|reg_LR|msm(sulc|all)")
_IN_REGISTER = 0.65  # the least correlation of a registered sulc with fsaverage's
_WALL_THICKNESS = 1.3  # mm; fsaverage5 is thinner on its medial wall alone
_CORNER = (0, 0.52573, 0.85065)  # fs_LR's spheres start with an icosahedron that has these coordinates


class Space(StrEnum):
    FSAVERAGE = "in fsaverage's frame"
    FS_LR = "in fs_LR's own frame"
    NATIVE = "not in register with fsaverage"


def is_fs_lr(path: Path) -> bool:
    return bool(_FS_LR.search(path.name))


def fsaverage5_file(hemi: str, kind: str) -> Path:
    """nilearn's copy. Importing nilearn would take seconds."""
    spec = find_spec("nilearn")
    assert spec and spec.origin
    return Path(spec.origin).parent / f"datasets/data/fsaverage5/{kind}_{HEMIS[hemi]}.gii.gz"


def is_fs_lr_mesh(sphere: Mesh) -> bool:
    """Whether a unit sphere is one of HCP's standard ones, in their own frame."""
    corners = np.sort(abs(sphere.vertices[:12]), axis=1)
    return len(sphere.vertices) in (*FS_LR_COUNTS, 163_842) and np.allclose(corners, _CORNER, atol=0.005)


def find_space(path: Path, sphere: Mesh, hemi: str | None) -> Space | None:
    """By the sulc beside a unit sphere, its vertices, and only then its name. None if nothing tells."""
    count, deformed = len(sphere.vertices), _DEFORMED.search(path.name)
    if is_fs_lr_mesh(sphere):
        return Space.FS_LR
    named_fs_lr = not deformed and (is_fs_lr(path) or _NATIVE_FS_LR.search(path.name))
    if hemi and not deformed and not named_fs_lr:
        for beside in find_files(path.parent, hemi, "sulc")[:1]:
            if len(sulc := read_vertex_map(beside, "sulc", hemi)) == count:
                return Space.FSAVERAGE if follows_sulci(sulc, sphere, hemi) else Space.NATIVE
    if named_fs_lr:
        return Space.FS_LR
    if deformed or is_fsaverage_mesh(sphere) or ".reg" in path.name:
        return Space.FSAVERAGE
    return Space.NATIVE if plain_stem(path).endswith("sphere") or ".sphere.native" in path.name else None


def follows_sulci(values: np.ndarray, sphere: Mesh, hemi: str) -> bool:
    """Whether a map varies with fsaverage's sulc, which shows that its sphere is in register."""
    step = 1 + len(values) // 10_000
    average = _on_fsaverage5(hemi, "sulc", sphere.vertices[::step])
    return bool(np.ptp(values[::step]) and abs(np.corrcoef(values[::step], average)[0, 1]) > _IN_REGISTER)


def misses_wall(blank: np.ndarray, sphere: Mesh, hemi: str) -> bool:
    """Whether the ``blank`` vertices form one patch of a medial wall's size, away from fsaverage's."""
    centre = sphere.vertices[blank].sum(axis=0) / max(blank.sum(), 1)
    if not (0.03 < blank.mean() < 0.15 and np.linalg.norm(centre) > 0.8):
        return False
    return bool(np.mean(_on_fsaverage5(hemi, "thick", sphere.vertices[blank]) < _WALL_THICKNESS) < 0.4)


def is_fsaverage_mesh(sphere: Mesh) -> bool:
    if len(sphere.vertices) not in FSAVERAGE_COUNTS:
        return False
    return np.allclose(
        sphere.vertices[:642], read_mesh(fsaverage5_file("lh", "sphere")).vertices[:642] / 100, atol=0.005
    )


def _on_fsaverage5(hemi: str, kind: str, points: np.ndarray) -> np.ndarray:
    nearest = KDTree(read_mesh(fsaverage5_file(hemi, "sphere")).vertices / 100).query(points)[1]
    return read_vertex_map(fsaverage5_file(hemi, kind))[nearest]
