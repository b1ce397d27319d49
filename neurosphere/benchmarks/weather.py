"""Autoregressive forecasts of ERA5's sea-level pressure and 850 hPa vorticity."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field
from torch import Tensor, nn

from neurosphere.benchmarks.forecasters import (
    CORES,
    Forecaster,
    Forecasting,
    compared,
    mean_and_spread,
    turned_about_axis,
)
from neurosphere.benchmarks.runs import Bench, Findings, check_models
from neurosphere.benchmarks.sources import read_weather
from neurosphere.sphere import Grid

HOURS = tuple(range(6, 73, 6))
#: Each with the unit that the table uses, and its size in SI units.
CHANNELS = {"pressure": ("Pa", 1.0), "vorticity": ("1e-6/s", 1e-6)}
_REPORTED = (6, 24, 72)
_HISTORY = 2
_FRACTIONS = (0.7, 0.8)  # where training ends, and validation
_SCORED_POINTS = 20_000  # at once: coarse grids take many starts in a batch


class Setup(Forecasting):
    """The loss covers ``rollout`` steps. ``nlat`` is 73 at 2.5°."""

    nlat: int = Field(default=73, ge=9, le=721)
    rollout: int = Field(default=2, ge=1, le=6)
    models: tuple[str, ...] = tuple(name for name in CORES if name != "FNO")


PRESETS = {
    "smoke": Setup(steps=2, batch=2, rates=(2e-3,), nlat=13, width=4, layers=2, seeds=1),
    "cpu": Setup(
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
    "paper": Setup(steps=20_000, batch=4, rates=(1e-3, 3e-3), width=64, rollout=4, weight_decay=0.1),
}


def skill(found: Tensor, true: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The area-weighted RMSE and correlation of anomalies (starts, ..., points), each a mean over starts."""
    weights = torch.tensor(grid.weights / grid.weights.sum()).to(true)
    norms = ((found.square() @ weights) * (true.square() @ weights)).sqrt()
    correlation = (found * true) @ weights / norms.clamp(min=1e-30)
    return ((found - true).square() @ weights).sqrt().mean(dim=0), correlation.mean(dim=0)


class _Task:
    """All is in anomalies from the climatology: the training period's mean at each hour of the day."""

    def __init__(self, fields: np.ndarray, hours: np.ndarray, setup: Setup) -> None:
        self.grid, self._setup = Grid.equiangular(*fields.shape[-2:]), setup
        ends = [round(fraction * len(fields)) for fraction in _FRACTIONS]
        anomalies = torch.tensor(fields).flatten(-2)
        for hour in np.unique(hours):
            anomalies[hours == hour] -= anomalies[: ends[0]][hours[: ends[0]] == hour].mean(dim=0)
        self._scale = anomalies[: ends[0]].std(dim=(0, 2))
        self._training, self._validation, self._test = (anomalies / self._scale[:, None]).tensor_split(ends)
        self._weights = torch.tensor(self.grid.weights / self.grid.weights.sum()).float()

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        """Weights that depend on position would learn one season by heart, unless it is rotated."""
        length = _HISTORY + self._setup.rollout
        windows = self._training[
            rng.integers(len(self._training) - length + 1, size=(self._setup.batch, 1)) + np.arange(length)
        ]
        windows = turned_about_axis(windows, self.grid, rng)
        return [windows[:, :_HISTORY]], windows[:, _HISTORY:]

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return ((output - targets).square() @ self._weights.to(output)).mean()

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        windows = self._validation.unfold(0, _HISTORY + self._setup.rollout, 8).movedim(-1, 1)
        windows = windows.to(next(network.parameters()).device)
        return {"error": self.loss(network(windows[:, :_HISTORY]), windows[:, _HISTORY:]).item()}, None

    def build(self, name: str) -> Forecaster:
        return Forecaster(name, self._setup, self.grid, self._training[None, :_HISTORY], self._setup.rollout)

    def score(self, network: Callable[..., Tensor], *, damped: bool = True) -> dict[str, Any]:
        """If ``damped``, each lead and channel is scaled by the factor that serves best in validation."""

        def forecasts(period: Tensor, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
            windows = period.unfold(0, _HISTORY + len(HOURS), stride).movedim(-1, 1)
            for batch in windows.split(max(1, _SCORED_POINTS // period.shape[-1])):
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
        return {
            name: {
                "rmse": (errors * self._scale)[:, number].tolist(),
                "acc": correlations[:, number].tolist(),
            }
            for number, name in enumerate(CHANNELS)
        }


def _persistence(states: Tensor, leads: int) -> Tensor:
    return states[:, -1:].expand(-1, leads, -1, -1)


def load(setup: Setup, bench: Bench) -> tuple[np.ndarray, np.ndarray]:
    check_models(setup.models, CORES)
    return read_weather(bench.data, setup.nlat)


def run(setup: Setup, bench: Bench, data: tuple[np.ndarray, np.ndarray]) -> Findings:
    task = _Task(*data, setup)
    found = {
        "Climatology": [
            task.score(lambda states, leads: torch.zeros_like(states[:, -1:]).expand(-1, leads, -1, -1))
        ],
        "Persistence": [task.score(_persistence, damped=False)],
        "Damped persistence": [task.score(_persistence)],
    } | dict(compared(bench, setup, task.build, task, task.score, f"{setup.nlat} rings"))
    columns = [(channel, hours) for channel in CHANNELS for hours in _REPORTED]
    table = [
        [
            "RMSE (correlation)",
            "Parameters",
            *(f"{name}, {CHANNELS[name][0]}, {hours} h" for name, hours in columns),
        ]
    ]
    for name, runs in found.items():
        cells = []
        for channel, hours in columns:
            errors, correlations = (
                np.array([each[channel][key][HOURS.index(hours)] for each in runs]) for key in ("rmse", "acc")
            )
            size = CHANNELS[channel][1]
            cells.append(f"{mean_and_spread(list(errors / size), int(size < 1))} ({correlations.mean():.2f})")
        table.append([name, str(runs[0].get("parameters", "")), *cells])
    return Findings({"hours": HOURS, "models": found}, table, {"skill": _curves(found)})


def _curves(found: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(12, 7), layout="constrained")
    for panels, channel in zip(figure.subplots(2, 2), CHANNELS, strict=True):
        for panel, key, title in zip(
            panels, ("rmse", "acc"), ("RMSE, SI units", "anomaly correlation"), strict=True
        ):
            for name, runs in found.items():
                style = "-" if "parameters" in runs[0] else "--"
                panel.plot(HOURS, np.mean([each[channel][key] for each in runs], axis=0), style, label=name)
            panel.set(title=f"{channel}: {title}", xlabel="hours ahead", xticks=HOURS)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
    return figure
