"""Evenly spread axes. An axis and its opposite are the same thing here."""

from functools import cache

import numpy as np


def spiral_axes(count: int) -> np.ndarray:
    """Give ``count`` unit axes (count, 3) on a golden-angle spiral over z > 0."""
    steps = np.arange(count) + 0.5
    z, azimuth = steps / count, steps * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z * z) * np.cos(azimuth), np.sqrt(1 - z * z) * np.sin(azimuth), z], axis=1)


@cache
def spread_axes(count: int) -> np.ndarray:
    """Give the spiral's axes, relaxed by antipodal electrostatic repulsion."""
    axes = spiral_axes(count)
    spacing = np.sqrt(2 * np.pi / count)
    for _ in range(30):
        cosine = axes @ axes.T
        np.fill_diagonal(cosine, 0)
        near, far = 1 / (2 - 2 * cosine), 1 / (2 + 2 * cosine)
        force = (far * far - near * near) @ axes
        force -= axes * (force * axes).sum(axis=1, keepdims=True)
        move = 0.06 * spacing**4 * force
        axes = axes + move / np.maximum(1, np.linalg.norm(move, axis=1, keepdims=True) / (0.2 * spacing))
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    axes.flags.writeable = False
    return axes


def choose_spread(axes: np.ndarray, count: int, *, first: int = 0) -> np.ndarray:
    """Choose the ``count`` of ``axes`` (N, 3) with low electrostatic energy; returns their sorted indices.

    Axes are taken greedily from ``first`` on, then exchanged one at a time while that lowers the energy.
    """
    if not 0 < count <= len(axes):
        raise ValueError(f"expected a number of directions from 1 to {len(axes)}, got {count}")
    cosine = np.clip(axes @ axes.T, -1, 1)
    energy = 1 / (1.001 - cosine) + 1 / (1.001 + cosine)
    chosen = [first]

    def best_beside(others: list[int]) -> int:
        cost = energy[others].sum(axis=0)
        cost[others] = np.inf
        return int(cost.argmin())

    while len(chosen) < count:
        chosen.append(best_beside(chosen))
    for place in list(range(count)) * 3 if count > 1 else ():
        chosen[place] = best_beside(chosen[:place] + chosen[place + 1 :])
    return np.sort(chosen)


def by_locality(axes: np.ndarray) -> np.ndarray:
    """Reorder axes so that runs of them lie close together: by sector, then by height."""
    upper = axes * np.where(axes[:, 2:] < 0, -1, 1)
    sectors = np.array_split(np.argsort(np.arctan2(upper[:, 1], upper[:, 0])), 4)
    return upper[np.concatenate([sector[np.argsort(upper[sector, 2])] for sector in sectors])]
