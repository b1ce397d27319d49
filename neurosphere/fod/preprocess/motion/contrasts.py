"""Aligning two shells' mean images, whose contrasts differ.

In a cube of two voxels a side there are seldom more than two tissues, so one image is a linear function of
the other, rising or falling. The cost is the sum over such cubes of the logarithm of the unexplained
variance. Measures over larger regions are biased by the CSF around the brain, which only b=0 shows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_erosion

from neurosphere.fod.preprocess.motion.head import Level
from neurosphere.fod.preprocess.motion.poses import (
    GENERATORS,
    RIGID,
    displacement_fields,
    rms_displacement,
    standard_error,
    transforms_of,
)
from neurosphere.fod.preprocess.motion.splines import blur, sample, spline_coefficients

_MOST_STEPS = 25
_CONVERGED = 0.005  # of the distance between points
_LEAST_SHARPNESS = 0.045  # real heads have 0.2 to 0.4, and unrelated images up to 0.03
_SURE = 0.15  # a sharpness at which no other start is tried
_DEPTH = 0.04  # of the brain's length, so 7 mm: nearer to the outline, CSF and air meet in one cube
_SAME_OUTLINE = 0.9
_OVERSTEP = 1.5  # the noise in the slopes makes Gauss-Newton steps too short


@dataclass(frozen=True, eq=False)
class MeanImage:
    """A shell's mean on a level's grid, and the fraction of its volumes that sees each node."""

    values: np.ndarray
    seen: np.ndarray


@dataclass(frozen=True, eq=False)
class ContrastMatch:
    """``transform`` takes the fixed image's points to the moving one's, with a standard ``error`` in mm.

    ``sharpness`` is the fraction of the unexplained variance a few voxels away that is explained here.
    """

    transform: np.ndarray
    error: float
    sharpness: float

    @property
    def found(self) -> bool:
        return self.sharpness >= _LEAST_SHARPNESS


class _Cubes:
    """The fixed image in cubes of eight points, which are ``stride`` nodes apart."""

    def __init__(self, level: Level, fixed: MeanImage, moving: MeanImage, stride: int) -> None:
        def spline(image: np.ndarray) -> np.ndarray:
            return blur(image, 0.4 * stride) if stride > 1 else spline_coefficients(image)

        def cut(image: np.ndarray) -> np.ndarray:
            x, y, z = counts = level.shape // (2 * stride)
            image = image.reshape(level.shape)[tuple(slice(0, end, stride) for end in 2 * stride * counts)]
            return image.reshape(x, 2, y, 2, z, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, -1)

        depth = max(round(_DEPTH * level.head.length / level.spacing), 1)
        inside = binary_erosion(level.reduce(level.head.brain) > 0.5, iterations=depth, border_value=1)
        inside &= level.region.reshape(level.shape)
        chosen = (cut(inside).mean(axis=0) > 0.5) & (cut(fixed.seen).mean(axis=0) > 0.7)
        self.points = level.nodes[cut(np.arange(len(level.nodes)))[:, chosen].ravel()]
        self.level, self.shape, self.spacing = level, (8, -1), stride * level.spacing
        self.moving, self.seen = spline(moving.values), moving.seen
        values = sample(spline(fixed.values), level.to_grid, self.points)[0].reshape(self.shape)
        self.fixed = (values - values.mean(axis=0)) / (values.mean(axis=0).clip(0) + 0.1)

    def fit(self, transform: np.ndarray, generators: np.ndarray = GENERATORS[:RIGID]) -> ContrastMatch:
        head, fields = self.level.head, displacement_fields(self.points, generators)
        for _ in range(_MOST_STEPS):
            jacobian, residuals, _ = self._linearise(transform, fields)
            hessian = (jacobian @ jacobian.T).astype(float)
            inverse = np.linalg.pinv(hessian + 1e-6 * np.diag(np.diag(hessian)))
            step = _OVERSTEP * inverse @ (jacobian @ residuals)
            size = rms_displacement(transforms_of(step[None], generators), head.moments)[0] / self.spacing
            transform = transform @ transforms_of(step[None] / max(size, 1), generators)[0]
            if size < _CONVERGED:
                break
        parts = _OVERSTEP * inverse @ head.block_sums(jacobian * residuals, self.points)
        error = standard_error(parts.T, head.moments, generators)
        return ContrastMatch(transform, error, self.sharpness(transform))

    def sharpness(self, transform: np.ndarray) -> float:
        """As `ContrastMatch` has it."""
        shifts = transforms_of(2 * self.spacing * np.eye(3, RIGID))
        chance = np.mean([self.explained(transform @ shift) for shift in shifts])
        return float((self.explained(transform) - chance) / (1 - chance))

    def explained(self, transform: np.ndarray) -> float:
        """The mean fraction of a cube's variance that the other image accounts for."""
        return self._linearise(transform, np.zeros((1, 3, len(self.points)), np.float32))[2]

    def _linearise(self, transform: np.ndarray, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The weighted Jacobian and residuals, without what each cube's own line absorbs."""
        matrix = self.level.to_grid @ transform
        samples = sample(self.moving, matrix, self.points)
        centres = self.points.reshape(*self.shape, 3).mean(axis=0)
        visible = sample(self.seen, matrix, centres)[0] > 0.7
        values = samples[0].reshape(self.shape)
        values = values - values.mean(axis=0)
        variances = np.square(values).mean(axis=0)
        spreads = np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
        values /= spreads
        slopes = (values * self.fixed).mean(axis=0)
        residuals = self.fixed - slopes * values
        jacobian = np.einsum("kap,ap->kp", fields, samples[1:]).reshape(len(fields), *self.shape)
        jacobian -= jacobian.mean(axis=1, keepdims=True) + values * (jacobian * values).mean(
            axis=1, keepdims=True
        )
        left = np.square(residuals).mean(axis=0)
        weights = visible / np.sqrt(left + 0.3 * np.median(left) + np.float32(1e-8))
        explained = float((visible * slopes**2 / (slopes**2 + left + 1e-12)).sum() / max(visible.sum(), 1))
        jacobian *= weights * slopes / spreads
        return jacobian.reshape(len(fields), -1), (weights * residuals).ravel(), explained


def align_contrasts(
    level: Level, fixed: MeanImage, moving: MeanImage, start: np.ndarray, generators: np.ndarray
) -> ContrastMatch:
    """Fit ``generators`` from ``start``, or from where the outlines match if that is better."""
    fine, best = _Cubes(level, fixed, moving, 1), ContrastMatch(start, level.spacing, 0.0)
    if not fine.points.size:
        return best
    if fine.sharpness(start) > _SURE:
        return fine.fit(start, generators)
    (outlined, overlap), coarse = _align_outlines(level, fixed, moving), _Cubes(level, fixed, moving, 2)
    starts = [start, outlined]
    starts += [coarse.fit(each).transform for each in starts if coarse.points.size]
    for each in sorted(starts, key=fine.explained, reverse=True):
        best = max(best, fine.fit(each, generators), key=lambda match: match.sharpness)
        if best.sharpness > _SURE:
            return best
    if overlap > _SAME_OUTLINE and any(_is_uniform(each.values, level) for each in (fixed, moving)):
        return ContrastMatch(outlined, 0.05 * level.spacing, _LEAST_SHARPNESS)
    # A weak match is biased as well as noisy.
    return replace(best, error=best.error * _SURE / max(best.sharpness, _LEAST_SHARPNESS))


def _is_uniform(image: np.ndarray, level: Level) -> bool:
    """As a phantom may be, which then has only its outline to go by."""
    inner = binary_erosion(level.reduce(level.head.brain) > 0.5, iterations=4, border_value=1)
    detail = (blur(image, 0.8) - blur(image, 1.6))[inner]
    return not inner.any() or np.quantile(np.abs(detail), 0.75) < 0.012 * np.median(image[inner])


def _align_outlines(level: Level, fixed: MeanImage, moving: MeanImage) -> tuple[np.ndarray, float]:
    """A rough rigid transform from far away, and the correlation that it leads to.

    Clipped at the tissue's level, both images show the same shape.
    """
    points, transform = level.nodes[level.region][:: 1 + level.region.sum() // 4000], np.eye(4)
    fields = displacement_fields(points, GENERATORS[:RIGID])
    target, source = (
        blur(np.minimum(image.values, np.quantile(image.values.ravel()[level.region], 0.4)), 3)
        for image in (fixed, moving)
    )
    values = sample(target, level.to_grid, points)[0]
    for _ in range(_MOST_STEPS):
        matrix = level.to_grid @ transform
        samples = sample(source, matrix, points)
        visible = sample(fixed.seen, level.to_grid, points)[0] * sample(moving.seen, matrix, points)[0]
        moved = np.einsum("kap,ap->pk", fields, samples[1:])
        design = np.column_stack([moved, -values, np.ones(len(points))]) * visible[:, None]
        step = np.linalg.lstsq(design.astype(float), -samples[0] * visible)[0][:RIGID]
        size = rms_displacement(transforms_of(step[None]), level.head.moments)[0] / (3 * level.spacing)
        transform = transform @ transforms_of(step[None] / max(size, 1))[0]
        if size < 0.02:
            break
    (own, shared), (_, other) = np.cov(values, samples[0])
    return transform, float(shared / np.sqrt(own * other + 1e-30))
