"""Networks that step fields on an equiangular grid forward in time, and their comparison over seeds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field
from torch import Tensor, nn

from neurosphere.benchmarks.local_forecaster import LocalForecaster
from neurosphere.benchmarks.runs import Bench, Budget, Count
from neurosphere.nn import GSNONetwork
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.nn.network import Residual, perceptron
from neurosphere.sphere import Grid

#: By model, the record and the scores of each seed.
Scores = dict[str, list[dict[str, Any]]]


class Forecasting(Budget):
    """All networks have ``layers`` of ``width`` channels, on a grid that is ``coarsening`` times coarser.

    Ours may have its own ``our_width`` and ``our_layers``.
    """

    width: int = Field(default=32, ge=4, le=1024)
    layers: int = Field(default=4, ge=2, le=32)
    our_width: int | None = Field(default=None, ge=4, le=1024)
    our_layers: int | None = Field(default=None, ge=1, le=32)
    coarsening: int = Field(default=2, ge=1, le=8)
    seeds: Count = 3
    models: tuple[str, ...]


class Forecaster(nn.Module):
    """Maps the last states (batch, history, channels, points) to the next (batch, leads, channels, points).

    A step is ``core`` plus a linear map of each point's own past, which starts as persistence. Each
    kind of core is scaled to start equally small on the ``example`` states.
    """

    gain: Tensor

    def __init__(self, name: str, sizes: Forecasting, grid: Grid, example: Tensor, leads: int) -> None:
        super().__init__()
        _, history, channels, _ = example.shape
        self.core, self.leads = CORES[name](grid, history * channels + 1, channels, sizes), leads
        with torch.no_grad():
            self.register_buffer("gain", 0.2 / self._change(example.flatten(1, 2)).square().mean().sqrt())
        self.local = nn.Parameter(torch.eye(history * channels)[-channels:].clone())

    def forward(self, states: Tensor, leads: int | None = None) -> Tensor:
        history = states.shape[1]
        for _ in range(leads or self.leads):
            past = states[:, -history:].flatten(1, 2)
            states = torch.cat([states, (self.local @ past + self.gain * self._change(past))[:, None]], dim=1)
        return states[:, history:]

    def _change(self, past: Tensor) -> Tensor:
        """The fields have no mean, so an invariant branch needs a channel of ones to work on."""
        return self.core(nn.functional.pad(past, (0, 0, 0, 1), value=1.0))


def _coarse(grid: Grid, sizes: Forecasting) -> tuple[Grid, int]:
    rings = (grid.shape[0] - 1) // sizes.coarsening + 1
    return Grid.gauss(rings), min(rings - 1, (grid.shape[0] - 1) // 2)


def _local(grid: Grid, inputs: int, outputs: int, sizes: Forecasting) -> nn.Module:
    width, layers = sizes.our_width or sizes.width, sizes.our_layers or sizes.layers
    return LocalForecaster(grid, *_coarse(grid, sizes), inputs, outputs, width, layers)


def _green(branches: Sequence[str], grid: Grid, inputs: int, outputs: int, sizes: Forecasting) -> nn.Module:
    inner, lmax = _coarse(grid, sizes)
    return GSNONetwork(
        inputs,
        outputs,
        lmax,
        grid,
        width=sizes.width,
        blocks=sizes.layers,
        inner_grid=inner,
        branches=branches,
    )


def _sfno(positions: str, grid: Grid, inputs: int, outputs: int, sizes: Forecasting) -> nn.Module:
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    network = SphericalFourierNeuralOperator(
        grid.shape,
        scale_factor=sizes.coarsening,
        in_chans=inputs,
        out_chans=outputs,
        embed_dim=sizes.width,
        num_layers=sizes.layers,
        pos_embed=positions,
    )
    return nn.Sequential(nn.Unflatten(-1, grid.shape), network, nn.Flatten(-2))


class _FourierLayer(nn.Module):
    """FNO's layer (Li et al. 2021), which takes the map for a torus."""

    def __init__(self, shape: tuple[int, ...], width: int, modes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2 * modes, modes, width, width, 2) / (2 * width) ** 0.5)
        self.skip, self._shape, self._modes = nn.Conv1d(width, width, 1), shape, modes

    def forward(self, values: Tensor) -> Tensor:
        spectrum, modes = torch.fft.rfft2(values.unflatten(-1, self._shape)), self._modes
        kept = [*range(modes), *range(-modes, 0)]
        result = torch.zeros_like(spectrum)
        weight = torch.view_as_complex(self.weight)
        result[..., kept, :modes] = torch.einsum("bixy,xyio->boxy", spectrum[..., kept, :modes], weight)
        return torch.fft.irfft2(result, self._shape).flatten(-2) + self.skip(values)


def _fno(grid: Grid, inputs: int, outputs: int, sizes: Forecasting) -> nn.Module:
    modes, width = max(1, grid.shape[0] // (2 * sizes.coarsening)), sizes.width
    layers = (
        Residual(_FourierLayer(grid.shape, width, modes), *perceptron(width)) for _ in range(sizes.layers)
    )
    return nn.Sequential(nn.Conv1d(inputs, width, 1), *layers, nn.Conv1d(width, outputs, 1))


CORES: dict[str, Callable[[Grid, int, int, Forecasting], nn.Module]] = {
    "FNO": _fno,
    "SFNO": partial(_sfno, "none"),
    "SFNO with positions": partial(_sfno, "learnable latlon"),
    "GSNO": partial(_green, ALL_BRANCHES),
    "Ours": _local,
    "Equivariant": partial(_green, ["equivariant"]),
    "Equivariant + invariant": partial(_green, ["equivariant", "invariant"]),
    "Equivariant + anisotropic": partial(_green, ["equivariant", "anisotropic"]),
}


class ForecastTask:
    """Its examples are windows (batch, times, channels, points), whose first ``history`` times are given."""

    grid: Grid
    history: int
    validation: Tensor
    windows: Callable[..., Tensor]
    loss: Callable[..., Tensor]
    build: Callable[..., Forecaster]
    score: Callable[..., dict[str, Any]]

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        """A rotation about the axis gives a new example, and keeps a season from being learned by heart."""
        windows = self.windows(rng).unflatten(-1, self.grid.shape)
        windows = windows.roll(int(rng.integers(self.grid.shape[1])), -1).flatten(-2)
        return [windows[:, : self.history]], windows[:, self.history :]

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        given, true = self.validation.to(next(network.parameters()).device).tensor_split([self.history], 1)
        return {"error": self.loss(network(given), true).item()}, None

    def compare(self, bench: Bench, sizes: Forecasting, label: str) -> Scores:
        def trial(name: str, repeat: int) -> dict[str, Any]:
            network, record = bench.train(
                f"{name} at {label}", partial(self.build, name), self, sizes, repeat
            )
            with torch.no_grad():
                return record | self.score(network)

        return {
            name: [bench.once(f"{name} {label} {n}", partial(trial, name, n)) for n in range(sizes.seeds)]
            for name in sizes.models
        }


def persistence(states: Tensor, leads: int) -> Tensor:
    return states[:, -1:].expand(-1, leads, -1, -1)


def climatology(states: Tensor, leads: int) -> Tensor:
    return 0 * persistence(states, leads)


def plot_scores(
    found: Scores, hours: Sequence[int], panels: Mapping[str, Sequence[str]], scale: str
) -> Figure:
    """``panels`` gives, by title, the keys that lead to a score by lead time."""
    figure = Figure(figsize=(12, 7), layout="constrained")
    for panel, (title, keys) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        for name, runs in found.items():
            mean = np.array([reduce(getitem, keys, each) for each in runs]).mean(axis=0)
            panel.plot(hours, mean, ".-" if "parameters" in runs[0] else "--", label=name)
        panel.set(title=title, xlabel="hours ahead", xticks=hours, yscale=scale)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
    return figure


def mean_and_spread(values: Sequence[float], digits: int) -> str:
    """The mean over seeds, with half their range."""
    spread = f" ± {np.ptp(values) / 2:.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"
