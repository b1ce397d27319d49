"""One value for each vertex, in whatever FreeSurfer, HCP, fMRIPrep or nilearn wrote."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import freesurfer
from nibabel.gifti import GiftiDataArray, GiftiImage

from neurosphere.errors import suggest
from neurosphere.io.files import PathLike, listing
from neurosphere.io.meshes.cifti import is_cifti, read_cifti
from neurosphere.io.meshes.limits import MAP_MAGIC
from neurosphere.io.meshes.surfaces import is_gifti, is_vtk, parsing, read_vtk, starts_with, structure

IMAGE_ENDINGS = (".mgh", ".mgz", ".nii", ".nii.gz")
_GEOMETRY = [nib.nifti1.intent_codes.code[name] for name in ("pointset", "triangle", "node index")]


def read_vertex_map(path: PathLike, name: str = "", hemi: str | None = None) -> np.ndarray:
    """``name`` picks among a file's maps, and ``hemi`` among a CIFTI file's hemispheres."""
    path = Path(path)
    if is_vtk(path):
        return read_vtk(path).array(name).astype(np.float32)
    with parsing(path, "a map of one value for each vertex"):
        cifti = read_cifti(path) if is_cifti(path) else None
        arrays = [] if cifti else _arrays(path)
    if cifti:
        arrays = list(zip(cifti.names, cifti.of(hemi, path), strict=True))
    if not arrays:
        raise ValueError(f"{path} is a surface, not a map of one value for each vertex.")
    named = [values for key, values in arrays if name and name.lower() in key.lower()]
    if len(found := named or [values for _, values in arrays]) > 1:
        held = listing(key or "unnamed" for key, _ in arrays)
        raise suggest(ValueError(f"{path} holds {len(arrays)} maps ({held}), not one."), "array")
    if is_volume(found[0].shape):
        raise ValueError(f"{path} is a volume of shape {found[0].shape}, not a map on a surface.")
    return found[0].ravel(order="F").astype(np.float32)


def write_vertex_map(path: Path, values: np.ndarray, hemi: str | None = None) -> None:
    """Write GIFTI, NumPy's ``.npy``, FreeSurfer's ``.mgh``, or else its morphometry format."""
    values = values.astype(np.float32)
    if is_gifti(path):
        array = GiftiDataArray(values, "shape", encoding="B64BIN")  # measures hardly compress
        GiftiImage(darrays=[array], meta=structure(hemi)).to_filename(path)
    elif path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix in (".mgh", ".mgz"):
        nib.MGHImage(values[:, None, None], np.eye(4)).to_filename(path)
    else:
        freesurfer.write_morph_data(path, values, fnum=2 * len(values) - 4)


def write_map_stack(path: Path, stack: np.ndarray, names: Sequence[str], hemi: str) -> None:
    """Write (vertices, maps) as GIFTI, with an array for each map."""
    columns = zip(np.ascontiguousarray(stack.T, dtype=np.float32), names, strict=True)
    arrays = [GiftiDataArray(values, meta={"Name": name}) for values, name in columns]
    GiftiImage(darrays=arrays, meta=structure(hemi)).to_filename(path)


def is_volume(shape: tuple[int, ...]) -> bool:
    """FreeSurfer folds a long map into (n / 6, 1, 6) or the like, to fit NIfTI's limits."""
    return len(shape) > 2 and min(shape[:3]) > 1


def gifti_maps(image: GiftiImage) -> list[GiftiDataArray]:
    return [array for array in image.darrays if array.intent not in _GEOMETRY]


def _arrays(path: Path) -> list[tuple[str, np.ndarray]]:
    name = path.name.lower()
    if is_gifti(path):
        arrays = gifti_maps(GiftiImage.from_filename(path))
        return [(array.meta.get("Name", ""), each) for array in arrays for each in _columns(array.data)]
    if name.endswith(IMAGE_ENDINGS):
        values = np.asanyarray(nib.load(path).dataobj)  # type: ignore[attr-defined]
        frames = values.reshape(*values.shape[:3], -1)
        return [(str(number), frames[..., number]) for number in range(frames.shape[-1])]
    if name.endswith(".npy"):
        return [("", each) for each in _columns(np.load(path, mmap_mode="r"))]
    if not starts_with(path, MAP_MAGIC):
        raise ValueError
    return [("", freesurfer.read_morph_data(path))]


def _columns(values: np.ndarray) -> np.ndarray:
    """The vertices lie along the longer axis."""
    values = np.atleast_2d(values.squeeze())
    return values[None] if values.ndim > 2 else values if len(values) < len(values.T) else values.T
