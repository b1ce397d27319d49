"""Images that are not in the order of their gradient table.

Most of what varies from direction to direction is of degree 2. In shuffled images only chance is.
"""

import numpy as np
from scipy.ndimage import find_objects, label

from neurosphere.fod.preprocess.regions import FEWEST_VOXELS, Regions
from neurosphere.fod.voxels import MaskedScan, on_grid
from neurosphere.io.diffusion.gradients import Shell
from neurosphere.sphere.harmonics import real_harmonics

_FEWEST_DIRECTIONS = 12
_LEAST_AGREEMENT = 0.15
_FEWEST_VOXELS = 1000
_CHANCE = 2.0  # of the variance per term of degree 2, over that per other term; sound heads exceed 4


def shuffled_slices(scan: MaskedScan, slices: Regions, axis: int) -> np.ndarray:
    """Mark the slices that vary with direction as much as those around them, but like no tensor."""
    found, judged = np.zeros(len(slices.sizes), dtype=bool), np.flatnonzero(slices.sizes >= 2 * FEWEST_VOXELS)
    if not judged.size or (shell := _largest_shell(scan)) is None:
        return found
    parts = [_split(scan, shell, slices.sample(region, 500)) for region in judged]
    tensor, rest = np.array([[np.square(each).mean() for each in part] for part in parts]).T
    sound = np.flatnonzero(tensor > 1.5 * _CHANCE * rest)
    for place in np.flatnonzero(tensor < _CHANCE * rest) if sound.size else ():
        near = sound[np.argsort(np.abs(sound - place), kind="stable")[:4]]
        found[judged[place]] = rest[place] > 1.5 * np.median(rest[near])
    # Crossings and the pulse follow no tensor either, but they go on into the next slice.
    for (run,) in find_objects(label(found)[0]):
        borders = [(run.start - 1, run.start), (run.stop - 1, run.stop)]
        found[run] = all(_agreement(scan, shell, axis, pair) < _LEAST_AGREEMENT for pair in borders)
    return found


def _agreement(scan: MaskedScan, shell: Shell, axis: int, places: tuple[int, int]) -> float:
    """The correlation of two slices' variation with direction; 0 if they have no voxels side by side."""
    if min(places) < 0 or max(places) >= scan.mask.shape[axis]:
        return 0.0
    rows = on_grid(np.arange(1, len(scan.signals) + 1), scan.mask).take(places, axis)
    rows = np.moveaxis(rows, axis, -1)[rows.all(axis=axis)] - 1
    first, second = (np.hstack(_split(scan, shell, each)) for each in rows.T)
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-30))


def is_shuffled(scan: MaskedScan, judged: np.ndarray) -> bool:
    """Whether what no tensor explains is anatomy, which unlike noise is shared by voxels two apart."""
    rows = np.flatnonzero(judged)
    if len(rows) < _FEWEST_VOXELS or (shell := _largest_shell(scan)) is None:
        return False
    rows, axis = rows[:: -(-len(rows) // 10_000)], int(np.argmax(scan.mask.shape))
    tensor, rest = _split(scan, shell, rows)
    if np.square(tensor).mean() > 0.85 * _CHANCE * np.square(rest).mean():
        return False
    numbers = on_grid(np.arange(1, len(judged) + 1) * judged, scan.mask)
    beside = np.roll(numbers, 2, axis)[scan.mask][rows] - 1
    if (beside >= 0).sum() < _FEWEST_VOXELS / 2:
        return False
    ours, theirs = (
        each - each.mean(axis=0) for each in (rest[beside >= 0], _split(scan, shell, beside[beside >= 0])[1])
    )
    least = (0.02 * np.median(scan.signals[rows])) ** 2
    return bool((ours * theirs).mean() > max(0.2 * np.square(ours).mean(), least))


def _largest_shell(scan: MaskedScan) -> Shell | None:
    shell = max(scan.gradients.shells[1:], key=scan.gradients.count_directions)
    return shell if scan.gradients.count_directions(shell) >= _FEWEST_DIRECTIONS else None


def _split(scan: MaskedScan, shell: Shell, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signal's orthonormal terms of degree 2, and of higher degrees."""
    basis = np.linalg.qr(real_harmonics(scan.gradients.directions[shell.volumes], 2, even=True), "complete")[
        0
    ]
    terms = scan.signals[np.ix_(rows, shell.volumes)] @ basis
    return terms[:, 1:6], terms[:, 6:]
