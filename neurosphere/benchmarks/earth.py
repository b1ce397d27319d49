"""Herglotz-NET and its baselines on the Earth's topography: super-resolution and the Laplacian."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from neurosphere.benchmarks.runs import Bench, Budget, Count, Measurement
from neurosphere.benchmarks.sources import read_earth
from neurosphere.nn import HerglotzNet, Siren, SphericalSiren, spherical_laplacian
from neurosphere.sphere import Grid, SphericalTransform, infer_lmax, laplacian

MODELS = {"Herglotz-NET": HerglotzNet, "SIREN": Siren, "SPH-SIREN": SphericalSiren}
_POLAR_LATITUDE = 85
_RATIOS = "snr_db", "snr_without_mean_db", "laplacian_snr_db"


class EarthSetup(Budget):
    """Training is at degree ``lmax``, and the test at twice that."""

    lmax: Count = 150


_PUBLISHED = EarthSetup(steps=46_000, batch=2048, rates=(1e-3,), decay=False)  # 2,000 epochs
PRESETS = {
    "smoke": EarthSetup(lmax=12, steps=20, batch=128, rates=(1e-3,)),
    "cpu": _PUBLISHED,
    "paper": _PUBLISHED,
}


class _EarthTask:
    def __init__(self, grid: Grid, heights: np.ndarray, size: int) -> None:
        self._points, self._heights = torch.tensor(grid.points).float(), torch.tensor(heights).float()
        self._size = size

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        rows = rng.choice(len(self._points), min(self._size, len(self._points)), replace=False)
        return [self._points[rows]], self._heights[rows]

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output[:, 0] - targets).square().mean()

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        """On training points: the finer grid is for the test alone."""
        found = network(self._points[::7].to(next(network.parameters()).device)).cpu()
        return {"error": self.loss(found, self._heights[::7]).item()}, None


def decibels(
    found: np.ndarray, true: np.ndarray, weights: np.ndarray | None = None, *, centred: bool = False
) -> float:
    """The signal-to-noise ratio; if ``centred``, the signal's mean does not count."""
    signal = true - centred * np.average(true, weights=weights)
    power, noise = (np.average(each**2, weights=weights) for each in (signal, found - true))
    return float(10 * np.log10(power / noise))


def values_of(coefficients: np.ndarray, grid: Grid) -> np.ndarray:
    transform = SphericalTransform(grid, infer_lmax(len(coefficients)))
    return transform.synthesis(torch.tensor(coefficients)).numpy()


def load(setup: EarthSetup, bench: Bench) -> np.ndarray:
    return read_earth(bench.data, 2 * setup.lmax)


def run(setup: EarthSetup, bench: Bench, coefficients: np.ndarray) -> Measurement:
    coarse, fine = Grid.gauss(setup.lmax + 1), Grid.gauss(2 * setup.lmax + 1)
    seen = coefficients[: (setup.lmax + 1) ** 2]
    heights, true = values_of(seen, coarse), values_of(coefficients, fine)
    mean, scale = heights.mean(), heights.std()
    task = _EarthTask(coarse, (heights - mean) / scale, setup.batch)
    latitudes = np.degrees(np.arcsin(coarse.points[:, 2])).reshape(coarse.shape)[:, 0]
    polar = abs(latitudes) >= min(_POLAR_LATITUDE, abs(latitudes).max())
    maps = {"Spectral": values_of(laplacian(seen), coarse)}

    def scores(found: np.ndarray, curvature: np.ndarray) -> dict[str, Any]:
        return {
            "snr_db": decibels(found, true, fine.weights),
            "snr_without_mean_db": decibels(found, true, fine.weights, centred=True),
            "largest_polar_laplacian": float(abs(curvature.reshape(coarse.shape)[polar]).max()),
        }

    models = {}
    for name, build in MODELS.items():
        network, record = bench.train(name, build, task, setup)
        with torch.no_grad():
            found = torch.cat([network(part) for part in torch.tensor(fine.points).float().split(8192)])
        parts = torch.tensor(coarse.points).split(2048)
        curvature = torch.cat([spherical_laplacian(network.double(), part).detach() for part in parts])
        maps[name] = scale * curvature[:, 0].numpy()
        errors = (maps[name] - maps["Spectral"]).reshape(coarse.shape)
        models[name] = record | scores(mean + scale * found[:, 0].numpy(), maps[name])
        models[name]["laplacian_snr_db"] = decibels(maps[name], maps["Spectral"], coarse.weights)
        models[name]["laplacian_rms_error_by_latitude"] = np.sqrt((errors**2).mean(axis=1)).tolist()
    limit = scores(values_of(seen, fine), maps["Spectral"])
    table = [["", "Parameters", "SNR, dB", "without the mean", "Laplacian's SNR", "Largest at the poles, m"]]
    for name, each in {"The training degrees, exactly": limit, **models}.items():
        ratios = (f"{each[key]:.2f}" if key in each else "" for key in _RATIOS)
        table.append(
            [name, str(each.get("parameters", "")), *ratios, f"{each['largest_polar_laplacian']:.2g}"]
        )
    figure = _laplacians({name: each.reshape(coarse.shape) for name, each in maps.items()}, latitudes, models)
    return Measurement({"ceiling": limit, "models": models, "latitudes": latitudes.tolist()}, table, [figure])


def _laplacians(maps: dict[str, np.ndarray], latitudes: np.ndarray, models: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(11, 9), layout="constrained")
    first, second, third, fourth = maps
    panels = figure.subplot_mosaic([[first, second], [third, fourth], ["errors", "errors"]])
    top = float(np.quantile(abs(maps[first]), 0.99))
    for name, values in maps.items():
        image = panels[name].imshow(values, cmap="RdBu_r", vmin=-top, vmax=top, extent=(0, 360, -90, 90))
        panels[name].set_title(name)
    figure.colorbar(image, ax=[panels[name] for name in maps], label="Laplacian, m", shrink=0.6)
    for name, each in models.items():
        panels["errors"].semilogy(latitudes, each["laplacian_rms_error_by_latitude"], label=name)
    panels["errors"].set(xlabel="latitude, °", ylabel="RMS error of the Laplacian, m")
    panels["errors"].legend()
    return figure
