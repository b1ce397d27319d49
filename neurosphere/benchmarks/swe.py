"""The shallow-water equations on a rotating sphere, 5 to 20 hours ahead."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from neurosphere.benchmarks import forecasters
from neurosphere.benchmarks.forecasters import CORES, Forecaster, Forecasting, ForecastTask, mean_and_spread
from neurosphere.benchmarks.runs import Bench, Count, Measurement, check_models
from neurosphere.sphere import Grid

HOURS = (5, 10, 15, 20)
CHANNELS = ("height", "vorticity", "divergence")


class SweSetup(Forecasting):
    """``training``, ``validation`` and ``test`` count initial conditions."""

    resolutions: tuple[Count, ...] = Field(default=(32,), min_length=1)
    training: Count = 1024
    validation: Count = 8
    test: Count = 50
    models: tuple[str, ...] = tuple(CORES)


PRESETS = {
    "smoke": SweSetup(
        steps=2,
        batch=2,
        rates=(2e-3,),
        resolutions=(16,),
        width=4,
        layers=2,
        seeds=1,
        training=2,
        validation=1,
        test=2,
    ),
    "cpu": SweSetup(steps=1600, batch=4, rates=(6e-3, 1.5e-2), width=16, training=512),
    "paper": SweSetup(
        steps=3200, batch=4, rates=(2e-3,), decay=False, resolutions=(32, 64, 128, 256), training=12_800
    ),
}


def relative_errors(found: Tensor, true: Tensor, grid: Grid, *, pooled: bool = False) -> Tensor:
    """Area-weighted L2 errors over the true norms: (..., channels), or ``pooled`` over them."""
    weights = torch.tensor(grid.weights).to(true)
    errors, norms = (found - true).square() @ weights, true.square() @ weights
    return (errors.sum(-1) / norms.sum(-1) if pooled else errors / norms).sqrt()


class _SweTask(ForecastTask):
    """Networks see each channel less its mean, over its standard deviation."""

    def __init__(self, nlat: int, setup: SweSetup, bench: Bench) -> None:
        from neurosphere.benchmarks.shallow_water import solve_flows  # needs the extra

        def solve(part: str, count: int, leads: int, offset: int) -> Tensor:
            shape, label = (count, 1 + leads, len(CHANNELS), 2 * nlat**2), f"Solving for {part}"
            flows = torch.from_numpy(bench.array(f"flows for {part} at {nlat}", shape))
            solve_flows(flows, nlat, 3 * bench.seed + offset, partial(bench.progress, label))
            return flows

        self.grid, self.history, self._setup = Grid.equiangular(nlat, 2 * nlat), 1, setup
        self._training = solve("training", setup.training, 1, 0)
        self._mean = self._training.mean(dim=(0, 1, 3))[:, None] * torch.tensor([[1], [0], [0]])
        self._scale = self._training.std(dim=(0, 1, 3))[:, None]
        self.validation = self._standardise(solve("validation", setup.validation, 1, 1))
        self.test = self._standardise(solve("the test", setup.test, len(HOURS), 2))

    def _standardise(self, flows: Tensor) -> Tensor:
        return (flows - self._mean) / self._scale

    def windows(self, rng: np.random.Generator) -> Tensor:
        return self._standardise(self._training[rng.integers(len(self._training), size=self._setup.batch)])

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return relative_errors(output, targets, self.grid).mean()

    def build(self, name: str) -> Forecaster:
        return Forecaster(name, self._setup, self.grid, self._standardise(self._training[:4, :1]), 1)

    def score(self, network: Callable[..., Tensor]) -> dict[str, Any]:
        """By lead: each channel's error about its mean, and the paper's pooled error in physical units."""
        found = torch.cat([network(part[:, :1], len(HOURS)) for part in self.test.split(4)])
        true = self.test[:, 1:]
        physical = (each.double() * self._scale + self._mean for each in (found, true))
        by_channel = relative_errors(found, true, self.grid).mean(dim=0).T.tolist()
        pooled = relative_errors(next(physical), next(physical), self.grid, pooled=True).mean(dim=0)
        return {"pooled": pooled.tolist(), **dict(zip(CHANNELS, by_channel, strict=True))}


def load(setup: SweSetup, bench: Bench) -> None:
    check_models(setup.models, CORES)


def run(setup: SweSetup, bench: Bench, _: None) -> Measurement:
    metrics: dict[str, Any] = {"hours": HOURS}
    pooled_columns = [f"Pooled ×1000, {hours} h" for hours in HOURS]
    table = [["", "Parameters", *pooled_columns, *(f"{each}, 5 h" for each in CHANNELS)]]
    for nlat in setup.resolutions:
        task, label = _SweTask(nlat, setup, bench), f"{nlat}x{2 * nlat}"
        found = metrics[label] = {
            "A constant": [task.score(forecasters.climatology)],
            "Persistence": [task.score(forecasters.persistence)],
        } | task.compare(bench, setup, label)
        for name, runs in found.items():
            pooled = (
                mean_and_spread(lead, 2) for lead in 1e3 * np.transpose([each["pooled"] for each in runs])
            )
            channels = (mean_and_spread([each[channel][0] for each in runs], 3) for channel in CHANNELS)
            table.append([f"{name}, {label}", str(runs[0].get("parameters", "")), *pooled, *channels])
    panels = {f"{key}: relative error": (key,) for key in ("pooled", *CHANNELS)}
    return Measurement(metrics, table, [forecasters.plot_scores(found, HOURS, panels, "log")])
