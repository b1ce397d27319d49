"""The scanner's gain from volume to volume: steps between joined series, and slow drift."""

from dataclasses import dataclass

import numpy as np

from neurosphere.fod.preprocess.outliers import DEVIATIONS, log_ratios, mean_covariance, spread_of
from neurosphere.fod.preprocess.process import kernel
from neurosphere.fod.preprocess.regions import Regions
from neurosphere.io.diffusion.gradients import Gradients, Shell

_LEAST_CHANGE = 0.06  # in the logarithm; less is usual, and costs no accuracy that can be measured
_SHORTEST_SERIES = 4  # fewer volumes are outliers
_UNSTEADINESS = 0.007


@dataclass(frozen=True, eq=False)
class Gains:
    """Each volume's gain (volumes,) over the first's, the steps' factors by their volume, and the drift's."""

    factors: np.ndarray
    steps: dict[int, float]
    drift: float | None


def volume_levels(means: np.ndarray, gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
    """Each volume's log brightness from its slices' ``means``, and whether the slices agree on it."""
    logs = log_ratios(means, gradients)
    low, level, high = np.quantile(logs, [0.15, 0.5, 0.85], axis=0)
    even = high - low < 2.5 * np.median(high - low) + 0.08
    # Only a mean over slices stays a smooth function of the direction.
    steady = np.abs(logs - level) < 2 * np.median(high - low) + 0.05
    return np.where(steady, logs, level).mean(axis=0), even


def find_gains(levels: np.ndarray, even: np.ndarray, gradients: Gradients, times: np.ndarray) -> Gains:
    """Explain `volume_levels` by anisotropy, single outliers, steps and drift, the best term first."""
    count = len(levels)
    starts = np.arange(_SHORTEST_SERIES, count - _SHORTEST_SERIES + 1)
    ramp = (times - times.min()) / np.ptp(times)
    terms = np.column_stack([np.eye(count), np.arange(count)[:, None] >= starts, ramp])
    smooth = np.column_stack([ramp, 4 * ramp * (ramp - 1)])
    corrected, chosen, sizes, design = levels, list[int](), np.zeros(0), terms[:, :0]
    for _ in range(2):  # a step widens the spread that is first taken for anisotropy
        whiten = _whitener(corrected, even, gradients)
        chosen = _select(whiten @ terms, whiten @ levels, starts)
        design = terms[:, [term for term in chosen if term < count + len(starts)]]
        if len(design.T) < len(chosen):
            design = np.column_stack([design, smooth])
        sizes = np.linalg.lstsq(whiten @ design, whiten @ levels)[0]
        corrected = levels - design @ sizes
    discrete = [term for term in chosen if term < count + len(starts)]
    steps = {
        int(starts[term - count]): size for term, size in zip(discrete, sizes, strict=False) if term >= count
    }
    steps = {start: size for start, size in sorted(steps.items()) if abs(size) > _LEAST_CHANGE / 2}
    logs = sum((size * (np.arange(count) >= start) for start, size in steps.items()), np.zeros(count))
    drift = smooth @ sizes[-2:] if len(discrete) < len(chosen) else np.zeros(count)
    drifts = np.ptp(drift) > _LEAST_CHANGE
    logs += drift * drifts
    factors = {start: float(np.exp(size)) for start, size in steps.items()}
    return Gains(np.exp(logs), factors, float(np.exp(drift[-1])) if drifts else None)


def _whitener(levels: np.ndarray, even: np.ndarray, gradients: Gradients) -> np.ndarray:
    covariance = np.diag(np.where(even, 0.0, 1.0))
    for shell in gradients.shells:
        spread = float(spread_of(levels[shell.volumes] - np.median(levels[shell.volumes])))
        block = mean_covariance(gradients.directions[shell.volumes], spread, _UNSTEADINESS)
        covariance[np.ix_(shell.volumes, shell.volumes)] += block
    return np.linalg.inv(np.linalg.cholesky(covariance))


def _select(terms: np.ndarray, levels: np.ndarray, starts: np.ndarray) -> list[int]:
    """Forward selection among whitened ``terms``: a spike for each volume, steps at ``starts``, a ramp."""
    count, chosen = len(levels), list[int]()
    allowed = np.ones(terms.shape[1], dtype=bool)
    # Where a spike and a step explain the same, the spike is the smaller claim.
    handicap = np.where(np.arange(len(allowed)) < count, 1, 0.999)
    while len(chosen) < count // 2:
        lengths = np.linalg.norm(terms, axis=0) + 1e-9
        deviations = np.abs(levels @ terms) / lengths
        # Noise beyond what was expected, as from scattered dropouts, is no evidence of a step.
        best = int(
            np.where(allowed & (deviations > _LEAST_CHANGE * lengths), deviations * handicap, 0).argmax()
        )
        if not allowed[best] or deviations[best] < max(DEVIATIONS, _LEAST_CHANGE * lengths[best]):
            break
        unit = terms[:, best] / lengths[best]
        terms, levels = terms - np.outer(unit, unit @ terms), levels - unit * (unit @ levels)
        chosen.append(best)
        allowed[best] = False
        if count <= best < count + len(starts):
            allowed[count : count + len(starts)] &= abs(starts - starts[best - count]) >= _SHORTEST_SERIES
    return chosen


def mixed_shells(
    signals: np.ndarray, gradients: Gradients, judged: np.ndarray, even: np.ndarray
) -> list[Shell]:
    """The shells whose ``even`` volumes seem to have several b-values.

    A gain or a dropout dims all tissues alike. A higher b-value dims most what diffuses fastest.
    """
    b0, *shells = gradients.shells
    found = []
    rows = np.flatnonzero(judged)
    sample = signals[rows[:: -(-len(rows) // 20_000)]]
    unweighted = sample[:, b0.volumes].max(axis=1)
    for shell in shells:
        if len(volumes := shell.volumes[even[shell.volumes]]) < 10:
            continue
        values = sample[:, volumes]
        ranks = np.argsort(np.argsort(-values.mean(axis=1) / np.maximum(unweighted, 1e-30)))
        # The slowest quarter, and the third; the fastest is CSF, which lies on the noise floor.
        quarters = Regions.of(4 * ranks // len(ranks), np.ones(len(ranks), dtype=bool)).means(values)
        slow, fast = np.log(quarters[[0, 2]].clip(1e-3 * np.abs(quarters).max() + 1e-30))
        covariance = kernel(gradients.directions[volumes], [0.1]) + 0.05**2 * np.eye(len(slow))
        matrix = np.linalg.inv(covariance) * 0.05**2  # takes out the anisotropy
        level, contrast = matrix @ (slow + fast) / 2, matrix @ (fast - slow)
        proportional = contrast @ level > 0.7 * np.linalg.norm(contrast) * np.linalg.norm(level)
        if (
            np.ptp(np.quantile(level, [0.15, 0.85])) > 0.2
            and proportional
            and contrast @ level > 0.1 * level @ level
        ):
            found.append(shell)
    return found
