"""Does the gradient table agree with the image?

Fibres change least along their own course, so a voxel should be most like the tissue that it points at.
"""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from scipy.linalg import polar
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from neurosphere.errors import Advice
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import shell_numbers
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS, MaskedScan, is_image, on_grid
from neurosphere.io.diffusion.gradient_files import bvec_to_scanner
from neurosphere.sphere.harmonics import real_harmonics

_MOST_SEEDS = 4000
_STEP = 2.0  # voxels; a shorter one follows the blur of the acquisition
_BLOCK = 3  # voxels along an edge of the blocks that count as independent evidence
_FEWEST_BLOCKS, _FEWEST_TO_FLIP, _FEWEST_TO_ROTATE = 12, 50, 200
_LEAST_DEGREES = 11.0  # sound heads have up to 4
_CLEARLY_WORSE, _WORSE = 0.7, 0.95  # fractions of the best coherence
_STANDARD_ERRORS = 4.0
#: All 24 flips and swaps, since negating every axis changes nothing.
_ORDERS = np.array(
    [
        np.diag(signs) @ order
        for order in permutations(np.eye(3))
        for signs in product((1, -1), repeat=3)
        if sum(signs) > 0
    ]
)


@dataclass(frozen=True, eq=False)
class TableError:
    """The orthogonal ``matrix`` takes directions to where they fit the image; ``change`` says so in words."""

    matrix: np.ndarray
    change: str
    corrected: bool

    def seen_axes(self, axes: np.ndarray) -> np.ndarray:
        """Where a table stays wrong, a voxel's neighbours are looked for where its fibres really lead."""
        return axes if self.corrected else self.matrix.T @ axes

    def describe(self, table: str = "The gradient table") -> str:
        if self.corrected:
            text = f"{table} did not fit the image, and was corrected: {self.change}."
        else:
            text = (
                f"{table} may be wrong: fibres continue better from voxel to voxel if {self.change}. "
                "It was used as given, so the FODs may point the wrong way."
            )
        return Advice(text, "bvec_rule")


def signal_shapes(scan: MaskedScan) -> np.ndarray:
    """The degree-2 terms (voxels, 5) of the signal, negated so that they peak along the fibres."""
    gradients, shells = scan.gradients, shell_numbers(scan.gradients)
    design = real_harmonics(gradients.directions, 2, even=True)[:, 1:] * (shells > 0)[:, None]
    for shell in gradients.shells:
        design[shell.volumes] -= design[shell.volumes].mean(axis=0)
    if not len(scan.signals):
        return np.zeros((0, 5))
    b0 = np.abs(scan.signals[:, gradients.shells[0].volumes].mean(axis=1))
    terms = scan.signals @ np.linalg.pinv(design, rtol=1e-2).T.astype(np.float32)
    return -terms / np.maximum(b0, np.median(b0) + 1e-30)[:, None]


def check_table(
    shapes: np.ndarray, mask: np.ndarray, affine: np.ndarray, *, correct: bool, pose: np.ndarray | None = None
) -> TableError | None:
    """Find a flip, swap or rotation under which fibres clearly continue better than as they are given.

    ``shapes`` (voxels, 5) are the degree-2 terms in the rows of ``mask``. The error is to be corrected only
    if no other change explains it as well. ``pose`` (3, 3) is how the head was rotated against the image.
    """
    if len(shapes) < FEWEST_FOR_STATISTICS or not is_image(mask):
        return None
    coherence = _Coherence(shapes, mask, affine[:3, :3] if pose is None else pose @ affine[:3, :3])
    if coherence.blocks < _FEWEST_BLOCKS:
        return None
    frames = {"a .bvec file": polar(bvec_to_scanner(affine))[0], "an MRtrix3 table": np.eye(3)}
    orders = np.concatenate([frame @ _ORDERS @ frame.T for frame in frames.values()])
    order = max(orders, key=coherence.total)
    best = coherence.maximum([order, *Rotation.random(60, rng=0).as_matrix()])
    ratio = coherence.total(np.eye(3)) / max(coherence.total(best), 1e-30)
    large = coherence.blocks >= _FEWEST_TO_ROTATE
    if (
        _degrees(best, np.eye(3)) < _LEAST_DEGREES
        or ratio > (_WORSE if large else _CLEARLY_WORSE)
        or coherence.lead(best, np.eye(3)) < _STANDARD_ERRORS
    ):
        return None
    near = _degrees(best, order) < _LEAST_DEGREES
    if _degrees(order, np.eye(3)) > 45 and (near or coherence.lead(best, order) < 3):
        # Tables are edited as .bvec files far more often, and a slight tilt cannot tell the two frames apart.
        as_bvec = max(orders[: len(_ORDERS)], key=coherence.total)
        order = as_bvec if coherence.lead(order, as_bvec) < 2 else order
        if coherence.lead(order, np.eye(3)) < _STANDARD_ERRORS:  # the free rotation had fitted chance
            return None
        changes = [
            f"({_spell(frame.T @ order @ frame)}) in {table}"
            for table, frame in frames.items()
            if np.abs(frame.T @ order @ frame).max(axis=0).min() > 0.98
        ]
        leads = [coherence.lead(order, rival) for rival in orders if _degrees(order, rival) > 60]
        certain = min(leads) > 2.5 and coherence.blocks >= _FEWEST_TO_FLIP
        return TableError(order, f"(x, y, z) becomes {', or '.join(changes)}", correct and certain)
    tilts = Rotation.from_rotvec(np.vstack([25 * np.eye(3), -25 * np.eye(3)]), degrees=True).as_matrix()
    rivals = [*tilts, *(each for each in orders if _degrees(each, np.eye(3)) > 60)]
    certain = large and min(coherence.lead(best, rival @ best) for rival in rivals) > _STANDARD_ERRORS
    change = f"the table is rotated by about {_degrees(best, np.eye(3)):.0f}°"
    return TableError(best, change, correct and certain)


class _Coherence:
    """How much more than chance the most anisotropic voxels resemble the tissue along their fibres."""

    def __init__(self, shapes: np.ndarray, mask: np.ndarray, axes: np.ndarray) -> None:
        sizes = np.linalg.norm(shapes, axis=1, keepdims=True)
        full = np.quantile(sizes, 0.85) + 1e-30
        shapes = (shapes / np.maximum(sizes, full) * np.minimum(sizes / full, 1)).astype(np.float32)
        seeds, self._fibres = _single_fibres(shapes)
        positions = np.argwhere(mask)[seeds]
        self._blocks = np.unique(positions // _BLOCK, axis=0, return_inverse=True)[1].ravel()
        self.blocks = int(self._blocks.max(initial=-1)) + 1

        # Each seed's likeness to the box of voxels around it, averaged over opposite steps.
        self._to_voxels = np.linalg.inv(axes) * _STEP * np.cbrt(abs(np.linalg.det(axes)))
        reach = np.ceil(np.linalg.norm(self._to_voxels, axis=1) - 1e-6).astype(int).clip(1, 6)
        numbers = np.pad(on_grid(np.arange(1, len(shapes) + 1, dtype=np.int32), mask), reach[:, None]) - 1
        around = np.lib.stride_tricks.sliding_window_view(numbers, 2 * reach + 1)[tuple(positions.T)]
        inside = (around >= 0) & (around != seeds[:, None, None, None])
        likeness = inside * sum(term[around] * term[seeds, None, None, None] for term in shapes.T)
        likeness, known = (each + each[:, ::-1, ::-1, ::-1] for each in (likeness, inside.astype(np.float32)))
        self._centres = reach + np.arange(len(seeds))[:, None] * [2 * reach[0] + 1, 0, 0]
        sums = [
            np.sum([self._sample(each, axis) for axis in spread_axes(12)], 0) for each in (likeness, known)
        ]
        self._excess = likeness - known * (sums[0] / (sums[1] + 1e-3))[:, None, None, None]

    def _sample(self, boxes: np.ndarray, directions: np.ndarray) -> np.ndarray:
        reach = np.array(boxes.shape[1:]) // 2
        points = self._centres + (directions @ self._to_voxels.T).clip(-reach, reach)
        return map_coordinates(boxes.reshape(-1, *boxes.shape[2:]), points.T, order=1)

    def _by_block(self, matrix: np.ndarray) -> np.ndarray:
        return np.bincount(self._blocks, self._sample(self._excess, self._fibres @ matrix.T))

    def total(self, matrix: np.ndarray) -> float:
        return float(self._by_block(matrix).sum())

    def lead(self, matrix: np.ndarray, other: np.ndarray) -> float:
        """By how many standard errors ``matrix`` does better."""
        gains = self._by_block(matrix) - self._by_block(other)
        gains = np.sign(gains) * np.sqrt(np.abs(gains))  # so that one large tract does not swamp the rest
        return float(gains.mean() * np.sqrt(len(gains)) / (gains.std() + 1e-6))

    def maximum(self, starts: list[np.ndarray]) -> np.ndarray:
        start = max(starts, key=self.total)
        found = minimize(
            lambda step: -self.total(Rotation.from_rotvec(step).as_matrix() @ start),
            np.zeros(3),
            method="Nelder-Mead",
            options={"initial_simplex": 0.15 * np.eye(4, 3, -1), "xatol": 0.003, "fatol": np.inf},
        )
        return Rotation.from_rotvec(found.x).as_matrix() @ start


def _single_fibres(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the quarter of the rows that are most like one fibre, and their axes (seeds, 3)."""
    rows = np.arange(len(shapes))[:: -(-len(shapes) // (4 * _MOST_SEEDS))]
    probes = spread_axes(30)
    outer = (probes[:, :, None] * probes[:, None] - np.eye(3) / 3).reshape(-1, 9)
    to_tensor = np.linalg.lstsq(real_harmonics(probes, 2, even=True)[:, 1:], outer)[0]
    values, vectors = np.linalg.eigh((shapes[rows] @ to_tensor).reshape(-1, 3, 3))
    linear = values[:, 2] - values[:, 1]
    chosen = linear >= np.quantile(linear, 0.75)
    return rows[chosen], vectors[chosen, :, 2]


def _degrees(first: np.ndarray, second: np.ndarray) -> float:
    """Fibres cannot tell a reflection from the rotation opposite it."""
    between = first @ second.T
    return float(np.degrees(Rotation.from_matrix(between * np.sign(np.linalg.det(between))).magnitude()))


def _spell(matrix: np.ndarray) -> str:
    matrix = matrix.round() * np.sign(matrix.round().sum())
    return ", ".join(("-" if row.sum() < 0 else "") + "xyz"[np.abs(row).argmax()] for row in matrix)
