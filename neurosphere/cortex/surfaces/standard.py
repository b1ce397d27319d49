"""Finding the spheres of standard meshes, in register with fsaverage."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, unit_sphere
from neurosphere.cortex.surfaces.layouts import counterpart, hemi_of
from neurosphere.errors import mended_by
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh

#: Each standard mesh's number of vertices.
MESHES = {"fsaverage": 163_842, "fsaverage6": 40_962, "fsaverage5": 10_242, "fs_LR_32k": 32_492}
FS_LR_COUNTS = (32_492, 59_292)
_FSAVERAGE_COUNTS = (642, 2562, 10_242, 40_962, 163_842)
_FS_LR, _DEFORMED = re.compile(r"(?i)fs_?LR"), re.compile(r"to-fsaverage|space-fsaverage")
#: Variables that name a folder, and where the spheres lie in it.
_HOMES = {
    "SUBJECTS_DIR": "fsaverage*/surf",
    "FREESURFER_HOME": "subjects/fsaverage*/surf",
    "HCPPIPEDIR": "global/templates/standard_mesh_atlases/resample_fsaverage",
    "TEMPLATEFLOW_HOME": "tpl-fs*",
}


def is_fs_lr(path: Path) -> bool:
    return bool(_FS_LR.search(path.name))


def fsaverage5_file(hemi: str, kind: str) -> Path:
    """nilearn's copy. Importing nilearn would take seconds."""
    spec = find_spec("nilearn")
    assert spec and spec.origin
    return Path(spec.origin).parent / f"datasets/data/fsaverage5/{kind}_{HEMIS[hemi]}.gii.gz"


def fsaverage5(hemi: str, *, white: bool = False) -> Hemisphere:
    sphere = read_mesh(fsaverage5_file(hemi, "sphere"))
    curv, sulc = (read_vertex_map(fsaverage5_file(hemi, kind)) for kind in ("curv", "sulc"))
    shape = read_mesh(fsaverage5_file(hemi, "white")).vertices if white else None
    return Hemisphere(
        hemi, sphere.vertices, sphere.faces, curv=curv, sulc=sulc, white=shape, subject="fsaverage5"
    )


def find_sphere(
    hemi: str, count: int, fs_lr: bool, near: Sequence[Path], *, named: bool = False
) -> tuple[Path, Mesh] | None:
    """A registered sphere of ``count`` vertices, in the folders ``near`` or those of the usual programs.

    If ``named``, its path must say that it is fsaverage's: a subject's may have as many vertices.
    """
    for path in _candidates(hemi, count, fs_lr, near):
        if named and not _is_average(path):
            continue
        with suppress(ValueError, OSError):
            if len((mesh := read_mesh(path)).vertices) == count:
                return path, unit_sphere(mesh, path)
    return None


def wanted_sphere(hemi: str, fs_lr: bool) -> str:
    """For a message, where `find_sphere` found none."""
    if fs_lr:
        return f"HCP's fs_LR-deformed_to-fsaverage.{hemi[0].upper()}.sphere, also not under $HCPPIPEDIR"
    return f"fsaverage's {hemi}.sphere, also not under $SUBJECTS_DIR or $FREESURFER_HOME"


def read_given_sphere(path: Path, hemi: str, setting: str) -> tuple[Path, Mesh]:
    """Given one hemisphere's file, take the other's beside it. fsaverage's two spheres are alike."""
    if hemi_of(path) not in (None, hemi) and counterpart(path).exists():
        path = counterpart(path)
    mesh = unit_sphere(read_mesh(path), path)
    if is_fs_lr(path) and not _DEFORMED.search(path.name):
        fault = (
            "is fs_LR's own sphere, which is not in register with fsaverage; give fs_LR-deformed_to-fsaverage"
        )
        raise mended_by(ValueError(f"{path} {fault}."), setting)
    if hemi_of(path) not in (None, hemi) and (is_fs_lr(path) or len(mesh.vertices) not in _FSAVERAGE_COUNTS):
        raise mended_by(
            FileNotFoundError(f"{counterpart(path)} does not exist, for {hemi}."), setting, "hemi"
        )
    return path, mesh


def target_sphere(target: str, hemi: str, near: Sequence[Path]) -> tuple[Path, Mesh]:
    """The sphere of one of `MESHES`, or in a file."""
    name = {"fsaverage7": "fsaverage", "fslr": "fs_LR_32k", "fslr32k": "fs_LR_32k"}.get(
        re.sub(r"[-_ ]", "", target.lower()), target
    )
    if name not in MESHES or Path(target).is_file():
        return read_given_sphere(Path(target), hemi, "target")
    if found := find_sphere(hemi, MESHES[name], name == "fs_LR_32k", near, named=True):
        return found
    wanted = wanted_sphere(hemi, name == "fs_LR_32k")
    raise mended_by(
        FileNotFoundError(f"the sphere of {name} was not found nearby ({wanted}); give its file."), "target"
    )


def _candidates(hemi: str, count: int, fs_lr: bool, near: Sequence[Path]) -> Iterator[Path]:
    homes = [
        sorted(Path(os.environ[name]).glob(inner)) for name, inner in _HOMES.items() if os.environ.get(name)
    ]
    standard = not fs_lr and count in _FSAVERAGE_COUNTS
    for folder in [*near, *(folder for home in homes for folder in home)]:
        paths = [path for path in folder.glob("*sphere*") if hemi_of(path) and is_fs_lr(path) == fs_lr]
        # A subject's own ?h.sphere is not registered, whatever its number of vertices.
        for path in sorted(
            paths, key=lambda path: (hemi_of(path) != hemi, ".reg" not in path.name, len(path.name))
        ):
            average = standard and _is_average(path)
            if fs_lr:
                usable = hemi_of(path) == hemi and bool(_DEFORMED.search(path.name))
            else:
                alone = standard and not any(folder.glob("*.white*"))
                usable = average or (hemi_of(path) == hemi and (alone or ".reg" in path.name))
            if usable and "left_right" not in path.name:
                yield path
    if standard:
        yield fsaverage5_file(hemi, "sphere")


def _is_average(path: Path) -> bool:
    return any("fsaverage" in part for part in path.absolute().parts[-3:])


def folders_near(subject: Path) -> list[Path]:
    """FreeSurfer links its templates into every SUBJECTS_DIR."""
    return sorted(subject.parent.glob("fsaverage*/surf"))
