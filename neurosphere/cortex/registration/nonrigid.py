"""The warp of a hemisphere's maps onto fsaverage, with some tissue excluded."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.registration.alignment import Registration, rough_rotation
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.template import Fsaverage
from neurosphere.cortex.registration.warps import (
    Objective,
    folding_misfit,
    pad_harmonics,
    stage_energy,
    warp_cost,
)

# From coarse to fine: the blur in degrees, the HEALPix nside, and the warp's highest degree.
_STAGES = ((8.0, 8, 8), (4.0, 16, 16), (2.0, 16, 32), (1.0, 32, 40))
_STIFFNESS, _SHAPE_STIFFNESS, _SMOOTHNESS = 1.3, 1.0, 2.1
_CHANNEL_WEIGHTS = torch.tensor([[1.0], [0.6]])  # on top of those that sulc and curv always have
_ITERATIONS = 20
_OWN_SHAPE = np.radians(1.6)  # the RMS warp that a person's shape asks for, even on a good sphere
_SHAPE_BLUR, _SHAPE_NSIDE, _SHAPE_LMAX = 8.0, 8, 10
_SHAPE_SPREAD = 6.0  # mm, between brains after an affine map
# Programs close the medial wall in different ways, so its folds say little.
_WALL_WEIGHT = 0.25


def fit_warp(folding: Field, inclusion: Field, white: Field | None, template: Fsaverage) -> Registration:
    """Register ``folding``, weighting each place by its ``inclusion``, from 0 to 1.

    The coordinates of the ``white`` surface replace the coarsest stage. The warp's cost is then measured
    from near where they put each point, and less from where the sphere's maker happened to.
    """
    folding, rotation, match, negated = rough_rotation(folding, template.mean)

    def weights(displacement: Tensor, blur: float, nside: int) -> Tensor:
        points = healpix_points(nside)
        places = Registration(folding, rotation, Field(displacement)).places(points)
        cortex = template.cortex(points).clamp(_WALL_WEIGHT, 1)
        return cortex * inclusion.blur(blur)(places).clamp(0, 1).square()

    displacement = rest = torch.zeros(3, 0)
    if white is not None:
        for _ in range(2):
            places = Registration(folding, rotation, Field(displacement)).places(healpix_points(_SHAPE_NSIDE))
            misfit = _shape_misfit(
                white, template.white, places, weights(displacement, 0, _SHAPE_NSIDE).clamp(min=_WALL_WEIGHT)
            )
            displacement = _descend(
                *stage_energy(
                    misfit, rotation, _SHAPE_NSIDE, warp_cost(_SHAPE_LMAX, _SHAPE_STIFFNESS, _SMOOTHNESS)
                ),
                displacement,
            )
        # What goes beyond that size is treated as distortion of the sphere.
        size = float(displacement[:, 4:].square().sum()) / (4 * np.pi)
        rest = (1 - _OWN_SHAPE**2 / max(size, _OWN_SHAPE**2)) * displacement
    for blur, nside, lmax in _STAGES[white is not None :]:
        points, weight = healpix_points(nside), weights(displacement, blur, nside)
        misfit = folding_misfit(
            folding, template.mean, template.variance, points, blur, _CHANNEL_WEIGHTS * weight
        )
        displacement = _descend(
            *stage_energy(misfit, rotation, nside, warp_cost(lmax, _STIFFNESS, _SMOOTHNESS), rest),
            displacement,
        )
    return Registration(folding, rotation, Field(displacement), match, negated)


def _shape_misfit(white: Field, average: Field, places: Tensor, weights: Tensor) -> Objective:
    """The distance to the ``average`` surface, after the affine map that fits best at ``places``."""
    white, target = white.blur(_SHAPE_BLUR), average.blur(_SHAPE_BLUR)(healpix_points(_SHAPE_NSIDE)).T
    design = functional.pad(white(places).T, (0, 1), value=1)
    affine = torch.linalg.lstsq(design * weights.T, target * weights.T, driver="gelsd").solution

    def misfit(places: Tensor) -> Tensor:
        errors = (white(places).T @ affine[:3] + affine[3] - target) / _SHAPE_SPREAD
        return (weights * errors.square().sum(dim=1)).mean()

    return misfit


def _descend(energy: Callable[[Tensor], Tensor], unit: Tensor, start: Tensor) -> Tensor:
    """By SciPy's L-BFGS, since torch's optimisers take seconds to import."""

    def evaluate(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = torch.tensor(flat, dtype=torch.float32).reshape(3, -1).requires_grad_()
        with torch.enable_grad():
            loss = energy(scaled)
        return loss.item(), torch.autograd.grad(loss, scaled)[0].double().ravel().numpy()

    first = (pad_harmonics(start, len(unit)) / unit).ravel().numpy()
    found = minimize(evaluate, first, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return unit * torch.tensor(found.x, dtype=torch.float32).reshape(3, -1)
