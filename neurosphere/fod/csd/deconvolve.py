"""Multi-tissue constrained spherical deconvolution: MSMT-CSD and SS3T-CSD."""

from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from neurosphere.fod.csd.directions import by_locality, spread_axes
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses, tissue_matrix
from neurosphere.fod.csd.solver import ConstrainedLeastSquares
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.io.diffusion.gradient_files import read_directions
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.parallel import ALL_CORES, Workers
from neurosphere.sphere.harmonics import real_harmonics

SS3T_ITERATIONS = 3
SS3T_B0_FRACTION = 0.1
_ISOTROPIC_PRIORITY = 30.0  # settling the isotropic tissues first saves steps


def read_constraint_directions(path: Path) -> np.ndarray:
    """Read directions (N, 3), and refuse a set on which an FOD could vanish while it is large elsewhere."""
    directions = read_directions(path)
    if np.linalg.matrix_rank(real_harmonics(directions, LMAX, even=True), rtol=1e-4) < N_COEFFS:
        raise ValueError(
            f"{path} has directions that are too few ({len(directions)}) or too bunched to keep an FOD "
            f"non-negative; give at least {N_COEFFS} evenly spread ones, as `dirgen 300` writes them."
        )
    return directions


def nonnegativity(lmax: int, isotropic: int, directions: np.ndarray | None = None) -> np.ndarray:
    """Constraint rows for an FOD on ``directions`` (300 even ones by default) and some isotropic tissues."""
    axes = by_locality(spread_axes(300) if directions is None else directions)
    return block_diag(real_harmonics(axes, lmax, even=True), _ISOTROPIC_PRIORITY * np.eye(isotropic))


def msmt_csd(
    signals: np.ndarray,
    gradients: Gradients,
    responses: Responses,
    *,
    directions: np.ndarray | None = None,
    workers: Workers = ALL_CORES,
) -> Tissues:
    """Fit three tissues to multi-shell ``signals`` (voxels, volumes); Jeurissen et al. 2014."""
    if len(gradients.shells) < 3:
        raise ValueError(f"MSMT-CSD needs b=0 and at least two shells, got {len(gradients.shells) - 1}")
    problem = ConstrainedLeastSquares(tissue_matrix(gradients, responses), nonnegativity(LMAX, 2, directions))
    fit = np.empty((len(signals), N_COEFFS + 2), dtype=np.float32)

    def work(rows: slice) -> None:
        chunk = signals[rows].astype(np.float64)
        fit[rows] = _without_residue(problem.solve(chunk), problem.tolerances(chunk))

    workers.run("MSMT-CSD", work, len(signals))
    return Tissues(fit)


def ss3t_csd(
    signals: np.ndarray,
    gradients: Gradients,
    responses: Responses,
    *,
    directions: np.ndarray | None = None,
    workers: Workers = ALL_CORES,
) -> Tissues:
    """Fit three tissues to single-shell ``signals`` (voxels, volumes); Dhollander and Connelly 2016."""
    if len(gradients.shells) != 2:
        raise ValueError(f"SS3T-CSD needs b=0 and one shell, got {len(gradients.shells) - 1} shells")
    weights = ss3t_weights(gradients)
    design = tissue_matrix(gradients, responses) * weights[:, None]
    problem = ConstrainedLeastSquares(design[:, :-1], nonnegativity(LMAX, 1, directions))
    wm_only = np.pad(design[:, :N_COEFFS], ((0, 0), (0, 1)))
    fit = np.empty((len(signals), N_COEFFS + 2), dtype=np.float32)

    def work(rows: slice) -> None:
        chunk = signals[rows] * weights
        solution, isotropic = problem.alternate(chunk, wm_only, design[:, -2:], SS3T_ITERATIONS)
        fit[rows] = _without_residue(
            np.hstack([solution[:, :N_COEFFS], isotropic]), problem.tolerances(chunk)
        )

    workers.run("SS3T-CSD", work, len(signals))
    return Tissues(fit)


def ss3t_weights(gradients: Gradients) -> np.ndarray:
    """Weights (volumes,) under which all b=0 volumes together count for a tenth of the others."""
    b0, shell = gradients.shells
    weights = np.ones(len(gradients.bvals))
    weights[b0.volumes] = np.sqrt(SS3T_B0_FRACTION * len(shell.volumes) / len(b0.volumes))
    return weights


def _without_residue(fit: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Set a tissue that is within the solver's tolerance of nothing to exactly nothing."""
    fit[fit[:, 0] < 3 * tolerances, :N_COEFFS] = 0
    isotropic = fit[:, N_COEFFS:]
    isotropic[isotropic < 1e-3 * tolerances[:, None]] = 0
    return fit
