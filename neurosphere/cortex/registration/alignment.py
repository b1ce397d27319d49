"""Registration of a hemisphere's folding to a template."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neurosphere.cortex.registration.fields import Field
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.registration.warps import unwarp_points, warp_points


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
