"""Evidence that a scan was denoised, which its residuals alone would take for a high SNR."""

import numpy as np

from neurosphere.fod.voxels import Voxels

QUANTILES = (0.3, 0.5, 0.7, 0.9)  # of the components; those before hold mostly anatomy
_PATCHES, _FEWEST_COMPONENTS = 400, 7


def noise_spectrum(voxels: Voxels, rows: np.ndarray, sigma: float) -> np.ndarray:
    """How the weak principal components around ``rows`` fall off, against white noise of about ``sigma``.

    They fall little faster in a scan as measured. Denoising removes them, and interpolation weakens them.
    """
    assert voxels.measurements is not None
    signals = voxels.measurements.signals
    # Chosen by their signal, the patches are the same in any storage order.
    rows = rows[np.argsort(signals[rows].sum(axis=1))[:: len(rows) // _PATCHES + 1]]
    patches = np.sort(voxels.around(rows), axis=1)
    counts = (patches >= 0).sum(axis=1)
    size = counts.max(initial=0)
    if min(size, signals.shape[1]) < _FEWEST_COMPONENTS:
        return np.zeros(len(QUANTILES), np.float32)
    found = signals[patches[counts == size, -size:]].astype(float) / sigma
    white = np.random.default_rng(0).standard_normal((50, *found.shape[1:]))
    ours, expected = (np.median(np.linalg.svd(each, compute_uv=False), axis=0) for each in (found, white))
    ratios = np.interp(QUANTILES, np.linspace(0, 1, len(ours)), ours / expected)
    logs = 2 * np.log(ratios.clip(0.1, 3)).astype(np.float32)
    return logs - logs.mean()  # from few spare directions, sigma is too uncertain for the level to count
