"""The one basis: real, orthonormal spherical harmonics with MRtrix3's signs. Needs only NumPy."""

from collections.abc import Iterator
from math import isqrt
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["degrees", "infer_lmax", "n_coefficients", "orders", "real_harmonics"]


def check_count(name: str, value: int, minimum: int) -> int:
    """Return ``value`` as an ``int``, or raise if it is not a whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"Expected an integer for {name}, received {value!r}.")
    if value < minimum:
        raise ValueError(f"Expected {name} of at least {minimum}, received {value}.")
    return int(value)


def kept_degrees(lmax: int, *, even: bool = False) -> range:
    """List each degree of a basis once."""
    return range(0, check_count("lmax", lmax, 0) + 1, 2 if even else 1)


def degree_slices(lmax: int, *, even: bool = False) -> Iterator[tuple[int, slice]]:
    """Pair each degree with the place of its 2l + 1 coefficients."""
    start = 0
    for degree in kept_degrees(lmax, even=even):
        yield degree, slice(start, start + 2 * degree + 1)
        start += 2 * degree + 1


def n_coefficients(lmax: int, *, even: bool = False) -> int:
    """Count the coefficients up to and including degree ``lmax``.

    Parameters
    ----------
    lmax : int
    even : bool
        Even degrees only.

    Returns
    -------
    int

    Examples
    --------
    >>> n_coefficients(8), n_coefficients(8, even=True)
    (81, 45)
    """
    top = kept_degrees(lmax, even=even)[-1]
    return (top + 1) * (top + 2) // 2 if even else (top + 1) ** 2


def infer_lmax(count: int, *, even: bool = False) -> int:
    """Find the degree that has ``count`` coefficients: the inverse of `n_coefficients`.

    Parameters
    ----------
    count : int
    even : bool
        Even degrees only.

    Returns
    -------
    int

    Examples
    --------
    >>> infer_lmax(81), infer_lmax(45, even=True)
    (8, 8)
    """
    lmax = max((isqrt(8 * count + 1) - 3) // 4 * 2 if even else isqrt(count) - 1, 0)
    if n_coefficients(lmax, even=even) != count:
        below, above = (n_coefficients(lmax + step, even=even) for step in (0, 2 if even else 1))
        raise ValueError(
            f"Expected whole degrees of coefficients with even={even}, such as {below} or {above}, "
            f"received {count}."
        )
    return lmax


def degrees(lmax: int, *, even: bool = False) -> NDArray[np.int64]:
    """Give the degree l of each coefficient.

    Parameters
    ----------
    lmax : int
    even : bool
        Even degrees only.

    Returns
    -------
    ndarray of int, shape (n_coeffs,)

    Examples
    --------
    >>> degrees(2, even=True)
    array([0, 2, 2, 2, 2, 2])
    """
    kept = np.array(kept_degrees(lmax, even=even))
    return np.repeat(kept, 2 * kept + 1)


def orders(lmax: int, *, even: bool = False) -> NDArray[np.int64]:
    """Give the order m of each coefficient.

    Parameters
    ----------
    lmax : int
    even : bool
        Even degrees only.

    Returns
    -------
    ndarray of int, shape (n_coeffs,)

    Examples
    --------
    >>> orders(1)
    array([ 0, -1,  0,  1])
    """
    return np.concatenate([np.arange(-degree, degree + 1) for degree in kept_degrees(lmax, even=even)])


def list_harmonics(x: Any, y: Any, z: Any, lmax: int, *, even: bool = False) -> list[Any]:
    """Give each harmonic, in the order of the coefficients, at arrays or tensors of coordinates.

    Only sums and products are used, so autograd can differentiate the values, at the poles too.
    """
    basis = [z] * n_coefficients(lmax, even=even)
    cosine, sine = z * 0 + (4 * np.pi) ** -0.5, z * 0
    for m in range(lmax + 1):
        if m:
            scale = -(((2 * m + 1) / (2 * m) * (2 if m == 1 else 1)) ** 0.5)
            cosine, sine = scale * (cosine * x - sine * y), scale * (cosine * y + sine * x)
        before, current = 0.0, 1.0
        for degree in range(m, lmax + 1):
            if degree > m:
                before, current = current, legendre_step(degree, m, z, current, before)
            if not (even and degree % 2):
                centre = degree * (degree + 1) // (2 if even else 1)
                basis[centre - m], basis[centre + m] = current * sine, current * cosine
    return basis


def legendre_step(degree: Any, m: Any, z: Any, previous: Any, before: Any) -> Any:
    """Advance the normalised associated Legendre functions of order ``m`` to ``degree`` > ``m``."""
    back = (((degree - 1) ** 2 - m * m) / (4 * (degree - 1) ** 2 - 1)) ** 0.5
    return ((4 * degree**2 - 1) / (degree**2 - m * m)) ** 0.5 * (z * previous - back * before)


def real_harmonics(points: ArrayLike, lmax: int, *, even: bool = False) -> NDArray[np.float64]:
    """Evaluate the basis at unit vectors.

    With Y the complex harmonics, Condon-Shortley phase included, the basis is √2 Im Y(l, |m|) for m < 0,
    Y(l, 0) for m = 0 and √2 Re Y(l, m) for m > 0.

    Parameters
    ----------
    points : array_like, shape (..., 3)
        Unit vectors.
    lmax : int
        The highest degree, inclusive.
    even : bool
        Keep even degrees only, at index l(l+1)/2 + m rather than l(l+1) + m.

    Returns
    -------
    ndarray, shape (..., n_coeffs)

    Examples
    --------
    >>> real_harmonics([0.6, 0.0, 0.8], 1).round(4) + 0
    array([ 0.2821,  0.    ,  0.3909, -0.2932])
    """
    points = np.asarray(points, dtype=np.float64)
    if points.shape[-1:] != (3,):
        raise ValueError(f"Expected points of shape (..., 3), received {points.shape}.")
    x, y, z = np.ascontiguousarray(np.moveaxis(points, -1, 0))
    return np.ascontiguousarray(np.moveaxis(np.array(list_harmonics(x, y, z, lmax, even=even)), 0, -1))
