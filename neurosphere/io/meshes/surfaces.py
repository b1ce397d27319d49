"""Triangle meshes, in FreeSurfer's, GIFTI's and VTK's files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np
from nibabel import freesurfer
from nibabel.filebasedimages import ImageFileError
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from neurosphere.io.files import PathLike, reading
from neurosphere.io.meshes import vtk_files
from neurosphere.io.meshes.footers import VolumeGeometry
from neurosphere.io.meshes.limits import MESH_MAGIC, MOST_VERTICES, check_claims

_DAMAGED = (ValueError, IndexError, KeyError, TypeError, AssertionError)


@dataclass(frozen=True, eq=False)
class Mesh:
    """``vertices`` (n, 3) and the ``faces`` (n_faces, 3) that index them."""

    vertices: np.ndarray
    faces: np.ndarray

    def vertex_areas(self) -> np.ndarray:
        """A third of each triangle that a vertex touches, as FreeSurfer's ``?h.area`` holds."""
        from neurosphere.io.meshes.areas import add_areas  # numba is slow to import

        arrays = np.array(self.vertices, dtype=float, order="C"), np.array(self.faces, np.int32, order="C")
        add_areas(*arrays, areas := np.zeros(len(self.vertices)))
        return areas

    def with_area(self, area: float) -> "Mesh":
        return Mesh(self.vertices * np.sqrt(area / self.vertex_areas().sum()), self.faces)


@contextmanager
def parsing(path: Path, kind: str, *, limited: bool = True) -> Iterator[None]:
    """Word the many ways in which nibabel fails on a damaged file."""
    with reading(path), warnings.catch_warnings(action="ignore"):
        if limited:
            check_claims(path)
        try:
            yield
        except (*_DAMAGED, ExpatError, HeaderDataError, ImageFileError, WrapStructError):
            raise ValueError(f"{path} is truncated, or is not {kind}.") from None


def is_gifti(path: Path) -> bool:
    return path.name.lower().endswith((".gii", ".gii.gz"))


def is_vtk(path: Path) -> bool:
    return path.suffix.lower() in vtk_files.SUFFIXES


def read_vtk(path: Path) -> vtk_files.PolyData:
    with reading(path):
        check_claims(path)
        return vtk_files.read_polydata(path)


def read_mesh(path: PathLike) -> Mesh:
    path = Path(path)
    if is_vtk(path):
        data = read_vtk(path)
        vertices, faces = data.vertices, data.faces
    elif is_gifti(path):
        with parsing(path, "a GIFTI surface"):
            image = GiftiImage.from_filename(path)
            vertices, faces = (
                image.get_arrays_from_intent(name)[0].data for name in ("pointset", "triangle")
            )
    else:
        with parsing(path, "a FreeSurfer surface"):
            if not starts_with(path, MESH_MAGIC):
                raise ValueError
            vertices, faces = freesurfer.read_geometry(path)
    return validate_mesh(vertices, faces, path)


def validate_mesh(vertices: np.ndarray, faces: np.ndarray, source: object) -> Mesh:
    if (
        vertices.shape[1:] != (3,)
        or faces.shape[1:] != (3,)
        or faces.dtype.kind not in "iu"
        or not len(faces)
    ):
        raise ValueError(
            f"{source} should have vertices (n, 3) and integer triangles (m, 3), but has {vertices.shape} "
            f"and {faces.dtype} {faces.shape}."
        )
    if len(vertices) > MOST_VERTICES:
        raise ValueError(f"{source} has {len(vertices):,} vertices, over the limit of {MOST_VERTICES:,}.")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"{source} is corrupt: its triangles name vertices that it does not have.")
    if not np.isfinite(vertices).all():
        raise ValueError(f"{source} has coordinates that are not finite (NaN or infinite).")
    return Mesh(vertices.astype(np.float32), faces.astype(np.int32))


def validate_map(values: np.ndarray, source: object, count: int, mesh: object) -> np.ndarray:
    if values.shape != (count,):
        size = f"{len(values):,} values" if values.ndim == 1 else f"shape {values.shape}"
        raise ValueError(
            f"{source} has {size}, but {mesh} has {count:,} vertices; check that it is whole and comes from "
            "the same hemisphere."
        )
    if bad := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(f"{source} has {bad:,} value(s) that are not finite (NaN or infinite).")
    return values


def structure(hemi: str | None) -> GiftiMetaData:
    """The file metadata by which Workbench places a map."""
    names = {"lh": "CortexLeft", "rh": "CortexRight"}
    return GiftiMetaData({"AnatomicalStructurePrimary": names[hemi]} if hemi else {})


def write_mesh(
    path: Path, mesh: Mesh, hemi: str | None, geometry: VolumeGeometry | None = None, kind: str = "Spherical"
) -> None:
    """Write GIFTI, whose word for the surface is ``kind``; or else FreeSurfer's format."""
    if not is_gifti(path):
        freesurfer.write_geometry(path, mesh.vertices, mesh.faces, "created by neurosphere")
        with path.open("ab") as file:
            file.write(geometry.footer() if geometry else b"")
        return
    meta = {**structure(hemi), "GeometricType": kind, **(geometry.meta if geometry else {})}
    # Compression would take longer than all other writing, and save a third.
    points = GiftiDataArray(mesh.vertices.astype(np.float32), "pointset", encoding="B64BIN", meta=meta)
    faces = GiftiDataArray(mesh.faces.astype(np.int32), "triangle", encoding="B64BIN")
    GiftiImage(darrays=[points, faces]).to_filename(path)


def starts_with(path: Path, magic: bytes) -> bool:
    """nibabel takes any other start for an old format, and returns nonsense."""
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
