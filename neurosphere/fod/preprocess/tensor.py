"""The diffusion tensor: for choosing response voxels, and for the maps of FA and MD."""

from dataclasses import dataclass

import numpy as np

from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS
from neurosphere.parallel import ALL_CORES, Workers

_ROW, _COLUMN = np.triu_indices(3)
_CHUNK = 4000
_GAUSSIAN_LIMIT = 1500  # s/mm²; beyond it the signal falls more slowly than a tensor's


@dataclass(frozen=True, eq=False)
class TensorMaps:
    """Each voxel's ``fa``, ``md`` in mm²/s, mean ``b0``, and principal axis (voxels, 3)."""

    fa: np.ndarray
    md: np.ndarray
    b0: np.ndarray
    axes: np.ndarray


def tensor_maps(signals: np.ndarray, gradients: Gradients, workers: Workers = ALL_CORES) -> TensorMaps:
    """Fit ``signals`` (voxels, volumes) up to b=1500, or up to the lowest shell that completes a tensor."""
    b0, *shells = gradients.shells
    volumes, count = b0.volumes, 0
    for shell in shells:
        if shell.bval <= _GAUSSIAN_LIMIT or count < MIN_DIRECTIONS:
            volumes, count = np.append(volumes, shell.volumes), count + gradients.count_directions(shell)
    fa, md, mean_b0 = np.zeros((3, len(signals)), np.float32)
    maps, chosen = (
        TensorMaps(fa, md, mean_b0, np.zeros((len(signals), 3), np.float32)),
        gradients.select(volumes),
    )

    def fit(part: slice) -> None:
        mean_b0[part] = signals[part, b0.volumes].mean(axis=1)
        rows = part.start + np.flatnonzero(mean_b0[part] > 0)
        values, vectors = _eigensystems(signals[np.ix_(rows, volumes)], chosen)
        values = values.clip(0)
        fa[rows], md[rows], maps.axes[rows] = (
            _anisotropy(values),
            1e-3 * values.mean(axis=1),
            vectors[:, :, 2],
        )

    workers.run("Fitting tensors", fit, len(signals), chunk=_CHUNK)
    return maps


def fit_tensors(
    signals: np.ndarray, gradients: Gradients, workers: Workers = ALL_CORES
) -> tuple[np.ndarray, np.ndarray]:
    """Give each voxel's fractional anisotropy (voxels,) and principal axis (voxels, 3), from all volumes."""
    fa, axes = np.empty(len(signals)), np.empty((len(signals), 3))

    def fit(rows: slice) -> None:
        values, vectors = _eigensystems(signals[rows], gradients)
        fa[rows], axes[rows] = _anisotropy(values), vectors[:, :, 2]

    workers.run("Fitting tensors", fit, len(signals), chunk=_CHUNK)
    return fa, axes


def _anisotropy(values: np.ndarray) -> np.ndarray:
    spread = np.linalg.norm(values - values.mean(axis=1, keepdims=True), axis=1)
    return np.sqrt(1.5) * spread / np.maximum(np.linalg.norm(values, axis=1), 1e-12)


def _eigensystems(signals: np.ndarray, gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
    """The tensors' rising eigenvalues in µm²/ms, and their eigenvectors.

    The fit is to the log signal, weighted by the squared signal that the fit before it predicted. dipy's
    equivalent takes a pseudo-inverse for each voxel, and longer than the rest of response estimation.
    """
    outer = gradients.directions[:, _ROW] * gradients.directions[:, _COLUMN] * np.where(_ROW == _COLUMN, 1, 2)
    design = np.hstack([-1e-3 * gradients.bvals[:, None] * outer, np.ones((len(outer), 1))])
    pairs = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    relative = np.maximum(signals / signals.max(axis=1, keepdims=True), 1e-3)
    logs, weights = np.log(relative), relative**2
    for _ in range(2):
        normal = (weights @ pairs).reshape(-1, 7, 7) + 1e-10 * np.eye(7)
        fit = np.linalg.solve(normal, ((weights * logs) @ design)[..., None])[..., 0]
        weights = np.exp(2 * np.clip(fit @ design.T, -7, 1))
    tensors = np.empty((len(signals), 3, 3))
    tensors[:, _COLUMN, _ROW] = fit[:, :6]
    return np.linalg.eigh(tensors, UPLO="L")
