"""Registration of a hemisphere's folding to a template, and of a group's to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neurosphere.cortex.networks.config import Alignment
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.registration.template import moments
from neurosphere.cortex.registration.warps import fit_displacement, fit_rotation, unwarp_points, warp_points

_GROUP_NSIDE = 32


@dataclass(frozen=True, eq=False)
class Registration:
    """``folding`` has FreeSurfer's sign. ``match`` is its correlation with the template after rotation."""

    folding: Field
    rotation: Tensor
    displacement: Field | None = None
    match: float | None = None
    negated: bool = False

    def places(self, points: Tensor) -> Tensor:
        """Where the template's ``points`` (n, 3) lie on the subject's sphere."""
        return (
            points if self.displacement is None else warp_points(points, self.displacement)
        ) @ self.rotation

    def origins(self, places: Tensor) -> Tensor:
        """The inverse of `places`: where the subject's ``places`` (n, 3) lie on the template."""
        wanted = places @ self.rotation.T
        return wanted if self.displacement is None else unwarp_points(wanted, self.displacement)


def rough_rotation(folding: Field, mean: Field) -> tuple[Field, Tensor, float, bool]:
    """Give the folding with FreeSurfer's sign, its rotation, their match, and whether it was negated."""
    as_given, reversed_ = best_rotations(folding, mean)
    negated = reversed_[0] > as_given[0]
    match, rotation = reversed_ if negated else as_given
    return (
        Field(-folding.coefficients) if negated else folding,
        torch.tensor(rotation).float(),
        match,
        negated,
    )


def register(folding: Field, template: tuple[Field, Field] | None, settings: Alignment) -> Registration:
    """Register to a ``template`` of mean and variance; with none, leave the sphere as it lies."""
    if template is None:
        return Registration(folding, torch.eye(3))
    folding, start, match, negated = rough_rotation(folding, template[0])
    rotation = fit_rotation(folding, *template, start)
    displacement = (
        fit_displacement(folding, *template, rotation, settings.stiffness)
        if settings.method == "nonrigid"
        else None
    )
    return Registration(folding, rotation, displacement, match, negated)


def register_group(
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
            registration = register(folding, (mean, variance), settings.model_copy(update={"method": method}))
            maps.append(registration.folding(registration.places(points)))
            progress(round_ * len(foldings) + len(maps), len(methods) * len(foldings))
    return maps
