"""How well an image's contrast follows the white surface (Greve and Fischl 2009).

A pose is an affine (4, 4) from the surface's coordinates to the image's scanner axes, in mm.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from scipy.optimize import minimize

from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.cortex.surfaces.topology import outward_faces
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.io.volumes.images import mask_threshold

LEAST_AGREEMENT = 0.35
_TEMPLATE_AGREEMENT = 0.12
LEVER = 60.0  # mm, at which a rotation is measured, so that a pose's six parameters have one unit
_OUTLINE_ERROR = 4.0  # mm; a mask in register is best centred up to 3 mm away
_SAMPLES = 8000  # vertices of each hemisphere
_FEWEST_SAMPLES = 300
_DEPTH = 1.5  # mm to each side of the surface
_WORKING_VOXEL = 1.8  # mm
_WHITE_LABELS = (2, 41)
_OFFSETS = 5 * np.array(list(itertools.product((-1, 1), repeat=3))) / np.sqrt(3)  # mm


@dataclass(frozen=True, eq=False)
class Boundary:
    """A sample of the white surfaces' ``points``, with outward ``normals`` and the index of their surface."""

    points: np.ndarray
    normals: np.ndarray
    surfaces: np.ndarray

    @classmethod
    def from_meshes(cls, whites: Sequence[Mesh]) -> "Boundary":
        points, normals, rng = [], [], np.random.default_rng(0)
        for white in whites:
            areas = white.vertex_areas()
            chosen = rng.choice(len(areas), _SAMPLES, p=areas / areas.sum())
            points.append(white.vertices[chosen])
            normals.append(vertex_normals(Mesh(white.vertices, outward_faces(white)))[chosen])
        return cls(
            np.vstack(points).astype(float), np.vstack(normals), np.repeat(range(len(whites)), _SAMPLES)
        )

    def __getitem__(self, rows: np.ndarray | slice) -> "Boundary":
        return Boundary(self.points[rows], self.normals[rows], self.surfaces[rows])

    def pairs(self, pose: np.ndarray) -> np.ndarray:
        """The points (2, n, 3) in white and in grey matter."""
        return apply_affine(pose, self.points + np.multiply.outer([-_DEPTH, _DEPTH], self.normals))

    def distance(self, pose: np.ndarray, other: np.ndarray) -> float:
        """How far apart two poses put a point, on average, in mm."""
        return float(np.linalg.norm(apply_affine(pose - other, self.points), axis=1).mean())


@dataclass(frozen=True, eq=False)
class ScalarImage:
    """``values`` on voxels of about 2 mm, and the ``support`` that the scan covered."""

    values: np.ndarray
    affine: np.ndarray
    support: np.ndarray

    @classmethod
    def from_array(cls, values: np.ndarray, affine: np.ndarray) -> "ScalarImage":
        box = ndimage.find_objects((values != 0).view(np.uint8))[:1] or [
            tuple(map(slice, (0,) * 3, (1,) * 3))
        ]
        values, start = values[box[0]], [axis.start for axis in box[0]]
        factors = np.rint(_WORKING_VOXEL / voxel_sizes(affine)).clip(1, values.shape).astype(int)
        for axis, factor in enumerate(factors):
            rows, count = np.moveaxis(values, axis, 0), values.shape[axis] // factor
            values = np.moveaxis(sum(rows[each::factor][:count] for each in range(factor)) / factor, 0, axis)
        affine = affine @ from_matvec(factors * np.eye(3), start + (factors - 1) / 2)
        # A tissue's map is zero in the sulci, which were scanned all the same.
        near = ndimage.maximum_filter(values != 0, 3)
        return cls(np.ascontiguousarray(values), affine, ndimage.minimum_filter(near, 3) | (values != 0))

    def blur(self, sigma: float) -> np.ndarray:
        """With a Gaussian of ``sigma`` mm."""
        return ndimage.gaussian_filter(
            self.values, sigma / voxel_sizes(self.affine), mode="nearest", truncate=3
        )

    def sample(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        voxels = np.moveaxis(apply_affine(np.linalg.inv(self.affine), points), -1, 0)
        return ndimage.map_coordinates(values, voxels, order=1, mode="nearest")

    def covers(self, points: np.ndarray) -> np.ndarray:
        voxels = np.moveaxis(apply_affine(np.linalg.inv(self.affine), points), -1, 0)
        return ndimage.map_coordinates(self.support, voxels, order=0, mode="grid-constant")


def one_volume(array: np.ndarray) -> np.ndarray:
    """What shows the anatomy best: a FOD's size, a scan's brightest volume, or FreeSurfer's white matter."""
    values = np.nan_to_num(array, posinf=0, neginf=0)
    if values.ndim > 3:
        signed = (values[::2, ::2] < 0).sum() > 0.3 * (values[::2, ::2] > 0).sum()
        if signed:
            return np.sqrt(np.einsum("xyzn,xyzn->xyz", values, values))
        values = values[..., values.sum(axis=(0, 1, 2)).argmax()]
    white = [values == label for label in _WHITE_LABELS]
    if min(map(np.count_nonzero, white)) > 0.1 * np.count_nonzero(values):
        return np.logical_or(*white).astype(np.float32)
    return values


def agreement(boundary: Boundary, image: ScalarImage, pose: np.ndarray) -> float:
    """How much more often the image steps the same way across the surface than it does 5 mm off.

    Any brain has white matter within and grey without, so only this excess is particular to one head.
    It is that of the worse hemisphere, less what chance could give to as small a part as the image covers.
    """
    pairs = boundary.pairs(pose)
    covered = image.covers(pairs[0])
    if covered.sum() < _FEWEST_SAMPLES:
        return 0
    inner, outer = image.sample(
        image.values, pairs[:, None, covered] + np.vstack([[0, 0, 0], _OFFSETS])[:, None]
    )
    steps = np.sign(inner - outer)
    steps *= np.sign(steps[0].sum())
    # A surface with few folds, such as an average one, leaves less room for an excess.
    room = np.clip(2 * (1 - steps[1:].mean()), 0.5, 1)
    excess = (steps[0] - steps[1:].mean(axis=0)) / room
    counts, sums = np.bincount(boundary.surfaces[covered]), np.bincount(boundary.surfaces[covered], excess)
    enough = counts >= counts.max() / 2
    return float((sums[enough] / counts[enough]).min() - 5 / np.sqrt(covered.sum()))


def is_mask(values: np.ndarray) -> bool:
    """Interpolation softens a mask's edge, and leaves its interior flat."""
    marked = values[values != 0]
    marked = marked[:: 1 + len(marked) // 100_000]
    return len(np.unique(marked)) < 3 or bool((marked > 0.97 * marked.max()).mean() > 0.6)


def template_fits(boundary: Boundary, image: ScalarImage, pose: np.ndarray) -> bool:
    """An average of many heads agrees only weakly with any surface. It is known by its symmetry."""
    pairs = boundary.pairs(pose)
    steps, mirrored = (np.subtract(*image.sample(image.values, each)) for each in (pairs, pairs * [-1, 1, 1]))
    is_symmetric = steps @ mirrored > 0.4 * (steps @ steps + mirrored @ mirrored)
    return bool(is_symmetric and agreement(boundary, image, pose) > _TEMPLATE_AGREEMENT)


def lacks_contrast(boundary: Boundary, image: ScalarImage, pose: np.ndarray) -> bool:
    """Whether the image is as flat as a mask where it covers the surface."""
    pairs = boundary.pairs(pose)
    inner, outer = image.sample(image.values, pairs[:, image.covers(pairs[0])])
    return bool((np.abs(inner - outer) > 0.03 * np.abs(inner + outer)).sum() <= 0.25 * len(inner))


def outline_fits(boundary: Boundary, values: np.ndarray, affine: np.ndarray, pose: np.ndarray) -> bool:
    """Whether the image's outline holds the cortex in its field of view, and is centred on it."""
    threshold = max(mask_threshold(values), 0.2 * float(np.median(values[values >= values.mean()])))
    step = np.rint(_WORKING_VOXEL / voxel_sizes(affine)).clip(1).astype(int)
    mask = (values[:: step[0], :: step[1], :: step[2]] >= threshold).astype(np.float32)
    image = ScalarImage(mask, affine @ np.diag([*step, 1]), np.ones(mask.shape, dtype=bool))
    grey, blurred = boundary[::4].pairs(pose)[1], image.blur(4.0)
    grey = grey[image.covers(grey)]
    if len(grey) < _FEWEST_SAMPLES or (image.sample(blurred, grey) > 0.4).mean() < 0.9:
        return False
    levers = grey - grey.mean(axis=0)

    def shifts(parameters: np.ndarray) -> np.ndarray:
        return np.cross(parameters[:3] / LEVER, levers) + parameters[3:]

    def spill(parameters: np.ndarray) -> float:
        return 1000 * np.square(1 - image.sample(blurred, grey + shifts(parameters)), dtype=float).mean()

    best = minimize(spill, np.zeros(6), method="L-BFGS-B", options={"eps": 0.05, "maxiter": 20}).x
    return bool(np.linalg.norm(shifts(best), axis=1).mean() < _OUTLINE_ERROR)
