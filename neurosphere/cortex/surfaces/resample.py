"""A cortical map resampled to other points: by interpolation, by area, or through a Herglotz-NET."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.sphere import MeshResampler

METHODS = ("interpolate", "adaptive", "area")
_HIGHEST_OMEGA0 = 20.0  # finer detail than this is for interpolation
_HELD_OUT = 0.05


def interpolation(source: Mesh, points: np.ndarray) -> csr_array:
    """The matrix (points, vertices) of barycentric weights."""
    found = MeshResampler(source.vertices, points, faces=source.faces)
    rows = np.arange(0, found.weights.size + 1, 3)
    return csr_array(
        (found.weights.ravel(), found.vertices.ravel(), rows), (len(points), len(source.vertices))
    )


def resample_values(
    values: np.ndarray, source: Mesh, target: Mesh, method: str, white: Mesh | None = None
) -> np.ndarray:
    """Map (..., source vertices) to (..., target vertices), between unit spheres that are in register.

    ``area`` divides each vertex's value among the targets, and so keeps the sum. ``adaptive`` is the mean
    that those fractions of each vertex's area give: Workbench's ADAP_BARY_AREA. Areas are the ``white``
    surface's, or else the spheres'.
    """
    if method not in METHODS:
        raise ValueError(f"expected the method {', '.join(METHODS)}, got {method!r}")
    gather = interpolation(source, target.vertices)
    if method == "interpolate":
        return (gather @ values.T).T
    scatter = interpolation(target, source.vertices).T.tocsr()
    # Where the target is the coarser, interpolation would pass over most vertices.
    coarser = ((scatter > 0) > (gather > 0)).sum(axis=1) > 0
    weights = diags_array(coarser.astype(float)) @ scatter + diags_array((~coarser).astype(float)) @ gather
    shape = target if white is None else Mesh(gather @ white.vertices, target.faces)
    weights = diags_array(shape.vertex_areas() + 1e-12) @ weights
    fractions = weights @ diags_array(1 / weights.sum(axis=0))
    if method == "area":
        return (fractions @ values.T).T
    areas = (white or source).vertex_areas() + 1e-12
    return (fractions @ (values * areas).T).T / (fractions @ areas)


def vote(values: np.ndarray, source: Mesh, points: np.ndarray) -> np.ndarray:
    return MeshResampler(source.vertices, points, faces=source.faces).labels(values)


def held_out_error(values: np.ndarray, source: Mesh, seed: int, *, by_vote: bool) -> float:
    """Of vertices that the mesh is rebuilt without: the RMS error, or the fraction that a vote gets wrong."""
    held, kept = _hold_out(len(values), seed)
    resampler = MeshResampler(source.vertices[kept], source.vertices[held])
    if by_vote:
        return float(np.mean(resampler.labels(values[kept]) != values[held]))
    return _rms(resampler.values(values[kept]) - values[held])


def fit_herglotz(
    values: np.ndarray, source: Mesh, points: np.ndarray, steps: int, seed: int, device: str
) -> tuple[np.ndarray, float]:
    """Give the values at ``points``, and the RMS error on the vertices that `held_out_error` holds out."""
    from neurosphere.nn import HerglotzNet, SphericalRegressor, choose_omega0
    from neurosphere.training.devices import choose_device

    held, kept = _hold_out(len(values), seed)
    omega0 = min(choose_omega0(source.vertices[kept], values[kept]), _HIGHEST_OMEGA0)
    network = SphericalRegressor(
        partial(HerglotzNet, n_atoms=100, omega0=omega0),
        n_steps=steps,
        batch_size=1024,
        learning_rate=2e-3,
        device=str(choose_device(device)),
        random_state=seed,
    ).fit(source.vertices[kept], values[kept])
    return network.predict(points), _rms(network.predict(source.vertices[held]) - values[held])


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _hold_out(count: int, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(count), [round(_HELD_OUT * count)])
