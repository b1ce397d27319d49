"""Volumes that disagree with their prediction, pooled over a region: in the mean, or in their pattern."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from neurosphere.fod.preprocess.process import ShellProcess, kernel, reject, residual_matrix
from neurosphere.fod.preprocess.regions import FEWEST_VOXELS, Regions
from neurosphere.io.diffusion.gradients import Gradients

#: An outlier must be both unlikely and large: a thousand voxels make harmless differences significant.
DEVIATIONS = 4.5
_PATTERN_RATIO = 2.5  # of a slice's residuals, to those of the shell's median volume
_PULSATION = 3.3  # over the root of a region's voxels: what the pulse may do to its mean
_UNSTEADINESS = 0.015  # of a sound region's mean from volume to volume


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each region's mean over its prediction (regions, volumes), and which of those are outliers."""

    ratios: np.ndarray
    outlying: np.ndarray


def log_ratios(means: np.ndarray, gradients: Gradients) -> np.ndarray:
    """The logarithm of ``means`` (regions, volumes) over their shell's median, no lower than that of 1%."""
    logs = np.zeros_like(means)
    for shell in gradients.shells:
        values = means[:, shell.volumes]
        middle = np.quantile(values, 0.5, axis=1, keepdims=True, method="higher")
        ratios = np.divide(values, middle, out=np.ones_like(values), where=middle > 0)
        logs[:, shell.volumes] = np.log(ratios.clip(0.01))
    return logs


def mean_covariance(directions: np.ndarray, spread: float, noise: float) -> np.ndarray:
    """Of a region's log mean signal, which anisotropy makes vary by ``spread`` between directions."""
    spread *= directions.any()
    white = (0.12 * spread) ** 2 + noise**2
    return kernel(directions, [1.3 * spread, 0.45 * spread]) + white * np.eye(len(directions))


def spread_of(deviations: np.ndarray) -> np.ndarray:
    """A robust standard deviation along the last axis."""
    return 1.4826 * _median(np.abs(deviations))


def _median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. On short rows, sorting is several times as fast as NumPy's median."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def judge_means(
    signals: np.ndarray, regions: Regions, gradients: Gradients, processes: list[ShellProcess], least: float
) -> Verdict:
    """Judge the mean of each region in each volume. An outlier's logarithm is off by ``least`` or more."""
    means, sizes = regions.means(signals), regions.sizes
    logs = log_ratios(means, gradients)
    residuals, outlying = np.zeros_like(logs), np.zeros(logs.shape, dtype=bool)
    judged = np.flatnonzero(sizes >= FEWEST_VOXELS)
    for process in processes:
        volumes, directions = process.volumes, gradients.directions[process.volumes]
        if len(volumes) < 2 or not judged.size:
            continue
        cells, every = np.ix_(judged, volumes), np.ones(len(volumes), dtype=bool)
        values, level = logs[cells], np.maximum(means[cells].max(axis=1), 1e-3 * process.level)
        spreads = np.maximum(spread_of(values), _median(spread_of(values)))
        # Interpolation and denoising leave about every second voxel independent.
        noises = np.hypot(process.noise / level * np.sqrt(2 / sizes[judged]), _UNSTEADINESS)
        usual = mean_covariance(directions, np.median(spreads), np.median(noises))
        residuals[cells] = values @ residual_matrix(usual, every)[0].T
        for row in np.flatnonzero(np.abs(residuals[cells]).max(axis=1) > 0.7 * least):
            covariance, region = mean_covariance(directions, spreads[row], noises[row]), judged[row]
            dimness = 0.6 * process.level / level[row]  # what the skull loses does not matter
            limit = max(least * min(max(dimness, 1), 5), _PULSATION / np.sqrt(sizes[region]))
            kept = reject(covariance, every, partial(_mean_badness, values[row], limit))
            found = residuals[region, volumes] = residual_matrix(covariance, kept)[0] @ values[row]
            if len(volumes) > 5:  # a region that is unsteady in all volumes, as by a vessel, has no outlier
                kept |= np.abs(found) < 3 * spread_of(found)
            if not kept.all():
                voxels = signals[np.ix_(regions.sample(region, 4000), volumes)]
                outlying[region, volumes] = _widespread(voxels, process, kept, found, limit)
    return Verdict(np.exp(residuals), outlying)


def overrule_dark_majority(verdict: Verdict, means: np.ndarray, gradients: Gradients) -> None:
    """Where a slice's few bright volumes match the slices beside it, it is the rest that have dropped out."""
    for shell in gradients.shells:
        volumes = shell.volumes
        bright = (verdict.outlying & (verdict.ratios > 1))[:, volumes]
        for place in np.flatnonzero(bright.any(axis=1)):
            beside = np.median(np.delete(means[:, volumes], place, 0)[max(place - 1, 0) : place + 1], axis=1)
            own = means[place, volumes]
            sound, usual, expected = np.median(own[bright[place]]), np.median(own), beside.max(initial=0)
            if usual < 0.75 * min(expected, sound) and sound * usual < expected**2:
                verdict.ratios[place, volumes] = own / sound
                verdict.outlying[place, volumes] = own < (sound + usual) / 2


def _mean_badness(values: np.ndarray, least: float, matrix: np.ndarray, variances: np.ndarray) -> np.ndarray:
    residuals = matrix @ values
    # Motion only ever takes signal away, so of two that disagree the darker goes.
    unlikely = np.abs(residuals) / np.sqrt(variances) / DEVIATIONS * np.where(residuals > 0, 0.8, 1)
    return np.where(np.abs(residuals) > least, unlikely, 0)


def _widespread(
    voxels: np.ndarray, process: ShellProcess, kept: np.ndarray, residuals: np.ndarray, least: float
) -> np.ndarray:
    """Which of the volumes not ``kept`` are off in much of the region, and not in a few bright voxels."""
    measured = voxels[:, ~kept]
    expected = (measured - voxels @ residual_matrix(process.covariance, kept)[0][~kept].T).clip(0)
    limit = expected * np.exp(0.9 * least * np.sign(residuals[~kept]))
    beyond = np.where(residuals[~kept] < 0, measured < limit, measured > limit)
    found = np.zeros_like(kept)
    found[~kept] = (expected * beyond).sum(axis=0) > 0.55 * expected.sum(axis=0)
    return found


def judge_patterns(
    signals: np.ndarray, slices: Regions, processes: list[ShellProcess], outlying: np.ndarray
) -> np.ndarray:
    """Find the slices (slices, volumes), beside those ``outlying``, with stripes, noise or other anatomy."""
    found = np.zeros_like(outlying)
    processes = [each for each in processes if len(each.volumes) >= 3]
    whole = [residual_matrix(each.covariance, np.ones(len(each.volumes), dtype=bool)) for each in processes]
    for region in np.flatnonzero(slices.sizes >= 2 * FEWEST_VOXELS):
        sample = signals[slices.sample(region, 400)]
        for process, among_all in zip(processes, whole, strict=True):
            candidates = ~outlying[region, process.volumes]
            badness = partial(_pattern_badness, sample[:, process.volumes] / np.float64(process.level))
            if candidates.sum() >= 3 and not (candidates.all() and badness(*among_all).max() <= 1):
                found[region, process.volumes] = candidates & ~reject(process.covariance, candidates, badness)
    return found


def _pattern_badness(values: np.ndarray, matrix: np.ndarray, variances: np.ndarray) -> np.ndarray:
    sizes = spread_of(matrix @ values.T)
    usual = max(float(_median(sizes / np.sqrt(variances))), 1) * np.sqrt(variances)
    if (sizes <= _PATTERN_RATIO * usual).all():
        return sizes / usual / _PATTERN_RATIO
    # However clean the scan, a few percent of the signal are harmless; strong anisotropy is hard to predict.
    anisotropy = _median(spread_of(values - _median(values)[:, None]))
    usual = usual.clip(np.maximum(0.06 * _median(values.ravel()), 0.4 * anisotropy))
    return sizes / usual / _PATTERN_RATIO
