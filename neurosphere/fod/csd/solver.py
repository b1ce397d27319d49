"""Least squares under homogeneous inequality constraints, for many signals that share one design."""

import numpy as np

from neurosphere.fod.csd import active_set
from neurosphere.simd import ROW, TILE, aligned_zeros

RIDGE = 1e-10  # MRtrix3's norm_lambda; it alone decides what the data leave undetermined
TOLERANCE = (
    1e-5  # the violation that is let stand, as a fraction of the signal's size in the first unknown's units
)


class ConstrainedLeastSquares:
    """Minimise ‖design x - signal‖² subject to ``constraints x >= 0``.

    Parameters
    ----------
    design : ndarray, shape (volumes, unknowns)
        At most 48 unknowns.
    constraints : ndarray, shape (m, unknowns)
        Solving is fastest where similar rows are adjacent. Longer rows are enforced sooner.
    """

    def __init__(self, design: np.ndarray, constraints: np.ndarray) -> None:
        size = design.shape[1]
        if size > ROW or len(constraints) > active_set.MAX_CONSTRAINTS - TILE:
            raise ValueError(
                f"expected at most {ROW} unknowns and {active_set.MAX_CONSTRAINTS - TILE} constraints, "
                f"got {size} and {len(constraints)}"
            )
        if not (np.isfinite(design).all() and design[:, 0].any() and np.isfinite(constraints).all()):
            raise ValueError(
                "expected finite responses, gradients and constraints, and a response above zero"
            )
        # With a design of unit size, the float32 screening is safe at any intensity scale.
        self._scale = np.linalg.norm(design, axis=0).max()
        unit = design / self._scale
        # Eigenvectors, unlike a Cholesky factor, keep the huge and the tiny directions apart for float32.
        values, vectors = np.linalg.eigh(unit.T @ unit)
        self._unwhiten = np.zeros((ROW, size))
        self._unwhiten[:size] = (vectors / np.sqrt(values.clip(0) + RIDGE)).T
        self._whiten = unit @ self._unwhiten.T / self._scale
        self._tolerance = TOLERANCE / np.linalg.norm(design[:, 0])
        self._constraints = _pack(constraints @ self._unwhiten.T, size)

    def solve(self, signals: np.ndarray) -> np.ndarray:
        """Solve for each row of ``signals`` (voxels, volumes), giving (voxels, unknowns).

        A signal that is not finite, or is too large for float32, gives NaN.
        """
        signals, unusable = _zero_unusable(signals)
        points, work = self._starts(signals), active_set.new_workspace()
        active_set.project_rows(self._constraints, work, points, self.tolerances(signals))
        points[unusable] = np.nan
        return points @ self._unwhiten

    def alternate(
        self, signals: np.ndarray, anisotropic: np.ndarray, isotropic: np.ndarray, iterations: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Alternate between this problem and a non-negative fit of two isotropic signals, as SS3T-CSD does.

        This problem is solved with the second column of ``isotropic`` (volumes, 2) subtracted; both columns
        are fitted with ``anisotropic`` (volumes, unknowns) times that solution subtracted.
        """
        if isotropic.shape[1:] != (2,) or not np.isfinite(isotropic).all():
            raise ValueError(
                f"expected two finite isotropic signals, got an array of shape {isotropic.shape}"
            )
        signals, unusable = _zero_unusable(signals)
        points, amounts = self._starts(signals), signals @ isotropic
        coupling = aligned_zeros((3, ROW))
        coupling[:2] = isotropic.T @ anisotropic @ self._unwhiten.T
        coupling[2] = isotropic[:, 1] @ self._whiten
        work, tolerances = active_set.new_workspace(), self.tolerances(signals)
        gram = isotropic.T @ isotropic
        active_set.alternate_rows(
            self._constraints, work, points, tolerances, amounts, coupling, gram, iterations
        )
        points[unusable], amounts[unusable] = np.nan, np.nan
        return points @ self._unwhiten, amounts

    def tolerances(self, signals: np.ndarray) -> np.ndarray:
        """How far each voxel's solution may violate a constraint."""
        return self._tolerance * np.linalg.norm(signals, axis=1)

    def _starts(self, signals: np.ndarray) -> np.ndarray:
        return np.matmul(signals, self._whiten, out=aligned_zeros((len(signals), ROW)))


def _zero_unusable(signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernels choose rows by comparing values, and are compiled on the premise that all are finite."""
    unusable = ~(abs(signals).max(axis=1) < 1e30)
    return np.where(unusable[:, None], np.float64(0), signals), unusable


def _pack(rows: np.ndarray, size: int) -> active_set.Constraints:
    """Pad to whole tiles, and interleave so that each screening group gets one run of adjacent rows."""
    count = max(1, -(-len(rows) // TILE)) * TILE
    packed = aligned_zeros((count, ROW))
    for group, run in enumerate(np.array_split(rows, active_set.GROUPS)):
        packed[group :: active_set.GROUPS][: len(run)] = run
    tiles = aligned_zeros((count // TILE * size, TILE), np.float32)
    tiles[:] = packed[:, :size].reshape(-1, TILE, size).transpose(0, 2, 1).reshape(-1, TILE)
    return active_set.Constraints(packed, tiles, size)
