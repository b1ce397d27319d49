"""A cortical map resampled to other points: by interpolation, by area, or through a Herglotz-NET."""

from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from neurosphere.cortex.surfaces.topology import adjacency
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.sphere import MeshResampler

METHODS = ("interpolate", "adaptive", "area")
_HIGHEST_OMEGA0 = 20.0  # finer detail than this is for interpolation
_HELD_OUT = 0.05
_WALL_FRACTIONS = (0.01, 0.2)  # of the vertices


def interpolation(source: Mesh, points: np.ndarray) -> csr_array:
    """The matrix (points, vertices) of barycentric weights."""
    found = MeshResampler(source.vertices, points, faces=source.faces)
    rows = np.arange(0, found.weights.size + 1, 3)
    return csr_array(
        (found.weights.ravel(), found.vertices.ravel(), rows), (len(points), len(source.vertices))
    )


def find_blank_wall(values: np.ndarray, mesh: Mesh) -> np.ndarray:
    """The zeros of a map, such as thickness, if most of them form one patch of a medial wall's size."""
    zero = values == 0
    if zero.mean() > _WALL_FRACTIONS[0]:
        patch = connected_components(adjacency(mesh.faces, len(zero))[zero][:, zero], directed=False)[1]
        largest = np.bincount(patch).max()
        if largest > zero.sum() / 2 and zero.mean() < _WALL_FRACTIONS[1]:
            return zero
    return np.zeros_like(zero)


class Resampler:
    """Between unit spheres that are in register. Areas are the ``white`` surface's, or else the spheres'."""

    def __init__(self, source: Mesh, target: Mesh, white: Mesh | None = None) -> None:
        self.source, self.target, self.white = source, target, white
        self._gather = interpolation(source, target.vertices)

    def apply(self, values: np.ndarray, method: str, cortex: np.ndarray | None = None) -> np.ndarray:
        """``area`` divides each vertex's value among the targets, and so keeps the sum.

        ``adaptive`` is the mean that those fractions of each vertex's area give: Workbench's ADAP_BARY_AREA.
        Only the vertices of the ``cortex`` enter a mean, and a target that none of them reaches gets 0.
        """
        if method not in METHODS:
            raise ValueError(f"expected the method {', '.join(METHODS)}, got {method!r}")
        if method == "area":
            return self._fractions @ values
        matrix, weights = self._gather, np.ones(len(values)) * (True if cortex is None else cortex)
        if method == "adaptive":
            matrix, weights = self._fractions, weights * ((self.white or self.source).vertex_areas() + 1e-12)
        total = matrix @ weights
        reached = total > 1e-4 * weights.mean() * matrix.sum(axis=1)  # by more than rounding
        return np.where(reached, matrix @ (weights * values) / np.where(reached, total, 1), 0)

    def white_on_target(self) -> Mesh:
        """With the area that it had, since a coarser mesh cuts across the folds."""
        assert self.white
        return Mesh(self._gather @ self.white.vertices, self.target.faces).with_area(
            self.white.vertex_areas().sum()
        )

    @cached_property
    def _fractions(self) -> csr_array:
        gather, target = self._gather, self.target
        scatter = interpolation(target, self.source.vertices).T.tocsr()
        # Where the target is the coarser, interpolation would pass over most vertices.
        coarser = ((scatter > 0) > (gather > 0)).sum(axis=1) > 0
        weights = (
            diags_array(coarser.astype(float)) @ scatter + diags_array((~coarser).astype(float)) @ gather
        )
        shape = target if self.white is None else Mesh(gather @ self.white.vertices, target.faces)
        weights = diags_array(shape.vertex_areas() + 1e-12) @ weights
        return weights @ diags_array(1 / weights.sum(axis=0))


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
    values: np.ndarray, source: np.ndarray, points: np.ndarray, steps: int, seed: int, device: str
) -> tuple[np.ndarray, float]:
    """Give the values at ``points``, and the RMS error on the vertices that `held_out_error` holds out."""
    from neurosphere.nn import HerglotzNet, SphericalRegressor, choose_omega0
    from neurosphere.training.devices import choose_device

    held, kept = _hold_out(len(values), seed)
    omega0 = min(choose_omega0(source[kept], values[kept]), _HIGHEST_OMEGA0)
    network = SphericalRegressor(
        partial(HerglotzNet, n_atoms=100, omega0=omega0),
        n_steps=steps,
        batch_size=1024,
        learning_rate=2e-3,
        device=str(choose_device(device)),
        random_state=seed,
    ).fit(source[kept], values[kept])
    return network.predict(points), _rms(network.predict(source[held]) - values[held])


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _hold_out(count: int, seed: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(seed).permutation(count), [round(_HELD_OUT * count)])
