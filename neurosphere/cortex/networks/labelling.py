"""From a hemisphere to its labels."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import ndtr

from neurosphere.cortex.networks.store import Model, TrainedModel
from neurosphere.cortex.registration.alignment import Registration, register
from neurosphere.cortex.registration.atlases import HemisphereAtlas
from neurosphere.cortex.registration.fields import healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.fsaverage import RegisteredSphere, project_atlas, register_to_fsaverage
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere
from neurosphere.cortex.surfaces.islands import remove_islands
from neurosphere.cortex.surfaces.topology import border
from neurosphere.io.meshes.labels import Labels
from neurosphere.sphere import MeshResampler
from neurosphere.sphere.meshes import triangulate
from neurosphere.training.devices import one_thread

_POOR_MATCH = 0.6  # of the training subjects' typical correlation
_REGISTRATION_ERROR = np.radians(1.0)  # the SD along each axis
_PATCH_DISTRUST = 0.35


@dataclass(frozen=True, eq=False)
class Parcellation:
    """``confidence`` is that of each vertex's label. A model gives ``probabilities`` (vertices, rows)."""

    labels: Labels
    confidence: np.ndarray
    warnings: tuple[str, ...]
    probabilities: Any = None


@one_thread()
@torch.inference_mode(False)
def parcellate(
    hemisphere: Hemisphere, model: Model, registered: RegisteredSphere | None = None
) -> Parcellation:
    """``registered`` saves registering again. A version 1 model has a template of its own, and needs none."""
    table, warnings = model.for_hemi(hemisphere.hemi)[1], tuple[str, ...]()
    if isinstance(model, TrainedModel):
        probabilities, warnings = _on_own_template(hemisphere, model)
    else:
        registered = registered or register_to_fsaverage(hemisphere)
        probabilities = model.probabilities(registered)
    indices = remove_islands(probabilities.argmax(axis=1).astype(np.int32), hemisphere.sphere)
    if registered and registered.misfit.any() and not isinstance(model, TrainedModel):
        guess = np.isin(np.arange(len(table.names)), table.regions).astype(np.float32) / len(table.regions)
        probabilities += _distrust(registered)[:, None] * (guess - probabilities)
    return Parcellation(
        Labels(indices, table.names, table.colours),
        probabilities[np.arange(len(hemisphere)), indices],
        (registered and registered.warnings) or warnings,
        probabilities,
    )


def project(atlas: HemisphereAtlas, registered: RegisteredSphere) -> Parcellation:
    """The confidence is the chance that the registration's error does not reach across the nearest border."""
    labels, points = project_atlas(atlas, registered), registered.sphere.vertices
    edge, reach = border(labels.indices, registered.sphere.faces), 4 * _REGISTRATION_ERROR
    distances = KDTree(points[edge], balanced_tree=False).query(points, distance_upper_bound=reach)[0]
    # The border itself lies about half an edge beyond the vertices beside it.
    confidence = ndtr((distances + np.sqrt(np.pi / len(points))) / _REGISTRATION_ERROR)
    return Parcellation(
        labels, confidence * (1 - _distrust(registered)), registered.warnings + labels.warnings
    )


def _distrust(registered: RegisteredSphere) -> np.ndarray:
    """A patch's labels follow from the tissue around it, and the less of that there is, the less well."""
    return registered.misfit * (_PATCH_DISTRUST + (0.95 - _PATCH_DISTRUST) * registered.misfit.mean() ** 2)


def _on_own_template(hemisphere: Hemisphere, model: TrainedModel) -> tuple[np.ndarray, tuple[str, ...]]:
    network, table = model.for_hemi(hemisphere.hemi)
    template = network.template.fields if network.template else None
    registration = register(folding_of(hemisphere), template, model.description.alignment)
    with torch.no_grad():
        logits = network(network.describe(registration)[None].to(network.head.weight.device))[0]
    on_grid = np.zeros((len(logits), len(table.names)), dtype=np.float32)
    on_grid[:, table.regions] = logits.softmax(dim=-1).cpu().numpy()
    if width := model.description.architecture.smoothing:
        on_grid = _smoother(registration.places(healpix_points(network.nside)).numpy(), width) @ on_grid
    probabilities = to_vertices(registration, network.nside, hemisphere) @ on_grid
    return probabilities, tuple(_warnings(hemisphere, registration, model))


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
    typical, name = model.for_hemi(hemisphere.hemi)[1].match, hemisphere.sources["sphere"]
    if registration.match is None or typical is None:
        return []
    for hemi, network in model.network.by_hemi().items():
        if hemi != hemisphere.hemi and network.template:
            match = max(
                score for score, _ in best_rotations(registration.folding, network.template.fields[0])
            )
            if match > max(registration.match, _POOR_MATCH * typical):
                return [
                    f"{name} was given as the {HEMIS[hemisphere.hemi]} hemisphere but looks like a "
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
