"""Atlases in files, on fsaverage or fs_LR."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurosphere.cortex.surfaces import spaces, standard
from neurosphere.cortex.surfaces.layouts import counterpart, hemi_of, plain_stem
from neurosphere.errors import suggest
from neurosphere.io.files import reading
from neurosphere.io.meshes.cifti import is_cifti
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.io.meshes.surfaces import Mesh, validate_map


@dataclass(frozen=True, eq=False)
class HemisphereAtlas:
    """``sphere`` is of unit radius, and in register with fsaverage."""

    labels: Labels
    path: Path
    sphere: Mesh
    sphere_path: Path
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class FileAtlas:
    name: str
    hemis: dict[str, HemisphereAtlas]

    @property
    def checksum(self) -> str:
        digest = hashlib.sha256()
        for each in self.hemis.values():
            digest.update(repr(each.labels.names).encode() + each.labels.indices.tobytes())
            digest.update(np.rint(1000 * each.sphere.vertices[:100]).astype(np.int32).tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class AtlasReader:
    """An atlas's sphere is one of ``spheres``, or lies beside it, ``near``, or in a program's folders."""

    hemis: Sequence[str]
    spheres: Sequence[Path] = ()
    near: Sequence[Path] = ()

    def read(self, path: Path) -> FileAtlas:
        """Given one hemisphere's file, find the other's."""
        with reading(path):
            both = is_cifti(path)
        if not both and hemi_of(path) is None and len(self.hemis) > 1:
            error = ValueError(f"{path} does not say which hemisphere it is; put lh. or rh. before its name.")
            raise suggest(error, "hemi")
        found = {}
        for hemi in self.hemis:
            own = path if both or hemi_of(path) in (None, hemi) else counterpart(path)
            if not own.exists():
                raise suggest(FileNotFoundError(f"{own} does not exist, for {hemi} of {path.name}."), "hemi")
            labels = read_labels(own, hemi)
            if not labels.indices.any():
                raise ValueError(f"{own} labels no vertex of {hemi}.")
            sphere_path, sphere = self._sphere(own, hemi, len(labels.indices), both)
            validate_map(labels.indices, own, len(sphere.vertices), sphere_path)
            if spaces.misses_wall(labels.indices == 0, sphere, hemi):
                cause = f"On {sphere_path}, the medial wall of {own} misses fsaverage's for {hemi}"
                error = ValueError(f"{cause}, so it is not that hemisphere's atlas on that sphere.")
                raise suggest(error, "atlas_sphere")
            found[hemi] = HemisphereAtlas(labels, own, sphere, sphere_path, labels.warnings)
        return FileAtlas(plain_stem(path)[:100] or "atlas", found)

    def _sphere(self, path: Path, hemi: str, count: int, cifti: bool) -> tuple[Path, Mesh]:
        fs_lr = count in spaces.FS_LR_COUNTS or cifti or spaces.is_fs_lr(path)
        given = [standard.read_given_sphere(each, hemi, "atlas_sphere") for each in self.spheres]
        given = [standard.in_fsaverage(*each, hemi, self.near, "atlas_sphere") for each in given]
        fitting = [each for each in given if len(each[1].vertices) == count]
        folders = [path.parent, path.absolute().parent.parent / "surf", *self.near]
        found = fitting[0] if fitting else standard.find_sphere(hemi, count, fs_lr, folders, own=True)
        if found is None and not given:
            wanted = standard.describe_sphere(hemi, fs_lr)
            error = ValueError(
                f"{path} has {count:,} vertices, and no sphere of as many lies beside it ({wanted})."
            )
            raise suggest(error, "atlas_sphere")
        return found or given[0]
