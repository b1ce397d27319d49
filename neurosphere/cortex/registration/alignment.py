"""Laying a hemisphere's folding on a template, and a group's on each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neurosphere.cortex.networks.config import Alignment
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.registration.template import moments
from neurosphere.cortex.registration.warps import fit_shift, fit_turn, shifted

_GROUP_NSIDE = 32


@dataclass(frozen=True, eq=False)
class Aligned:
    """``folding`` has FreeSurfer's sign. ``match`` is its correlation with the template after turning."""

    folding: Field
    turn: Tensor
    shift: Field | None = None
    match: float | None = None
    negated: bool = False

    def places(self, points: Tensor) -> Tensor:
        """Where the template's ``points`` (n, 3) lie on the subject's sphere."""
        return (points if self.shift is None else shifted(points, self.shift)) @ self.turn


def align(folding: Field, template: tuple[Field, Field] | None, settings: Alignment) -> Aligned:
    """Align to a ``template`` of mean and variance; with none, leave the sphere as it lies."""
    if template is None:
        return Aligned(folding, torch.eye(3))
    as_given, reversed_ = best_rotations(folding, template[0])
    negated = reversed_[0] > as_given[0]
    match, start = reversed_ if negated else as_given
    if negated:
        folding = Field(-folding.coefficients)
    turn = fit_turn(folding, *template, torch.tensor(start).float())
    shift = fit_shift(folding, *template, turn, settings.stiffness) if settings.method == "nonrigid" else None
    return Aligned(folding, turn, shift, match, negated)


def align_group(
    foldings: Sequence[Field], settings: Alignment, progress: Callable[[int, int], None]
) -> list[Tensor]:
    """Give each folding (2, pixels) in a common frame, which starts as that of the first."""
    points = healpix_points(_GROUP_NSIDE)
    if settings.registered:
        return [folding(points) for folding in foldings]
    methods = ["rigid", "rigid"] + ["nonrigid"] * 2 * (settings.method == "nonrigid")
    maps = [foldings[0](points)]
    for round_, method in enumerate(methods):
        mean, variance = map(Field.from_healpix, moments(maps).split(2))
        maps = []
        for folding in foldings:
            aligned = align(folding, (mean, variance), settings.model_copy(update={"method": method}))
            maps.append(aligned.folding(aligned.places(points)))
            progress(round_ * len(foldings) + len(maps), len(methods) * len(foldings))
    return maps
