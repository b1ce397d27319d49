"""The warp of a hemisphere's maps onto fsaverage, with some tissue left out.

A displacement is held as its harmonics, (3, n_coeffs).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.optimize import minimize

from neurosphere.cortex.registration.alignment import Registration, rough_rotation
from neurosphere.cortex.registration.fields import Field, healpix_points, healpix_transform
from neurosphere.cortex.registration.sampling import sample_displaced
from neurosphere.cortex.registration.template import Fsaverage
from neurosphere.cortex.registration.warps import warp_cost
from neurosphere.sphere import degrees, n_coefficients, real_harmonics

# The blur in degrees, the HEALPix nside, and the warp's highest degree.
_START, _SEARCH, _FINE = (8.0, 8, 10), (4.0, 12, 12), ((2.0, 16, 32), (1.0, 32, 40))
_STIFFNESS, _SHAPE_STIFFNESS, _SMOOTHNESS = 1.3, 1.0, 2.1
# With a white surface its shape places the lobes, and the folding is left to match the details.
_CURV_WEIGHT, _DETAILED_CURV_WEIGHT = 0.3, 0.5  # beside sulc's 1
_TREND = 20.0  # degrees; what varies more slowly tells more of the program that made sulc than of the folds
_SHAPE_WEIGHT = 0.25  # beside the folding, which alone may fit the template's next sulcus as well
_ITERATIONS, _SHAPE_ITERATIONS, _RESTART_ITERATIONS = 20, 30, 15
_OWN_SHAPE = np.radians(1.6)  # the RMS warp that a person's shape asks for, even on a good sphere
_SHAPE_SPREAD = 6.0  # mm, between brains after an affine map
# Programs close the medial wall in different ways, so its folds say little.
_WALL_WEIGHT = 0.25
_RESTART_SIZE = np.radians(7)  # RMS; about half the distance between two sulci

#: Gives an error and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Mismatch:
    """The ``loss`` of an image's values at HEALPix points, displaced by harmonics up to ``lmax``."""

    image: np.ndarray
    rotation: np.ndarray
    nside: int
    lmax: int
    loss: Loss

    @torch.enable_grad()
    def __call__(self, harmonics: np.ndarray) -> tuple[float, np.ndarray]:
        used = harmonics[:, : n_coefficients(self.lmax)].astype(np.float32)
        if self.lmax <= _SEARCH[2]:  # torch's overhead would outweigh so small a product
            basis = _basis(self.nside, self.lmax)
            error, by_move = self._at(used @ basis.T)
            return error, by_move @ basis
        leaf = torch.from_numpy(used).requires_grad_()
        moves = healpix_transform(self.nside, self.lmax).synthesis(leaf)
        error, by_move = self._at(moves.detach().numpy())
        # Given by_move as its third argument, grad would import SymPy, which takes a second.
        return error, torch.autograd.grad((moves * torch.from_numpy(by_move)).sum(), leaf)[0].numpy()

    def _at(self, moves: np.ndarray) -> tuple[float, np.ndarray]:
        points = healpix_points(self.nside).numpy()
        values, slopes = sample_displaced(self.image, points, moves, self.rotation)
        error, by_value = self.loss(values)
        return error, np.einsum("cn,cin->in", by_value, slopes).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Energy:
    """The sum of ``mismatches``, the first of which has all degrees, and of the cost of leaving ``rest``."""

    mismatches: Sequence[Mismatch]
    rest: np.ndarray
    stiffness: float = _STIFFNESS

    def descend(self, start: np.ndarray, iterations: int = _ITERATIONS) -> tuple[np.ndarray, float]:
        """Give the nearest minimum, and its energy."""
        cost = warp_cost(self.mismatches[0].lmax, self.stiffness, _SMOOTHNESS).numpy()
        unit = 0.1 / np.sqrt(1 + cost / 50)  # makes all directions about equally steep
        rest, start = (np.pad(each, ((0, 0), (0, len(unit) - each.shape[1]))) for each in (self.rest, start))

        def evaluate(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            harmonics = unit * scaled.reshape(3, -1)
            gradient = 2 * cost * (harmonics - rest)
            energy = np.vdot(gradient, harmonics - rest) / 2
            for mismatch in self.mismatches:
                error, slope = mismatch(harmonics)
                energy += error
                gradient[:, : slope.shape[1]] += slope
            return energy, (unit * gradient).ravel()

        options = {"maxiter": iterations}
        found = minimize(evaluate, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options)
        return unit * found.x.reshape(3, -1), found.fun


def fit_warp(folding: Field, inclusion: Field, white: Field | None, template: Fsaverage) -> Registration:
    """Register ``folding``, weighting each place by its ``inclusion``, from 0 to 1.

    The coordinates of the ``white`` surface give the start, and keep a part in every stage. The warp's cost
    is measured from near where they put each point, and less from where the sphere's maker happened to.
    """
    folding, rotation, match, negated = rough_rotation(folding, template.mean)
    displacement = rest = np.zeros((3, 0))
    shape: list[Mismatch] = []

    def registration() -> Registration:
        return Registration(folding, rotation, Field(torch.from_numpy(displacement).float()), match, negated)

    def weights(blur: float, nside: int) -> np.ndarray:
        points = healpix_points(nside)
        included = inclusion.blur(blur)(registration().places(points)).clamp(0, 1).square()
        return (template.cortex(points).clamp(_WALL_WEIGHT, 1) * included).numpy()

    def energy(blur: float, nside: int, lmax: int) -> Energy:
        loss = _folding_loss(template, blur, nside, weights(blur, nside), white is not None)
        image = _folds(folding, blur, white is not None).image[0].numpy()
        return Energy([Mismatch(image, rotation.numpy(), nside, lmax, loss), *shape], rest)

    if white is None:
        displacement = energy(*_START).descend(displacement)[0]
    else:
        blur, nside, lmax = _START
        image, included = white.blur(blur).image[0].numpy(), weights(0, nside).clip(_WALL_WEIGHT)
        # Programs give the medial wall different shapes, which would drag the entorhinal cortex along.
        lasting = _SHAPE_WEIGHT * (template.cortex.blur(5)(healpix_points(nside)) > 0.8).numpy()
        alone, *shape = (
            Mismatch(
                image, rotation.numpy(), nside, lmax, _shape_loss(template, blur, nside, each * included)
            )
            for each in (1, lasting)
        )
        displacement = Energy([alone], rest, _SHAPE_STIFFNESS).descend(displacement, _SHAPE_ITERATIONS)[0]
        # What goes beyond that size is treated as distortion of the sphere.
        size = np.square(displacement[:, 4:]).sum() / (4 * np.pi)
        rest = (1 - _OWN_SHAPE**2 / max(size, _OWN_SHAPE**2)) * displacement
    displacement = _search(energy(*_SEARCH), displacement)
    for sizes in _FINE:
        displacement = energy(*sizes).descend(displacement)[0]
    return registration()


def _search(energy: Energy, start: np.ndarray) -> np.ndarray:
    """Descend from several starts, since one may match a sulcus with the template's next one."""
    others = (energy.descend(start + offset, _RESTART_ITERATIONS) for offset in _restart_offsets())
    return min(energy.descend(start), *others, key=lambda found: found[1])[0]


@cache
def _restart_offsets() -> np.ndarray:
    """Three smooth displacements, and their opposites."""
    used = np.isin(degrees(_START[2]), range(1, 6))
    # Two of the three components run along the sphere.
    spread = used * _RESTART_SIZE * np.sqrt(2 * np.pi / used.sum())
    offsets = spread * np.random.default_rng(0).normal(size=(3, 3, len(used)))
    return np.concatenate([offsets, -offsets])


@cache
def _basis(nside: int, lmax: int) -> np.ndarray:
    return real_harmonics(healpix_points(nside).double().numpy(), lmax).astype(np.float32)


def _folds(maps: Field, blur: float, detailed: bool) -> Field:
    """Blurred and, if ``detailed``, without their trend."""
    return (Field(maps.coefficients - maps.blur(_TREND).coefficients) if detailed else maps).blur(blur)


def _folding_loss(template: Fsaverage, blur: float, nside: int, weights: np.ndarray, detailed: bool) -> Loss:
    """The mean squared error, in the template's variances: steady folds count most."""
    points = healpix_points(nside)
    target, variance = (
        _folds(template.mean, blur, detailed)(points).numpy(),
        template.variance.blur(blur + 2)(points),
    )
    channels = np.array([[1.0], [_DETAILED_CURV_WEIGHT if detailed else _CURV_WEIGHT]])
    weights = weights * channels / (variance.numpy().clip(0.02) + 0.1) / len(points)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weighted = weights * (errors := values - target)
        return np.vdot(weighted, errors), 2 * weighted

    return loss


def _shape_loss(template: Fsaverage, blur: float, nside: int, weights: np.ndarray) -> Loss:
    """The mean squared distance to fsaverage's white surface, after the affine map that fits best.

    The map is refitted at each step. Held fixed, it keeps the error of the first rotation.
    """
    target = template.white.blur(blur)(healpix_points(nside)).numpy() / _SHAPE_SPREAD
    weights, ones = weights / weights.size, np.ones((1, weights.size))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        design = np.concatenate([values, ones])
        affine = np.linalg.solve((scaled := weights * design) @ design.T, scaled @ target.T)
        weighted = weights * (errors := affine.T @ design - target)
        return np.vdot(weighted, errors), 2 * affine[:3] @ weighted

    return loss
