"""A hemisphere's files, read and checked against each other."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurosphere.cortex.surfaces import checks
from neurosphere.cortex.surfaces.hemisphere import (
    PARTS,
    Hemisphere,
    complete_hemisphere,
    repair_white,
    unit_sphere,
    validate_values,
)
from neurosphere.cortex.surfaces.repair import Repair
from neurosphere.cortex.surfaces.topology import check_shape, outward_faces
from neurosphere.io.files import UNREADABLE
from neurosphere.io.meshes.brain_volumes import read_brain_volumes
from neurosphere.io.meshes.footers import VolumeGeometry, read_volume_geometry
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh, validate_map

if TYPE_CHECKING:
    from concurrent.futures import Future

    from neurosphere.cortex.analysis.preparation import PreparedSurfaces
    from neurosphere.cortex.registration.fsaverage import RegisteredSphere

MEASURES = ("area", "thickness", "volume")
_COMPUTED_FROM = {"area": {"white"}, "volume": {"white", "pial"}}


@dataclass(frozen=True)
class HemisphereFiles:
    """``paths`` has all of `PARTS` or else ``"white"``; and perhaps labels, other surfaces and `MEASURES`.

    ``person`` tells subjects apart, whose names may be alike.
    """

    subject: str
    hemi: str
    paths: dict[str, Path] = field(hash=False)
    warnings: tuple[str, ...] = ()
    white_was_given: bool = False
    brain_volumes: tuple[Path, ...] = ()
    person: str = ""

    def read(self) -> Hemisphere:
        """With its known labels, and without what only the statistics need."""
        hemisphere = (anatomy := _read_folding(self)).complete()
        hemisphere.warnings += tuple(anatomy.warnings)
        if path := self.paths.get("labels"):
            hemisphere.labels = read_labels(path, self.hemi)
            validate_values(hemisphere, hemisphere.labels.indices, path)
            hemisphere.warnings += hemisphere.labels.warnings
        return hemisphere


@dataclass(eq=False)
class Anatomy:
    """What there is of a hemisphere's ``surfaces``, in mm, and of its ``maps``, by their kinds.

    ``hemisphere`` is None if its sphere, curv or sulc have yet to be made, from ``repair``. ``prepared`` and
    ``registered`` are those stages' results, if the caller has begun or has them.
    """

    files: HemisphereFiles
    hemisphere: Hemisphere | None = None
    surfaces: dict[str, Mesh] = field(default_factory=dict)
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    lesion: np.ndarray | None = None
    warnings: list[str] = field(default_factory=list)
    brain_volumes: dict[str, float] = field(default_factory=dict)
    geometry: VolumeGeometry | None = None
    prepared: "Future[PreparedSurfaces] | None" = None
    registered: "RegisteredSphere | None" = None
    repair: Repair | None = None

    @classmethod
    def of(cls, hemisphere: Hemisphere) -> "Anatomy":
        return cls(HemisphereFiles(hemisphere.subject, hemisphere.hemi, {}), hemisphere)

    @property
    def mesh(self) -> tuple[int, Path]:
        """Its number of vertices, and the file that sets it."""
        kind = "white" if self.repair else "sphere"
        return len(self.surfaces[kind].vertices), self.files.paths[kind]

    def complete(self) -> Hemisphere:
        """Make what the files lack from the white surface, which takes seconds."""
        files, hemisphere = self.files, self.hemisphere
        if hemisphere is None:
            assert self.repair
            known = self.maps | {kind: mesh.vertices for kind, mesh in self.surfaces.items()}
            hemisphere = complete_hemisphere(files.hemi, self.repair, known, files.subject, files.paths)
        hemisphere.geometry = hemisphere.geometry or self.geometry
        if self.lesion is not None:
            hemisphere.lesion = self.lesion
        return hemisphere


def read_anatomy(files: HemisphereFiles) -> Anatomy:
    """Refuse files that would give wrong statistics. One that cannot be read only leaves a gap in them."""
    anatomy, paths = _read_folding(files), files.paths
    surfaces, maps = anatomy.surfaces, anatomy.maps
    faces = surfaces["white"].faces if anatomy.repair else outward_faces(surfaces["sphere"])
    surfaces |= {kind: Mesh(mesh.vertices, faces) for kind, mesh in surfaces.items()}
    for kind in "pial", "inflated", *MEASURES:
        # From the surfaces, area and volume are what FreeSurfer's maps hold, and have one definition.
        if kind not in paths or surfaces.keys() >= _COMPUTED_FROM.get(kind, {kind}):
            continue
        try:
            if kind in MEASURES:
                maps[kind] = validate_map(
                    read_vertex_map(paths[kind], kind, files.hemi), paths[kind], *anatomy.mesh
                )
            else:
                validate_map((points := read_mesh(paths[kind]).vertices)[:, 0], paths[kind], *anatomy.mesh)
                surfaces[kind] = Mesh(points[anatomy.repair.stand_ins] if anatomy.repair else points, faces)
        except UNREADABLE as error:
            anatomy.warnings.append(f"{error} It was left out.")
    _check_together(anatomy, faces)
    if "sphere.reg" in paths:
        surfaces["sphere.reg"] = read_mesh(paths["sphere.reg"])
    anatomy.brain_volumes = read_brain_volumes(files.brain_volumes)
    return anatomy


def _check_together(anatomy: Anatomy, faces: np.ndarray) -> None:
    paths, surfaces, maps, gap = anatomy.files.paths, anatomy.surfaces, anatomy.maps, None
    for kind in sorted(surfaces.keys() & {"pial", "inflated"}):
        check_shape(surfaces[kind], paths[kind])
    if white := surfaces.get("white"):
        checks.check_units(white, paths["white"])
        if "pial" in surfaces:
            gap = checks.check_pial(white, surfaces["pial"].vertices, (paths["white"], paths["pial"]))
    for kind in sorted(maps.keys() & set(MEASURES)):
        if fault := checks.measure_fault(kind, maps[kind], gap):
            raise ValueError(
                f"{paths[kind]} has {fault}, so it is not cortical {kind} in mm; correct or remove it."
            )
    if maps.keys() >= {"curv", "sulc"}:
        checks.check_folding(maps["curv"], maps["sulc"], faces, (paths["curv"], paths["sulc"]))


def _read_folding(files: HemisphereFiles) -> Anatomy:
    """What the registration needs: the sphere, curv, sulc and the white surface."""
    paths, anatomy = files.paths, Anatomy(files, warnings=list(files.warnings))
    maps = {kind: read_vertex_map(paths[kind], kind, files.hemi) for kind in PARTS[1:] if kind in paths}
    geometries = {}
    for kind in paths.keys() & {"white", "sphere"}:
        with suppress(*UNREADABLE):  # reading the surface itself says what is wrong
            geometries[kind] = read_volume_geometry(paths[kind])
    anatomy.geometry = geometries.get("white") or geometries.get("sphere")
    if not paths.keys() >= set(PARTS):
        white = read_mesh(paths["white"])
        if "sphere" in paths:
            sphere = anatomy.surfaces["sphere"] = unit_sphere(read_mesh(paths["sphere"]), paths["sphere"])
            white = _on_mesh(white, sphere, paths["white"], paths["sphere"])
        anatomy.repair = repair_white(white, paths["white"])
        anatomy.surfaces["white"] = white if anatomy.repair.changes else anatomy.repair.closed
        anatomy.maps = {kind: validate_map(each, paths[kind], *anatomy.mesh) for kind, each in maps.items()}
        if anatomy.repair.changes:  # its new triangles are found on its sphere
            anatomy.hemisphere = anatomy.complete()
            anatomy.surfaces["white"] = Mesh(
                white.vertices[anatomy.repair.stand_ins], anatomy.hemisphere.sphere.faces
            )
        return anatomy
    mesh = read_mesh(paths["sphere"])
    hemisphere = anatomy.hemisphere = Hemisphere(
        files.hemi,
        mesh.vertices,
        mesh.faces,
        curv=maps["curv"],
        sulc=maps["sulc"],
        subject=files.subject,
        sources=paths,
    )
    anatomy.surfaces["sphere"], anatomy.maps = hemisphere.sphere, maps
    if "white" in paths:
        try:
            white = _on_mesh(read_mesh(paths["white"]), mesh, paths["white"], paths["sphere"])
            hemisphere.white = anatomy.surfaces["white"] = white
        except UNREADABLE as error:
            if files.white_was_given:
                raise
            anatomy.warnings.insert(0, f"{error} It was left out.")
        else:
            check_shape(white, paths["white"])
    return anatomy


def _on_mesh(surface: Mesh, other: Mesh, source: Path, name: Path) -> Mesh:
    """``surface`` with the ``other``'s triangles, which may differ from its own in order and winding."""
    validate_map(surface.vertices[:, 0], source, len(other.vertices), name)
    moved = Mesh(surface.vertices, other.faces)
    if not np.array_equal(surface.faces, other.faces) and (
        moved.vertex_areas().sum() > 1.1 * surface.vertex_areas().sum()
    ):
        raise ValueError(
            f"{source} and {name} have different triangles; check that they are one hemisphere's."
        )
    return moved
