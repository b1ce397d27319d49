"""Voxels and values that hold no measurement: air, blanked regions, and what no tissue could give."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from neurosphere.fod.preprocess.masking import brain_mask, mean_image
from neurosphere.fod.preprocess.process import CHUNK, ShellProcess
from neurosphere.fod.preprocess.regions import FEWEST_VOXELS, Regions
from neurosphere.fod.voxels import MaskedScan
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS, Scan

_SAMPLE = 50_000
_LEAST_AIR = 0.01  # of the mask
_DIM = 0.2  # of the typical b=0 signal
_LEAST_B0_DROPOUT = 0.3  # in the logarithm


def typical_level(values: np.ndarray) -> float:
    """The brain's signal. Each voxel counts by its brightness, so that air hardly does."""
    ordered = np.sort(np.abs(values[:: -(-len(values) // _SAMPLE)]).astype(float))
    ordered = np.minimum(ordered, ordered[int(0.98 * (len(ordered) - 1))])
    return float(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])


def find_air(scan: Scan, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The air and bone (X, Y, Z) in ``mask``, and its brain; or none and all, if it has hardly any air."""
    b0, shell = scan.gradients.shells[:2]
    unweighted, weighted = (mean_image(scan, each.volumes)[mask] for each in (b0, shell))
    air, level = np.zeros_like(mask), typical_level(unweighted)
    # White matter far from the coil is dim too, but diffusion weighting dims it further.
    dim = (unweighted < _DIM * level) & (weighted > 0) & (weighted < 0.8 * typical_level(weighted))
    if (dim & (weighted > 0.6 * unweighted) & (unweighted > 0)).mean() > _LEAST_AIR / 4:
        with suppress(ValueError):  # no brain shows, so there is nothing to tell the air from
            brain = brain_mask(scan) & mask
            air[mask] = dim & ~brain[mask]
            if (air[mask] & (unweighted > 0)).sum() > _LEAST_AIR * mask.sum() and brain.any():
                return air, brain
    return np.zeros_like(mask), mask


def _highest(signals: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    parts = np.array_split(signals, -(-len(signals) // CHUNK))
    return np.concatenate([np.abs(part[:, volumes]).max(axis=1) for part in parts])


def with_signal(signals: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Mark the voxels that are not dim both at b=0 and in the lowest shell, as skull and background are."""
    b0, weighted = (_highest(signals, shell.volumes) for shell in gradients.shells[:2])
    return (b0 > _DIM * typical_level(b0)) | (weighted > 2 * _DIM * typical_level(weighted))


def impossible_values(signals: np.ndarray, gradients: Gradients, noise: float) -> np.ndarray:
    """Mark values (voxels, volumes) far below zero, far above any tissue's, or far above their own b=0."""
    b0 = gradients.shells[0].volumes
    level = typical_level(signals[:: -(-len(signals) // _SAMPLE), b0].max(axis=1))
    found, is_b0 = np.zeros(signals.shape, dtype=bool), np.isin(np.arange(signals.shape[1]), b0)
    for start in range(0, len(signals), CHUNK):
        values = signals[start : start + CHUNK]
        if (
            -0.1 * level <= values.min()
            and values.max() <= 50 * level
            and values[:, ~is_b0].max() <= 1.5 * level
        ):
            continue
        values = values.astype(float)
        wrong = (values < -0.3 * level - 5 * noise) | (values > 50 * level)
        wrong[:, b0] |= values[:, b0].max(axis=1, keepdims=True) < -0.1 * level - 5 * noise
        brightest = np.where(wrong[:, b0], 0, values[:, b0]).max(axis=1, keepdims=True)
        found[start : start + CHUNK] = wrong | ~is_b0 & (values > 1.5 * brightest + 1.5 * level + 5 * noise)
    return found


def gaps_in(scan: Scan, mask: np.ndarray) -> np.ndarray:
    """Mark the values (voxels, volumes) that were not finite, and have been filled in crudely."""
    found = np.zeros((int(mask.sum()), scan.data.shape[-1]), dtype=bool)
    for column, volume in enumerate(scan.file_volumes.tolist()):
        if scan.gaps and volume in scan.gaps and scan.gaps[volume].shape == mask.shape:
            found[:, column] = scan.gaps[volume][mask]
    return found


def blanked_values(scan: MaskedScan, processes: list[ShellProcess], axis: int) -> np.ndarray:
    """Mark patches of zeros (voxels, volumes), as motion correction leaves where the head was out of view."""
    signals, found = scan.signals, np.zeros(scan.signals.shape, dtype=bool)
    zeros = np.flatnonzero((signals == 0).sum(axis=0) >= max(9, 0.002 * len(signals)))
    if not zeros.size:
        return found
    patch = np.expand_dims(np.ones((3, 3), dtype=bool), axis)
    lit = signals.max(axis=1) > 5 * processes[0].noise
    for process in processes:
        # Where the signal lies on the noise floor, zeros are only negative values that were clipped.
        highest = _highest(signals, process.volumes)
        expected = lit & ((highest > 4 * process.noise) | (highest == 0) & (process is processes[0]))
        for volume in np.intersect1d(zeros, process.volumes):
            blank = (signals[:, volume] == 0) & lit
            if (blank & expected).sum() < 9:
                continue
            grid = np.ones(scan.mask.shape, dtype=bool)
            grid[scan.mask] = signals[:, volume] == 0
            seeds = ndimage.binary_erosion(grid, patch, border_value=1)
            if (seeds[scan.mask] & expected).sum() >= 4:
                found[:, volume] = ndimage.binary_dilation(seeds, patch, 2, grid)[scan.mask] & blank
    return found


def too_little_left(missing: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Mark voxels that have lost a whole shell or b=0, or half their directions, or have fewer than five."""
    rows, lost = np.flatnonzero(missing.any(axis=1)), np.zeros(len(missing), dtype=bool)
    left = np.column_stack(
        [(~missing[np.ix_(rows, shell.volumes)]).sum(axis=1) for shell in gradients.shells]
    )
    weighted = sum(len(shell.volumes) for shell in gradients.shells[1:])
    lost[rows] = (left == 0).any(axis=1) | (left[:, 1:].sum(axis=1) < max(MIN_DIRECTIONS - 1, weighted / 2))
    return lost


def b0_dropouts(signals: np.ndarray, gradients: Gradients, slices: Regions) -> np.ndarray:
    """The factor (slices,) by which a scan's only b=0 volume is too dark; 1 where it is sound.

    No other volume predicts it, but tissue decays with b at the same rate from slice to slice.
    """
    b0, shell = gradients.shells[:2]
    decay = np.full(len(slices.sizes), np.nan)
    for region in np.flatnonzero(slices.sizes >= 2 * FEWEST_VOXELS):
        sample = signals[slices.sample(region, 1000)]
        weighted = sample[:, shell.volumes].mean(axis=1, dtype=float)
        ratios = sample[weighted > 0, b0.volumes[0]] / weighted[weighted > 0]
        decay[region] = np.quantile(ratios, 0.25) if ratios.size else np.nan  # below CSF's
    known = np.flatnonzero(decay > 0)
    factors, logs = np.ones(len(decay)), np.log(decay[known])
    for place, region in enumerate(known if len(known) > 1 else ()):
        sides = [side for side in (logs[max(place - 3, 0) : place], logs[place + 1 : place + 4]) if side.size]
        # Where most of a slice is CSF it decays faster, so the slice must also be slower than is usual.
        expected = min(*(side.max() for side in sides), np.quantile(logs, 0.6, method="higher"))
        if logs[place] < expected - _LEAST_B0_DROPOUT:
            factors[region] = np.exp(logs[place] - expected)
    return factors
