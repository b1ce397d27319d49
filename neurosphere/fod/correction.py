"""Motion correction of an array, for Python users."""

from typing import Any, NamedTuple

import numpy as np
from dipy.core.gradients import gradient_table
from numpy.typing import ArrayLike

from neurosphere.fod.images import AxesName, Geometry
from neurosphere.fod.preprocess.motion.estimation import estimate_motion
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.fod.preprocess.motion.resampling import undo_motion
from neurosphere.io.diffusion.cleaning import fill_gaps
from neurosphere.io.diffusion.gradients import B0_LIMIT, Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers

__all__ = ["CorrectedScan", "correct_motion"]


class CorrectedScan(NamedTuple):
    """The aligned ``data``, their rotated ``gtab``, and the ``motion`` that was found."""

    data: np.ndarray
    gtab: Any
    motion: Motion


def correct_motion(
    data: ArrayLike,
    gtab: Any,
    affine: ArrayLike,
    *,
    frame: AxesName = "bvec",
    phase_axis: int | None = None,
    threads: int | None = None,
) -> CorrectedScan:
    """Undo head motion and eddy-current distortion, and rotate the gradients to match.

    Parameters
    ----------
    data : array, shape (X, Y, Z, N)
        It is not changed.
    gtab : dipy.core.gradients.GradientTable
    affine : array, shape (4, 4)
        From voxel indices to scanner axes (RAS+), in mm.
    frame : {"bvec", "voxel", "scanner"}
        The axes of ``gtab``, as for `CsdModel`.
    phase_axis : {0, 1, 2}, optional
        The array's axis of phase encoding. By default it is found from the data.
    threads : int, optional
        By default all cores are used.

    Returns
    -------
    data : array, shape (X, Y, Z, N)
        In the pose of the first sound b=0, as float32. A still scan or a small crop is given back as it is.
    gtab : dipy.core.gradients.GradientTable
        In the same ``frame``.
    motion : Motion
        ``motion.parameters`` (N, 6) has the shifts in mm and the rotations in radians, in scanner axes.

    Raises
    ------
    ValueError
        If the scan cannot be aligned.
    """
    data, geometry = np.asarray(data), Geometry.from_affine(affine, frame)
    if geometry is None:
        raise ValueError("expected the image's affine, of shape (4, 4), got None")
    if data.ndim != 4 or data.shape[-1] != len(gtab.bvals):
        raise ValueError(f"expected data of shape (X, Y, Z, {len(gtab.bvals)}), got {data.shape}")
    if phase_axis not in (None, 0, 1, 2):
        raise ValueError(f"expected phase_axis as 0, 1, 2 or None, got {phase_axis!r}")
    bvals = np.where(gtab.b0s_mask & (gtab.bvals > B0_LIMIT), 0, gtab.bvals)
    gradients = Gradients.from_table(gtab.bvecs @ geometry.to_scanner.T, bvals, name="gtab")
    scan, workers = Scan(data.astype(np.float32), geometry.affine, gradients, name="data"), Workers(threads)
    fill_gaps(scan.data, gradients, scan.file_volumes)
    motion = estimate_motion(scan, workers, phase_axis=phase_axis)
    if (corrected := undo_motion(scan, motion, workers)) is scan:
        return CorrectedScan(data, gtab, motion)
    rotated = (motion.moved & gradients.directions.any(axis=1))[:, None]
    bvecs = np.where(rotated, corrected.gradients.directions @ geometry.to_scanner, gtab.bvecs)
    table = gradient_table(
        gtab.bvals,
        bvecs=bvecs,
        b0_threshold=gtab.b0_threshold,
        big_delta=gtab.big_delta,
        small_delta=gtab.small_delta,
    )
    return CorrectedScan(corrected.data, table, motion)
