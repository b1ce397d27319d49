"""Undoing the motion: one resampling of each volume that moved."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import affine_transform, binary_dilation

from neurosphere.errors import suggest
from neurosphere.fod.preprocess.motion.dropouts import MovedShell, replace_dropouts
from neurosphere.fod.preprocess.motion.head import END_SLICES
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.fod.preprocess.motion.splines import interpolate, sample
from neurosphere.fod.preprocess.values import too_little_left, typical_level
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

_AROUND_BRAIN = 3  # voxels
_BLANK = 0.3  # of a spline's weight on zeros, which a single zero never reaches


def undo_motion(scan: Scan, motion: Motion, workers: Workers = ALL_CORES, *, repair: bool = True) -> Scan:
    """Give ``scan`` in the reference's pose, with rotated gradients; or ``scan`` itself, if nothing moved.

    With ``repair``, ``motion.dropouts`` are replaced first. What left the field of view is predicted from the
    other volumes, and where too few of those are left the voxel is zero, and no longer in the mask.
    """
    if motion.failure:
        raise suggest(ValueError(f"{scan.name} cannot be aligned: {motion.failure}."), "motion_correction")
    if motion.brain is None or not motion.moved.any():
        return scan
    maps = np.linalg.inv(scan.affine) @ motion.transforms @ scan.affine
    maps[~motion.moved] = np.eye(4)
    gradients, region = motion.rotate(scan.gradients), binary_dilation(motion.brain, iterations=_AROUND_BRAIN)
    shells = [
        MovedShell(scan.data, shell.volumes, gradients.select(shell.volumes), maps[shell.volumes])
        for shell in gradients.shells
    ]
    repaired: dict[int, np.ndarray] = {}
    for shell in shells if repair else ():
        repaired |= replace_dropouts(shell, motion.dropouts, motion.slice_axis, region)
    data, voxels = np.empty(scan.data.shape, np.float32, order="F"), np.argwhere(region)
    blank = np.zeros((len(voxels), len(maps)), dtype=bool, order="F")
    level = typical_level(scan.data[..., motion.reference][motion.brain])
    grid = np.indices(region.shape, np.float32).reshape(3, -1).T.copy()

    def resample(volumes: slice) -> None:
        for volume in range(volumes.start, volumes.stop):
            image = repaired.get(volume, scan.data[..., volume])
            data[..., volume] = _resample(image, maps[volume], grid, level) if motion.moved[volume] else image
            blank[:, volume] = repair & (data[..., volume][region] == 0)
            if repair and motion.moved[volume] and not image.all():
                blank[:, volume] |= sample(image == 0, maps[volume], voxels)[0] > _BLANK

    workers.run("Correcting motion", resample, len(maps), chunk=1)
    result = replace(scan, data=data, gradients=gradients)
    if scan.gaps:
        by_number = dict(zip(scan.file_volumes.tolist(), maps, strict=True))
        gaps = {
            n: affine_transform(gap, by_number[n], order=0) for n, gap in scan.gaps.items() if n in by_number
        }
        result = replace(result, gaps=gaps)
    return _fill_unseen(result, shells, voxels, blank)


def _resample(image: np.ndarray, to_source: np.ndarray, grid: np.ndarray, level: float) -> np.ndarray:
    """Cubic, and brighter where eddy currents had spread the signal out."""
    impossible = (image < -level) | (image > 50 * level)
    found = interpolate(np.where(impossible, 0, image), to_source, grid).reshape(image.shape)
    found *= np.linalg.det(to_source)
    found.clip(min(image.min(), 0), out=found)
    # The spline would spread these over their neighbours, where the outlier stage could not find them.
    if (kept := impossible | (image == 0)).any():
        nearest = affine_transform(np.where(kept, image, np.nan), to_source, order=0, mode="nearest")
        np.copyto(found, nearest, where=~np.isnan(nearest))
    return found


def _fill_unseen(scan: Scan, shells: list[MovedShell], voxels: np.ndarray, blank: np.ndarray) -> Scan:
    """Predict, in place, the values at ``voxels`` that were out of view or ``blank`` (voxels, volumes)."""
    outside = np.zeros_like(blank)
    for shell in shells:
        for start in range(0, len(voxels), 50_000):
            rows = slice(start, start + 50_000)
            outside[rows, shell.volumes] = shell.outside(shell.places(voxels[rows]))
    at_ends = (np.minimum(voxels, scan.data.shape[:3] - voxels - 1) < END_SLICES).any(axis=1)
    outside[at_ends] |= blank[at_ends]
    blank[too_little_left(blank, scan.gradients)] = False  # air that the scanner blanked
    rows = (outside | blank).any(axis=1)
    if not rows.any():
        return scan
    typical, places = scan.data[tuple(voxels[:: -(-len(voxels) // 4000)].T)], tuple(voxels[rows].T)
    values, missing = scan.data[places], (outside | blank)[rows]
    for shell in shells:
        part = values[:, shell.volumes]
        shell.process(typical[:, shell.volumes]).impute(part, missing[:, shell.volumes])
        values[:, shell.volumes] = part
    lost = too_little_left(outside[rows], scan.gradients)
    values[lost] = 0
    scan.data[places] = values
    if scan.mask is None or not lost.any():
        return scan
    mask = scan.mask.copy()
    mask[tuple(voxels[rows][lost].T)] = False
    return replace(scan, mask=mask)
