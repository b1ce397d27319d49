"""The diffusion tensor, as far as choosing response voxels needs it."""

import numpy as np

from neurosphere.io.diffusion.gradients import Gradients

_ROW, _COLUMN = np.triu_indices(3)
_CHUNK = 20_000


def fit_tensors(signals: np.ndarray, gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
    """Give each voxel's fractional anisotropy (voxels,) and principal axis (voxels, 3).

    The fit is to the log signal, weighted by the squared signal that the fit before it predicted. dipy's
    equivalent takes a pseudo-inverse for each voxel, and longer than the rest of response estimation.
    """
    outer = gradients.directions[:, _ROW] * gradients.directions[:, _COLUMN] * np.where(_ROW == _COLUMN, 1, 2)
    design = np.hstack([-1e-3 * gradients.bvals[:, None] * outer, np.ones((len(outer), 1))])
    pairs = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    tensors = np.empty((len(signals), 3, 3))
    for start in range(0, len(signals), _CHUNK):
        chunk = signals[start : start + _CHUNK]
        relative = np.maximum(chunk / chunk.max(axis=1, keepdims=True), 1e-3)
        logs, weights = np.log(relative), relative**2
        for _ in range(2):
            normal = (weights @ pairs).reshape(-1, 7, 7) + 1e-10 * np.eye(7)
            fit = np.linalg.solve(normal, ((weights * logs) @ design)[..., None])[..., 0]
            weights = np.exp(2 * np.clip(fit @ design.T, -7, 1))
        tensors[start : start + _CHUNK, _COLUMN, _ROW] = fit[:, :6]
    values, vectors = np.linalg.eigh(tensors, UPLO="L")
    spread = np.linalg.norm(values - values.mean(axis=1, keepdims=True), axis=1)
    return np.sqrt(1.5) * spread / np.maximum(np.linalg.norm(values, axis=1), 1e-12), vectors[:, :, 2]
