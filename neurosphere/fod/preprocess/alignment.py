"""Are the volumes aligned? A displaced volume's residual is the image's gradient times the displacement."""

from functools import partial

import numpy as np

from neurosphere.fod.preprocess.process import ShellProcess, reject, residual_matrix
from neurosphere.fod.preprocess.regions import FEWEST_VOXELS, Regions
from neurosphere.fod.voxels import MaskedScan

LEAST_DISPLACEMENT = 0.7  # in voxels, as the root mean square over the brain
_BLOCK = 8  # voxels along the edge of a block that moves as one, so that distortions count too
_MOST_VOXELS = 30_000
_LEAST_EXPLAINED = 0.15  # of the residual's energy
_EDDY_CURRENTS = 0.3  # their effect on the signal, which is linear in the direction, and no motion


def displacements(
    scan: MaskedScan, data: np.ndarray, judged: np.ndarray, processes: list[ShellProcess]
) -> np.ndarray:
    """The displacement (volumes,), in voxels, of each volume that is not aligned with its shell; otherwise 0.

    ``data`` (X, Y, Z, volumes) is the scan on its grid, whose edges go on beyond the mask. The estimate is
    linear, and so too low beyond about one voxel.
    """
    rows = np.flatnonzero(judged)
    rows = rows[:: (step := -(-len(rows) // _MOST_VOXELS))]
    positions, found = np.argwhere(scan.mask)[rows], np.zeros(scan.signals.shape[1])
    blocks = Regions.blocks(
        positions, np.full(3, max(_BLOCK, np.cbrt(100 * step))), np.ones(len(rows), dtype=bool)
    )
    # Within one block, the contrast between two bundles can pass for a displacement.
    if (enough := np.flatnonzero(blocks.sizes >= FEWEST_VOXELS)).size < 2:
        return found
    for process in (process for process in processes if len(process.volumes) > 1):
        slopes = _slopes(data, process.volumes, positions) / process.level
        values = scan.signals[np.ix_(rows, process.volumes)] / np.float64(process.level)
        # A constant takes up what a block has of a dropout.
        slopes, values = (each - blocks.means(each)[blocks.labels] for each in (slopes, values))
        explained, total = np.zeros((2, len(process.volumes), len(process.volumes)))
        for block in map(blocks.rows, enough):
            basis, sizes, _ = np.linalg.svd(slopes[block], full_matrices=False)
            along, moments = (
                basis[:, sizes > 0.03 * sizes[0]].T @ values[block],
                values[block].T @ values[block],
            )
            explained += along.T @ along - len(along) / len(block) * moments  # less what chance explains
            total += moments
        steepness = np.square(slopes).sum() / max(np.count_nonzero(slopes.any(axis=0)), 1) + 1e-30
        directions = scan.gradients.directions[process.volumes]
        covariance = process.covariance + _EDDY_CURRENTS**2 * directions @ directions.T
        badness = partial(_badness, explained / steepness, total / steepness)
        kept = reject(covariance, np.ones(len(directions), dtype=bool), badness)
        found[process.volumes] = ~kept * badness(*residual_matrix(covariance, kept)) * LEAST_DISPLACEMENT
    return found


def _badness(explained: np.ndarray, total: np.ndarray, matrix: np.ndarray, _: np.ndarray) -> np.ndarray:
    squared, energy = (((matrix @ moments) * matrix).sum(axis=1) for moments in (explained, total))
    # A prediction that leans hard on a few other volumes magnifies their own small displacements.
    leaning = np.maximum(np.square(matrix).sum(axis=1) / 2, 1)
    return np.sqrt(squared.clip(0) / leaning) / LEAST_DISPLACEMENT * (squared > _LEAST_EXPLAINED * energy)


def _slopes(data: np.ndarray, volumes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The gradient (voxels, 3) of the mean of ``volumes``, per voxel along each storage axis."""
    mean = np.zeros_like(data[..., 0])
    for volume in volumes:
        mean += data[..., volume] / len(volumes)
    slopes, last = np.zeros(positions.shape), np.array(mean.shape) - 1
    for axis, step in enumerate(np.eye(3, dtype=int)):
        ahead, behind = (mean[tuple((positions + move).clip(0, last).T)] for move in (step, -step))
        slopes[:, axis] = np.where((ahead != 0) & (behind != 0), ahead / 2 - behind / 2, 0)
    # An impossible value beside the mask is no edge.
    limit = 10 * np.median(np.abs(mean[tuple(positions.T)]))
    return np.where(np.abs(slopes) < limit, slopes, 0)
