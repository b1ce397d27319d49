"""Training examples: hemispheres rotated and warped at random, then registered as a new one would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from neurosphere.cortex.networks.config import Recipe
from neurosphere.cortex.networks.gsno import HemisphereNetwork
from neurosphere.cortex.networks.store import LabelTable
from neurosphere.cortex.registration.alignment import register, register_group
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.template import Template
from neurosphere.cortex.registration.warps import random_displacement, warp_points
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, known_labels
from neurosphere.cortex.training.tables import joined_table
from neurosphere.parallel import Progress
from neurosphere.training.devices import one_thread

_FINE = 32  # the least nside that holds a Field


@dataclass(frozen=True, eq=False)
class Examples:
    """``inputs`` (n, channels, pixels), and ``targets`` (n, pixels) that index the regions, or are -1."""

    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """All that training needs for one hemisphere. ``prior`` holds each region's fraction at each place."""

    table: LabelTable
    template: Template | None
    prior: Field
    training: Examples
    validation: Examples


@one_thread()
def prepare_training_set(
    training: Sequence[Hemisphere], validation: Sequence[Hemisphere], recipe: Recipe, progress: Progress
) -> TrainingSet:
    name, table = training[0].hemi, joined_table([known_labels(each) for each in training])
    foldings = [folding_of(each) for each in training]
    with torch.random.fork_rng(devices=[]):
        network = HemisphereNetwork(recipe.network, 1, registered=recipe.alignment.method != "none")
    if network.template:
        maps = register_group(
            foldings, recipe.alignment, lambda done, total: progress(f"Template, {name}", done, total)
        )
        network.template.fit(maps, recipe.alignment.template_steps, recipe.training.seed)

    maker, made = _Maker(network, table, recipe), []
    jobs = list(product(range(len(training)), range(1 + recipe.augmentation.copies)))
    for number, copy in jobs:
        rng = np.random.default_rng([recipe.training.seed, number, copy]) if copy else None
        made.append(maker.example(training[number], foldings[number], rng))
        progress(f"Examples, {name}", len(made), len(jobs))
    # Held-out subjects are warped too, or those that came registered would be too easy.
    held_out = [
        maker.example(
            each, folding_of(each), np.random.default_rng(number) if recipe.augmentation.copies else None
        )
        for number, each in enumerate(validation)
    ]
    counts = sum(np.eye(len(table.regions), dtype=np.float32)[:, each.fine] for each in made)
    matches = [each.match for each in made if each.match is not None]
    return TrainingSet(
        table.model_copy(update={"match": float(np.median(matches)) if matches else None}),
        network.template,
        Field.from_healpix(torch.tensor(counts / len(made))),
        _stacked(made),
        _stacked(held_out or made[:: -(-len(made) // 8)]),
    )


@dataclass(frozen=True, eq=False)
class _Example:
    inputs: Tensor
    targets: np.ndarray
    fine: np.ndarray
    match: float | None


class _Maker:
    def __init__(self, network: HemisphereNetwork, table: LabelTable, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._classes = {table.names[row]: number for number, row in enumerate(table.regions)}
        self._background = self._classes.get(table.names[0], -1)
        self._tree: tuple[Hemisphere, KDTree] | None = None

    def example(self, hemisphere: Hemisphere, folding: Field, rng: np.random.Generator | None) -> _Example:
        template = self._network.template.fields if self._network.template else None
        displacement = None if rng is None else random_displacement(rng, self._recipe.augmentation.warp)
        rotation = (
            torch.tensor(Rotation.random(rng=rng).as_matrix()).float() if rng and template else torch.eye(3)
        )

        def origin(points: Tensor) -> Tensor:
            return points if displacement is None else warp_points(points @ rotation, displacement)

        # A copy, so that the table that reading it builds does not stay in memory.
        folding = Field(folding.coefficients)
        if displacement is not None:
            folding = Field.from_healpix(folding(origin(healpix_points(64))))
        registration = register(folding, template, self._recipe.alignment)
        targets = {
            nside: self._classes_at(hemisphere, origin(registration.places(healpix_points(nside))))
            for nside in {self._network.nside, _FINE}
        }
        return _Example(
            self._network.describe(registration),
            targets[self._network.nside],
            targets[_FINE],
            registration.match,
        )

    def _classes_at(self, hemisphere: Hemisphere, points: Tensor) -> np.ndarray:
        if self._tree is None or self._tree[0] is not hemisphere:
            self._tree = hemisphere, KDTree(hemisphere.sphere.vertices)
        labels = known_labels(hemisphere)
        classes = np.array([self._background, *(self._classes.get(name, -1) for name in labels.names[1:])])
        return classes.astype(np.int16)[labels.indices[self._tree[1].query(points.numpy())[1]]]


def _stacked(examples: Sequence[_Example]) -> Examples:
    targets = np.stack([each.targets for each in examples])
    return Examples(torch.stack([each.inputs for each in examples]), torch.from_numpy(targets))
