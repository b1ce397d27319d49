"""Smooth warps of the sphere, and their cost."""

import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.registration.fields import Field
from neurosphere.sphere import degrees

_INVERSION_STEPS, _INVERSION_TOLERANCE = 100, 3e-5  # radians


def displace(points: Tensor, displacement: Tensor) -> Tensor:
    """Move unit ``points`` (n, 3) by the part of ``displacement`` that runs along the sphere."""
    return functional.normalize(
        points + displacement - (displacement * points).sum(-1, keepdim=True) * points, dim=-1
    )


def warp_points(points: Tensor, displacement: Field) -> Tensor:
    return displace(points, displacement(points).T)


def unwarp_points(places: Tensor, displacement: Field) -> Tensor:
    """The points that `warp_points` takes to ``places``, by damped fixed-point iteration."""
    points, pending = places.clone(), torch.arange(len(places))
    for step in range(_INVERSION_STEPS):
        error = places[pending] - warp_points(points[pending], displacement)
        # Where the warp stretches much, only short steps converge.
        points[pending] = functional.normalize(points[pending] + error / (1 + step / 20), dim=-1)
        if not len(pending := pending[error.square().sum(dim=-1) > _INVERSION_TOLERANCE**2]):
            break
    return points


def warp_cost(lmax: int, stiffness: float, smoothness: float) -> Tensor:
    """Of each squared harmonic: about (l²)^smoothness. Degrees 0 and 1 move the whole sphere, for free."""
    degree = degrees(lmax)
    cost = stiffness * (1 + (degree * (degree + 1) - 2).clip(0) / 20) ** smoothness * (degree > 1)
    return torch.tensor(cost).float()
