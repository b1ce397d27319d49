"""A random piece of brain: folded cortex, ventricles, deep nuclei, and bundles that bend, fan and cross.

Bends and fans are as strong as it takes for neighbouring FODs to differ as much as in real multi-shell scans.
On smoother tissue a network learns to trust its neighbours' fine detail, and invents peaks in real brains.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, softmax

from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI
from neurosphere.fod.simulation.fields import RandomFields, log_uniform, unit
from neurosphere.sphere.harmonics import degrees, real_harmonics

_CELLS = 2  # along each edge of a voxel, so that borders give partial volumes and bends give fans
_DEGREE = degrees(LMAX, even=True)


@dataclass(frozen=True, eq=False)
class SimulatedAnatomy:
    """Volume fractions (X, Y, Z). That of fibres is the integral of ``fod`` (X, Y, Z, 45), in voxel axes.

    ``deep`` is how far a voxel's grey matter is that of a deep nucleus and not of the cortex, from 0 to 1.
    """

    fod: np.ndarray
    gm: np.ndarray
    csf: np.ndarray
    voxel_size: np.ndarray
    deep: np.ndarray | float = 0.0
    is_mosaic: bool = False

    @property
    def wm(self) -> np.ndarray:
        return SQRT_4PI * self.fod[..., 0]


@dataclass(frozen=True, eq=False)
class _Layout:
    """Each cell's fractions, and the nearest border's normal with its hold on the fibres' course (0 to 1)."""

    bundles: np.ndarray
    cortex: np.ndarray
    nuclei: np.ndarray
    csf: np.ndarray
    normal: np.ndarray
    hold: np.ndarray


def random_anatomy(
    shape: tuple[int, ...],
    voxel_size: np.ndarray,
    rng: np.random.Generator,
    *,
    fibre_loss: bool = False,
    atrophy: bool = False,
) -> SimulatedAnatomy:
    """Draw tissue for a grid of ``shape``. One draw in twelve is as clean as a textbook phantom.

    With ``fibre_loss`` one bundle has degenerated along part of its course; ``atrophy`` widens CSF spaces.
    """
    fields = RandomFields(tuple(_CELLS * size for size in shape), voxel_size / _CELLS, rng)
    disorder = 0.0 if rng.random() < 1 / 12 else rng.uniform(0.5, 1.4)
    layout = _layout(fields, disorder, rng.uniform(0.5, 2) if atrophy else 0)
    axes = _bundle_axes(rng)
    territory = np.stack([fields.scalar(rng.uniform(14, 42), axis) for axis in axes])
    grain = np.stack([fields.scalar(rng.uniform(5, 9), axis) for axis in axes])
    claims = log_uniform(rng, 0.6, 1.6) * np.exp(0.5 * fields.scalar(45)) * territory
    claims += rng.uniform(0.3, 0.8) * disorder * grain
    # One compact tract, like the corpus callosum, gives the single fibres that response estimation needs.
    tract = fields.scalar(35, axes[0])
    compact = expit(8 * (tract - np.quantile(tract[layout.bundles > 0.9 * layout.bundles.max()], 0.9)))
    claims[0] += 7 * compact
    # Fibres mostly cross and fan within a sheet.
    claims[2:] -= rng.uniform(0, 1.5)
    sheet = unit(np.cross(*axes[:2]) + 0.4 * fields.vector(50))
    fractions = softmax(claims, axis=0)
    if fibre_loss:
        lost = rng.integers(3)
        fractions[lost] *= 1 - rng.uniform(0.15, 1) * expit(6 * fields.scalar(40, axes[lost]) + 2)
    spread = disorder * rng.uniform(0.004, 0.018)

    fod = np.zeros((*shape, N_COEFFS))
    for axis, fraction in zip(axes, fractions, strict=True):
        course = _course(fields, axis, sheet, layout, disorder * (1 - 0.7 * compact[..., None]))
        # Fibres are most orderly where their bundle has the voxel to itself.
        blur = spread * np.exp(0.4 * fields.scalar(20)) * (1.6 - fraction)
        fod += _fibres(course, fraction * layout.bundles, blur)
    radial = disorder * rng.uniform(0.04, 0.25) * np.exp(0.4 * fields.scalar(15)) * layout.cortex
    course = unit(layout.normal + 0.25 * fields.vector(8))
    fod += _fibres(
        course, radial.clip(0, 0.7 * layout.cortex), np.full(fields.shape, rng.uniform(0.01, 0.05))
    )
    # Stray fibres and cell processes run every way.
    stray = disorder * rng.uniform(0, 0.1) * np.exp(0.4 * _voxel_means(fields.scalar(20)))
    stray *= 1 - _voxel_means(fractions.max(axis=0)) ** 2
    fod *= 1 - stray[..., None]
    fod[..., 0] += stray * _voxel_means(layout.bundles + 0.5 * layout.cortex) / SQRT_4PI
    csf = _voxel_means(layout.csf)
    return SimulatedAnatomy(
        fod, (1 - csf - SQRT_4PI * fod[..., 0]).clip(0), csf, voxel_size, _voxel_means(layout.nuclei)
    )


def _layout(fields: RandomFields, disorder: float, shrinkage: float) -> _Layout:
    """``shrinkage`` is how far the tissue has withdrawn from the CSF, in mm."""
    rng = fields.rng
    sulci, sulcal_normal = _signed_distance(fields, fields.scalar(rng.uniform(24, 46)))
    # Sulci end where the deep white matter begins.
    depth = np.abs(sulci) + 6 * np.logaddexp(0, 3 * (fields.scalar(70) + rng.uniform(-1.2, 0.5))) / 3
    depth -= shrinkage + rng.uniform(0.1, 1.1) * np.exp(0.7 * fields.scalar(25))
    cavity = fields.scalar(55)
    ventricle, wall_normal = _signed_distance(fields, np.quantile(cavity, rng.uniform(0.82, 0.98)) - cavity)
    ventricle -= shrinkage
    csf = np.maximum(fields.inside(-depth), fields.inside(-ventricle))
    below_cortex = depth - rng.uniform(2, 3.2) * np.exp(0.15 * fields.scalar(25))
    white = fields.inside(below_cortex / (1 + disorder))
    nuclei = fields.inside(rng.uniform(1, 6) * (fields.scalar(rng.uniform(25, 55)) - rng.uniform(0, 2.2)))
    cells = disorder * (0.06 + 0.04 * fields.scalar(15) + 0.2 * np.exp(-below_cortex.clip(0) / 2))
    bundles = white * (1 - nuclei * expit(rng.uniform(0.5, 2.5) + fields.scalar(20))) * (1 - cells.clip(0, 1))
    by_wall = ventricle < below_cortex
    return _Layout(
        bundles=bundles * (1 - csf),
        cortex=(1 - white) * (1 - csf),
        nuclei=nuclei * white,
        csf=csf,
        normal=np.where(by_wall[..., None], wall_normal, sulcal_normal),
        hold=np.exp(-np.minimum(ventricle, below_cortex).clip(0) / rng.uniform(2, 6)) * (disorder > 0),
    )


def _signed_distance(fields: RandomFields, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """About how far, in mm, each cell is from where ``level`` is zero, and that surface's normal."""
    slope = fields.gradient(level)
    steepness = np.square(slope).sum(axis=-1)
    return level / np.sqrt(0.7 * steepness + 0.3 * steepness.mean()), unit(slope)


def _bundle_axes(rng: np.random.Generator) -> np.ndarray:
    """Three roughly perpendicular axes, as the brain's large systems are, and up to four of any direction."""
    frame = Rotation.random(rng=rng).as_matrix() + rng.uniform(0.1, 0.35) * rng.normal(size=(3, 3))
    return unit(np.vstack([frame, rng.normal(size=(rng.integers(0, 5), 3))]))


def _course(
    fields: RandomFields, axis: np.ndarray, sheet: np.ndarray, layout: _Layout, disorder: np.ndarray
) -> np.ndarray:
    """A bundle's direction in each cell. It fans at right angles to the normal ``sheet``."""
    rng = fields.rng
    course = unit(axis + rng.uniform(0.17, 0.7) * fields.vector(rng.uniform(25, 65)))
    across = (course * layout.normal).sum(axis=-1, keepdims=True)
    course = unit(course - rng.uniform(0.3, 0.95) * layout.hold[..., None] * across * layout.normal)
    # Fibres carry on, so their direction changes faster across a bundle than along it.
    wobble = rng.uniform(0.06, 0.22) * fields.vector(rng.uniform(7, 18), axis)
    wobble += rng.uniform(0, 0.08) * fields.vector(rng.uniform(6, 15))
    fan = rng.uniform(0.1, 0.45) * rng.normal(size=(*fields.shape, 1)) * unit(np.cross(course, sheet))
    return unit(course + disorder * (wobble + fan))


def _fibres(course: np.ndarray, fraction: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """The voxels' FOD from the cells' fibres, each dispersed by a heat kernel of width ``blur``."""
    present = fraction > 0.01
    cells = np.zeros((*fraction.shape, N_COEFFS), dtype=np.float32)
    cells[present] = real_harmonics(course[present], LMAX, even=True) * fraction[present, None]
    return _voxel_means(cells) * np.exp(-_voxel_means(blur)[..., None] * _DEGREE * (_DEGREE + 1))


def _voxel_means(cells: np.ndarray) -> np.ndarray:
    x, y, z = (size // _CELLS for size in cells.shape[:3])
    return cells.reshape(x, _CELLS, y, _CELLS, z, _CELLS, *cells.shape[3:]).mean(axis=(1, 3, 5))
