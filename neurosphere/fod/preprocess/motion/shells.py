"""Aligning the volumes of one shell to each other.

At each point the signal is a Gaussian process over the directions, with one variance for degree 2, one for
degree 4 and one for the rest. Gauss-Newton steps on all volumes at once make the aligned signals likely. The
variances are each point's own, so white matter's anisotropy is not taken for motion.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import compress

import numpy as np
from scipy.linalg import orth

from neurosphere.fod.preprocess.motion.contrasts import MeanImage
from neurosphere.fod.preprocess.motion.head import Head, Level
from neurosphere.fod.preprocess.motion.poses import (
    GENERATORS,
    RIGID,
    displacement_fields,
    rigid_part,
    rms_displacement,
    standard_error,
    transforms_of,
)
from neurosphere.fod.preprocess.motion.splines import blur, sample, spline_coefficients
from neurosphere.parallel import Workers
from neurosphere.sphere.harmonics import real_harmonics

_SAMPLES = 400_000  # points times volumes
_FEWEST_POINTS, _MOST_POINTS, _HESSIAN_POINTS = 6000, 24_000, 2500
_MOST_AVERAGED = 16  # volumes
_PRIOR_COUNT = 3  # how many observations the typical noise counts for at each point
_OUTLIER = 3.0  # standard deviations
_CONVERGED = 0.01  # of the level's spacing
_MOST_STEPS = 15
_AT_REST = 0.06  # of the level's spacing
_RESTING_CORRELATION = 0.9


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each volume beside its prediction from the others, at ``points`` (points, 3).

    All are (N, points), but ``slopes``, the prediction's, which is (3, N, points). ``values`` have their
    outliers drawn towards the prediction, by ``weights``. Each of ``bands`` is a projection (N, N) across
    the volumes, and its precision at each point.
    """

    points: np.ndarray
    values: np.ndarray
    predicted: np.ndarray
    residuals: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    visible: np.ndarray
    bands: list[tuple[np.ndarray, np.ndarray]]

    def jacobian(self, count: int, rows: slice = slice(None)) -> np.ndarray:
        """Of the values by ``count`` parameters and by the log gain, (N, count + 1, points)."""
        fields, weights = displacement_fields(self.points[rows], GENERATORS[:count]), self.weights[:, rows]
        moved = np.einsum("kap,anp->nkp", fields, self.slopes[..., rows] * weights)
        return np.concatenate([moved, (self.predicted[:, rows] * weights)[:, None]], axis=1)

    def forces(self) -> np.ndarray:
        """The cost's derivative by each of the values, (N, points)."""
        return np.sum([precision * (band @ self.values) for band, precision in self.bands], axis=0)

    def gradient(self, count: int) -> np.ndarray:
        forces, fields = self.weights * self.forces(), displacement_fields(self.points, GENERATORS[:count])
        moved = sum((forces * self.slopes[axis]) @ fields[:, axis].T for axis in range(3))
        return np.column_stack([moved, (forces * self.predicted).sum(axis=1)]).astype(float)

    def hessian(self, count: int) -> np.ndarray:
        """From some of the points, since it only sets the pace. It is (N, count + 1, N, count + 1)."""
        stride = -(-len(self.points) // _HESSIAN_POINTS)
        jacobian = self.jacobian(count, slice(None, None, stride))
        total = np.zeros(jacobian.shape[:2] * 2)
        for band, precision in self.bands:
            weighted = (jacobian * np.sqrt(stride * precision[::stride])).reshape(-1, jacobian.shape[-1])
            total += (weighted @ weighted.T).reshape(total.shape) * band[:, None, :, None]
        return total

    def correlations(self) -> np.ndarray:
        """Of each volume with its prediction, (N,)."""
        measured, predicted = self.visible * (self.predicted + self.residuals), self.visible * self.predicted
        norms = np.linalg.norm(measured, axis=1) * np.linalg.norm(predicted, axis=1)
        return (measured * predicted).sum(axis=1) / (norms + 1e-30)

    def persistence(self) -> float:
        """How a volume's residuals typically correlate with the next one's, as when two series are joined."""
        residuals = self.visible * self.residuals
        residuals /= np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-30
        return float(np.median((residuals[1:] * residuals[:-1]).sum(axis=1)))

    def local_shifts(self, head: Head) -> tuple[np.ndarray, np.ndarray]:
        """Let each block shift on its own: the RMS shift (N,) in mm, and the residuals' explained part."""
        isotropy = self.visible * np.sqrt(self.bands[0][1] / self.bands[0][1].mean())
        slopes, residuals = self.slopes * isotropy, self.residuals * isotropy
        normal = head.block_sums(slopes[:, None] * slopes, self.points).transpose(2, 3, 0, 1).astype(float)
        scores = head.block_sums(slopes * residuals, self.points).transpose(1, 2, 0)
        steepness = np.trace(normal, axis1=2, axis2=3) / 3 + 1e-20
        normal = normal + 0.05 * steepness[..., None, None] * np.eye(3)
        explained = (np.linalg.solve(normal, scores[..., None])[..., 0] * scores).sum(axis=(1, 2)).clip(0)
        return np.sqrt(explained / steepness.sum(axis=1)), explained / (
            np.square(residuals).sum(axis=1) + 1e-20
        )


class ShellAlignment:
    """``transforms`` (N, 4, 4) take a point of the shell's mean pose to its place in each volume."""

    def __init__(self, directions: np.ndarray, workers: Workers) -> None:
        self.directions, self._workers = directions, Workers(workers.threads)
        self.transforms = np.tile(np.eye(4), (len(directions), 1, 1))

    def load(self, level: Level, images: list[np.ndarray], *, detail: float | None = None) -> None:
        """Go on with the volumes' ``images`` on ``level``, or with their detail below ``detail`` nodes.

        Anisotropy varies over whole tracts and can mimic a shift, so fine detail gives the better estimate.
        """
        self.level, self._images = level, images
        count = int(np.clip(_SAMPLES / len(images), _FEWEST_POINTS, _MOST_POINTS))
        self.points = level.choose_points(reduce(np.add, images), count)
        self.brightness = np.array([image.ravel()[level.region].mean() for image in images], dtype=float)
        self._gains = self.brightness.clip(1e-3 * self.brightness.max() + 1e-30)
        self._compared = images if detail is None else self.map(lambda n: images[n] - blur(images[n], detail))

    def keep(self, volumes: np.ndarray) -> None:
        """Go on with ``volumes`` (N,) alone, in their own mean pose."""
        self.directions, transforms = self.directions[volumes], self.transforms[volumes]
        self.transforms = transforms @ np.linalg.inv(rigid_part(transforms.mean(axis=0)))
        self._images, self._compared = (
            list(compress(each, volumes)) for each in (self._images, self._compared)
        )
        self.brightness, self._gains = self.brightness[volumes], self._gains[volumes]

    def map(self, work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        """Call ``work`` for each volume, on several threads."""
        found: dict[int, np.ndarray] = {}
        volumes = range(len(self.transforms))
        self._workers.run(
            "", lambda part: found.update({n: work(n) for n in volumes[part]}), len(volumes), chunk=4
        )
        return [found[n] for n in volumes]

    def is_at_rest(self) -> bool:
        """Whether each volume is like its prediction as it lies, and one step would hardly move it."""
        if len(self._images) < 2:
            return True
        comparison = self.compare(2)
        if comparison.correlations().min() < _RESTING_CORRELATION:
            return False
        steps = np.tensordot(_inverse_at_fixed_mean(comparison.hessian(RIGID)), comparison.gradient(RIGID), 2)
        sizes = rms_displacement(transforms_of(steps[:, :-1]), self.level.head.moments)
        return bool(sizes.max() < _AT_REST * self.level.spacing)

    def fit(self, count: int, *, degree: int = 4) -> None:
        """Refine ``count`` parameters of each volume, allowing for anisotropy up to ``degree``."""
        if len(self._images) < 2:
            return
        for iteration in range(_MOST_STEPS):
            comparison = self.compare(degree)
            if iteration % 3 == 0:
                inverse = _inverse_at_fixed_mean(comparison.hessian(count))
            steps = -np.tensordot(inverse, comparison.gradient(count), 2)
            sizes = (
                rms_displacement(transforms_of(steps[:, :-1]), self.level.head.moments) / self.level.spacing
            )
            steps /= np.maximum(sizes, 1)[:, None]
            self.transforms = self.transforms @ transforms_of(steps[:, :-1])
            self._gains /= np.exp(steps[:, -1].clip(-0.3, 0.3))
            if sizes.max() < 5 * _CONVERGED and np.median(sizes) < _CONVERGED:
                break

    def _sample(self, volume: int) -> np.ndarray:
        matrix = self.level.to_grid @ self.transforms[volume]
        return sample(self._compared[volume], matrix, self.points) / np.float32(self._gains[volume])

    def compare(self, degree: int = 4) -> Comparison:
        samples = np.stack(self.map(self._sample), axis=1)
        visible = self.level.visibility(self.transforms, self.points)
        values, rotated = samples[0], np.einsum("nji,nj->ni", self.transforms[:, :3, :3], self.directions)
        bands = _bands(rotated, degree)
        shares = visible / (visible.sum(axis=0) + 1e-6)
        predicted, weights = (shares * values).sum(axis=0), visible
        for _ in range(3):
            kept = predicted + weights * (values - predicted)
            powers = [np.square(basis.T @ kept).mean(axis=0) for basis in bands]
            typical = [max(float(np.median(power)), 1e-7) for power in powers]
            precision = sum(basis @ basis.T / size for basis, size in zip(bands, typical, strict=True))
            predicted = kept - (precision / np.diag(precision)[:, None]) @ kept
            weights = visible * _robust_weights(visible * (values - predicted))
        slopes = samples[1:]
        mean = (shares * slopes).sum(axis=1, keepdims=True)
        # Predicted slopes have little noise, which would pass for information.
        smoother = sum(
            max(1 - typical[-1] / size, 0) * basis @ basis.T
            for basis, size in zip(bands, typical, strict=True)
        )
        slopes = mean + smoother @ (weights * (slopes - mean))
        pairs = [
            (
                basis @ basis.T,
                (len(basis.T) + _PRIOR_COUNT) / (len(basis.T) * power + _PRIOR_COUNT * typical[-1]),
            )
            for basis, power in zip(bands, powers, strict=True)
        ]
        residuals = values - predicted
        return Comparison(
            self.points,
            predicted + weights * residuals,
            predicted,
            residuals,
            slopes,
            weights,
            visible,
            pairs,
        )

    def standard_errors(self) -> np.ndarray:
        """Of each volume's rigid pose (N,), in mm, from how far blocks of the brain disagree on it."""
        if len(self._images) < 2:
            return np.zeros(1)
        comparison, head = self.compare(), self.level.head
        terms = comparison.jacobian(RIGID) * comparison.forces()[:, None]
        scores = head.block_sums(terms, self.points)
        parts = np.tensordot(_inverse_at_fixed_mean(comparison.hessian(RIGID)), scores, 2)
        return np.array([standard_error(each[:-1].T, head.moments) for each in parts])

    def mean_image(self, volumes: np.ndarray | None = None) -> MeanImage:
        """That of the aligned ``volumes``; by default of all, or of an even sample of them."""
        level, count = self.level, len(self._images)
        if volumes is None:
            volumes = np.linspace(0, count - 1, min(count, _MOST_AVERAGED)).astype(int)

        def resample(volume: int) -> np.ndarray:
            if volume not in volumes:
                return np.zeros((2, 1), np.float32)
            transform, spline = self.transforms[volume], spline_coefficients(self._images[volume])
            visible = level.visibility(transform[None], level.nodes)[0] + np.float32(1e-3)
            values = sample(spline, level.to_grid @ transform, level.nodes)[0] / np.float32(
                self._gains[volume]
            )
            return np.stack([visible * values, visible])

        total, seen = reduce(np.add, self.map(resample)).reshape(2, *level.shape)
        return MeanImage(total / seen, seen / len(volumes))


def _bands(directions: np.ndarray, degree: int) -> list[np.ndarray]:
    """Orthonormal bases (N, size) of what each even degree adds to those below, and of the rest."""
    count = len(directions)
    below, found = np.full((count, count), 1 / count), []
    for lmax in range(2, degree + 1, 2) if directions.any() else ():
        unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        span = orth(real_harmonics(unit, lmax, even=True), rcond=0.05)
        if len(span.T) > count - 3:
            break
        found.append(span @ span.T - below)
        below = span @ span.T
    spectra = (np.linalg.eigh(projection) for projection in (*found, np.eye(count) - below))
    return [vectors[:, sizes > 0.5].astype(np.float32) for sizes, vectors in spectra if sizes.max() > 0.5]


def _robust_weights(residuals: np.ndarray) -> np.ndarray:
    """Square roots of Cauchy's, on each point's own scale. A volume that fits badly counts less."""
    sizes = np.abs(residuals)
    spreads = sizes.mean(axis=1, keepdims=True) + np.float32(1e-6)
    usual = np.median(spreads)
    factors = np.minimum(1.5 * usual / spreads, 1)
    sizes *= factors
    return factors / np.sqrt(1 + np.square(sizes / (_OUTLIER * 0.6 * (sizes.mean(axis=0) + usual))))


def _inverse_at_fixed_mean(hessian: np.ndarray) -> np.ndarray:
    """The volumes cannot tell their common pose, so their steps are made to sum to zero."""
    volumes, count = hessian.shape[:2]
    matrix = hessian.reshape(volumes * count, -1)
    scales = np.tile(np.diag(matrix).reshape(volumes, count).mean(axis=0), volumes)
    scales = np.sqrt(scales + 1e-9 * scales.max() + 1e-30)
    common = np.kron(np.full((volumes, volumes), 1 / volumes), np.eye(count))
    matrix = matrix / np.outer(scales, scales) + 1e3 * common + 1e-4 * np.eye(len(matrix))
    return (np.linalg.inv(matrix) / np.outer(scales, scales)).reshape(hessian.shape)
