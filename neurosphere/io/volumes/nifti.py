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


def open_nifti(path: Path) -> StoredImage:
    """Read a NIfTI-1 or NIfTI-2 header."""
    header = _read_header(path)
    try:
        with np.errstate(all="ignore"):
            shape = tuple(int(length) for length in header.get_data_shape())
            dtype, offset = header.get_data_dtype(), header.get_data_offset()
            slope, intercept = header.get_slope_inter()
            affine, warnings = _choose_affine(header, path)
        if not 1 <= header["dim"][0] <= 7 or not dtype.itemsize or not 0 <= offset < 2**31:
            raise HeaderDataError
    except (HeaderDataError, KeyError, OverflowError, ValueError):
        raise ValueError(f"{path} has a corrupt NIfTI header; convert it again.") from None
    shape += (1,) * (3 - len(shape))
    return StoredImage(
        path=path,
        shape=shape,
        affine=affine,
        parts=((path, max(offset, header.single_vox_offset)),),
        dtype=dtype,
        ranks=tuple(range(len(shape))),
        slope=slope or 1.0,
        intercept=intercept or 0.0,
        warnings=warnings,
    )


def _read_header(path: Path) -> Nifti1Header:
    with reading(path), open_bytes(path) as stream:
        block = stream.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        if len(block) >= kind.sizeof_hdr:
            header = kind(block[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic:
                return header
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
