"""The exact spectrum of one ReLU neuron on the sphere."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosphere.sphere.harmonics import check_count

__all__ = ["relu_coefficients"]


class CapIntegrals(NamedTuple):
    """2π ∫ g(t) P_l(t) dt over the t in [-1, 1] with t + bias > 0; each has shape (..., lmax + 1).

    By the Funk-Hecke theorem, g(w · x) on that cap has coefficients of this times Y_lm(w), for a unit w.
    """

    step: np.ndarray  # g = 1
    ramp: np.ndarray  # g = t
    relu: np.ndarray  # g = t + bias


def cap_integrals(lmax: int, bias: ArrayLike) -> CapIntegrals:
    """Integrate in closed form, by the recurrences of the Legendre polynomials."""
    bias = np.asarray(bias, dtype=np.float64)[..., None]
    edge = np.clip(-bias, -1, 1)
    legendre = np.polynomial.legendre.legvander(edge, lmax + 2)[..., 0, :]
    degree = np.arange(lmax + 2)
    below = np.maximum(degree - 1, 0)
    step = 2 * np.pi * (legendre[..., below] - legendre[..., 1:]) / (2 * degree + 1)
    degree, below = degree[:-1], below[:-1]
    ramp = ((degree + 1) * step[..., 1:] + degree * step[..., below]) / (2 * degree + 1)
    return CapIntegrals(step[..., :-1], ramp, ramp + bias * step[..., :-1])


def relu_coefficients(lmax: int, *, bias: ArrayLike = 0.0) -> NDArray[np.float64]:
    """Give the coefficient of Y(l, 0) in max(z + bias, 0) for each degree; other orders have none.

    Without a bias they are zero at odd l ≥ 3, and fall as 1/l².

    Parameters
    ----------
    lmax : int
        The highest degree, inclusive.
    bias : array_like, shape (...)

    Returns
    -------
    ndarray, shape (..., lmax + 1)

    References
    ----------
    Zhai (2025), Is the Frequency Principle always valid?, arXiv:2508.17323. Its closed form differs; the
    manual says why.

    Examples
    --------
    >>> relu_coefficients(4).round(6) + 0
    array([ 0.886227,  1.023327,  0.495416,  0.      , -0.110778])
    """
    degree = np.arange(check_count("lmax", lmax, 0) + 1)
    return cap_integrals(lmax, bias).relu * np.sqrt((2 * degree + 1) / (4 * np.pi))
