"""Herglotz-NET's ω₀, from the bandwidth of the data and the spacing of the samples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from neurosphere.sphere.grids import unit_vectors

__all__ = ["choose_omega0"]

# An atom with κ = ω₀ |w| / 2 has a squared gradient of κ² exp(2κt) (3 - t²) / 2, at cosine t from its centre,
# and the sine layers turn that slope into frequency. Averaged over t and the initial w, it grows like this.
_DEFAULT_OMEGA, _DEFAULT_DEGREE, _OMEGA_PER_E_FOLD = 10.0, 4.0, 4.7
# Fractions of the sampling limit, both measured: the best start, and where fits begin to fail.
_BEST_FRACTION, _FAILING_FRACTION = 1 / 6, 1 / 2
_LOWEST_DEGREE = math.sqrt(2)  # that of a linear function
_NEIGHBOURS, _MOST_QUERIES = 6, 20_000


class Scales(NamedTuple):
    """The root-mean-square degree of the values, and the highest degree that the samples could resolve."""

    bandwidth: float
    sampling_limit: float

    @property
    def best_omega(self) -> float:
        return _omega_for(min(self.bandwidth, _BEST_FRACTION * self.sampling_limit))

    @property
    def highest_omega(self) -> float:
        return _omega_for(_FAILING_FRACTION * self.sampling_limit)


def choose_omega0(points: ArrayLike, values: ArrayLike) -> float:
    """Give the ``omega0`` at which a `HerglotzNet` fits these samples about best.

    A new network has a root-mean-square degree of about 4 exp((ω₀ - 10) / 4.7). This sets it to that of the
    values, but to no more than √n / 6, where n samples as dense as these would cover the sphere. Both are
    estimated from each sample's nearest neighbours, so the samples should not lie in clumps or along tracks.

    Parameters
    ----------
    points : array_like, shape (n_samples, 3)
        Directions, of any non-zero length.
    values : array_like, shape (n_samples,) or (n_samples, n_outputs)
        In any units.

    Returns
    -------
    float

    Examples
    --------
    >>> from neurosphere.sphere import Grid
    >>> points = Grid.healpix(32).points
    >>> [round(choose_omega0(points, np.sin(waves * points[:, 2]))) for waves in (5, 15)]
    [10, 15]
    """
    directions, columns = unit_vectors(points), np.asarray(values, dtype=np.float64)
    count = len(directions)
    if columns.ndim not in (1, 2) or len(columns) != count:
        raise ValueError(
            f"Expected values of shape ({count},) or ({count}, n_outputs), received {columns.shape}."
        )
    if missing := np.count_nonzero(~np.isfinite(columns)):
        raise ValueError(f"Expected finite values, received {missing} that are not; leave those samples out.")
    scales = measure_scales(directions, columns.reshape(count, -1))
    if scales is None:
        raise ValueError(f"Expected more than {_NEIGHBOURS} distinct points, received fewer.")
    return scales.best_omega


def measure_scales(points: np.ndarray, columns: np.ndarray) -> Scales | None:
    """Take unit vectors, (n, 3), and values, (n, n_outputs). Give None for too few distinct points."""
    # Repeats, such as a grid's poles, add no resolution.
    kept = np.unique(points.round(9), axis=0, return_index=True)[1]
    if len(kept) <= _NEIGHBOURS:
        return None
    points, columns = points[kept], columns[kept]
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    queries = slice(None, None, 1 + len(points) // _MOST_QUERIES)
    chords, near = KDTree(points).query(points[queries], range(2, _NEIGHBOURS + 2))
    # A cap of chord d is d² / 4 of the sphere.
    sampling_limit = math.sqrt(4 * _NEIGHBOURS / np.median(chords[:, -1] ** 2))
    if not columns.size:
        return Scales(0.0, sampling_limit)
    # Over a short chord d, a map of unit variance and degree l changes by l (l + 1) d² / 2 in mean square.
    change = np.mean([np.mean((each[near] - each[queries, None]) ** 2) / each.var() for each in columns.T])
    return Scales(math.sqrt(2 * change / np.mean(chords**2)), sampling_limit)


def _omega_for(degree: float) -> float:
    ratio = max(degree, _LOWEST_DEGREE) / _DEFAULT_DEGREE
    return round(_DEFAULT_OMEGA + _OMEGA_PER_E_FOLD * math.log(ratio), 1)
