"""Smooth warps of the sphere, and their energy against a template."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.registration.fields import Field, healpix_points, healpix_transform
from neurosphere.sphere import degrees

_INVERSION_STEPS, _INVERSION_TOLERANCE = 100, 3e-5  # radians
_CHANNEL_WEIGHTS = torch.tensor([[1.0], [0.5]])  # sulc, curv
_VARIANCE_FLOOR = 0.1
_SMOOTHNESS = 1.75  # a displacement of degree l costs about (l²)^this

#: The error of a map, given where the template's points (n, 3) lie on it.
Objective = Callable[[Tensor], Tensor]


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


def warp_cost(lmax: int, stiffness: float, smoothness: float = _SMOOTHNESS) -> Tensor:
    """Of each squared harmonic. Degrees 0 and 1 rotate, squeeze and slide the whole sphere, and are free."""
    degree = degrees(lmax)
    cost = stiffness * (1 + (degree * (degree + 1) - 2).clip(0) / 20) ** smoothness * (degree > 1)
    return torch.tensor(cost).float()


def stage_energy(
    misfit: Objective, rotation: Tensor, nside: int, cost: Tensor, rest: Tensor | None = None
) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The energy of a displacement's harmonics (3, n), and the units in which it takes them.

    The displacement's cost is measured from ``rest``, or from none.
    """
    transform, points = healpix_transform(nside, math.isqrt(len(cost)) - 1), healpix_points(nside)
    unit = 0.1 * (1 + cost / 50).rsqrt()  # makes all directions about equally steep
    origin = 0 if rest is None else pad_harmonics(rest, len(cost))

    def energy(scaled: Tensor) -> Tensor:
        displacement = scaled * unit
        places = displace(points, transform.synthesis(displacement).T) @ rotation
        return misfit(places) + (cost * (displacement - origin).square()).sum()

    return energy, unit


def pad_harmonics(harmonics: Tensor, count: int) -> Tensor:
    return functional.pad(harmonics, (0, count - harmonics.shape[1]))


def folding_misfit(
    moving: Field, mean: Field, variance: Field, points: Tensor, blur: float, weights: Tensor | float = 1
) -> Objective:
    """The error of ``moving`` at some places against the template at ``points``. Steady folds count most."""
    moving, target = moving.blur(blur), mean.blur(blur)(points)
    spread = variance.blur(blur + 2)(points).clamp(min=0.02) + _VARIANCE_FLOOR
    weights = weights * _CHANNEL_WEIGHTS / spread
    return lambda places: (weights * (moving(places) - target).square()).sum(dim=0).mean()
