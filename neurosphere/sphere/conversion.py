"""Coefficients in the conventions of dipy, healpy and torch-harmonics. None of the three is imported."""

import math
from typing import Any, Literal

import numpy as np

from ._arrays import Array, as_coefficients, as_floating, like, namespace
from .harmonics import degrees, orders

__all__ = ["from_dipy", "from_healpy", "from_torch_harmonics", "to_dipy", "to_healpy", "to_torch_harmonics"]

DipyBasis = Literal["descoteaux07", "tournier07"]


def to_dipy(
    coefficients: Array, *, basis: DipyBasis = "descoteaux07", legacy: bool = True, even: bool = True
) -> Array:
    """Express coefficients in one of dipy's four bases. The frame stays as it is.

    The defaults are dipy's own. Ours is ``basis="tournier07", legacy=False``.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)
    basis : {"descoteaux07", "tournier07"}
    legacy : bool
        As in dipy.
    even : bool
        Whether ``coefficients`` holds even degrees only; False is dipy's ``full_basis``.

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)

    Examples
    --------
    >>> to_dipy([0.0, 1.0, 2.0, 3.0, 4.0, 5.0])
    array([0., 5., 4., 3., 2., 1.])
    """
    coefficients, lmax = as_coefficients(coefficients, even=even)
    partners, factors = _dipy_terms(lmax, basis, legacy, even)
    return coefficients[..., partners] * like(factors, coefficients)


def from_dipy(
    coefficients: Array, *, basis: DipyBasis = "descoteaux07", legacy: bool = True, even: bool = True
) -> Array:
    """Undo `to_dipy`.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)
    basis : {"descoteaux07", "tournier07"}
    legacy, even : bool

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)
    """
    coefficients, lmax = as_coefficients(coefficients, even=even)
    partners, factors = _dipy_terms(lmax, basis, legacy, even)
    return (coefficients / like(factors, coefficients))[..., partners]


def to_healpy(coefficients: Array) -> Array:
    """Give healpy's ``alm`` for coefficients of all degrees.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)

    Returns
    -------
    complex ndarray or Tensor, shape (..., (lmax + 1)(lmax + 2) / 2)

    Examples
    --------
    >>> to_healpy([1.0, 0.0, 2.0, 0.0]).real
    array([1., 2., 0.])
    """
    coefficients, lmax = as_coefficients(coefficients)
    order, degree = np.triu_indices(lmax + 1)
    return _to_complex(coefficients, degree, order)


def from_healpy(alm: Array) -> Array:
    """Undo `to_healpy`, for ``alm`` with ``mmax = lmax``.

    Parameters
    ----------
    alm : complex ndarray or Tensor, shape (..., (lmax + 1)(lmax + 2) / 2)

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)
    """
    alm = _as_complex(alm, "alm")
    lmax = (math.isqrt(8 * alm.shape[-1] + 1) - 3) // 2 if alm.ndim else 0
    if lmax < 0 or alm.shape[-1:] != ((lmax + 1) * (lmax + 2) // 2,):
        raise ValueError(
            f"Expected alm of shape (..., (lmax + 1)(lmax + 2) / 2), received {tuple(alm.shape)}."
        )
    m = abs(orders(lmax))
    return _to_real(alm[..., m * (2 * lmax + 1 - m) // 2 + degrees(lmax)], lmax)


def to_torch_harmonics(coefficients: Array) -> Array:
    """Give what ``RealSHT`` returns, indexed [l, m]. Its ``lmax`` is exclusive, and so one more than ours.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)

    Returns
    -------
    complex ndarray or Tensor, shape (..., lmax + 1, lmax + 1)

    Examples
    --------
    >>> to_torch_harmonics([1.0, 0.0, 2.0, 0.0]).real
    array([[1., 0.],
           [2., 0.]])
    """
    coefficients, lmax = as_coefficients(coefficients)
    degree, order = np.indices((lmax + 1, lmax + 1))
    return _to_complex(coefficients, degree, order)


def from_torch_harmonics(coefficients: Array) -> Array:
    """Undo `to_torch_harmonics`.

    Parameters
    ----------
    coefficients : complex ndarray or Tensor, shape (..., lmax + 1, lmax + 1)

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)
    """
    coefficients = _as_complex(coefficients, "coefficients")
    shape = tuple(coefficients.shape)
    if len(shape) < 2 or shape[-2] != shape[-1] or not shape[-1]:
        raise ValueError(f"Expected coefficients of shape (..., lmax + 1, lmax + 1), received {shape}.")
    lmax = shape[-1] - 1
    return _to_real(coefficients[..., degrees(lmax), abs(orders(lmax))], lmax)


def _dipy_terms(lmax: int, basis: str, legacy: bool, even: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give, for each of dipy's coefficients, the index of ours and the factor on it."""
    order = orders(lmax, even=even)
    index = np.arange(len(order))
    if basis == "tournier07":
        return index, np.where(legacy & (order != 0), math.sqrt(2), 1.0)
    if basis == "descoteaux07":
        return index - 2 * order, np.where((not legacy) & (order < 0) & (order % 2 == 1), -1.0, 1.0)
    raise ValueError(f"Expected basis 'descoteaux07' or 'tournier07', received {basis!r}.")


def _as_complex(array: Any, name: str) -> Any:
    array = as_floating(array)
    if not (np.iscomplexobj(array) if namespace(array) is np else array.is_complex()):
        raise TypeError(f"Expected complex {name}, received {array.dtype}.")
    return array


def _to_complex(coefficients: Any, degree: np.ndarray, order: np.ndarray) -> Any:
    exists = order <= degree
    centre, order = degree * (degree + 1), order * exists
    scale = exists * np.where(order == 0, 1, math.sqrt(0.5))
    real = coefficients[..., centre + order] * like(scale, coefficients)
    return real - 1j * coefficients[..., centre - order] * like(scale * (order > 0), coefficients)


def _to_real(values: Any, lmax: int) -> Any:
    order = orders(lmax)
    parts = namespace(values).where(like(order, values.real) < 0, -values.imag, values.real)
    return parts * like(np.where(order == 0, 1, math.sqrt(2)), parts)
