"""Autoregressive forecasts of ERA5's sea-level pressure and 850 hPa vorticity."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from neurosphere.benchmarks import forecasters
from neurosphere.benchmarks.forecasters import CORES, Forecaster, Forecasting, ForecastTask, mean_and_spread
from neurosphere.benchmarks.runs import Bench, Measurement, check_models
from neurosphere.benchmarks.sources import read_weather
from neurosphere.sphere import Grid

HOURS = tuple(range(6, 73, 6))
#: Each with the unit that the table uses, and its size in SI units.
CHANNELS = {"pressure": ("Pa", 1.0), "vorticity": ("1e-6/s", 1e-6)}
_REPORTED = (6, 24, 72)
_HISTORY = 2
_FRACTIONS = (0.7, 0.8)  # where training ends, and validation
_SCORED_POINTS = 20_000  # at once: coarse grids take many starts in a batch


class WeatherSetup(Forecasting):
    """The loss covers ``rollout`` steps. ``nlat`` is 73 at 2.5°."""

    nlat: int = Field(default=73, ge=9, le=721)
    rollout: int = Field(default=2, ge=1, le=6)
    models: tuple[str, ...] = tuple(name for name in CORES if name != "FNO")


PRESETS = {
    "smoke": WeatherSetup(steps=2, batch=2, rates=(2e-3,), nlat=13, width=4, layers=2, seeds=1),
    "cpu": WeatherSetup(
        steps=1200,
        batch=2,
        rates=(5e-3, 1.5e-2),
        width=8,
        layers=3,
        our_width=14,
        our_layers=2,
        coarsening=3,
        rollout=4,
        weight_decay=0.1,
        seeds=2,
        models=("SFNO", "SFNO with positions", "GSNO", "Ours"),
    ),
    "paper": WeatherSetup(steps=20_000, batch=4, rates=(1e-3, 3e-3), width=64, rollout=4, weight_decay=0.1),
}


def skill(found: Tensor, true: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The area-weighted RMSE and correlation of anomalies (starts, ..., points), each a mean over starts."""
    weights = torch.tensor(grid.weights / grid.weights.sum()).to(true)
    norms = ((found.square() @ weights) * (true.square() @ weights)).sqrt()
    correlation = (found * true) @ weights / norms.clamp(min=1e-30)
    return ((found - true).square() @ weights).sqrt().mean(dim=0), correlation.mean(dim=0)


class _WeatherTask(ForecastTask):
    """All is in anomalies from the climatology: the training period's mean at each hour of the day."""

    def __init__(self, fields: np.ndarray, hours: np.ndarray, setup: WeatherSetup) -> None:
        self.grid, self.history, self._setup = Grid.equiangular(*fields.shape[-2:]), _HISTORY, setup
        ends = [round(fraction * len(fields)) for fraction in _FRACTIONS]
        anomalies = torch.tensor(fields).flatten(-2)
        for hour in np.unique(hours):
            anomalies[hours == hour] -= anomalies[: ends[0]][hours[: ends[0]] == hour].mean(dim=0)
        self._scale = anomalies[: ends[0]].std(dim=(0, 2))
        self._training, self._validation, self._test = (anomalies / self._scale[:, None]).tensor_split(ends)
        self.validation = _windows(self._validation, setup.rollout, 8)
        self._weights = torch.tensor(self.grid.weights / self.grid.weights.sum()).float()

    def windows(self, rng: np.random.Generator) -> Tensor:
        windows = _windows(self._training, self._setup.rollout, 1)
        return windows[rng.integers(len(windows), size=self._setup.batch)]

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return ((output - targets).square() @ self._weights.to(output)).mean()

    def build(self, name: str) -> Forecaster:
        return Forecaster(name, self._setup, self.grid, self._training[None, :_HISTORY], self._setup.rollout)

    def score(self, network: Callable[..., Tensor], *, damped: bool = True) -> dict[str, Any]:
        """If ``damped``, each lead and channel is scaled by the factor that serves best in validation."""

        def forecasts(period: Tensor, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
            for batch in _windows(period, len(HOURS), stride).split(
                max(1, _SCORED_POINTS // period.shape[-1])
            ):
                found, true = network(batch[:, :_HISTORY], len(HOURS)), batch[:, _HISTORY:]
                yield from zip(found.split(1), true.split(1), strict=True)

        products = [
            torch.cat([found * true, found**2]) @ self._weights
            for found, true in forecasts(self._validation, 2)
        ]
        overlap, power = torch.stack(products).sum(dim=0)[..., None]
        factors = (overlap / power.clamp(min=1e-30)).clamp(0.01, 1) if damped else 1
        each = [skill(factors * found, true, self.grid) for found, true in forecasts(self._test, 1)]
        errors, correlations = (torch.stack(part).mean(dim=0) for part in zip(*each, strict=True))
        by_channel = zip(CHANNELS, (errors * self._scale).T.tolist(), correlations.T.tolist(), strict=True)
        return {name: {"rmse": rmse, "acc": acc} for name, rmse, acc in by_channel}


def _windows(period: Tensor, leads: int, stride: int) -> Tensor:
    return period.unfold(0, _HISTORY + leads, stride).movedim(-1, 1)


def load(setup: WeatherSetup, bench: Bench) -> tuple[np.ndarray, np.ndarray]:
    check_models(setup.models, CORES)
    return read_weather(bench.data, setup.nlat)


def run(setup: WeatherSetup, bench: Bench, data: tuple[np.ndarray, np.ndarray]) -> Measurement:
    task = _WeatherTask(*data, setup)
    found = {
        "Climatology": [task.score(forecasters.climatology)],
        "Persistence": [task.score(forecasters.persistence, damped=False)],
        "Damped persistence": [task.score(forecasters.persistence)],
    } | task.compare(bench, setup, f"{setup.nlat} rings")
    columns = {
        f"{name}, {CHANNELS[name][0]}, {hours} h": (name, hours) for name in CHANNELS for hours in _REPORTED
    }
    table = [["RMSE (correlation)", "Parameters", *columns]]
    for name, runs in found.items():
        cells = (_cell(runs, *column) for column in columns.values())
        table.append([name, str(runs[0].get("parameters", "")), *cells])
    titles = {"rmse": "RMSE, SI units", "acc": "anomaly correlation"}
    panels = {f"{channel}: {titles[key]}": (channel, key) for channel in CHANNELS for key in titles}
    figure = forecasters.plot_scores(found, HOURS, panels, "linear")
    return Measurement({"hours": HOURS, "models": found}, table, [figure])


def _cell(runs: list[dict[str, Any]], channel: str, hours: int) -> str:
    lead, unit = HOURS.index(hours), CHANNELS[channel][1]
    errors = mean_and_spread([each[channel]["rmse"][lead] / unit for each in runs], int(unit < 1))
    return f"{errors} ({np.mean([each[channel]['acc'][lead] for each in runs]):.2f})"
