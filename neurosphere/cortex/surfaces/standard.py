"""Finding the spheres of standard meshes, in register with fsaverage."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from neurosphere.cortex.surfaces.hemisphere import Hemisphere, unit_sphere
from neurosphere.cortex.surfaces.layouts import counterpart, hemi_of
from neurosphere.cortex.surfaces.resample import interpolation
from neurosphere.cortex.surfaces.spaces import (
    FSAVERAGE_COUNTS,
    Space,
    find_space,
    fsaverage5_file,
    is_fs_lr,
    is_fs_lr_mesh,
    is_fsaverage_mesh,
)
from neurosphere.errors import suggest
from neurosphere.io.files import UNREADABLE
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh

#: Each standard mesh's number of vertices.
MESHES = {"fsaverage": 163_842, "fsaverage6": 40_962, "fsaverage5": 10_242, "fs_LR_32k": 32_492}
#: Variables that name a folder, and where the spheres lie in it.
_HOMES = (
    ("SUBJECTS_DIR", "fsaverage*/surf"),
    ("FREESURFER_HOME", "subjects/fsaverage*/surf"),
    ("HCPPIPEDIR", "global/templates/standard_mesh_atlases"),
    ("HCPPIPEDIR", "global/templates/standard_mesh_atlases/resample_fsaverage"),
    ("TEMPLATEFLOW_HOME", "tpl-fs*"),
)


def fsaverage5(hemi: str, *, white: bool = False) -> Hemisphere:
    sphere = read_mesh(fsaverage5_file(hemi, "sphere"))
    curv, sulc = (read_vertex_map(fsaverage5_file(hemi, kind)) for kind in ("curv", "sulc"))
    shape = read_mesh(fsaverage5_file(hemi, "white")).vertices if white else None
    return Hemisphere(
        hemi, sphere.vertices, sphere.faces, curv=curv, sulc=sulc, white=shape, subject="fsaverage5"
    )


def average_white(hemi: str, sphere: Mesh) -> Mesh:
    """fsaverage5's white surface, on the mesh of a unit sphere in its frame."""
    own = read_mesh(fsaverage5_file(hemi, "sphere"))
    return Mesh(
        interpolation(own, sphere.vertices) @ read_mesh(fsaverage5_file(hemi, "white")).vertices, sphere.faces
    )


def find_sphere(
    hemi: str,
    count: int,
    fs_lr: bool,
    near: Sequence[Path],
    space: Space = Space.FSAVERAGE,
    own: bool = False,
) -> tuple[Path, Mesh] | None:
    """A sphere of ``count`` vertices in that ``space``, in the folders ``near`` or the usual programs'.

    With ``own``, it may be a subject's and no standard mesh. fsaverage's serves both hemispheres.
    """
    homes = [
        each
        for name, inner in _HOMES
        if os.environ.get(name)
        for each in sorted(Path(os.environ[name]).glob(inner))
    ]
    paths = [
        path
        for folder in (*near, *homes)
        for path in sorted(
            folder.glob("*sphere*"),
            key=lambda path: (hemi_of(path) != hemi, ".reg" not in path.name, len(path.name)),
        )
    ]
    for path in *paths, fsaverage5_file(hemi, "sphere"):
        if not hemi_of(path) or is_fs_lr(path) != fs_lr:
            continue
        with suppress(*UNREADABLE):
            if len((mesh := read_mesh(path)).vertices) == count:
                mesh = unit_sphere(mesh, path)
                fits = is_fsaverage_mesh(mesh) or (hemi_of(path) == hemi and (own or fs_lr))
                if fits and find_space(path, mesh, hemi) is space:
                    return path, mesh
    return None


def describe_sphere(hemi: str, fs_lr: bool) -> str:
    """For a message, where `find_sphere` found none."""
    if fs_lr:
        return f"HCP's fs_LR-deformed_to-fsaverage.{hemi[0].upper()}.sphere, also not under $HCPPIPEDIR"
    return f"fsaverage's {hemi}.sphere, also not under $SUBJECTS_DIR or $FREESURFER_HOME"


def read_given_sphere(path: Path, hemi: str, setting: str) -> tuple[Path, Mesh]:
    """Given one hemisphere's file, take the other's beside it. fsaverage's two spheres are alike."""
    if hemi_of(path) not in (None, hemi) and counterpart(path).exists():
        path = counterpart(path)
    mesh = unit_sphere(read_mesh(path), path)
    if hemi_of(path) not in (None, hemi) and (is_fs_lr(path) or len(mesh.vertices) not in FSAVERAGE_COUNTS):
        raise suggest(FileNotFoundError(f"{counterpart(path)} does not exist, for {hemi}."), setting, "hemi")
    return path, mesh


def in_fsaverage(path: Path, mesh: Mesh, hemi: str, near: Sequence[Path], setting: str) -> tuple[Path, Mesh]:
    """The sphere itself, or the same mesh in register with fsaverage; any other is refused."""
    if (space := find_space(path, mesh, hemi)) in (Space.FSAVERAGE, None):
        return path, mesh
    if is_fs_lr_mesh(mesh) and (found := find_sphere(hemi, len(mesh.vertices), True, [path.parent, *near])):
        return found
    fault = f"{path} is {space}"
    if space is Space.FS_LR:
        fault += ", which is not in register with fsaverage"
    remedy = f"give {describe_sphere(hemi, True).partition(',')[0]}" if is_fs_lr_mesh(mesh) else "register it"
    raise suggest(ValueError(f"{fault}; {remedy}."), setting)


def mesh_name(target: str) -> str | None:
    """Which of `MESHES` is meant, unless it is a file."""
    spellings = {"fsaverage7": "fsaverage", "fslr": "fs_LR_32k", "fslr32k": "fs_LR_32k"}
    name = spellings.get(re.sub(r"[-_ ]", "", target.lower()), target)
    return name if name in MESHES and not Path(target).is_file() else None


def target_sphere(target: str, hemi: str, near: Sequence[Path]) -> tuple[Path, Mesh]:
    """The sphere of one of `MESHES`, or in a file, in register with fsaverage."""
    if not (name := mesh_name(target)):
        return in_fsaverage(*read_given_sphere(Path(target), hemi, "target"), hemi, near, "target")
    if found := find_sphere(hemi, MESHES[name], name == "fs_LR_32k", near):
        return found
    wanted = describe_sphere(hemi, name == "fs_LR_32k")
    raise suggest(
        FileNotFoundError(f"the sphere of {name} was not found nearby ({wanted}); give its file."), "target"
    )


def folders_near(subject: Path) -> list[Path]:
    """FreeSurfer links its templates into every SUBJECTS_DIR."""
    return sorted(subject.parent.glob("fsaverage*/surf"))
