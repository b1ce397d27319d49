"""How near FODs are to a reference."""

import numpy as np
from numpy.typing import ArrayLike

from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.csd.responses import EVEN_COUNTS
from neurosphere.fod.csd.tissues import Tissues

WM_FRACTION = 0.7
MATCH_DEGREES = 30.0
MEASURES = {
    "acc": "ACC",
    "peak_error_deg": "Peak error (°)",
    "extra_peaks": "Extra peaks",
    "missed_peaks": "Missed peaks",
    "afd_error": "Fibre density error",
}


def acc(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The angular correlation coefficient (ACC) of two sets of FODs, over degrees 2 and up.

    Parameters
    ----------
    first, second : array, shape (..., n_coeffs)
        Even harmonics in one orthonormal basis and one frame. The leading axes broadcast.

    Returns
    -------
    ndarray, shape (...)
        From -1 to 1, whatever the FODs' sizes; 0 where either is isotropic or empty.

    References
    ----------
    Zeng et al., Medical Image Analysis 2022, who score FOD-Net by it.

    Examples
    --------
    >>> acc([9, 1, 0, 0, 0, 0], [[1, 2, 0, 0, 0, 0], [1, 0, 3, 0, 0, 0]])
    array([1., 0.])
    """
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if first.shape[-1:] != second.shape[-1:] or not first.ndim or first.shape[-1] not in EVEN_COUNTS:
        raise ValueError(
            "expected two arrays that end in the same number of even harmonics (6, 15, 28, 45 and so on), "
            f"got shapes {first.shape} and {second.shape}"
        )
    first, second = first[..., 1:], second[..., 1:]
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(axis=-1) / np.maximum(norms, 1e-100)


def compare(fods: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """The `MEASURES` of ``fods`` against ``reference``, as docs/accuracy.md defines them."""
    (axes, sizes), (true_axes, true_sizes) = find_peaks(fods), find_peaks(reference)
    angles = np.degrees(np.arccos(np.abs(true_axes @ axes.transpose(0, 2, 1)).clip(max=1)))
    weights = true_sizes / np.maximum(true_sizes[:, :1], 1e-100)
    density, true_density = fods[:, 0].astype(float), reference[:, 0].astype(float)
    density *= density @ true_density / max(density @ density, 1e-100)
    return {
        "acc": float(acc(fods, reference).mean()),
        "peak_error_deg": float((angles.min(axis=2) * weights).sum() / max(weights.sum(), 1e-100)),
        "extra_peaks": float(((angles.min(axis=1) > MATCH_DEGREES) & (sizes > 0)).sum(axis=1).mean()),
        "missed_peaks": float(((angles.min(axis=2) > MATCH_DEGREES) & (true_sizes > 0)).sum(axis=1).mean()),
        "afd_error": float(np.abs(density - true_density).mean() / true_density.mean()),
    }


def white_matter(tissues: Tissues) -> np.ndarray:
    """Which voxels are mostly white matter."""
    return tissues.density > WM_FRACTION * tissues.total
