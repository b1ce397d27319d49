"""Repairs that need a scan's signal as well as its gradient table. Each is reported in a warning."""

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.diffusion.gradients import B0_LIMIT, MIN_SHELL_VOLUMES, ZERO_LENGTH, Gradients
from neurosphere.io.files import listing

_SAMPLED_VOXELS = 10_000


def clean_table(
    table: NDArray[np.float64], data: NDArray[np.float32], *, name: str
) -> tuple[Gradients, NDArray[np.intp], list[str]]:
    """Turn rows (N, 4) of x, y, z, b into gradients, leaving out trace and stray volumes.

    Returns
    -------
    gradients : Gradients
        Of the volumes that are kept.
    kept : array of int
        Their places in ``data`` (X, Y, Z, N).
    warnings : list of str
    """
    vectors, bvals = table[:, :3], table[:, 3].copy()
    lengths = np.linalg.norm(vectors, axis=1)
    levels = _signal_levels(data)
    warnings = []

    undirected = (bvals > B0_LIMIT) & (lengths <= ZERO_LENGTH)
    directed = (bvals > B0_LIMIT) & ~undirected
    if not directed.any():
        undirected[:] = False  # nothing to compare with, so from_table names the fault
    elif (unweighted := undirected & _as_bright_as_b0(levels, directed, bvals <= B0_LIMIT)).any():
        warnings.append(
            f"Read as b=0, having a zero vector and an unweighted signal: {_volumes(unweighted)}."
        )
        bvals[unweighted], undirected[unweighted] = 0.0, False
    if undirected.any():
        warnings.append(
            f"Left out as a scanner's derived trace, having b>0 and a zero vector: {_volumes(undirected)}."
        )

    # Traces borrow a real volume's row for the check, so that messages number the volumes as the file does.
    rows = np.where(undirected, directed.argmax(), np.arange(len(bvals)))
    checked = Gradients.from_table(vectors[rows], bvals[rows], name=name)
    gradients = Gradients(checked.directions, np.where(undirected, 0.0, checked.bvals))
    stray = _strays(gradients)
    if stray.any():
        found = listing(f"{bval:g}" for bval in np.unique(bvals[stray]))
        warnings.append(f"Left out as stray, being in no shell (b = {found}): {_volumes(stray)}.")
    if (np.abs(lengths[directed] - 1) > 0.02).any():
        warnings.append(
            f"The gradient vectors have lengths from {lengths[directed].min():.3g} to "
            f"{lengths[directed].max():.3g}; they were normalised and the b-values kept as written."
        )
    kept = np.flatnonzero(~undirected & ~stray)
    gradients = gradients.select(kept)
    return gradients, kept, warnings + _warnings(gradients, levels[kept])


def fill_gaps(
    data: NDArray[np.float32],
    gradients: Gradients,
    numbers: NDArray[np.intp],
    mask: NDArray[np.bool_] | None = None,
) -> tuple[dict[int, NDArray[np.bool_]], list[str]]:
    """Replace, in place, each NaN or infinity by its voxel's mean in that shell, or 0 where there is none.

    Gives the gaps (X, Y, Z) of each volume that has any, by its entry in ``numbers``, and a warning. A
    background of NaN outside ``mask`` is merely a masked scan, and no gap.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = ~np.isfinite(data.sum(axis=-1))
    if not suspect.any():
        return {}, []
    damaged, gaps = np.zeros_like(suspect) if mask is None else suspect & mask, {}
    for volume in range(data.shape[-1]):
        damaged |= suspect & ~np.isnan(data[..., volume])
    for volume, number in enumerate(numbers.tolist()):
        if (gap := damaged & ~np.isfinite(data[..., volume])).any():
            gaps[number] = gap
    for shell in gradients.shells:
        total, count = np.zeros(suspect.sum()), np.zeros(suspect.sum())
        for volume in shell.volumes:
            values = data[..., volume][suspect]
            total += np.where(np.isfinite(values), values, 0.0)
            count += np.isfinite(values)
        for volume in shell.volumes:
            values = data[..., volume][suspect]
            data[..., volume][suspect] = np.where(np.isfinite(values), values, total / np.maximum(count, 1))
    return gaps, [
        f"{damaged.sum():,} voxels had NaN or infinite values, which were filled in if possible."
    ] if gaps else []


def _signal_levels(data: NDArray[np.float32]) -> NDArray[np.float64]:
    """Give each volume's mean over a sample of the brighter voxels."""
    size = data[..., 0].size
    # At random, because a regular stride can fall between the few slices that hold signal.
    places = np.random.default_rng(0).choice(size, min(size, _SAMPLED_VOXELS), replace=False)
    sample = data[np.unravel_index(np.sort(places), data.shape[:3], order="F")].astype(np.float64)
    sample[~np.isfinite(sample)] = 0.0
    brightness = sample.mean(axis=1)
    return sample[brightness >= min(brightness.mean(), brightness.max())].mean(axis=0)


def _as_bright_as_b0(
    levels: NDArray[np.float64], weighted: NDArray[np.bool_], b0: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Tell GE's b=0 volumes from Philips's traces, which gradient tables write alike."""
    if b0.any():
        return np.abs(levels - np.median(levels[b0])) < 0.15 * np.median(levels[b0])
    return levels > 1.2 * np.quantile(levels[weighted], 0.9)


def _strays(gradients: Gradients) -> NDArray[np.bool_]:
    small = [shell for shell in gradients.shells[1:] if len(shell.volumes) < MIN_SHELL_VOLUMES]
    stray = np.zeros(len(gradients.bvals), dtype=bool)
    if len(small) < len(gradients.shells) - 1:
        for shell in small:
            stray[shell.volumes] = True
    return stray


def _warnings(gradients: Gradients, levels: NDArray[np.float64]) -> list[str]:
    b0, *shells = gradients.shells
    warnings = []
    for shell in shells:
        bvals = gradients.bvals[shell.volumes]
        if np.ptp(bvals) > max(0.2 * shell.bval, 160.0):
            warnings.append(
                f"The b-values from {bvals.min():g} to {bvals.max():g} were treated as one shell."
            )
        if (blank := levels[shell.volumes] < 0.05 * np.median(levels[shell.volumes])).any():
            warnings.append(
                f"Almost no signal in {blank.sum()} of the {len(blank)} volumes at b={shell.bval:.0f}."
            )
    # One dark b=0 volume is a dropout, unless a weighted volume has its brightness.
    usual = max(np.median(levels[shell.volumes]) for shell in shells)
    brightest = max(levels[shell.volumes].max() for shell in shells)
    exchanged = levels[b0.volumes].min() < 1.2 * usual and brightest > 1.4 * usual
    if exchanged or levels[b0.volumes].max() < 0.9 * usual:
        warnings.append(
            "A diffusion-weighted volume is brighter than a b=0 volume; "
            "check that the gradient table is in the order of the volumes."
        )
    return warnings


def _volumes(chosen: NDArray[np.bool_]) -> str:
    return f"volume{'s' if chosen.sum() > 1 else ''} {listing(np.flatnonzero(chosen))} (counting from 0)"
