"""Rotation of coefficients by real Wigner-D matrices."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, as_coefficients, like, namespace, to_numpy
from .harmonics import check_count, degree_slices

__all__ = ["rotate", "wigner_d"]


def rotate(coefficients: Array, rotation: Any, *, even: bool = False) -> Array:
    """Rotate a function by ``rotation``: give the coefficients of u ↦ f(R⁻¹u), so a peak at v moves to Rv.

    Parameters
    ----------
    coefficients : ndarray or Tensor, shape (..., n_coeffs)
        Gradients flow through these, but not through ``rotation``.
    rotation : array_like, shape (..., 3, 3), or scipy.spatial.transform.Rotation
        Orthogonal matrices, whose leading axes broadcast against those of ``coefficients``. A determinant
        of -1 mirrors.
    even : bool
        Whether ``coefficients`` holds even degrees only.

    Returns
    -------
    ndarray or Tensor, shape (..., n_coeffs)

    Examples
    --------
    >>> from neurosphere.sphere import real_harmonics
    >>> z_to_x = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
    >>> np.allclose(rotate(real_harmonics([0, 0, 1], 8), z_to_x), real_harmonics([1, 0, 0], 8))
    True
    """
    coefficients, lmax = as_coefficients(coefficients, even=even)
    angles, handedness = _decompose(rotation)
    try:
        np.broadcast_shapes(handedness.shape, coefficients.shape[:-1])
    except ValueError:
        raise ValueError(
            f"Expected rotations that broadcast against the batch shape {tuple(coefficients.shape[:-1])}, "
            f"received {(*handedness.shape, 3, 3)}."
        ) from None
    blocks = [
        _rotate_degree(coefficients[..., place], angles, handedness)
        for _, place in degree_slices(lmax, even=even)
    ]
    return namespace(coefficients).concatenate(blocks, axis=-1)


def wigner_d(rotation: Any, degree: int) -> NDArray[np.float64]:
    """Give the real Wigner-D matrix of one degree: ``D @ c`` rotates its coefficients as `rotate` does.

    Parameters
    ----------
    rotation : array_like, shape (..., 3, 3), or scipy.spatial.transform.Rotation
    degree : int

    Returns
    -------
    ndarray, shape (..., 2 * degree + 1, 2 * degree + 1)

    Examples
    --------
    >>> np.allclose(wigner_d(np.eye(3), 2), np.eye(5))
    True
    """
    identity = np.eye(2 * check_count("degree", degree, 0) + 1)
    angles, handedness = _decompose(rotation)
    return _rotate_degree(identity, angles[..., None], handedness[..., None]).swapaxes(-1, -2)


def _decompose(rotation: Any) -> tuple[np.ndarray, np.ndarray]:
    """Write R as ±Z(a) X(b) Z(c); return the angles, shape (3, ...), and the sign, shape (...)."""
    from scipy.spatial.transform import Rotation

    matrix = rotation.as_matrix() if isinstance(rotation, Rotation) else to_numpy(rotation)
    if matrix.shape[-2:] != (3, 3):
        raise ValueError(f"Expected a rotation of shape (..., 3, 3), received {matrix.shape}.")
    defect = np.abs(matrix @ matrix.swapaxes(-1, -2) - np.eye(3)).max()
    if not defect < 1e-3:
        raise ValueError(f"Expected an orthogonal matrix, received one whose R Rᵀ is {defect:.2g} from I.")
    handedness = np.sign(np.linalg.det(matrix))
    proper = (matrix * handedness[..., None, None]).reshape(-1, 3, 3)
    x, y, z, w = Rotation.from_matrix(proper).as_quat().T
    # Half sums and differences from the quaternion stay accurate where Euler angles lock.
    total, difference = np.arctan2(z, w), np.arctan2(y, x)
    tilt = 2 * np.arctan2(np.hypot(x, y), np.hypot(z, w))
    return np.stack([total + difference, tilt, total - difference]).reshape(3, *handedness.shape), handedness


def _rotate_degree(block: Any, angles: np.ndarray, handedness: np.ndarray) -> Any:
    degree = block.shape[-1] // 2
    quarter = like(_right_angle(degree), block)
    # A rotation about x is one about z, seen from axes that are rotated by 90° about y.
    block = _rotate_about_z(block, angles[2]) @ quarter
    block = _rotate_about_z(_rotate_about_z(block, angles[1]) @ quarter.T, angles[0])
    return block * like(handedness[..., None], block) if degree % 2 else block


def _rotate_about_z(block: Any, angle: np.ndarray) -> Any:
    degree = block.shape[-1] // 2
    phase = np.multiply.outer(angle, np.arange(-degree, degree + 1))
    mirrored = namespace(block).flip(block, (-1,))
    return block * like(np.cos(phase), block) - mirrored * like(np.sin(phase), block)


@lru_cache(maxsize=129)
def _right_angle(degree: int) -> np.ndarray:
    """Build the matrix of a rotation by 90° about y, which never mixes sine with cosine terms.

    On either set the generator is tridiagonal with integer eigenvalues, so exponentiating it through its
    eigenvectors is accurate at any degree, where the factorial formula is not.
    """
    from scipy.linalg import eigh_tridiagonal

    m = np.arange(degree)
    ladder = np.sqrt((degree - m) * (degree + m + 1) * np.where(m == 0, 2, 1)) / 2

    def exponential(steps: np.ndarray) -> np.ndarray:
        spins, vectors = eigh_tridiagonal(np.zeros(len(steps) + 1), steps)
        vectors = vectors * 1j ** (np.arange(len(vectors)) % 4)[:, None]
        return ((vectors * 1j ** (np.rint(spins) % 4)) @ vectors.conj().T).real

    matrix = np.zeros((2 * degree + 1, 2 * degree + 1))
    matrix[degree:, degree:] = exponential(ladder)
    if degree:
        matrix[:degree, :degree] = exponential(ladder[1:])[::-1, ::-1]
    return matrix
