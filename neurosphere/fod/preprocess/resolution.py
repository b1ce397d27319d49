"""The resolution at which a scan was acquired, along each of its axes.

Interpolation leaves fine detail strongest at the acquired voxels' places, so its energy repeats with their
spacing, also on a rotated grid and after denoising. Without a rotation, every line of voxels lies in the span
of one kernel at those places, which can be inverted exactly. Zero-filling leaves an edge in the spectrum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import minimize

from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

_WINDOWS = (48, 24, 12)  # voxels along a line; a shorter one is tried if zeros cut the lines
_SHORTEST, _FEWEST_LINES, _MOST_LINES = 10, 30, 400
_LEAST_NOISE = 0.002  # of the signal; a phantom without noise shows no resolution
_LEAST_SPACING, _LEAST_INEXACT_SPACING, _MOST_SPACING = 1.1, 1.25, 5.0  # in given voxels
_FAINTEST = 0.3  # of the noise's mean power, over the spacing to the fourth: the most in its weakest pattern
_VANISHED = 1e-6  # likewise: only interpolation leaves so little
_BLOCK, _MOST_VOLUMES = 40, 12  # that are searched for a period
_PROMINENCE = 35  # of a period's power over that nearby; real scans have up to 16, and upsampled ones over 70
_KINKED = 0.35  # the depth of a period from which the kernel was short, and blurred
_ON_LATTICE = 0.1  # of what is left unexplained with the lattice shifted by half a step
_EDGE = 0.1, 0.03  # of the noise's power at low frequencies, between which zero-filling falls steeply


def _lanczos(distance: np.ndarray, lobes: int) -> np.ndarray:
    return np.sinc(distance) * np.sinc(distance / lobes) * (distance < lobes)


def _catmull_rom(distance: np.ndarray) -> np.ndarray:
    far = -0.5 * (distance - 1) * (2 - distance).clip(0) ** 2
    return np.where(distance < 1, 1 + distance**2 * (1.5 * distance - 2.5), far)


#: Each gives the weights of voxels at a distance, in acquired voxels.
KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "nearest": lambda distance: np.where(distance <= 0.5, 1.0, 0.0),
    "linear": lambda distance: (1 - distance).clip(0),
    "cubic": _catmull_rom,
    "spline": lambda distance: (2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3,
    "lanczos3": partial(_lanczos, lobes=3),
    "lanczos4": partial(_lanczos, lobes=4),
}
_TAPS = np.arange(-3, 5)


@dataclass(frozen=True)
class Lattice:
    """The acquired voxels along an axis of ``size`` given ones: ``spacing`` apart, with one at ``anchor``.

    ``kernel`` is the one that interpolated between them.
    """

    size: int
    spacing: float = 1.0
    anchor: float = 0.0
    kernel: str = "nearest"

    @property
    def nodes(self) -> np.ndarray:
        """Their places within the field of view, in given voxels."""
        first = (self.anchor + 0.5) % self.spacing - 0.5
        return np.arange(first, self.size - 0.5, self.spacing)

    def interpolation(self, kernel: str, places: np.ndarray | None = None) -> np.ndarray:
        """The matrix (places, nodes) that gives the values at ``places``, by default at all given voxels."""
        nodes, places = self.nodes, np.arange(self.size) if places is None else places
        at = (places - nodes[0]) / self.spacing
        taps = np.floor(at).astype(int)[:, None] + _TAPS
        weights = KERNELS[kernel](np.abs(taps - at[:, None]))
        cells = taps.clip(0, len(nodes) - 1) + len(nodes) * np.arange(len(at))[:, None]
        matrix = np.bincount(cells.ravel(), weights.ravel(), len(at) * len(nodes)).reshape(len(at), -1)
        return matrix / matrix.sum(axis=1, keepdims=True)

    def inversion(self) -> np.ndarray:
        """The matrix (nodes, size) that gives the acquired values back, by least squares."""
        return self.interpolation(self.kernel, self.nodes) @ np.linalg.pinv(self.interpolation(self.kernel))


def find_lattices(scan: Scan, workers: Workers = ALL_CORES) -> list[Lattice] | None:
    """One for each storage axis, or None if the scan was not upsampled along any."""
    by_axis: dict[int, tuple[Lattice, float]] = {}

    def work(axes: slice) -> None:
        by_axis[axes.start] = _lattice_along(scan, axes.start)

    Workers(workers.threads).run("Resolution", work, 3, chunk=1)
    found, depths = zip(*(by_axis[axis] for axis in range(3)), strict=True)
    if all(each.spacing == 1 for each in found):
        return None
    kernel = "linear" if max(depths) > _KINKED else "lanczos4"
    return [replace(each, kernel=each.kernel or kernel) for each in found]


def _lattice_along(scan: Scan, axis: int) -> tuple[Lattice, float]:
    """Also gives the depth of its period. A lattice that is not exact has no kernel yet."""
    native = Lattice(size := scan.data.shape[axis]), 0.0
    if (noise := _noise_along(scan, axis)) is None:
        return native
    # Whatever repeats, as interleaved slices do, noise that is still independent was not interpolated.
    faintest = np.linalg.eigvalsh(noise.covariance)[0] * len(noise.places)
    if (widest := min((_FAINTEST / max(faintest, 1e-9)) ** 0.25, _MOST_SPACING)) < _LEAST_INEXACT_SPACING:
        return native
    prominence = _PROMINENCE if faintest > _VANISHED else _PROMINENCE / 4  # a small crop shows little
    spacing, depth = _find_period(scan, axis, prominence) or (_spacing_of_band(noise.covariance), 0.0)
    if depth and (exact := _fit_lattice(noise, spacing)):
        return exact, depth
    if not _LEAST_INEXACT_SPACING <= spacing <= widest:
        return native
    spacing = size / round(size / spacing)
    return Lattice(size, spacing, (spacing - 1) / 2, ""), depth


def _find_period(scan: Scan, axis: int, prominence: float) -> tuple[float, float] | None:
    """The spacing at which detail repeats along ``axis`` or up to 26° from it, and the depth of that."""
    weighted, shape = np.flatnonzero(scan.gradients.bvals > 0), np.array(scan.data.shape[:3])
    centre = np.array(ndimage.center_of_mass(np.abs(scan.data[..., weighted[0]]) + np.float32(1e-30)))
    low = np.clip(centre - _BLOCK / 2, 0, (shape - _BLOCK).clip(0)).astype(int)
    block = scan.data[tuple(map(slice, low, low + _BLOCK))][
        ..., weighted[:: -(-len(weighted) // _MOST_VOLUMES)]
    ]
    # Each volume may have been moved by itself, so their powers are averaged.
    power = np.mean([_energy_spectrum(image) for image in np.moveaxis(block, (3, axis), (0, 3))], axis=0)
    across, along = fft.fftfreq(len(power)), np.linspace(0, 1, power.shape[2])
    x, y, z = np.meshgrid(across, across, along, indexing="ij", sparse=True)
    # Beyond this cone lie the periods of the other two axes, and their aliases.
    cone = (np.hypot(x, y) <= np.minimum(z / 2, 1 - z)) & (z >= 1 / _MOST_SPACING) & (z <= 1 / _LEAST_SPACING)
    nearby = np.exp(
        ndimage.uniform_filter(np.log(power + 1e-20), (7, 7, 15), mode=("wrap", "wrap", "mirror"))
    )
    peaks = power * (cone & (power > prominence * nearby))
    i, j, k = np.unravel_index((peaks * (1 - z)).argmax(), power.shape)  # anatomy aliases to near 1
    # A pattern with a longer period, as of copies side by side, has a row of such peaks.
    apart = np.abs(along - along[k])
    if peaks[i, j, k] <= 3 * power[i, j, (apart > 1.5 / block.shape[axis]) & (apart < 0.15)].max(initial=0):
        return None
    return float(1 / np.linalg.norm([across[i], across[j], along[k]])), float(np.sqrt(power[i, j, k]))


def _energy_spectrum(image: np.ndarray) -> np.ndarray:
    """Of the curvature along the last axis, on which it reaches one cycle a voxel.

    The products of neighbours stand between the squares, since those alone would alias a spacing under 2.
    """
    curvature = np.diff(image / (np.abs(image).max() + 1e-30), 2)
    curvature /= np.sqrt(ndimage.uniform_filter(curvature**2, 7).clip(0) + 1e-12)
    squares, products = curvature**2, curvature[..., 1:] * curvature[..., :-1]
    energy = np.empty((*image.shape[:2], 2 * image.shape[2] - 5), np.float32)
    energy[..., ::2], energy[..., 1::2] = squares - squares.mean(), products - products.mean()
    return np.abs(fft.rfftn(energy, (_BLOCK, _BLOCK, 4 * _BLOCK)) / curvature.size) ** 2


@dataclass(frozen=True, eq=False)
class _Noise:
    """Its ``covariance`` between ``places`` on an axis of ``size`` voxels, with a trace of 1."""

    size: int
    places: np.ndarray
    covariance: np.ndarray

    def lattice(self, count: float, phase: float, kernel: str) -> Lattice:
        """With ``count`` nodes among the places, one of them ``phase`` of a step beyond their middle."""
        spacing = np.clip(len(self.places) / max(count, 1), 1, _MOST_SPACING)
        return Lattice(self.size, float(spacing), float(self.places.mean() + phase * spacing), kernel)

    def unexplained(self, parameters: Sequence[float], kernel: str) -> float:
        """The logarithm of the fraction that no values on the `lattice` of ``parameters`` could give."""
        design = self.lattice(parameters[0], parameters[1], kernel).interpolation(kernel, self.places)
        design = design[:, design.any(axis=0)]
        inverse = np.linalg.solve(design.T @ design + 1e-5 * np.eye(len(design.T)), design.T)
        rest = np.eye(len(design)) - design @ inverse
        return float(np.log((rest @ self.covariance * rest).sum() + 1e-12))

    def refine(self, start: Sequence[float], kernel: str, tolerance: float) -> Sequence[float]:
        simplex = np.array(start) + np.array([[0, 0], [0.1, 0], [0, 0.07]])
        options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": np.inf}
        return minimize(self.unexplained, start, kernel, "Nelder-Mead", options=options).x


def _noise_along(scan: Scan, axis: int) -> _Noise | None:
    """From bright lines of voxels through the middle of the head."""
    data = np.moveaxis(scan.data, axis, 2)
    weighted, image = (
        np.flatnonzero(scan.gradients.bvals > 0),
        data[..., scan.gradients.shells[-1].volumes[0]],
    )
    profile, size = np.abs(image).sum(axis=(0, 1), dtype=float), image.shape[2]
    if size < _SHORTEST or not 0 < profile.sum() < np.inf:
        return None
    for length in np.minimum(_WINDOWS, size):
        start = int(np.clip(np.average(np.arange(size), weights=profile) - length / 2, 0, size - length))
        part = image[..., start : start + length]
        brightness = np.where(part.all(axis=2), part.sum(axis=2), 0)
        lines = np.argwhere(brightness > 0.5 * np.quantile(brightness, 0.98).clip(0))
        if len(lines) >= _FEWEST_LINES:
            break
    else:
        return None
    rows, columns = lines[np.random.default_rng(0).permutation(len(lines))[:_MOST_LINES]].T
    values = data[rows, columns, start : start + length][..., weighted].astype(float)
    # Anatomy lies in the largest components across the volumes.
    flat = values.reshape(-1, len(weighted))
    powers, components = np.linalg.eigh(flat.T @ flat)
    noise = values @ components[:, : len(weighted) // 2]
    if not powers[len(weighted) // 2 - 1] > _LEAST_NOISE**2 * powers.mean():
        return None
    noise /= np.linalg.norm(noise, axis=(1, 2), keepdims=True) * np.sqrt(len(noise)) + 1e-300
    return _Noise(size, np.arange(start, start + length), np.tensordot(noise, noise, ([0, 2], [0, 2])))


def _fit_lattice(noise: _Noise, spacing: float) -> Lattice | None:
    """One near ``spacing`` that explains the noise far better than it does when shifted by half a step."""
    expected = len(noise.places) / spacing
    starts = product(expected + np.arange(-3, 4) / 4, np.arange(4) / 4)
    rough = noise.refine(min(starts, key=partial(noise.unexplained, kernel="cubic")), "cubic", 0.01)
    kernel = min(KERNELS, key=partial(noise.unexplained, rough))
    count, phase = noise.refine(rough, kernel, 1e-4)
    best, shifted = (noise.unexplained((count, phase + shift), kernel) for shift in (0, 0.5))
    fits = best - shifted < np.log(_ON_LATTICE) and abs(count - expected) < 1
    return noise.lattice(count, phase, kernel) if fits else None


def _spacing_of_band(covariance: np.ndarray) -> float:
    """The widest that holds every frequency of the noise; 1 if that fades out, as after any filter."""
    frequencies, length = np.linspace(0, 0.5, 101)[1:], len(covariance)
    waves = np.hanning(length + 2)[1:-1] * np.exp(2j * np.pi * frequencies[:, None] * np.arange(length))
    power = (waves @ covariance * waves.conj()).sum(axis=1).real
    below_half = (power.cumsum() / np.arange(1, 101))[np.arange(100) // 2]
    shoulder, foot = (frequencies[power >= level * below_half].max() for level in _EDGE)
    return float(0.5 / foot) if shoulder > 0.85 * foot else 1.0
