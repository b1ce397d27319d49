"""From a hemisphere to its labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import ndtr

from neurosphere.cortex.networks.store import ParcellationModel
from neurosphere.cortex.registration.atlases import HemisphereAtlas
from neurosphere.cortex.registration.fsaverage import RegisteredSphere, project_atlas, register_to_fsaverage
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.cortex.surfaces.islands import remove_islands
from neurosphere.cortex.surfaces.topology import border
from neurosphere.io.meshes.labels import Labels
from neurosphere.training.devices import one_thread

_REGISTRATION_ERROR = np.radians(1.0)  # the SD along each axis
_PATCH_UNCERTAINTY = 0.35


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
    hemisphere: Hemisphere, model: ParcellationModel, registered: RegisteredSphere | None = None
) -> Parcellation:
    """``registered`` saves registering again."""
    table, warnings = model.table(hemisphere.hemi), registered.warnings if registered else ()
    if not model.uses_registration:
        registered = None
        if hemisphere.lesion is not None and np.any(hemisphere.lesion):
            warnings += (f"The model {model.name} cannot leave a lesion out; labels near it may be wrong.",)
    elif registered is None:
        registered = register_to_fsaverage(hemisphere)
        warnings = registered.warnings
    probabilities = model.probabilities(hemisphere, registered)
    indices = remove_islands(probabilities.argmax(axis=1).astype(np.int32), hemisphere.sphere)
    if registered and registered.misfit.any():
        guess = np.isin(np.arange(len(table.names)), table.regions).astype(np.float32) / len(table.regions)
        probabilities += _misfit_uncertainty(registered)[:, None] * (guess - probabilities)
    confidence = probabilities[np.arange(len(hemisphere)), indices]
    return Parcellation(Labels(indices, table.names, table.colours), confidence, warnings, probabilities)


def project(atlas: HemisphereAtlas, registered: RegisteredSphere) -> Parcellation:
    """The confidence is the chance that the registration's error does not reach across the nearest border."""
    labels, points = project_atlas(atlas, registered), registered.sphere.vertices
    edge, reach = border(labels.indices, registered.sphere.faces), 4 * _REGISTRATION_ERROR
    distances = KDTree(points[edge], balanced_tree=False).query(points, distance_upper_bound=reach)[0]
    # The border itself lies about half an edge beyond the vertices beside it.
    confidence = ndtr((distances + np.sqrt(np.pi / len(points))) / _REGISTRATION_ERROR)
    return Parcellation(
        labels, confidence * (1 - _misfit_uncertainty(registered)), registered.warnings + labels.warnings
    )


def _misfit_uncertainty(registered: RegisteredSphere) -> np.ndarray:
    """A patch's labels follow from the tissue around it, and the less of that there is, the less well."""
    extent = registered.misfit.mean()
    return registered.misfit * (_PATCH_UNCERTAINTY + (0.95 - _PATCH_UNCERTAINTY) * extent**2)
