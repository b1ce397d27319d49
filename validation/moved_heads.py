"""Whole heads with known motion: a simulated one, and the means to move any scan."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurosphere.fod.simulation.acquisition import shell_scheme, with_rician_noise
from neurosphere.io import Gradients, Scan, read_image
from validation.common import real_data

VOXEL_SIZE = 2.5


@cache
def _tissues() -> tuple[np.ndarray, ...]:
    """`fixel-brain`'s fibres and CSF at 2.5 mm, with a cortex, CSF of uneven depth around it, and a scalp."""

    def read(name: str) -> np.ndarray:
        image = np.nan_to_num(read_image(real_data() / "fixel-brain" / f"{name}.nii.gz")[0])
        return np.pad(image[12:-12, 2:-6], [(0, 0), (0, 0), (3, 5), *[(0, 0)] * (image.ndim - 3)])

    peaks, shares = ([read(f"{kind}_f{n}") for n in (0, 1)] for kind in ("peak", "frac"))
    brain = ndimage.binary_fill_holes(shares[0] + read("frac_csf") > 0)
    dyads = sum(
        s[..., None, None] * p[..., None] * p[..., None, :] for p, s in zip(peaks, shares, strict=True)
    )
    dyads -= np.trace(dyads, axis1=-2, axis2=-1)[..., None, None] * np.eye(3, dtype=np.float32) / 3
    order = np.linalg.norm(ndimage.gaussian_filter(dyads, 1.0, axes=(0, 1, 2)), axis=(-2, -1))
    outside = ndimage.distance_transform_edt(~brain)
    depth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=brain.shape), 6)
    csf = np.where(brain, read("frac_csf"), (1.6 + 0.5 * depth / depth.std() - outside).clip(0, 1))
    wm = ((order - 0.12) / 0.18).clip(0, 1) * (1 - csf) * brain
    scalp = np.exp(-((outside - 6) ** 2) / 1.5)

    def shrink(image: np.ndarray) -> np.ndarray:
        return ndimage.zoom(image, [2 / VOXEL_SIZE] * 3 + [1] * (image.ndim - 3), order=1).astype(np.float32)

    def nearest(image: np.ndarray) -> np.ndarray:
        return ndimage.zoom(image, [2 / VOXEL_SIZE] * 3 + [1] * (image.ndim - 3), order=0)

    first = shares[0] / (shares[0] + shares[1] + 1e-6)
    fractions = map(shrink, (wm, brain * (1 - csf) - wm, csf, scalp))
    return *fractions, nearest(first), nearest(peaks[0]), nearest(peaks[1])


def simulated_head(shells: dict[float, int], b0_volumes: int = 1, snr: float = 25, seed: int = 0) -> Scan:
    """A still scan whose volumes, but the first, come in random order. ``snr`` is white matter's at b=0."""
    rng = np.random.default_rng(seed)
    wm, gm, csf, scalp, first, *peaks = _tissues()
    gradients = shell_scheme(shells, b0_volumes, rng)
    gradients = gradients.select(np.append(0, 1 + rng.permutation(len(gradients.bvals) - 1)))
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in wm.shape), indexing="ij", sparse=True)
    coil = np.exp(0.5 * (x**2 + y**2) - 0.15 * y + 0.1 * z - 0.15).astype(np.float32)
    data, inside = np.empty((*wm.shape, len(gradients.bvals)), np.float32, order="F"), wm > 0
    for volume, (b, direction) in enumerate(zip(gradients.bvals / 1000, gradients.directions, strict=True)):
        signal = 1.4 * gm * (0.75 * np.exp(-1.1 * b) + 0.25 * np.exp(-0.35 * b))
        signal += 3.5 * csf * np.exp(-3 * b) + 0.5 * scalp * np.exp(-1.5 * b)
        for peak, share in zip(peaks, (first, 1 - first), strict=True):
            along = (peak[inside] @ direction) ** 2
            fibres = 0.55 * np.exp(-2.1 * b * along) + 0.45 * np.exp(-b * (0.7 + along))
            signal[inside] += (wm * share)[inside] * fibres
        signal = coil * ndimage.gaussian_filter(signal, 0.45)
        data[..., volume] = 1000 * (with_rician_noise(signal, 1 / snr, rng) if np.isfinite(snr) else signal)
    return Scan(data, np.diag([VOXEL_SIZE] * 3 + [1]), gradients, name="the simulated head")


@dataclass(frozen=True, eq=False)
class Movement:
    """``rigid`` (N, 4, 4) moves the head in scanner coordinates, and ``eddy`` then distorts its image."""

    rigid: np.ndarray
    eddy: np.ndarray

    @property
    def transforms(self) -> np.ndarray:
        return self.eddy @ self.rigid


def random_movement(
    scan: Scan, seed: int, *, size: float = 1, eddy: float = 0, scatter: bool = False, axis: int = 1
) -> Movement:
    """A random walk of up to ``size`` times 4 mm and 5° along an axis, from the first volume's pose.

    ``eddy`` is the largest scaling or shear along the storage ``axis``. It is linear in the gradient, or with
    ``scatter`` drawn anew for each weighted volume.
    """
    rng, directions = np.random.default_rng(seed), scan.gradients.directions
    walk = np.vstack([np.zeros(6), rng.normal(size=(len(directions) - 1, 6)).cumsum(axis=0)])
    shifts, angles = (
        size * most * part / np.abs(part).max() for part, most in zip(np.hsplit(walk, 2), (4, 5), strict=True)
    )
    slopes = rng.uniform(-1, 1, directions.shape) if scatter else directions @ rng.normal(size=(3, 3))
    slopes *= eddy / np.abs(slopes).max() * directions.any(axis=1, keepdims=True)
    along = scan.affine[:3, axis] / np.linalg.norm(scan.affine[:3, axis])
    rotations = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    return Movement(
        about_centre(scan, rotations, shifts),
        about_centre(scan, np.eye(3) + along[:, None] * slopes[:, None], 0 * shifts),
    )


def about_centre(scan: Scan, matrices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    centre = apply_affine(scan.affine, (np.array(scan.data.shape[:3]) - 1) / 2)
    return np.array([from_matvec(m, t + centre - m @ centre) for m, t in zip(matrices, shifts, strict=True)])


def move(scan: Scan, movement: Movement) -> Scan:
    """What the scanner would have recorded. Its table is the one that the moved head sees as ``scan``'s."""
    data = np.empty_like(scan.data)
    for volume, transform in enumerate(movement.transforms):
        back = np.linalg.inv(scan.affine) @ np.linalg.inv(transform) @ scan.affine
        image = ndimage.affine_transform(scan.data[..., volume], back, mode="nearest")
        data[..., volume] = image.clip(0) * np.linalg.det(back)
    directions = np.einsum("nij,nj->ni", movement.rigid[:, :3, :3], scan.gradients.directions)
    return replace(scan, data=data, gradients=Gradients(directions, scan.gradients.bvals))


def add_dropout(scan: Scan, seed: int) -> set[tuple[int, int]]:
    """Dim, in place, alternate slices of one volume and up to three slices of a fifth of the others."""
    rng, count = np.random.default_rng(seed), scan.data.shape[2]
    weighted = rng.permutation(np.flatnonzero(scan.gradients.bvals > 80)).tolist()
    middle = range(count // 4, 3 * count // 4)
    cells = {(weighted[0], place) for place in middle[::2]}
    for volume in weighted[1 : 1 + len(weighted) // 5]:
        cells |= {(volume, place) for place in rng.choice(middle, rng.integers(1, 4)).tolist()}
    for volume, place in sorted(cells):
        scan.data[:, :, place, volume] *= rng.uniform(0.05, 0.6)
    return cells
