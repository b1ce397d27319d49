"""A Gaussian process over a shell's directions, which predicts each volume from the others.

FSL's eddy does so too (Andersson et al., NeuroImage 141, 2016). The kernel here is a sum of Legendre
polynomials, and the mean is free.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.legendre import legval

from neurosphere.io.diffusion.gradients import Gradients, Shell

CHUNK = 16_384  # rows at a time, so that no temporary is as large as the scan
_FREE = 1e3  # the variance of the mean
_LEAST_NOISE = 0.03  # of the shell's mean signal: all that the kernel leaves out
_SAMPLE = 4000


def kernel(directions: np.ndarray, sizes: Sequence[float]) -> np.ndarray:
    """The covariance (N, N) of a function with a free mean, and these RMS sizes at degrees 2, 4, ..."""
    variances = np.zeros(2 * len(sizes) + 1)
    variances[0], variances[2::2] = _FREE, np.square(sizes) * directions.any()
    return legval(directions @ directions.T, variances)


def precision_among(covariance: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The inverse of the ``kept`` part of ``covariance``, with zeros for the rest."""
    precision = np.zeros_like(covariance)
    precision[np.ix_(kept, kept)] = np.linalg.inv(covariance[np.ix_(kept, kept)])
    return precision


def residual_matrix(covariance: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map (N, N) from values to their residuals, and each residual's variance (N,).

    Each value is predicted from the ``kept`` ones other than itself.
    """
    precision = precision_among(covariance, kept)
    matrix = np.eye(len(kept)) - covariance @ precision
    matrix[kept] = precision[kept] / np.diag(precision)[kept, None]
    return matrix, ((matrix @ covariance) * matrix).sum(axis=1)


def reject(
    covariance: np.ndarray, kept: np.ndarray, badness: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Give ``kept`` less its outliers, at most half. ``badness`` of a `residual_matrix` exceeds 1 for those.

    An outlier spoils its neighbours' predictions, so they go one at a time, and each is then heard again.
    """
    candidates, kept = kept, kept.copy()
    for _ in range(int(kept.sum()) // 2):
        scores = np.where(kept, badness(*residual_matrix(covariance, kept)), 0)
        if scores.max() <= 1:
            break
        kept[scores.argmax()] = False
    if (kept != candidates).sum() > 1:
        kept |= candidates & (badness(*residual_matrix(covariance, kept)) <= 1)
    return kept


class ShellProcess:
    """The process of one voxel's signal in one shell, with typical anisotropy and the scan's own noise.

    ``level`` is the shell's typical signal, in whose units ``covariance`` is. ``noise`` is in the scan's.
    """

    def __init__(self, shell: Shell, gradients: Gradients, sample: np.ndarray, noise: float | None) -> None:
        self.volumes, values = shell.volumes, sample[:, shell.volumes].astype(float)
        self.level = max(float(np.median(np.abs(values))), float(np.abs(values).mean()) * 1e-3, 1e-30)
        weighting = min(shell.bval, 4000) / 1000
        sizes = 0.2 * weighting**0.55, 0.04 * weighting**1.2, 0.008 * weighting**1.7
        self._kernel = kernel(gradients.directions[shell.volumes], sizes)
        self.noise = 0.1 * self.level if noise is None else noise
        if noise is None and len(self.volumes) > 1:
            for _ in range(2):
                matrix, _ = residual_matrix(self.covariance, np.ones(len(self.volumes), dtype=bool))
                residuals = values @ matrix.T / np.linalg.norm(matrix, axis=1)
                self.noise = 1.4826 * float(np.median(np.abs(residuals)))

    @property
    def covariance(self) -> np.ndarray:
        return self._kernel + ((self.noise / self.level) ** 2 + _LEAST_NOISE**2) * np.eye(len(self.volumes))

    def impute(self, signals: np.ndarray, missing: np.ndarray) -> None:
        """Replace, in place, the ``missing`` (voxels, volumes) of ``signals`` by their predictions."""
        missing = missing[:, self.volumes]
        rows = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
        if not rows.size:
            return
        packed = np.ascontiguousarray(np.packbits(missing[rows], axis=1))
        _, patterns, counts = np.unique(
            packed.view(f"V{packed.shape[1]}"), return_inverse=True, return_counts=True
        )
        covariance = self.covariance
        for group in np.split(rows[np.argsort(patterns.ravel())], np.cumsum(counts)[:-1]):
            gone = missing[group[0]]
            weights = np.linalg.solve(covariance[np.ix_(~gone, ~gone)], covariance[np.ix_(~gone, gone)])
            for part in np.array_split(group, -(-len(group) // CHUNK)):
                known = signals[np.ix_(part, self.volumes[~gone])]
                signals[np.ix_(part, self.volumes[gone])] = (known @ weights).clip(0)


def shell_processes(signals: np.ndarray, gradients: Gradients, rows: np.ndarray) -> list[ShellProcess]:
    """One for each shell, b=0 first, from a sample of ``rows``."""
    sample = signals[rows[:: -(-len(rows) // _SAMPLE)]]
    b0, *shells = gradients.shells
    weighted = [ShellProcess(shell, gradients, sample, None) for shell in shells]
    noise = max(weighted, key=lambda process: len(process.volumes)).noise
    return [ShellProcess(b0, gradients, sample, noise), *weighted]
