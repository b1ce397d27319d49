"""What can be read off the coefficients degree by degree."""

from ._arrays import Array, as_coefficients, like, namespace
from .harmonics import degree_slices, degrees

__all__ = ["laplacian", "power_spectrum"]


def power_spectrum(coefficients: Array, *, even: bool = False) -> Array:
    """Sum the squared coefficients of each degree. No rotation changes the result, and it sums to ∫f².

    Divide by 2l + 1 for the C_l of cosmology.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)
    even : bool
        Whether ``coefficients`` holds even degrees only.

    Returns
    -------
    ndarray or Tensor, shape (..., n_degrees)

    Examples
    --------
    >>> power_spectrum([2.0, 1.0, 1.0, 1.0])
    array([4., 3.])
    """
    coefficients, lmax = as_coefficients(coefficients, even=even)
    squares = abs(coefficients) ** 2
    sums = [squares[..., place].sum(-1) for _, place in degree_slices(lmax, even=even)]
    return namespace(coefficients).stack(sums, -1)


def laplacian(coefficients: Array, *, even: bool = False) -> Array:
    """Apply the Laplacian of the unit sphere, which multiplies degree l by -l(l + 1).

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)
    even : bool
        Whether ``coefficients`` holds even degrees only.

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)

    Examples
    --------
    >>> laplacian([1.0, 1.0, 2.0, 3.0])
    array([ 0., -2., -4., -6.])
    """
    coefficients, lmax = as_coefficients(coefficients, even=even)
    degree = degrees(lmax, even=even)
    return coefficients * like(-degree * (degree + 1), coefficients)
