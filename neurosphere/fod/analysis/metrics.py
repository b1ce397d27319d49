"""How near FODs are to a reference."""

import numpy as np

from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.csd.responses import N_COEFFS

WM_FRACTION = 0.7
MATCH_DEGREES = 30.0
MEASURES = {
    "acc": "ACC",
    "peak_error_deg": "Peak error (°)",
    "extra_peaks": "Extra peaks",
    "missed_peaks": "Missed peaks",
    "afd_error": "Fibre density error",
}


def angular_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The ACC of each voxel, over degrees 2 to 8; 0 where either FOD has no shape."""
    first, second = first[..., 1:N_COEFFS].astype(float), second[..., 1:N_COEFFS].astype(float)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(axis=-1) / np.maximum(norms, 1e-100)


def compare(fods: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """The `MEASURES` of ``fods`` against ``reference``, as docs/accuracy.md defines them."""
    fods, reference = fods[:, :N_COEFFS], reference[:, :N_COEFFS]
    (axes, sizes), (true_axes, true_sizes) = find_peaks(fods), find_peaks(reference)
    angles = np.degrees(np.arccos(np.abs(true_axes @ axes.transpose(0, 2, 1)).clip(max=1)))
    weights = true_sizes / np.maximum(true_sizes[:, :1], 1e-100)
    density, true_density = fods[:, 0].astype(float), reference[:, 0].astype(float)
    density *= density @ true_density / max(density @ density, 1e-100)
    return {
        "acc": float(angular_correlation(fods, reference).mean()),
        "peak_error_deg": float((angles.min(axis=2) * weights).sum() / max(weights.sum(), 1e-100)),
        "extra_peaks": float(((angles.min(axis=1) > MATCH_DEGREES) & (sizes > 0)).sum(axis=1).mean()),
        "missed_peaks": float(((angles.min(axis=2) > MATCH_DEGREES) & (true_sizes > 0)).sum(axis=1).mean()),
        "afd_error": float(np.abs(density - true_density).mean() / true_density.mean()),
    }


def white_matter(tissues: np.ndarray) -> np.ndarray:
    """Which rows of a three-tissue fit (voxels, 47) are mostly white matter."""
    return tissues[:, 0] > WM_FRACTION * tissues[:, [0, -2, -1]].sum(axis=1)
