"""One hemisphere's sphere and folding, checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosphere.cortex.surfaces.repair import Repair, repair_surface
from neurosphere.io.meshes.footers import VolumeGeometry
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh, validate_map, validate_mesh
from neurosphere.sphere.meshes import vertex_areas

__all__ = ["Hemisphere"]

HEMIS = {"lh": "left", "rh": "right"}
PARTS = ("sphere", "curv", "sulc")
FEWEST_VERTICES = 500
_RADIUS_TOLERANCE = 0.02


class Hemisphere:
    """A spherical mesh of any radius, centre, orientation and winding, with the folding at its vertices.

    Parameters
    ----------
    hemi : {"lh", "rh"}
        Which hemisphere it is.
    vertices : array_like, shape (n, 3)
        The sphere's coordinates, in any unit.
    faces : array_like of int, shape (n_faces, 3)
        Its triangles.
    curv, sulc : array_like, shape (n,)
        Mean curvature and sulcal depth, in any unit and with either sign.
    white : array_like, shape (n, 3), optional
        The white surface's coordinates in mm, in any pose. They improve the registration and the labels.
    subject : str
        Training keeps the hemispheres of one subject in one part of a split.
    sources : mapping, optional
        What to call ``"sphere"``, ``"curv"`` and ``"sulc"`` in messages, such as their files.

    Attributes
    ----------
    sphere : Mesh
        Of unit radius about the origin.
    labels : Labels or None
        The known parcellation, if `read_hemisphere` was asked for one.
    white : Mesh or None
        The white surface, on the sphere's triangles.
    lesion : ndarray of bool, shape (n,), or None
        Set it to leave vertices out of the registration.
    made : tuple of str
        Which of ``"sphere"``, ``"curv"`` and ``"sulc"`` were made from the white surface.
    repairs : tuple of str
        What was done to the white surface's mesh, if anything. Its vertices keep their number and order.
    inflated : ndarray, shape (n, 3), or None
        The inflated surface, if the sphere or sulc was made.
    warnings : tuple of str
        Of its files.
    """

    white: Mesh | None = None
    lesion: np.ndarray | None = None
    inflated: np.ndarray | None = None
    made: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        hemi: str,
        vertices: ArrayLike,
        faces: ArrayLike,
        *,
        curv: ArrayLike,
        sulc: ArrayLike,
        white: ArrayLike | None = None,
        subject: str = "",
        sources: Mapping[str, object] | None = None,
    ) -> None:
        if hemi not in HEMIS:
            raise ValueError(f"expected hemi as 'lh' or 'rh', got {hemi!r}")
        self.hemi, self.subject = hemi, subject
        self.sources = {name: str((sources or {}).get(name, name)) for name in PARTS}
        mesh = validate_mesh(np.asarray(vertices), np.asarray(faces), self.sources["sphere"])
        self.sphere = unit_sphere(mesh, self.sources["sphere"])
        self.curv, self.sulc = self._folding(curv, "curv"), self._folding(sulc, "sulc")
        self.labels: Labels | None = None
        self.geometry: VolumeGeometry | None = None
        if white is not None:
            validate_values(self, np.asarray(white)[..., 0], "white")
            self.white = validate_mesh(np.asarray(white), mesh.faces, "white")

    @classmethod
    def from_white(
        cls, hemi: str, vertices: ArrayLike, faces: ArrayLike, *, subject: str = ""
    ) -> "Hemisphere":
        """Make curv, sulc and a sphere from a white surface, with FreeSurfer's signs and scales.

        Parameters
        ----------
        hemi : {"lh", "rh"}
            Which hemisphere it is.
        vertices : array_like, shape (n, 3)
            In mm, in any pose that is not mirrored.
        faces : array_like of int, shape (n_faces, 3)
            In any winding. Strays, duplicates, holes, non-manifold edges and handles are repaired.
        subject : str
            As for `Hemisphere`.

        Returns
        -------
        Hemisphere

        References
        ----------
        Fischl, Sereno and Dale (1999). Cortical surface-based analysis II: inflation, flattening, and a
        surface-based coordinate system. NeuroImage 9, 195-207.
        """
        white = repair_white(validate_mesh(np.asarray(vertices), np.asarray(faces), "white"), "white")
        return complete_hemisphere(hemi, white, {}, subject, {})

    def __len__(self) -> int:
        return len(self.sphere.vertices)

    def __repr__(self) -> str:
        return f"<Hemisphere {self.hemi} of {self.subject or 'a subject'}, {len(self):,} vertices>"

    def _folding(self, values: ArrayLike, name: str) -> np.ndarray:
        values = validate_values(self, np.asarray(values, dtype=np.float32), self.sources[name])
        if np.ptp(np.quantile(values, [0.16, 0.84])) == 0:
            raise ValueError(f"{self.sources[name]} has one value nearly everywhere, so it is no {name} map.")
        return values


def repair_white(mesh: Mesh, source: object) -> Repair:
    """Refuse a surface that is no hemisphere's, and repair any other."""
    _check_size(mesh, source)
    _check_size((repair := repair_surface(mesh, source)).closed, source)
    radii = np.linalg.norm(_centre(repair.closed), axis=1)
    if not radii.std() > _RADIUS_TOLERANCE * radii.mean():
        raise ValueError(f"{source} is a sphere, which has no folding; give the white surface.")
    return repair


def complete_hemisphere(
    hemi: str, white: Repair, known: Mapping[str, Any], subject: str, sources: Mapping[str, object]
) -> Hemisphere:
    """Make from ``white`` whichever of the sphere, curv and sulc are not ``known``."""
    from neurosphere.cortex.surfaces.mapping import map_white

    made = tuple(name for name in PARTS if name not in known)
    parts = (mapped := map_white(white, made)).maps | dict(known)
    sources = {name: f"the {name} made from {sources.get('white', 'white')}" for name in made} | dict(sources)
    hemisphere = Hemisphere(
        hemi,
        parts["sphere"],
        mapped.faces,
        curv=parts["curv"],
        sulc=parts["sulc"],
        subject=subject,
        sources=sources,
    )
    hemisphere.white = Mesh(white.given.vertices[white.stand_ins], mapped.faces)
    hemisphere.made, hemisphere.repairs, hemisphere.inflated = made, mapped.repairs, parts.get("inflated")
    return hemisphere


def known_labels(hemisphere: Hemisphere) -> Labels:
    if hemisphere.labels is None:
        raise ValueError(f"expected known labels for {hemisphere!r}, got none")
    return hemisphere.labels


def validate_values(hemisphere: Hemisphere, values: np.ndarray, source: object) -> np.ndarray:
    """Refuse ``values`` unless each vertex has one that is finite."""
    return validate_map(values, source, len(hemisphere), hemisphere.sources["sphere"])


def unit_sphere(mesh: Mesh, source: object) -> Mesh:
    """Centre and scale a spherical mesh, and refuse any other."""
    _check_size(mesh, source)
    points = _centre(mesh)
    radii = np.linalg.norm(points, axis=1)
    if not radii.std() < _RADIUS_TOLERANCE * radii.mean():
        raise ValueError(
            f"{source} is not a sphere: its radius varies by {radii.std() / (radii.mean() or 1):.0%}; "
            "give the spherical surface, such as ?h.sphere."
        )
    points /= radii[:, None]
    cover = vertex_areas(points, mesh.faces).sum() / (4 * np.pi)
    if (
        len(mesh.faces) != 2 * np.count_nonzero(np.bincount(mesh.faces.ravel())) - 4
        or not 0.999 < cover < 1.2
    ):
        raise ValueError(
            f"{source} is not a closed sphere: its triangles leave holes or overlap, "
            f"and cover {cover:.1%} of it."
        )
    return Mesh(points.astype(np.float32), mesh.faces)


def _check_size(mesh: Mesh, source: object) -> None:
    if len(mesh.vertices) < FEWEST_VERTICES:
        raise ValueError(
            f"{source} has {len(mesh.vertices)} vertices; at least {FEWEST_VERTICES} are needed."
        )


def _centre(mesh: Mesh) -> np.ndarray:
    """About the sphere that fits best. Vertices crowd where the cortex is folded, so not their mean."""
    points = mesh.vertices - mesh.vertices.mean(axis=0, dtype=float)
    points /= np.abs(points).max() or 1
    design, squares = (
        np.column_stack([2 * points, np.ones(len(points))]),
        np.einsum("ij,ij->i", points, points),
    )
    return points - np.linalg.lstsq(design.T @ design, squares @ design)[0][:3]
