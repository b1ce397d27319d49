"""The warp of a hemisphere's maps onto fsaverage, with some tissue left out.

A displacement is held as its harmonics, (3, n_coeffs).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.optimize import minimize

from neurosphere.cortex.registration.alignment import Registration, rough_rotation
from neurosphere.cortex.registration.fields import Field, healpix_points, healpix_transform
from neurosphere.cortex.registration.template import Fsaverage
from neurosphere.cortex.registration.warps import warp_cost
from neurosphere.sphere import degrees

# The blur in degrees, the HEALPix nside, and the warp's highest degree.
_START, _SEARCH, _FINE = (8.0, 8, 10), (4.0, 12, 12), ((2.0, 16, 32), (1.0, 32, 40))
_STIFFNESS, _SHAPE_STIFFNESS, _SMOOTHNESS = 1.3, 1.0, 2.1
_CHANNEL_WEIGHTS = torch.tensor([[1.0], [0.3]])  # sulc, curv
_ITERATIONS, _SHAPE_ITERATIONS = 20, 30
_OWN_SHAPE = np.radians(1.6)  # the RMS warp that a person's shape asks for, even on a good sphere
_SHAPE_SPREAD = 6.0  # mm, between brains after an affine map
# Programs close the medial wall in different ways, so its folds say little.
_WALL_WEIGHT = 0.25
_RESTART_SIZE = np.radians(7)  # RMS; about half the distance between two sulci
_LEAST_GAIN = 0.01  # of energy; less means that two starts found one minimum

#: Gives the error of a map's values (channels, points), and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Stage:
    """The ``loss`` of ``moving`` at displaced HEALPix points, plus the ``cost`` of leaving ``rest``."""

    moving: Field
    rotation: np.ndarray
    nside: int
    loss: Loss
    cost: np.ndarray
    rest: np.ndarray

    def descend(self, start: np.ndarray, iterations: int = _ITERATIONS) -> tuple[np.ndarray, float]:
        """Give the nearest minimum, and its energy."""
        from neurosphere.cortex.registration.sampling import sample_displaced  # numba is slow to import

        image, points = self.moving.image[0].numpy(), healpix_points(self.nside).numpy()
        transform = healpix_transform(self.nside, math.isqrt(len(self.cost)) - 1)
        unit = 0.1 / np.sqrt(1 + self.cost / 50)  # makes all directions about equally steep
        rest, start = (np.pad(each, ((0, 0), (0, len(unit) - each.shape[1]))) for each in (self.rest, start))

        @torch.enable_grad()
        def evaluate(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            harmonics = unit * scaled.reshape(3, -1)
            moves = transform.synthesis(leaf := torch.from_numpy(harmonics).float().requires_grad_())
            values, slopes = sample_displaced(image, points, moves.detach().numpy(), self.rotation)
            error, by_value = self.loss(values)
            by_move = torch.from_numpy(np.einsum("cn,cin->in", by_value, slopes)).float()
            pull = self.cost * (harmonics - rest)
            # Given by_move as its third argument, grad would import SymPy, which takes a second.
            gradient = torch.autograd.grad((moves * by_move).sum(), leaf)[0].numpy() + 2 * pull
            return error + np.vdot(pull, harmonics - rest), (unit * gradient).ravel()

        options = {"maxiter": iterations}
        found = minimize(evaluate, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options)
        return unit * found.x.reshape(3, -1), found.fun


def fit_warp(folding: Field, inclusion: Field, white: Field | None, template: Fsaverage) -> Registration:
    """Register ``folding``, weighting each place by its ``inclusion``, from 0 to 1.

    The coordinates of the ``white`` surface give the start. The warp's cost is then measured from near where
    they put each point, and less from where the sphere's maker happened to.
    """
    folding, rotation, match, negated = rough_rotation(folding, template.mean)
    displacement = rest = np.zeros((3, 0))

    def registration() -> Registration:
        return Registration(folding, rotation, Field(torch.from_numpy(displacement).float()), match, negated)

    def weights(blur: float, nside: int) -> np.ndarray:
        points = healpix_points(nside)
        included = inclusion.blur(blur)(registration().places(points)).clamp(0, 1).square()
        return (template.cortex(points).clamp(_WALL_WEIGHT, 1) * included).numpy()

    def folding_stage(blur: float, nside: int, lmax: int) -> Stage:
        loss = _folding_loss(template, blur, nside, weights(blur, nside))
        cost = warp_cost(lmax, _STIFFNESS, _SMOOTHNESS).numpy()
        return Stage(folding.blur(blur), rotation.numpy(), nside, loss, cost, rest)

    if white is None:
        displacement = folding_stage(*_START).descend(displacement)[0]
    else:
        blur, nside, lmax = _START
        loss = _shape_loss(template, blur, nside, weights(0, nside).clip(_WALL_WEIGHT))
        cost = warp_cost(lmax, _SHAPE_STIFFNESS, _SMOOTHNESS).numpy()
        stage = Stage(white.blur(blur), rotation.numpy(), nside, loss, cost, rest)
        displacement = stage.descend(displacement, _SHAPE_ITERATIONS)[0]
        # What goes beyond that size is treated as distortion of the sphere.
        size = np.square(displacement[:, 4:]).sum() / (4 * np.pi)
        rest = (1 - _OWN_SHAPE**2 / max(size, _OWN_SHAPE**2)) * displacement
    displacement = _search(folding_stage(*_SEARCH), displacement)
    for sizes in _FINE:
        displacement = folding_stage(*sizes).descend(displacement)[0]
    return registration()


def _search(stage: Stage, start: np.ndarray) -> np.ndarray:
    """Descend from several starts, since one may match a sulcus with the template's next one."""
    best, least = stage.descend(start)
    for offset in _restart_offsets():
        found, energy = stage.descend(start + offset, 15)
        if energy < least - _LEAST_GAIN:
            best, least = found, energy
    return best


@cache
def _restart_offsets() -> np.ndarray:
    """Three smooth displacements, and their opposites."""
    used = np.isin(degrees(_START[2]), range(1, 6))
    # Two of the three components run along the sphere.
    spread = used * _RESTART_SIZE * np.sqrt(2 * np.pi / used.sum())
    offsets = spread * np.random.default_rng(0).normal(size=(3, 3, len(used)))
    return np.concatenate([offsets, -offsets])


def _folding_loss(template: Fsaverage, blur: float, nside: int, weights: np.ndarray) -> Loss:
    """The mean squared error, in the template's variances: steady folds count most."""
    points = healpix_points(nside)
    target, variance = template.mean.blur(blur)(points).numpy(), template.variance.blur(blur + 2)(points)
    weights = weights * (_CHANNEL_WEIGHTS / (variance.clamp(min=0.02) + 0.1)).numpy() / len(points)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weighted = weights * (errors := values - target)
        return np.vdot(weighted, errors), 2 * weighted

    return loss


def _shape_loss(template: Fsaverage, blur: float, nside: int, weights: np.ndarray) -> Loss:
    """The mean squared distance to fsaverage's white surface, after the affine map that fits best.

    The map is refitted at each step. Held fixed, it keeps the error of the first rotation.
    """
    target = template.white.blur(blur)(healpix_points(nside)).numpy() / _SHAPE_SPREAD
    weights = weights / weights.size

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        design = np.vstack([values, np.ones(weights.size)])
        affine = np.linalg.solve(weights * design @ design.T, weights * design @ target.T)
        weighted = weights * (errors := affine.T @ design - target)
        return np.vdot(weighted, errors), 2 * affine[:3] @ weighted

    return loss
