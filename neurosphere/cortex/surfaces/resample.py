"""A cortical map resampled to other points, by interpolation or through a Herglotz-NET."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.nn import HerglotzNet, SphericalRegressor
from neurosphere.sphere import MeshResampler

_HELD_OUT = 0.05
_NETWORK = partial(HerglotzNet, n_atoms=100, omega0=20.0)


@dataclass(frozen=True)
class Fitting:
    steps: int
    seed: int
    device: str


def resample_values(
    values: np.ndarray, source: Mesh, target: np.ndarray, fitting: Fitting, *, herglotz: bool
) -> tuple[np.ndarray, dict[str, float]]:
    """Give the values at ``target`` (n, 3), and each method's RMS error on vertices that it was not shown."""
    held, kept = _hold_out(len(values), fitting.seed)
    points = source.vertices
    network = SphericalRegressor(
        _NETWORK,
        n_steps=fitting.steps,
        batch_size=1024,
        learning_rate=2e-3,
        device=fitting.device,
        random_state=fitting.seed,
    ).fit(points[kept], values[kept])
    guesses = {
        "interpolate": MeshResampler(points[kept], points[held]).values(values[kept]),
        "herglotz": network.predict(points[held]),
    }
    errors = {
        method: float(np.sqrt(np.mean(np.square(guess - values[held])))) for method, guess in guesses.items()
    }
    if herglotz:
        return network.predict(target), errors
    return MeshResampler(points, target, faces=source.faces).values(values), errors


def resample_labels(labels: Labels, source: Mesh, target: np.ndarray, seed: int) -> tuple[Labels, float]:
    """Give the labels at ``target`` by vote, and the fraction of held-out vertices that a vote gets wrong."""
    held, kept = _hold_out(len(labels.indices), seed)
    guess = MeshResampler(source.vertices[kept], source.vertices[held]).labels(labels.indices[kept])
    resampled = MeshResampler(source.vertices, target, faces=source.faces).labels(labels.indices)
    return Labels(resampled, labels.names, labels.colours), float(np.mean(guess != labels.indices[held]))


def _hold_out(count: int, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(count), [round(_HELD_OUT * count)])
