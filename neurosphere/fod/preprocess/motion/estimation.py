"""Estimating each volume's motion and eddy-current distortion: within the shells, and then between them."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import binary_dilation, binary_erosion

from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.motion import eddy
from neurosphere.fod.preprocess.motion.contrasts import ContrastMatch, MeanImage, align_contrasts
from neurosphere.fod.preprocess.motion.dropouts import (
    Dropout,
    choose_slice_axis,
    find_dropouts,
    replace_dropouts,
)
from neurosphere.fod.preprocess.motion.head import Head, Level
from neurosphere.fod.preprocess.motion.poses import AFFINE, GENERATORS, RIGID, rigid_part, rms_displacement
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.fod.preprocess.motion.series import DETAIL, ShellSeries
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import listing
from neurosphere.parallel import ALL_CORES, Workers

_FEWEST_COMPARED, _FEWEST_CORRECTED, _FEWEST_SLICES = 600, 6000, 8
# In voxels, as the root mean square over the brain.
_STILL = 0.1  # beyond the estimate's error; resampling for less would blur more than it mends
_STILL_IF_IN_DOUBT = 0.5
_DISPLACED = 0.7  # from the rest of a crop
_MENDED = 0.65  # of a displaced volume's unexplained variance, the most that is left once it is moved
_TINY, _TINY_UNEXPLAINED = 1500, 0.35  # in fewer voxels, some shift mends any shell with so much unexplained
_LEAST_UNEXPLAINED = 0.02  # a volume that fits better than this only slides where the tissue is uniform
_LEAST_EDDY = 0.05
_ERRORS = 4  # standard errors
_NO_OUTLINE = 0.8  # of the image, filled with brain
_NARROWEST_BLOCK = 60.0  # mm
_MOST_UNALIGNED = 0.2  # of a shell


def estimate_motion(scan: Scan, workers: Workers = ALL_CORES, *, phase_axis: int | None = None) -> Motion:
    """Find each volume's pose relative to the first sound b=0. The scan is not changed.

    ``phase_axis`` is the storage axis of phase encoding; by default it is found from the distortions. The
    scan's mask is not used, since it may cover only a part of the brain.
    """
    if (head := _find_head(scan)) is None:
        return Motion.unknown(scan)
    levels = head.levels()
    if min(level.region.sum() for level in levels) < _FEWEST_COMPARED // 4:
        return Motion.unknown(scan)
    shells = [ShellSeries(scan, shell, head, workers) for shell in scan.gradients.shells]
    rows, fine = np.arange(len(scan.file_volumes)), levels[-1]
    if _is_crop(head):
        displaced = np.concatenate([_displaced_in_crop(each, fine) for each in shells])
        return replace(Motion.unknown(scan), unaligned=np.isin(rows, displaced))
    workers.progress("Estimating motion", 0, 2)
    shells = _align_roughly(shells, levels)
    phase_axis, slice_axis, dropouts = _align_within_shells(shells, levels, phase_axis)
    workers.progress("Estimating motion", 1, 2)
    reference = _choose_reference(shells[0], dropouts)
    transforms, errors, mismatch = _join_shells(shells, reference, phase_axis, len(rows))
    workers.progress("Estimating motion", 2, 2)
    failure = _shell_failure(shells, scan) or mismatch
    if failure and head.brain.mean() > _NO_OUTLINE:  # a piece of tissue may have too little detail
        return Motion.unknown(scan)
    motion = _record(scan, head, transforms, errors, phase_axis)
    return replace(
        motion,
        unaligned=np.isin(rows, [volume for each in shells for volume in each.unaligned]),
        reference=int(shells[0].volumes[reference]),
        slice_axis=slice_axis,
        dropouts=dropouts if motion.moved.any() else [],
        failure=failure,
    )


def _align_roughly(shells: list[ShellSeries], levels: list[Level]) -> list[ShellSeries]:
    """Fit rigid poses on the coarser levels, and give the shells that can be aligned further."""
    for each in shells:
        if not each.load(levels[1]).is_at_rest():
            each.load(levels[0], None).fit(RIGID, degree=0)
            each.load(levels[1]).fit(RIGID, degree=2)
    needed = shells[0], _main_shell(shells)
    return [each for each in shells if each in needed or each.predicts_itself()]


def _align_within_shells(
    shells: list[ShellSeries], levels: list[Level], phase_axis: int | None
) -> tuple[int | None, int, list[Dropout]]:
    """Finish each shell. Gives the axes of the distortions and of the slices, and the dropouts."""
    (_, middle, fine), (b0, *weighted) = levels, shells
    for each in weighted:
        each.leave_out(each.find_misfits(warped=False))
    slice_axis, dropouts = _repair_dropouts(shells, fine.head)
    for each in weighted:
        each.load(fine)
    axis = _fit_distortions(weighted, fine.head, phase_axis)
    if dropouts:  # the predictions that replaced them were made in rougher poses
        slice_axis, dropouts = _repair_dropouts(shells, fine.head)
    before = sum(len(each.volumes) for each in weighted)
    for each in weighted:
        each.load(middle)
        each.leave_out(each.find_misfits(warped=True))
        each.load(fine)
    if dropouts or sum(len(each.volumes) for each in weighted) < before:
        axis = _fit_distortions(weighted, fine.head, phase_axis)
    for each in weighted:
        each.alignment.fit(RIGID)
    b0.load(middle)
    misfits = b0.find_misfits(warped=True)
    b0.load(fine)
    if misfits.any():
        b0.leave_out(_unlike_weighted(b0, _main_shell(shells)))
    b0.alignment.fit(RIGID)
    return axis, slice_axis, dropouts


def _find_head(scan: Scan) -> Head | None:
    try:
        brain = brain_mask(scan)
    except ValueError:  # no brain shows, which the next stage reports
        return None
    if brain.sum() < _FEWEST_COMPARED or brain.squeeze().ndim < 2:
        return None
    blank = np.ones_like(brain, order="F")
    for volume in range(scan.data.shape[-1]):
        blank &= scan.data[..., volume] == 0
    return Head(brain, blank, scan.affine)


def _is_crop(head: Head) -> bool:
    """Without an outline, a narrow block has too few landmarks to tell motion from anisotropy."""
    slices = np.ptp(head.voxels, axis=0).min() + 1
    is_block = head.brain.mean() > _NO_OUTLINE and np.median(head.extents) < _NARROWEST_BLOCK
    return bool(len(head.voxels) < _FEWEST_CORRECTED or slices < _FEWEST_SLICES or is_block)


def _displaced_in_crop(shell: ShellSeries, level: Level) -> np.ndarray:
    """A crop shows which volumes lie far from the rest of their shell, but not how to move them."""
    if len(shell.volumes) < 3:
        return shell.volumes[:0]
    alignment = shell.load(level, 2 * DETAIL)
    before = 1 - alignment.compare().correlations() ** 2
    is_tiny = len(shell.head.voxels) < _TINY
    if is_tiny and np.median(before) > _TINY_UNEXPLAINED:
        return shell.volumes[:0]
    alignment.fit(RIGID, degree=2)
    transforms = alignment.transforms
    distances = rms_displacement(
        transforms @ np.linalg.pinv(np.median(transforms, axis=0)), shell.head.moments
    )
    far = (distances > _DISPLACED * shell.head.voxel_size.min()) & (before > _LEAST_UNEXPLAINED)
    if not far.any() or (is_tiny and far.mean() > 0.5):  # then the fit has wandered, and its median with it
        return shell.volumes[:0]
    # The contrast between bundles can pull a volume as far, but moving it then mends little.
    mended = 1 - alignment.compare().correlations() ** 2 < _MENDED * before
    return shell.volumes[far & mended & (distances > _ERRORS * alignment.standard_errors())]


def _repair_dropouts(shells: list[ShellSeries], head: Head) -> tuple[int, list[Dropout]]:
    """Give the slice axis and the dark slices, which are replaced in what is compared from now on."""
    inner = np.argwhere(binary_erosion(head.brain, border_value=1))
    found = [find_dropouts(each.placed(), inner, each.ceiling, head.ends) for each in shells]
    axis = choose_slice_axis(
        [[one for each in found for one in each[axis]] for axis in range(3)], head.voxel_size
    )
    for each, along in zip(shells, found, strict=True):
        each.repaired = {}
        if along[axis]:
            each.repaired = replace_dropouts(
                each.placed(), along[axis], axis, binary_dilation(head.brain, iterations=3)
            )
    return axis, [one for each in found for one in each[axis]]


def _fit_distortions(shells: list[ShellSeries], head: Head, axis: int | None) -> int | None:
    """Fit every strain, keep what eddy currents along one axis explain, and give that axis, if any."""
    alignments = [each.alignment for each in shells if len(each.volumes) >= eddy.FEWEST_VOLUMES]
    if not alignments:
        return None
    for alignment in alignments:
        alignment.fit(AFFINE)
    strains = [eddy.eddy_strains(each.transforms, each.directions) for each in alignments]
    if axis is None:
        axis = eddy.find_phase_axis(np.concatenate(strains), head.extents)
    distortions = [eddy.distortions(each, axis) for each in strains]
    size = np.sqrt(np.square(rms_displacement(np.concatenate(distortions), head.moments)).mean())
    found = size > _LEAST_EDDY * head.voxel_size.min()
    for alignment, distortion in zip(alignments, distortions, strict=True):
        kept = distortion if found else np.eye(4)
        alignment.transforms = kept @ rigid_part(np.linalg.inv(kept) @ alignment.transforms)
    return axis if found else None


def _main_shell(shells: list[ShellSeries]) -> ShellSeries:
    """The lowest weighted shell whose mean has little anisotropy left."""
    return max(shells[1:], key=lambda each: min(len(each.volumes), 12))


def _match(
    fixed: ShellSeries, moving: ShellSeries, means: tuple[MeanImage, MeanImage], axis: int | None
) -> ContrastMatch:
    # The head is likeliest to have stayed where it was in the other shell's nearest volume.
    gaps = np.abs(fixed.volumes[:, None] - moving.volumes)
    own, other = np.unravel_index(gaps.argmin(), gaps.shape)
    start = rigid_part(np.linalg.inv(moving.alignment.transforms[other]) @ fixed.alignment.transforms[own])
    generators = (
        GENERATORS[:RIGID] if axis is None else np.vstack([GENERATORS[:RIGID], eddy.eddy_generators(axis)])
    )
    return align_contrasts(fixed.alignment.level, *means, start, generators)


def _unlike_weighted(b0: ShellSeries, main: ShellSeries) -> np.ndarray:
    """Where the b=0 volumes disagree, as with opposite phase encoding, the weighted ones decide."""
    mean, rows = main.alignment.mean_image(), np.arange(len(b0.volumes))[:, None]
    scores = np.array(
        [_match(main, b0, (mean, b0.alignment.mean_image(row)), None).sharpness for row in rows]
    )
    return scores < 0.7 * scores.max()


def _choose_reference(b0: ShellSeries, dropouts: list[Dropout]) -> int:
    """Within its shell, the first b=0 volume that is as bright as the others and has no dropout."""
    dim = b0.alignment.brightness < 0.75 * np.quantile(b0.alignment.brightness, 0.75)
    return int(np.argmin(dim | np.isin(b0.volumes, [each.volume for each in dropouts])))


def _join_shells(
    shells: list[ShellSeries], reference: int, axis: int | None, count: int
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """All ``count`` volumes' transforms from the reference, their standard errors, and what did not match.

    The main shell is aligned with b=0, and the others with it. One left out gets a neighbour's pose.
    """
    b0, main, mismatch = shells[0], _main_shell(shells), None
    means = {each: each.alignment.mean_image() for each in shells}
    offsets = {b0: (b0.alignment.transforms[reference], 0.0)}
    for fixed, moving in [(main, b0), *((each, main) for each in shells[1:] if each is not main)]:
        match = _match(fixed, moving, (means[fixed], means[moving]), axis)
        if not match.found:
            mismatch = mismatch or (
                f"its volumes at b={fixed.shell.bval:.0f} and b={moving.shell.bval:.0f} do not show the same "
                "anatomy in any pose; check that they share one head, orientation and phase encoding"
            )
        offsets[fixed] = (offsets[moving][0] @ match.transform, np.hypot(offsets[moving][1], match.error))
    transforms = np.concatenate(
        [each.alignment.transforms @ np.linalg.inv(offsets[each][0]) for each in shells]
    )
    errors = np.concatenate([np.hypot(each.alignment.standard_errors(), offsets[each][1]) for each in shells])
    transforms[reference] = np.eye(4)
    nearest = np.abs(np.concatenate([each.volumes for each in shells]) - np.arange(count)[:, None]).argmin(
        axis=1
    )
    return transforms[nearest], errors[nearest], mismatch


def _shell_failure(shells: list[ShellSeries], scan: Scan) -> str | None:
    for each in shells[1:]:
        if len(each.unaligned) > _MOST_UNALIGNED * len(each.shell.volumes):
            return (
                f"no shift, rotation or eddy-current distortion makes volume(s) "
                f"{listing(scan.file_volumes[each.unaligned], limit=12)} (counting from 0) match the "
                f"others at b={each.shell.bval:.0f}; check them in a viewer. If it joins series of opposite "
                "phase encoding, give one of them, or correct them with FSL's topup or QSIPrep"
            )
    return None


def _record(scan: Scan, head: Head, transforms: np.ndarray, errors: np.ndarray, axis: int | None) -> Motion:
    to_scanner = scan.affine @ head.to_voxels
    strengths = np.sqrt(scan.gradients.bvals / scan.gradients.bvals.max())
    rigid = eddy.head_motion(transforms, axis, scan.gradients.directions * strengths[:, None])
    distances = rms_displacement(transforms, head.moments)
    # A second method disagrees a little with the first, and without an outline the shells' match is biased.
    doubtful = "_desc-preproc_" in scan.name or head.brain.mean() > _NO_OUTLINE
    allowed = _STILL_IF_IN_DOUBT if doubtful else _STILL
    still = (distances <= _ERRORS * errors + allowed * head.voxel_size.min()).all()
    return replace(
        Motion.unknown(scan),
        transforms=to_scanner @ transforms @ np.linalg.inv(to_scanner),
        rigid=to_scanner @ rigid @ np.linalg.inv(to_scanner),
        displacements=rms_displacement(rigid, head.moments),
        distortions=rms_displacement(transforms @ np.linalg.inv(rigid), head.moments),
        moved=(distances > 3 * errors + 0.02 * head.voxel_size.min()) & (not still),
        estimated=True,
        phase_axis=axis,
        brain=head.brain,
    )
