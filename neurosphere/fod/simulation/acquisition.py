"""What a scanner and the usual preprocessing make of a piece of tissue."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import convolve1d
from scipy.spatial.transform import Rotation
from scipy.special import expit

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import SQRT_4PI, convolution_matrix, shell_numbers
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy
from neurosphere.fod.simulation.fields import RandomFields, unit
from neurosphere.io.diffusion.gradients import Gradients

_DENOISING_BLOCK = 7
_EIGENVALUES = np.arange(0, 11, 2) * np.arange(1, 12, 2)


def shell_scheme(shells: dict[float, int], b0_volumes: int, rng: np.random.Generator) -> Gradients:
    """A table with b=0 first and then, for each b-value, that many nearly even directions."""
    directions = [np.zeros((b0_volumes, 3))]
    for count in shells.values():
        axes = spread_axes(count) @ Rotation.random(rng=rng).as_matrix()
        directions.append(unit(axes + rng.uniform(0, 0.5) / np.sqrt(count) * rng.normal(size=axes.shape)))
    return Gradients(np.vstack(directions), np.repeat([0.0, *shells], [b0_volumes, *shells.values()]))


@dataclass(frozen=True, eq=False)
class Compartments:
    """Noise-free signals (X, Y, Z, volumes): of the fibres there are, and of a voxel full of GM or of CSF.

    ``callosum`` (shells, 6) is the response of the same fibres at their densest and straightest.
    """

    fibres: np.ndarray
    gm: np.ndarray
    csf: np.ndarray
    callosum: np.ndarray

    def signals(self, anatomy: SimulatedAnatomy) -> np.ndarray:
        """What WM, GM and CSF each add to the signal, (3, X, Y, Z, volumes)."""
        return np.stack([self.fibres, anatomy.gm[..., None] * self.gm, anatomy.csf[..., None] * self.csf])


def compartments(
    anatomy: SimulatedAnatomy, gradients: Gradients, rng: np.random.Generator, *, infant: bool = False
) -> Compartments:
    """Draw a microstructure. White matter's signal is about 1 at b=0."""
    bvals, rows = np.array([shell.bval for shell in gradients.shells]), shell_numbers(gradients)
    fields = RandomFields(anatomy.gm.shape, anatomy.voxel_size, rng)

    def varying(mean: float, spread: float) -> np.ndarray:
        field = 0.8 * fields.scalar(25) + 0.6 * fields.scalar(7)
        return (mean * np.exp(spread * field))[..., None]

    if infant:  # unmyelinated: much water between few axons
        usual, spread, outside = rng.uniform(0.15, 0.35), 0.25, zeppelin(bvals, 2.0, rng.uniform(1.0, 1.5))
    elif rng.random() < 0.12:
        usual, spread, outside = 0, 0, zeppelin(bvals, rng.uniform(1.4, 1.9), rng.uniform(0.2, 0.45))
    else:
        usual, spread = rng.uniform(0.42, 0.7), 0.1
        outside = zeppelin(bvals, rng.uniform(1.3, 2.1), rng.uniform(0.5, 0.9))
    inside, axons = zeppelin(bvals, rng.uniform(1.8, 2.5), 0), varying(usual, spread).clip(0, 0.9)
    within, between = (anatomy.fod @ convolution_matrix(gradients, each).T for each in (inside, outside))
    wm = axons * within + (1 - axons) * between
    densest, dispersion = usual * rng.uniform(1, 1.25), np.exp(-rng.uniform(0.005, 0.03) * _EIGENVALUES)
    callosum = (densest * inside + (1 - densest) * outside) * dispersion
    sticks = zeppelin(bvals, 1.9, 0)[rows, 0] / SQRT_4PI

    def grey(neurites: float, diffusivity: float) -> np.ndarray:
        fraction = varying(neurites, 0.15)
        return fraction * sticks + (1 - fraction) * np.exp(-1e-3 * bvals[rows] * varying(diffusivity, 0.09))

    contrast = rng.uniform(0, 0.2 if infant else 1.2)  # how T2-weighted the scan is
    neurites, diffusivity = rng.uniform(0.1, 0.4), rng.uniform(0.8, 1.15)
    if infant:
        neurites, diffusivity = 0.5 * neurites, 1.2 * diffusivity
    cortex = varying(1 + contrast * rng.uniform(0.5, 1), 0.1) * grey(neurites, diffusivity)
    # Iron darkens deep nuclei and their cells are dense, so at low b they pass for white matter.
    nuclei = varying(1 + contrast * rng.uniform(-0.1, 0.5), 0.12)
    nuclei = nuclei * grey(neurites * rng.uniform(0.6, 1.2), diffusivity * rng.uniform(0.62, 0.9))
    deep = np.asarray(anatomy.deep + (1 - anatomy.deep) * rng.uniform(0, 1) * anatomy.wm.clip(0, 1))[
        ..., None
    ]
    csf = np.exp(-1e-3 * bvals[rows] * varying(rng.uniform(2.8, 3.3), 0.06))
    gm = (0.8 if infant else 1) * (deep * nuclei + (1 - deep) * cortex)
    csf = varying(1 + contrast * rng.uniform(2.5, 5), 0.16) * csf
    return Compartments(varying(1, 0.08) * wm, gm, csf, callosum)


def with_rician_noise(signal: np.ndarray, sigma: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = sigma * rng.standard_normal((2, *signal.shape), dtype=np.float32)
    return np.hypot(signal + real, imaginary)


def measure(
    tissues: np.ndarray, voxel_size: np.ndarray, snr: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Add a coil's bias, unsteadiness and noise, and then perhaps denoising and motion correction's blur.

    Gives the scan, and the ``tissues``' signals (tissues, X, Y, Z, volumes) with the bias and the blur alone.
    """
    signal = tissues.sum(axis=0)
    fields = RandomFields(signal.shape[:3], voxel_size, rng)
    # A small piece must span the brightness of a whole head, whose responses come from far away.
    bias = np.exp(rng.uniform(0, 0.3) * fields.scalar(70))[..., None]
    if rng.random() < 0.5:  # at the brain's edge the signal fades, and the noise does not
        depth = fields.scalar(45)
        inside = expit(rng.uniform(3, 10) * (depth - np.quantile(depth, rng.uniform(0.05, 0.25))))
        bias *= 1 - rng.uniform(0.5, 0.9) * (1 - inside[..., None])
    drift = 1 + rng.uniform(0, 0.015) * rng.normal(size=signal.shape[-1])
    pulsation = 1 + rng.uniform(0, 0.03) * rng.standard_normal(signal.shape, dtype=np.float32)
    clean = (signal * bias * drift * pulsation).astype(np.float32)
    sigma = (np.exp(rng.uniform(0, 0.2) * fields.scalar(100))[..., None] / snr).astype(np.float32)
    if (luck := rng.random()) < 0.75:
        # Several coils that are combined by their sum of squares raise the floor above Rice's.
        floor = sigma * max(3 - 15 * luck, 0)
        data = with_rician_noise(np.hypot(clean, floor), sigma, rng)
    else:
        data = clean + sigma * rng.standard_normal(signal.shape, dtype=np.float32)
    if rng.random() < 0.3:
        data = denoise(data, float(sigma.mean()))
    tissues = tissues * bias
    if rng.random() < 0.6:
        for axis in -4, -3, -2:
            spill = rng.uniform(0, 0.14)
            kernel = [spill, 1 - 2 * spill, spill]
            data, tissues = (convolve1d(each, kernel, axis=axis, mode="nearest") for each in (data, tissues))
    return data, tissues


def denoise(data: np.ndarray, sigma: float) -> np.ndarray:
    """Drop each block's principal components that lie within the Marchenko-Pastur bulk, as MP-PCA does."""
    result = np.empty_like(data)
    cuts = [np.array_split(np.arange(size), -(-size // _DENOISING_BLOCK)) for size in data.shape[:3]]
    for block in product(*cuts):
        patch = data[np.ix_(*block)]
        rows = patch.reshape(-1, patch.shape[-1])
        power, components = np.linalg.eigh(rows.T @ rows)
        kept = components[:, power > min(0.9 * sigma**2 * np.sqrt(rows.shape).sum() ** 2, power[-7])]
        result[np.ix_(*block)] = patch @ kept @ kept.T
    return result
