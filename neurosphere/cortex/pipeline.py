"""From a hemisphere to its labels."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from neurosphere.cortex.networks.store import TrainedModel
from neurosphere.cortex.registration.alignment import Registration, register
from neurosphere.cortex.registration.fields import healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere
from neurosphere.cortex.surfaces.islands import without_islands
from neurosphere.io.meshes.labels import Labels
from neurosphere.sphere import MeshResampler
from neurosphere.sphere.meshes import triangulate
from neurosphere.training.devices import one_thread

_POOR_MATCH = 0.6  # of the training subjects' typical correlation


@dataclass(frozen=True, eq=False)
class Parcellation:
    """``probabilities`` are (vertices, table rows); ``registered`` is each vertex in the model's frame."""

    hemisphere: Hemisphere
    labels: Labels
    probabilities: np.ndarray
    registered: np.ndarray
    registration: Registration
    warnings: tuple[str, ...]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.hemisphere)), self.labels.indices]


@one_thread()
def parcellate(hemisphere: Hemisphere, model: TrainedModel) -> Parcellation:
    network, hemi = model.for_hemi(hemisphere.side)
    template = network.template.fields if network.template else None
    registration = register(folding_of(hemisphere), template, model.description.alignment)
    with torch.no_grad():
        logits = network(network.describe(registration)[None].to(network.head.weight.device))[0]
    on_grid = np.zeros((len(logits), len(hemi.names)), dtype=np.float32)
    on_grid[:, hemi.regions] = logits.softmax(dim=-1).cpu().numpy()
    back = to_vertices(registration, network.nside, hemisphere)
    if width := model.description.architecture.smoothing:
        on_grid = _smoother(registration.places(healpix_points(network.nside)).numpy(), width) @ on_grid
    probabilities = back @ on_grid
    indices = without_islands(probabilities.argmax(axis=1).astype(np.int32), hemisphere.sphere)
    return Parcellation(
        hemisphere,
        Labels(indices, hemi.names, hemi.colours),
        probabilities,
        back @ healpix_points(network.nside).numpy(),
        registration,
        tuple(_warnings(hemisphere, registration, model)),
    )


def to_vertices(registration: Registration, nside: int, hemisphere: Hemisphere) -> csr_array:
    """The matrix (vertices, pixels) that interpolates from the model's grid to the hemisphere's own mesh."""
    places = registration.places(healpix_points(nside)).numpy()
    found = MeshResampler(places, hemisphere.sphere.vertices, faces=_healpix_faces(nside))
    rows = np.arange(0, found.weights.size + 1, 3)
    weights = found.weights.ravel().astype(np.float32)
    return csr_array((weights, found.vertices.ravel(), rows), shape=(len(hemisphere), len(places)))


def _smoother(places: np.ndarray, width: float) -> csr_array:
    """A Gaussian of ``width`` degrees on the subject's sphere. It irons out the warp's small wrinkles."""
    tree, sigma = KDTree(places), np.radians(width)
    pairs = tree.sparse_distance_matrix(tree, 3 * sigma, output_type="ndarray")
    weights = np.exp(-0.5 * (pairs["v"] / sigma) ** 2)
    weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
    return csr_array((weights.astype(np.float32), (pairs["i"], pairs["j"])))


@cache
def _healpix_faces(nside: int) -> np.ndarray:
    return triangulate(healpix_points(nside).double().numpy())


def _warnings(hemisphere: Hemisphere, registration: Registration, model: TrainedModel) -> list[str]:
    typical, name = model.for_hemi(hemisphere.side)[1].match, hemisphere.sources["sphere"]
    if registration.match is None or typical is None:
        return []
    for hemi, network in model.network.by_hemi().items():
        if hemi != hemisphere.side and network.template:
            match = max(
                score for score, _ in best_rotations(registration.folding, network.template.fields[0])
            )
            if match > max(registration.match, _POOR_MATCH * typical):
                return [
                    f"{name} was given as the {HEMIS[hemisphere.side]} hemisphere but looks like a "
                    f"{HEMIS[hemi]} one (correlation {match:.2f} against {registration.match:.2f}), so its "
                    "labels are wrong. The files may be swapped, or the sphere mirrored."
                ]
    if registration.match < _POOR_MATCH * typical:
        return [
            f"{name} has a poor registration to the template (correlation {registration.match:.2f}, where "
            f"{typical:.2f} is typical), so its labels may be wrong. Check that "
            f"{hemisphere.sources['sulc']} belongs to it."
        ]
    return []
