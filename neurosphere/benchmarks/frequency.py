"""The ten experiments of the frequency-principle paper, with and without biases."""

from collections import Counter
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numba import njit
from pydantic import Field
from scipy.spatial.transform import Rotation

from neurosphere.benchmarks.runs import Bench, Count, Measurement
from neurosphere.diagnostics import FrequencyMonitor, ShallowReluNetwork
from neurosphere.sphere import Grid, SphericalTransform
from neurosphere.training.settings import Settings

RATE = 1e-3
_LMAX, _POINTS, _RECORDS = 10, 100, 80
_DIVERGED_AMPLITUDE = 1e12


class FrequencySetup(Settings):
    """``epochs`` are for the zero target; the trigonometric one gets ten times as many.

    ``fixed_directions`` holds the first layer in experiments 1 to 5. The paper says that it does so, but its
    losses are those of a trained one.
    """

    epochs: int = Field(default=10_000, ge=1, le=10**6)
    seeds: Count = 3
    fixed_directions: bool = False


PRESETS = {
    "smoke": FrequencySetup(epochs=1, seeds=1),
    "cpu": FrequencySetup(),
    "paper": FrequencySetup(seeds=10),
}


class Experiment(NamedTuple):
    trigonometric: bool
    trained_directions: bool
    high_start: bool
    published_verdict: str
    published_loss: float

    @property
    def label(self) -> str:
        target, start = (
            "trigonometric" if self.trigonometric else "zero",
            "high start" if self.high_start else "ordinary",
        )
        return f"{target}, {'trained' if self.trained_directions else 'fixed'}, {start}"


# The paper's 1 and 2, and its 6 and 7, differ in nothing that it states. Here they differ in their seeds.
EXPERIMENTS = (
    Experiment(False, False, False, "follows", 6.16e-6),
    Experiment(False, False, False, "partly follows", 1.59e-5),
    Experiment(False, False, True, "violates", 6.79e-4),
    Experiment(True, False, False, "partly follows", 5.7e-3),
    Experiment(True, False, True, "violates", 9.1e-4),
    Experiment(False, True, False, "follows", 7.76e-6),
    Experiment(False, True, False, "partly follows", 4.45e-6),
    Experiment(False, True, True, "violates", 4.45e-4),
    Experiment(True, True, False, "partly follows", 3.2e-3),
    Experiment(True, True, True, "violates", 8.4e-4),
)


def target_at(points: np.ndarray, trigonometric: bool) -> np.ndarray:
    theta, phi = np.arccos(points[:, 2].clip(-1, 1)), np.arctan2(points[:, 1], points[:, 0])
    return trigonometric * (np.sin(theta) * np.cos(3 * phi) + np.sin(3 * theta) * np.cos(5 * phi))


def point_order(epochs: int, seed: int) -> np.ndarray:
    every_epoch = np.tile(np.arange(_POINTS, dtype=np.uint8), (epochs, 1))
    return np.random.default_rng(seed).permuted(every_epoch, axis=1).ravel()


def training_loss(network: ShallowReluNetwork, points: np.ndarray, targets: np.ndarray) -> float:
    fitted = network(torch.tensor(points))[:, 0].detach().numpy()
    return float(np.mean((fitted - targets) ** 2 * np.hypot(*points.T[:2])))


def descend(network: ShallowReluNetwork, points: np.ndarray, targets: np.ndarray, order: np.ndarray) -> None:
    """Take a step of plain gradient descent on each of the points in ``order``.

    It is outside the package's loop, which clips gradients, and would take hours over millions of steps.
    """
    if points.shape != (len(targets), 3) or order.min(initial=0) < 0 or order.max(initial=0) >= len(points):
        raise ValueError(f"Expected a target for each of {points.shape} points, and an order among them.")
    amplitudes, directions, biases = (
        each.detach().numpy() for each in (network.amplitudes, network.directions, network.biases)
    )
    rotating, shifting = network.directions.requires_grad, network.biases.requires_grad
    weights = np.vstack([*directions.T, biases, amplitudes])  # in rows, the loops over neurons vectorise
    _descend(weights, rotating, shifting, points, targets, order)
    directions[:], biases[:], amplitudes[:] = weights[:3].T, weights[3], weights[4]


@njit(fastmath={"reassoc", "contract", "nsz"})
def _descend(
    weights: np.ndarray,
    rotating: bool,
    shifting: bool,
    points: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
) -> None:
    along_x, along_y, along_z, biases, amplitudes = weights[0], weights[1], weights[2], weights[3], weights[4]
    heights, sines = np.empty(len(amplitudes)), np.hypot(points[:, 0], points[:, 1])
    for point in order:
        x, y, z, error = points[point, 0], points[point, 1], points[point, 2], -targets[point]
        for n in range(len(heights)):
            height = max(along_x[n] * x + along_y[n] * y + along_z[n] * z + biases[n], 0.0)
            heights[n] = height
            error += amplitudes[n] * height
        push = 2 * RATE * error * sines[point]  # the paper's sin θ, although the points are uniform
        if rotating:
            for n in range(len(heights)):
                pull = push * amplitudes[n] if heights[n] > 0 else 0.0
                along_x[n] -= pull * x
                along_y[n] -= pull * y
                along_z[n] -= pull * z
                biases[n] -= pull * shifting
        for n in range(len(heights)):
            amplitudes[n] -= push * heights[n]


def trial(experiment: Experiment, bias: bool, epochs: int, seed: int) -> dict[str, Any]:
    """A run that diverges has that for its verdict, and no losses."""
    torch.manual_seed(seed)
    network = ShallowReluNetwork(train_directions=experiment.trained_directions, bias=bias).double()
    points, sphere = Rotation.random(_POINTS, rng=seed).apply([0, 0, 1]), Grid.gauss(64)
    if experiment.high_start:
        network.initialise_high_frequency(points)
    everywhere = target_at(sphere.points, experiment.trigonometric)
    wanted = SphericalTransform(sphere, _LMAX).double().analysis(torch.tensor(everywhere)).numpy()
    monitor, targets = FrequencyMonitor(_LMAX), target_at(points, experiment.trigonometric)
    order = point_order(epochs, seed)
    outcome: dict[str, Any] = {"verdict": "diverged"}
    for start, end in pairwise([0, 0, *np.unique(np.geomspace(1, len(order), _RECORDS).round().astype(int))]):
        descend(network, points, targets, order[start:end])
        if not network.amplitudes.abs().max() < _DIVERGED_AMPLITUDE:
            break
        monitor.record(end, network.coefficients(_LMAX) - wanted)
    else:
        found = network(torch.tensor(sphere.points))[:, 0].detach().numpy()
        outcome = {
            "verdict": monitor.verdict(),
            "agreement": monitor.agreement(),
            "training_loss": training_loss(network, points, targets),
            "sphere_mse": np.average((found - everywhere) ** 2, weights=sphere.weights),
        }
    return {
        "seed": seed,
        "parameters": sum(each.numel() for each in network.parameters() if each.requires_grad),
        **outcome,
        "steps": list(monitor.steps),
        "errors_by_degree": [[float(f"{each:.3g}") for each in row] for row in monitor.degree_errors],
    }


def load(setup: FrequencySetup, bench: Bench) -> None:
    """It needs no data."""


def run(setup: FrequencySetup, bench: Bench, _: None) -> Measurement:
    metrics: dict[str, Any] = {}
    table = [["Experiment", "Biases", "The paper", "Its loss", "Here", "Loss", "MSE on the sphere"]]
    experiments = [
        each if setup.fixed_directions else each._replace(trained_directions=True) for each in EXPERIMENTS
    ]
    for number, experiment in enumerate(experiments, 1):
        entry = metrics[str(number)] = experiment._asdict()
        epochs = setup.epochs * (10 if experiment.trigonometric else 1)
        label = f"{number}{'' if experiment == EXPERIMENTS[number - 1] else ' trained'}"
        for key, bias in ("without_biases", False), ("with_biases", True):
            seeds = (bench.seed + len(EXPERIMENTS) * repeat + number for repeat in range(setup.seeds))
            runs = entry[key] = [
                bench.once(f"{label} {key} {seed}", partial(trial, experiment, bias, epochs, seed))
                for seed in seeds
            ]
            heading = [
                f"{number}: {experiment.label}",
                "no",
                experiment.published_verdict,
                f"{experiment.published_loss:.1e}",
            ]
            table.append([*(["", "yes", "", ""] if bias else heading), *_cells(runs)])
        bench.progress("Experiments", number, len(EXPERIMENTS))
    figures = [_histories(experiments, metrics, key) for key in ("without_biases", "with_biases")]
    return Measurement(metrics, table, figures)


def _cells(runs: list[dict[str, Any]]) -> list[str]:
    """The verdicts, and the median losses of the runs that did not diverge."""
    verdicts = Counter(each["verdict"] for each in runs).most_common()
    losses = [[each[name] for each in runs if name in each] for name in ("training_loss", "sphere_mse")]
    medians = [f"{np.median(each):.1e}" if each else "" for each in losses]
    return [", ".join(f"{count} × {verdict}" for verdict, count in verdicts), *medians]


def _histories(experiments: list[Experiment], metrics: dict[str, Any], key: str) -> Figure:
    figure, scale = Figure(figsize=(15, 6), layout="constrained"), Normalize(0, _LMAX)
    panels = figure.subplots(2, 5).ravel()
    for panel, experiment, (number, entry) in zip(panels, experiments, metrics.items(), strict=True):
        first = entry[key][0]
        for degree, errors in enumerate(np.array(first["errors_by_degree"]).T):
            if errors.max() > 1e-9:
                panel.loglog(np.add(first["steps"], 1), errors, color=colormaps["viridis"](scale(degree)))
        panel.set_title(f"{number}: {experiment.label}\n{first['verdict']}", fontsize=10)
    figure.supxlabel("step + 1; an epoch is 100 steps")
    figure.supylabel("error of each degree, first seed")
    figure.colorbar(ScalarMappable(scale, "viridis"), ax=panels, label="degree")
    return figure
