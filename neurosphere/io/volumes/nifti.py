"""NIfTI headers and writing."""

from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from neurosphere.io.files import reading
from neurosphere.io.volumes.storage import StoredImage, open_bytes, write_values

_NIFTI1_MAX_LENGTH = 32767
_UNITS = {1: ("metres", 1e3), 3: ("microns", 1e-3)}
_PLAUSIBLE_MM = (0.01, 100.0)  # of a voxel's shortest edge


def open_nifti(path: Path) -> StoredImage:
    """Read a NIfTI-1 or NIfTI-2 header."""
    header = _read_header(path)
    try:
        with np.errstate(all="ignore"):
            shape = tuple(int(length) for length in header.get_data_shape())
            dtype, offset = header.get_data_dtype(), header.get_data_offset()
            slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
            affine, warnings = _choose_affine(header, path)
        if not 1 <= header["dim"][0] <= 7 or not dtype.itemsize or offset < 0:
            raise HeaderDataError
    except (HeaderDataError, KeyError, OverflowError, ValueError):
        raise ValueError(f"{path} has a corrupt NIfTI header; convert it again.") from None
    if not (slope and np.isfinite(slope)):
        slope, intercept = 1.0, 0.0
    affine, unit_warnings = _in_millimetres(affine, header, path)
    shape += (1,) * (3 - len(shape))
    return StoredImage(
        path=path,
        shape=shape,
        affine=affine,
        parts=((path, max(offset, header.single_vox_offset)),),
        dtype=dtype,
        ranks=tuple(range(len(shape))),
        slope=slope,
        intercept=intercept if np.isfinite(intercept) else 0.0,
        warnings=warnings + unit_warnings,
    )


def _read_header(path: Path) -> Nifti1Header:
    with reading(path), open_bytes(path) as stream:
        block = stream.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        if len(block) >= kind.sizeof_hdr:
            header = kind(block[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic:
                return header
    if block.startswith(b"\x1f\x8b"):
        raise ValueError(f"{path} is gzip data within; unpack it once, or end its name in .gz.")
    raise ValueError(
        f"{path} is not a NIfTI image, or is truncated within its header; copy or convert it again."
    )


def _choose_affine(header: Nifti1Header, path: Path) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Prefer the sform to the qform, as MRtrix3 and nibabel do."""
    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1  # some converters leave the handedness at 0
    pixdim[1:4] = np.where(pixdim[1:4] == 0, 1, np.abs(pixdim[1:4]))
    if header["sform_code"] > 0:
        agree = header["qform_code"] <= 0 or _forms_agree(header)
        note = f"The qform and sform of {path.name} disagree; the sform was used."
        return header.get_sform(), () if agree else (note,)
    if header["qform_code"] > 0:
        return header.get_qform(), ()
    note = f"{path.name} has no qform or sform; it was read as LAS, so left and right may be exchanged."
    return header.get_base_affine(), (note,)


def _in_millimetres(
    affine: NDArray[np.float64], header: Nifti1Header, path: Path
) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Some programs write millimetres under another unit's code, which shows in an absurd voxel size."""
    unit, factor = _UNITS.get(int(header["xyzt_units"]) & 7, ("mm", 1.0))
    if factor == 1:
        return affine, ()
    edge, (low, high) = np.linalg.norm(affine[:3, :3], axis=0).min(), _PLAUSIBLE_MM
    if low <= edge <= high and not low <= edge * factor <= high:
        return affine, (f"{path.name} claims voxels of {edge:.3g} {unit}; they were read as {edge:.3g} mm.",)
    converted = np.vstack([factor * affine[:3], affine[3]])
    return converted, (f"{path.name} is in {unit}; it was converted to mm, as the outputs are.",)


def _forms_agree(header: Nifti1Header) -> bool:
    try:
        difference = np.abs(header.get_qform() - header.get_sform())
    except ValueError:  # the quaternion is no rotation
        return False
    voxel = header["pixdim"][1:4].max()
    return bool(difference[:3, :3].max() < 0.01 * voxel and difference[:3, 3].max() < 0.1 * voxel)


def write_nifti(path: Path, array: NDArray[np.generic], affine: NDArray[np.float64]) -> None:
    """Write ``array`` in its own type, through gzip if the name ends in ``.gz``."""
    header = (Nifti1Header if max(array.shape) <= _NIFTI1_MAX_LENGTH else Nifti2Header)()
    header.set_data_shape(array.shape)
    header.set_data_dtype(array.dtype)
    header.set_data_offset(header.single_vox_offset)
    header.set_sform(affine, code="scanner")
    header.set_qform(affine, code="scanner")
    header.set_xyzt_units("mm")
    write_values(path, header.binaryblock.ljust(header.single_vox_offset, b"\0"), array)
