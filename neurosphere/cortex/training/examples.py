"""Training examples, and what the network learns from them before any step: its frame and its prior."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.networks.maps import (
    MIRROR_LMAX,
    Maps,
    SharedSphere,
    area_vectors,
    as_image,
    healpix,
    read_image,
)
from neurosphere.cortex.networks.network import HEMI_ORDER, CortexNetwork
from neurosphere.cortex.networks.store import LabelTable
from neurosphere.cortex.registration.fields import healpix_points, healpix_transform
from neurosphere.cortex.registration.fsaverage import register_to_fsaverage
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, known_labels
from neurosphere.cortex.surfaces.standard import fsaverage5
from neurosphere.errors import Notice
from neurosphere.nn.local import local_mean
from neurosphere.sphere import MeshResampler
from neurosphere.training.devices import one_thread

_OTHER_HEMI = 0.3  # the weight of a mirrored hemisphere in the prior
_PRIOR_WIDTH = 2.5  # the radius of its blur, in pixels


@dataclass(frozen=True, eq=False)
class Example:
    """``labels`` is an image like that of ``maps``, of indices into ``names``."""

    maps: Maps
    labels: Tensor
    names: tuple[str, ...]

    def classes(self, table: LabelTable, points: Tensor) -> Tensor:
        """Indices into the table's ``regions`` at ``points``, or -1 for a region that it lacks."""
        known = {table.names[row]: number for number, row in enumerate(table.regions)}
        lookup = torch.tensor([known.get(name, -1) for name in (table.names[0], *self.names[1:])])
        return lookup[read_image(self.labels, points, "nearest")[:, 0].long()]

    def weights(self, values: Tensor) -> Tensor:
        """Each pixel's area on the white surface, given the maps' ``values`` there; their mean is one."""
        if not self.maps.has_white:
            return torch.ones(len(values))
        areas = area_vectors(values[:, 2:]).norm(dim=1)
        areas = areas.clamp(max=5 * areas.mean())
        return areas / areas.mean()


Sampler = Callable[[Hemisphere, SharedSphere], Example]


@cache
@one_thread()
def shared_sphere(nside: int, registration: str) -> SharedSphere:
    """The right hemisphere's places come from registering its mirror image as a left one."""
    frame = SharedSphere(nside, registered=registration != "none")
    if not frame.registered:
        return frame
    left, right = fsaverage5("lh", white=True), fsaverage5("rh")
    assert left.white is not None
    # The first guess gives the signs and the pose, which making maps then keeps.
    values = np.vstack([left.sulc, left.curv, left.white.vertices.T])
    to_grid = MeshResampler(left.sphere.vertices, healpix(nside), faces=left.sphere.faces)
    frame.template.copy_(torch.from_numpy(to_grid.values(values).T))
    maps = frame.maps(left, frame.resampler(left, left.sphere.vertices))
    frame.template.copy_(read_image(maps.image, healpix_points(nside)))
    sphere = right.sphere
    mirrored = Hemisphere("lh", sphere.vertices * [-1, 1, 1], sphere.faces, curv=right.curv, sulc=right.sulc)
    to_grid = MeshResampler(register_to_fsaverage(mirrored).sphere.vertices, healpix(32), faces=sphere.faces)
    places = torch.from_numpy(to_grid.values(sphere.vertices.T))
    frame.mirror.copy_(healpix_transform(32, MIRROR_LMAX).analysis(places))
    return frame


@one_thread()
def example_of(hemisphere: Hemisphere, frame: SharedSphere) -> Example:
    if not frame.registered:
        return example_at(hemisphere, frame, hemisphere.sphere.vertices)
    registered = register_to_fsaverage(hemisphere)
    for warning in registered.warnings:
        warnings.warn(warning, Notice, stacklevel=2)
    return example_at(hemisphere, frame, registered.sphere.vertices, registered.misfit)


def example_at(
    hemisphere: Hemisphere, frame: SharedSphere, points: np.ndarray, misfit: np.ndarray | None = None
) -> Example:
    """From a hemisphere whose vertices lie at ``points`` on the sphere."""
    labels, resampler = known_labels(hemisphere), frame.resampler(hemisphere, points)
    image = as_image(resampler.labels(labels.indices.astype(np.int16))[None])
    return Example(frame.maps(hemisphere, resampler, misfit), image, labels.names)


def set_prior(network: CortexNetwork, examples: Sequence[Example], tables: Mapping[str, LabelTable]) -> None:
    """Count each region at each pixel. If the hemispheres have the same regions, each helps the other."""
    grid, points = healpix(network.sizes.nside), healpix_points(network.sizes.nside)
    counts = torch.zeros(2, len(grid), len(network.classes))
    for example in examples:
        hemi = example.maps.hemi
        classes = torch.tensor(network.columns[hemi])[example.classes(tables[hemi], points)]
        counts[HEMI_ORDER.index(hemi), torch.arange(len(grid)), classes] += 1
    if len({frozenset(columns) for columns in network.columns.values()}) == 1:
        counts += _OTHER_HEMI * counts.flip(0)
    frequencies = local_mean(grid, grid, _PRIOR_WIDTH)(counts.movedim(1, 0))[:, 0].movedim(0, -1)
    network.prior.copy_((255 * functional.normalize(frequencies, p=1, dim=1).sqrt()).round())


@torch.no_grad()
def start_from(network: CortexNetwork, trained: CortexNetwork) -> None:
    """Take over the weights. A region takes those of the trained regions, in proportion to its overlap."""
    ours, theirs = network.members[0], trained.members[0]
    ours.backbone.load_state_dict(theirs.backbone.state_dict())
    ours.shift.load_state_dict(theirs.shift.state_dict())
    overlap = ((network.prior / 255).square() @ (trained.prior / 255).square().mT).sum(dim=0)
    overlap = functional.normalize(overlap, p=1, dim=1)
    for number, name in enumerate(network.classes):
        if name in trained.classes and overlap[number].argmax() == trained.classes.index(name):
            overlap[number] = functional.one_hot(overlap[number].argmax(), len(trained.classes))
    ours.embedding.copy_(overlap @ theirs.embedding)
    ours.head.weight.copy_(overlap @ theirs.head.weight)
    ours.head.bias.copy_(overlap @ theirs.head.bias)
