"""Training examples: hemispheres turned and warped at random, then aligned as a new one would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from neurosphere.cortex.networks.config import Recipe
from neurosphere.cortex.networks.gsno import SideNetwork
from neurosphere.cortex.networks.store import Side
from neurosphere.cortex.registration.alignment import align, align_group
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.template import Template
from neurosphere.cortex.registration.warps import random_shift, shifted
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.io.meshes.labels import Colour, Labels
from neurosphere.parallel import Progress
from neurosphere.training.devices import one_thread

_FINE = 32  # the least nside that holds a Field


@dataclass(frozen=True, eq=False)
class Examples:
    """``inputs`` (n, channels, pixels), and ``answers`` (n, pixels) that index `Side.regions`, or are -1."""

    inputs: Tensor
    answers: Tensor


@dataclass(frozen=True, eq=False)
class Course:
    """All that training needs for one side. ``prior`` holds each region's share at each place."""

    side: Side
    template: Template | None
    prior: Field
    training: Examples
    validation: Examples


def known_labels(hemisphere: Hemisphere) -> Labels:
    if hemisphere.labels is None:
        raise ValueError(f"expected known labels for {hemisphere!r}, got none")
    return hemisphere.labels


@one_thread()
def prepare_course(
    training: Sequence[Hemisphere], validation: Sequence[Hemisphere], recipe: Recipe, progress: Progress
) -> Course:
    name, side = training[0].side, _table([known_labels(each) for each in training])
    foldings = [folding_of(each) for each in training]
    with torch.random.fork_rng(devices=[]):
        network = SideNetwork(recipe.network, 1, aligned=recipe.alignment.method != "none")
    if network.template:
        maps = align_group(
            foldings, recipe.alignment, lambda done, total: progress(f"Template, {name}", done, total)
        )
        network.template.fit(maps, recipe.alignment.template_steps, recipe.training.seed)

    maker, made = _Maker(network, side, recipe), []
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
    counts = sum(np.eye(len(side.regions), dtype=np.float32)[:, each.fine] for each in made)
    matches = [each.match for each in made if each.match is not None]
    return Course(
        side.model_copy(update={"match": float(np.median(matches)) if matches else None}),
        network.template,
        Field.from_healpix(torch.tensor(counts / len(made))),
        _stacked(made),
        _stacked(held_out or made[:: -(-len(made) // 8)]),
    )


@dataclass(frozen=True, eq=False)
class _Example:
    inputs: Tensor
    answers: np.ndarray
    fine: np.ndarray
    match: float | None


class _Maker:
    def __init__(self, network: SideNetwork, side: Side, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._classes = {side.names[row]: number for number, row in enumerate(side.regions)}
        self._background = self._classes.get(side.names[0], -1)
        self._tree: tuple[Hemisphere, KDTree] | None = None

    def example(self, hemisphere: Hemisphere, folding: Field, rng: np.random.Generator | None) -> _Example:
        template = self._network.template.fields if self._network.template else None
        shift = None if rng is None else random_shift(rng, self._recipe.augmentation.warp)
        turn = (
            torch.tensor(Rotation.random(rng=rng).as_matrix()).float() if rng and template else torch.eye(3)
        )

        def origin(points: Tensor) -> Tensor:
            return points if shift is None else shifted(points @ turn, shift)

        # A copy, so that the table that reading it builds does not stay in memory.
        folding = Field(folding.coefficients)
        if shift is not None:
            folding = Field.from_healpix(folding(origin(healpix_points(64))))
        aligned = align(folding, template, self._recipe.alignment)
        answers = {
            nside: self._classes_at(hemisphere, origin(aligned.places(healpix_points(nside))))
            for nside in {self._network.nside, _FINE}
        }
        return _Example(
            self._network.describe(aligned), answers[self._network.nside], answers[_FINE], aligned.match
        )

    def _classes_at(self, hemisphere: Hemisphere, points: Tensor) -> np.ndarray:
        if self._tree is None or self._tree[0] is not hemisphere:
            self._tree = hemisphere, KDTree(hemisphere.sphere.vertices)
        labels = known_labels(hemisphere)
        classes = np.array([self._background, *(self._classes.get(name, -1) for name in labels.names[1:])])
        return classes.astype(np.int16)[labels.indices[self._tree[1].query(points.numpy())[1]]]


def _table(parcellations: Sequence[Labels]) -> Side:
    """Join the tables by name, in the first one's order. Unused rows stay, to keep the usual numbers."""
    background = parcellations[0].names[0]
    colours: dict[str, Colour] = {}
    used: set[str] = set()
    for labels in parcellations:
        names = background, *labels.names[1:]
        colours |= {
            name: colour for name, colour in zip(names, labels.colours, strict=True) if name not in colours
        }
        used |= {names[row] for row in np.unique(labels.indices)}
    if len(used) < 2:
        raise ValueError(f"the training labels hold one region only, {used.pop()}; check the atlas.")
    regions = tuple(row for row, name in enumerate(colours) if name in used)
    return Side(names=tuple(colours), colours=tuple(colours.values()), regions=regions)


def _stacked(examples: Sequence[_Example]) -> Examples:
    answers = np.stack([each.answers for each in examples])
    return Examples(torch.stack([each.inputs for each in examples]), torch.from_numpy(answers))
