"""Smooth random fields on a grid."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

_WAVES = 24


@dataclass(frozen=True)
class RandomFields:
    """Draws fields of mean 0 and variance 1 on a grid of ``shape`` with ``spacing`` (3,) in mm."""

    shape: tuple[int, ...]
    spacing: np.ndarray
    rng: np.random.Generator

    def scalar(self, wavelength: float, along: np.ndarray | None = None) -> np.ndarray:
        """A sum of plane waves of about ``wavelength`` mm, drawn out fourfold ``along`` a unit axis."""
        waves = unit(self.rng.normal(size=(_WAVES, 3))) * self.rng.lognormal(0, 0.3, (_WAVES, 1))
        if along is not None:
            waves -= 0.75 * np.outer(waves @ along, along)
        x, y, z = (
            np.exp(2j * np.pi / wavelength * np.outer(step * np.arange(size), wave))
            for size, step, wave in zip(self.shape, self.spacing, waves.T, strict=True)
        )
        phases = np.exp(2j * np.pi * self.rng.random(_WAVES)) * np.sqrt(2 / _WAVES)
        return ((x[:, None] * y * phases) @ z.T).real

    def vector(self, wavelength: float, along: np.ndarray | None = None) -> np.ndarray:
        """Three independent fields, on the last axis."""
        return np.stack([self.scalar(wavelength, along) for _ in range(3)], axis=-1)

    def gradient(self, field: np.ndarray) -> np.ndarray:
        """A field's slope per mm, on the last axis."""
        return np.stack(np.gradient(field, *self.spacing), axis=-1)

    def inside(self, depth: np.ndarray) -> np.ndarray:
        """The fraction of each cell that lies at a positive ``depth`` (mm)."""
        return expit(5 * depth / self.spacing.mean())


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True) + 1e-20)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
