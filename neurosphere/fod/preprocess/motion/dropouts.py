"""Slices that lost signal, where they were measured: resampling would smear them over others."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates

from neurosphere.fod.preprocess.process import ShellProcess, residual_matrix
from neurosphere.io.diffusion.gradients import Gradients, Shell

_POINTS = 20_000
_FEWEST_POINTS = 30  # in a slice
_LEAST_LOSS = 0.2  # in the logarithm; the outlier stage finds what is slighter
_DEVIATIONS = 4.5


@dataclass(frozen=True)
class Dropout:
    """``ratio`` is the measured over the predicted signal, in about ``voxels`` of the brain."""

    volume: int
    slice: int
    voxels: int
    ratio: float


@dataclass(frozen=True, eq=False)
class MovedShell:
    """The ``volumes`` of ``data`` (X, Y, Z, all volumes) that form a shell.

    ``maps`` (N, 4, 4) take a voxel of one common pose to each volume's, and ``gradients`` are in that pose.
    """

    data: np.ndarray
    volumes: np.ndarray
    gradients: Gradients
    maps: np.ndarray

    def process(self, values: np.ndarray) -> ShellProcess:
        shell = Shell(float(self.gradients.shells[0].bval), np.arange(len(self.volumes)))
        return ShellProcess(shell, self.gradients, values[:: -(-len(values) // 2000)], None)

    def places(self, voxels: np.ndarray) -> np.ndarray:
        """Where ``voxels`` (voxels, 3) of the common pose are in each volume, (N, 3, voxels)."""
        maps = self.maps.astype(np.float32)
        return maps[:, :3, :3] @ voxels.T.astype(np.float32) + maps[:, :3, 3:]

    def outside(self, places: np.ndarray) -> np.ndarray:
        """Mark the ``places`` beyond the field of view, (voxels, N)."""
        sizes = np.array(self.data.shape[:3])[:, None]
        return ((places < -0.5) | (places > sizes - 0.5)).any(axis=1).T


def find_dropouts(
    shell: MovedShell, voxels: np.ndarray, ceiling: float, ends: np.ndarray
) -> list[list[Dropout]]:
    """The dark slices along each of the three axes, judged at some of ``voxels`` (voxels, 3).

    Zeros in ``ends`` (X, Y, Z) were out of view, and are no dropout.
    """
    if len(shell.volumes) < 2:
        return [[], [], []]
    chosen = np.random.default_rng(0).permutation(len(voxels))[:_POINTS]
    places = shell.places(voxels[np.sort(chosen)])
    outside = shell.outside(places)
    nearest = np.rint(places).astype(np.int32).clip(0, np.array(shell.data.shape[:3])[:, None] - 1)
    values = np.column_stack(
        [shell.data[..., volume][tuple(at)] for volume, at in zip(shell.volumes, nearest, strict=True)]
    ).clip(0, ceiling)
    outside |= (values == 0) & ends[tuple(nearest.transpose(1, 2, 0))]
    gains = np.quantile(values[::10], 0.75, axis=0)
    values = (values / gains.clip(0.05 * gains.max() + 1e-30)).astype(np.float32)
    matrix = residual_matrix(shell.process(values).covariance, np.ones(len(gains), dtype=bool))[0]
    predictor, found = (np.eye(len(gains)) - matrix).T.astype(np.float32), []
    predicted = _predict(values, outside, predictor)
    for axis in range(3):
        cells = nearest[:, axis].T * len(gains) + np.arange(len(gains))
        dark, ratios, counts = _judge(values, predicted, cells, outside)
        for _ in range(2 if dark.any() else 0):  # one dropout hides another in the same place
            cleaner = _predict(values, outside | dark.ravel()[cells], predictor)
            dark, ratios, counts = _judge(values, cleaner, cells, outside)
        sizes = counts * len(voxels) // len(chosen)
        found.append(
            [
                Dropout(int(shell.volumes[n]), int(place), int(sizes[place, n]), float(ratios[place, n]))
                for place, n in np.argwhere(dark)
            ]
        )
    return found


def _predict(values: np.ndarray, missing: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    means = (values * ~missing).sum(axis=1) / np.maximum((~missing).sum(axis=1, dtype=np.float32), 1)
    predicted = np.where(missing, means[:, None], values) @ predictor
    return np.where(missing, predicted, values) @ predictor


def _judge(
    values: np.ndarray, predicted: np.ndarray, cells: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which slices are dark, their ratios and their counts of points, each (slices, N)."""
    count, seen = values.shape[1], ~outside.ravel()
    size = (cells.max() // count + 1) * count
    counts, measured, expected = (
        np.bincount(cells.ravel(), each, size).reshape(-1, count)
        for each in (seen, values.ravel() * seen, predicted.ravel() * seen)
    )
    judged = (counts >= _FEWEST_POINTS) & (expected > 0.3 * counts)
    logs = np.ma.array(np.log((measured / np.maximum(expected, 1e-9)).clip(0.01)), mask=~judged)
    # A volume's own level is that of its brighter slices, since every second one may be dark.
    upper = np.ma.median(np.ma.masked_where(logs < np.ma.median(logs, axis=0), logs), axis=0)
    logs = logs - np.ma.median(np.ma.masked_where(logs < upper - _LEAST_LOSS, logs), axis=0)
    spreads = 1.4826 * np.ma.median(np.abs(logs), axis=1)[:, None] * (count > 5)
    spreads = np.maximum(spreads, np.ma.median(spreads))
    limits = np.maximum(np.maximum(_LEAST_LOSS, _DEVIATIONS * spreads), 3.3 / np.sqrt(counts + 1))
    return (logs < -limits).filled(False), np.exp(logs.filled(0)), counts.astype(int)


def choose_slice_axis(found: list[list[Dropout]], voxel_size: np.ndarray) -> int:
    """That of the thickest voxels or the third, unless slices along another are far more damaged."""
    usual = int(np.argmax(voxel_size * [1, 1, 1.05]))
    damage = np.array([sum(each.voxels * (1 - each.ratio) ** 2 for each in along) for along in found])
    return int(damage.argmax()) if damage.max() > 1.5 * damage[usual] else usual


def replace_dropouts(
    shell: MovedShell, dropouts: list[Dropout], axis: int, region: np.ndarray
) -> dict[int, np.ndarray]:
    """Copies of the damaged volumes, with their dark slices predicted from the others within ``region``."""
    dark = np.zeros((len(shell.volumes), region.shape[axis]), dtype=bool)
    for each in dropouts:
        dark[shell.volumes == each.volume, each.slice] = True
    repaired = {}
    for n in np.flatnonzero(dark.any(axis=1)):
        slices = np.expand_dims(dark[n], tuple({0, 1, 2} - {axis}))
        voxels = np.argwhere(np.broadcast_to(slices, region.shape))
        common = apply_affine(np.linalg.inv(shell.maps[n]), voxels)
        near = map_coordinates(region, common.T, order=0, mode="nearest")
        if not near.any():
            continue
        places = shell.places(common[near])
        values = np.column_stack(
            [
                map_coordinates(shell.data[..., volume], at, order=1, mode="nearest")
                for volume, at in zip(shell.volumes, places, strict=True)
            ]
        )
        missing = shell.outside(places)
        for other in np.flatnonzero(dark.any(axis=1)):
            missing[:, other] |= np.interp(places[other, axis], np.arange(dark.shape[1]), dark[other]) > 0.1
        shell.process(values).impute(values, missing)
        image = repaired[int(shell.volumes[n])] = shell.data[..., shell.volumes[n]].copy()
        image[tuple(voxels[near].T)] = values[:, n]
    return repaired
