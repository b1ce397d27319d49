"""The one basis: real, orthonormal spherical harmonics with MRtrix3's signs. Needs only NumPy."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def n_coefficients(lmax: int, *, even: bool = False) -> int:
    """Count the coefficients up to and including degree ``lmax``."""
    return len(degrees(lmax, even=even))


def degrees(lmax: int, *, even: bool = False) -> NDArray[np.int64]:
    """Give the degree l of each coefficient."""
    kept = np.arange(0, lmax + 1, 2 if even else 1)
    return np.repeat(kept, 2 * kept + 1)


def orders(lmax: int, *, even: bool = False) -> NDArray[np.int64]:
    """Give the order m of each coefficient."""
    return np.concatenate([np.arange(-degree, degree + 1) for degree in range(0, lmax + 1, 2 if even else 1)])


def real_harmonics(points: ArrayLike, lmax: int, *, even: bool = False) -> NDArray[np.float64]:
    """Evaluate the basis at unit vectors: (..., 3) to (..., n_coeffs)."""
    x, y, z = np.moveaxis(np.asarray(points, dtype=np.float64), -1, 0)
    basis = np.empty(((lmax + 1) ** 2, *z.shape))
    sectoral = np.full(z.shape, np.sqrt(0.25 / np.pi), dtype=complex)
    for m in range(lmax + 1):
        if m:
            sectoral = sectoral * (x + 1j * y) * -np.sqrt((2 * m + 1) / (2 * m) * (2 if m == 1 else 1))
        before, current = np.zeros_like(z), np.ones_like(z)
        for n in range(m, lmax + 1):
            if n > m:
                back = np.sqrt(((n - 1) ** 2 - m * m) / (4 * (n - 1) ** 2 - 1))
                before, current = current, np.sqrt((4 * n * n - 1) / (n * n - m * m)) * (z * current - back * before)
            basis[n * (n + 1) - m] = current * sectoral.imag
            basis[n * (n + 1) + m] = current * sectoral.real
    if even:
        basis = basis[degrees(lmax) % 2 == 0]
    return np.ascontiguousarray(np.moveaxis(basis, 0, -1))
