"""FOD images that other programs wrote."""

from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing, binary_fill_holes

from neurosphere.fod.responses import N_COEFFS
from neurosphere.fod.voxels import Voxels
from neurosphere.io.images import read_image, read_mask


def checked_fod(image: np.ndarray, path: Path) -> np.ndarray:
    """Refuse an image of the wrong size, and take what is not finite as nothing."""
    if image.shape[3:] != (N_COEFFS,):
        volumes = image.shape[3] if image.ndim > 3 else 1
        raise ValueError(f"{path} has {volumes} volume(s), but a FOD of lmax 8 has {N_COEFFS}.")
    return np.nan_to_num(image, copy=False, posinf=0, neginf=0)


def read_lar_fod(path: Path, mask_path: Path | None) -> tuple[Voxels, np.ndarray]:
    """Read an SS3T-CSD FOD image as voxels, and give its affine too."""
    image, affine = read_image(path)
    image = checked_fod(image, path)
    mask = (
        _around_fibres(image[..., 0] > 0) if mask_path is None else read_mask(mask_path, image.shape, affine)
    )
    lar = image[mask]
    if not (lar[:, 0] > 0).any():
        raise ValueError(
            f"{path} has no fibres{f' inside {mask_path}' if mask_path else ''}; check it in a viewer."
        )
    if (lar[:, 1:] < 0).sum() < 0.1 * (lar[:, 1:] > 0).sum():
        raise ValueError(f"{path} has hardly a negative value, so it is no FOD; for a scan, drop --from-fod.")
    return Voxels.in_mask(mask, affine[:3, :3], lar), affine


def _around_fibres(fibrous: np.ndarray) -> np.ndarray:
    """SS3T-CSD leaves scattered voxels of the brain at exactly zero."""
    return binary_fill_holes(binary_closing(np.pad(fibrous, 1, mode="edge"))[1:-1, 1:-1, 1:-1] | fibrous)
