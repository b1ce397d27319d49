"""Faults that a vote among the volumes cannot find: copies, a damaged majority, and saturation.

They are judged against physics, and on the scan as it was read.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import shell_numbers
from neurosphere.fod.preprocess.findings import Action, Fault, Outlier, ScanFindings
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS
from neurosphere.io.diffusion.gradients import Gradients, Shell
from neurosphere.io.diffusion.scans import MIN_DIRECTIONS, Scan
from neurosphere.io.files import listing

_SAMPLE = 5000
_LEAST_GAP = 0.25  # in the logarithm, between a shell's dark volumes and its bright ones
_MOST_DECAY = 0.5  # in the logarithm, beyond an adult's
_FEWEST_SATURATED = 10


def screen_scan(
    scan: Scan, mask: np.ndarray, findings: ScanFindings, *, repair: bool
) -> tuple[Scan, np.ndarray]:
    """Give the scan, with its saturated values restored if asked, and mark the volumes that are of use."""
    if cause := _misplaced_b0(scan, mask):
        if repair:
            raise ValueError(f"{scan.name} cannot be fitted. {cause}")
        findings.warnings.append(cause)
    faults, bvals = _useless_volumes(scan, mask), np.array([shell.bval for shell in scan.gradients.shells])
    usable = ~np.isin(np.arange(scan.data.shape[-1]), list(faults))
    if faults and (usable & scan.gradients.directions.any(axis=1)).sum() < MIN_DIRECTIONS:
        raise ValueError(
            f"{scan.name} has too little sound data left to fit, with damage in volume(s) "
            f"{listing(scan.file_volumes[~usable])} (counting from 0); check it in a viewer."
        )
    entries = [(volume, fault, int(mask.sum()), Action.LEFT_OUT) for volume, fault in faults.items()]
    data = scan.data
    for volume in filter(usable.__getitem__, scan.gradients.shells[0].volumes):
        if (restored := _restore_saturated(scan, volume, mask)) is not None:
            entries.append(
                (volume, Fault.SATURATED, int((restored != data[..., volume]).sum()), Action.EXTRAPOLATED)
            )
            if repair:
                data = data.copy(order="K") if data is scan.data else data
                data[..., volume] = restored
    rows, numbers = shell_numbers(scan.gradients), scan.file_volumes.tolist()
    findings.outliers += [
        Outlier(
            numbers[volume], bvals[rows[volume]], None, fault, voxels, None, action if repair else Action.KEPT
        )
        for volume, fault, voxels, action in entries
    ]
    return scan if data is scan.data else replace(scan, data=data), usable


def _misplaced_b0(scan: Scan, mask: np.ndarray) -> str | None:
    """Say so if no b=0 volume is brighter than the weighted ones, since nothing can replace it."""
    positions = np.argwhere(mask)
    if len(positions) < FEWEST_FOR_STATISTICS:
        return None
    values = np.abs(scan.data[tuple(positions[:: -(-len(positions) // _SAMPLE)].T)])
    levels, (b0, shell) = np.quantile(values, 0.9, axis=0), scan.gradients.shells[:2]
    brightest, usual = levels[b0.volumes].max(), np.median(levels[shell.volumes])
    exchanged = brightest < 1.2 * usual and levels[shell.volumes].max() > 1.5 * usual
    if not (exchanged or brightest < usual):
        return None
    return (
        f"Its b=0 volume(s) {listing(scan.file_volumes[b0.volumes])} (counting from 0) are no brighter than "
        "the weighted ones; check them, and that the gradient table is in the order of the volumes."
    )


def _useless_volumes(scan: Scan, mask: np.ndarray) -> dict[int, Fault]:
    positions = np.argwhere(mask)
    if len(positions) < FEWEST_FOR_STATISTICS // 3:
        return {}
    positions = positions[:: -(-len(positions) // _SAMPLE)]
    values, gradients = scan.data[tuple(positions.T)].astype(float), scan.gradients
    beside = scan.data[tuple(np.abs(positions - np.eye(3, dtype=int)[np.argmax(mask.shape)]).T)]
    # Ranks, so that a few impossible values count for little.
    ours, theirs = (np.array([*map(_ranks, each.T)]).T - len(each) / 2 for each in (values, beside))
    smoothness = (ours * theirs).sum(axis=0) / (np.square(ours).sum(axis=0) + 1e-9)
    medians = np.median(values, axis=0)
    levels = np.log(medians.clip(1e-3 * medians.max() + 1e-30))
    typical = typical_responses(np.array([shell.bval for shell in gradients.shells]), 1.0)
    tissue = np.log(typical.wm[:, 0] + typical.gm[:, 0])
    excess = levels - (tissue - tissue[0])[shell_numbers(gradients)]

    faults: dict[int, Fault] = {}
    for shell in gradients.shells:
        volumes, best = shell.volumes, smoothness[shell.volumes].max()
        # Zeros are found slice by slice, and a few volumes of noise by the others.
        noise = (smoothness[volumes] < 0.2 * best) & (best > 0.5) & values[:, volumes].any(axis=0)
        faults |= dict.fromkeys(volumes[noise].tolist() if noise.mean() > 0.3 else (), Fault.PATTERN)
        faults |= dict.fromkeys(_dark_majority(excess, shell, gradients).tolist(), Fault.DROPOUT)
        first = [*{values[:, volume].tobytes(): volume for volume in volumes[::-1]}.values()]
        if shell.bval and len(first) > 1:  # a phantom without noise may have one b=0, or be isotropic
            copies = np.setdiff1d(volumes[values[:, volumes].any(axis=0)], first)
            faults |= dict.fromkeys(copies.tolist(), Fault.COPY)
    return dict(sorted(faults.items()))


def _ranks(values: np.ndarray) -> np.ndarray:
    """From ½ up, and equal for ties. SciPy's take a third of a second to import."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _dark_majority(excess: np.ndarray, shell: Shell, gradients: Gradients) -> np.ndarray:
    """The darker half or more of a shell, if only the brighter rest decays as tissue does.

    ``excess`` is each volume's log signal over that of typical tissue. A change of gain moves b=0 and the
    weighted volumes around it alike, so each is compared with those of the other kind that are near in time.
    """
    volumes, b0 = shell.volumes, gradients.shells[0].volumes
    ordered = np.sort(excess[volumes])
    cuts = [cut for cut in np.flatnonzero(np.diff(ordered) > _LEAST_GAP) if cut + 1 >= len(volumes) / 2]
    if not cuts or len(gradients.shells) < 2:
        return volumes[:0]
    dark = excess[volumes] <= ordered[cuts[0]]
    others, count = (b0, 1) if shell.bval else (np.setdiff1d(np.arange(len(excess)), b0), 5)

    def deficit(volume: int) -> float:
        sides = others[others < volume][-count:], others[others > volume][:count]
        return min(np.median(excess[side]) for side in sides if side.size) - excess[volume]

    darker, brighter = (np.median([deficit(each) for each in volumes[part]]) for part in (dark, ~dark))
    if not shell.bval:
        return volumes[dark & (darker > abs(brighter) + 0.1)]
    is_step = dark[dark.argmax() :].all()  # which `find_gains` evens out
    return volumes[dark & (darker > max(_MOST_DECAY, abs(brighter))) & ((~dark).sum() >= 3) & ~is_step]


def _restore_saturated(scan: Scan, volume: int, mask: np.ndarray) -> np.ndarray | None:
    """A b=0 volume with the values that were cut off at its largest continued beyond it; None if none were.

    The histogram is taken to fall linearly from the limit. The voxels highest in it are those among the
    brightest neighbours, and with the least weighted signal, since they hold the most CSF.
    """
    image = scan.data[..., volume]
    values = image[mask]
    limit = float(values.max(initial=0))
    count, below = (values == limit).sum(), values[(values > 0.8 * limit) & (values < limit)]
    if not max(_FEWEST_SATURATED, 0.001 * len(values)) <= count < len(values) / 2:
        return None
    cut, levels = mask & (image == limit), np.unique(below, return_counts=True)[1]
    weighted = scan.data[cut][:, scan.gradients.shells[1].volumes].mean(axis=1)
    # Coarse quantisation and a phantom's pure CSF also repeat the largest value.
    if len(levels) < 10 or count < 4 * levels[-5:].mean() or weighted.std() <= 0.02 * weighted.mean():
        return None
    around = gaussian_filter(np.where(mask, image.clip(0), 0), 1)[cut] / gaussian_filter(1.0 * mask, 1)[cut]
    tissue = np.median(scan.data[..., scan.gradients.shells[1].volumes[0]][mask]) + 1e-30
    quantiles = _ranks(around / limit - 0.5 * weighted / tissue) / count
    restored = image.copy()
    restored[cut] = limit * (1 + min(0.4 * count / len(below), 2.5) * (1 - np.sqrt(1 - quantiles)))
    return restored
