"""Smooth warps of the sphere: fitted to a template, or drawn at random."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.registration.fields import Field, healpix_points, healpix_transform
from neurosphere.sphere import degrees

# From coarse to fine: the blur in degrees, the HEALPix nside, and the warp's highest degree.
_STAGES = ((8.0, 8, 8), (4.0, 16, 16), (2.0, 16, 32), (1.0, 32, 40))
_ITERATIONS = 20
_CHANNEL_WEIGHTS = torch.tensor([[1.0], [0.5]])  # sulc, curv
_VARIANCE_FLOOR = 0.1
_SMOOTHNESS = 1.75  # a displacement of degree l costs about (l²)^this


def displaced(points: Tensor, displacement: Tensor) -> Tensor:
    """Move unit ``points`` (n, 3) by the part of ``displacement`` that runs along the sphere."""
    return functional.normalize(
        points + displacement - (displacement * points).sum(-1, keepdim=True) * points, dim=-1
    )


def warped(points: Tensor, displacement: Field) -> Tensor:
    return displaced(points, displacement(points).T)


def fit_rotation(moving: Field, mean: Field, variance: Field, start: Tensor) -> Tensor:
    """Refine the matrix ``start``, which rotates ``moving`` onto the template."""
    points = healpix_points(16)
    misfit = _misfit(moving, mean, variance, points, 4.0)

    def rotation(vector: Tensor) -> Tensor:
        return torch.matrix_exp(torch.linalg.cross(0.1 * vector.expand(3, 3), torch.eye(3))) @ start

    return rotation(_minimise(lambda vector: misfit(points @ rotation(vector)), torch.zeros(3)))


def fit_displacement(
    moving: Field, mean: Field, variance: Field, rotation: Tensor, stiffness: float
) -> Field:
    """Find how far (3 channels) each point of the template must move to meet its match in the rotated map."""
    displacement = torch.zeros(3, 0)
    for blur, nside, lmax in _STAGES:
        misfit = _misfit(moving, mean, variance, healpix_points(nside), blur)
        rotated = partial(_rotated, misfit, rotation)
        displacement = _fit_stage(rotated, displacement, nside, lmax, stiffness)
    return Field(displacement)


def random_displacement(rng: np.random.Generator, size: float) -> Field:
    """Draw displacements of ``size`` degrees (RMS), with about the spectrum of those between two brains."""
    degree = degrees(_STAGES[-1][2])
    spread = 1 / (1 + degree * (degree + 1) / 3)
    # Two of the three components run along the sphere.
    spread *= np.radians(size) * np.sqrt(4 * np.pi / (2 * np.square(spread).sum()))
    return Field(torch.tensor(spread * rng.normal(size=(3, len(degree)))).float())


def _rotated(misfit: Callable[[Tensor], Tensor], rotation: Tensor, points: Tensor) -> Tensor:
    return misfit(points @ rotation)


def _fit_stage(
    misfit: Callable[[Tensor], Tensor], start: Tensor, nside: int, lmax: int, stiffness: float
) -> Tensor:
    transform, points, degree = healpix_transform(nside, lmax), healpix_points(nside), degrees(lmax)
    # Degrees 0 and 1 rotate, squeeze and slide the whole sphere, and are free.
    cost = stiffness * (1 + (degree * (degree + 1) - 2).clip(0) / 20) ** _SMOOTHNESS * (degree > 1)
    cost = torch.tensor(cost).float()
    unit = 0.1 * (1 + cost / 50).rsqrt()  # makes all directions about equally steep

    def energy(scaled: Tensor) -> Tensor:
        displacement = scaled * unit
        return (
            misfit(displaced(points, transform.synthesis(displacement).T))
            + (cost * displacement.square()).sum()
        )

    return unit * _minimise(energy, functional.pad(start, (0, len(cost) - start.shape[1])) / unit)


def _misfit(
    moving: Field, mean: Field, variance: Field, points: Tensor, blur: float
) -> Callable[[Tensor], Tensor]:
    """The error of ``moving`` at some places against the template at ``points``. Steady folds count most."""
    moving, target = moving.blurred(blur), mean.blurred(blur)(points)
    weights = _CHANNEL_WEIGHTS / (variance.blurred(blur + 2)(points).clamp(min=0.02) + _VARIANCE_FLOOR)
    return lambda places: (weights * (moving(places) - target).square()).sum(dim=0).mean()


def _minimise(energy: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    values = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [values], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        (loss := energy(values)).backward()
        return loss

    optimiser.step(evaluate)
    return values.detach()
