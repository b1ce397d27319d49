"""The final loss of the frequency-principle paper's experiments, under each reading of its protocol.

    python -m validation.frequency_readings -o validation/results/frequency_readings.json

With fixed directions the loss is quadratic, so descent has a closed form. The other readings are run.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from scipy.spatial.transform import Rotation

from neurosphere.benchmarks.frequency import RATE, descend, point_order, target_at, training_loss
from neurosphere.diagnostics import ShallowReluNetwork
from validation.common import parser_for, print_table

# Whether the target is the trigonometric one, and the start.
CASES = {
    f"{target}, {start}": (target != "zero", start)
    for target in ("zero", "trigonometric")
    for start in ("ordinary", "fitted", "sampled")
}


def flow(
    network: ShallowReluNetwork, points: np.ndarray, targets: np.ndarray, epochs: float, speed: float = 1
) -> float:
    """The loss after so many epochs of small steps on the amplitudes, ``speed`` times as large as stated."""
    roots = np.hypot(*points.T[:2]) ** 0.5
    features = roots[:, None] * np.maximum(points @ network.directions.numpy().T + network.biases.numpy(), 0)
    modes, sizes, _ = np.linalg.svd(features)
    errors = modes.T @ (features @ network.amplitudes.detach().numpy() - roots * targets)
    return float(np.mean((errors * np.exp(-2 * RATE * speed * epochs * sizes**2)) ** 2))


def stepped(network: ShallowReluNetwork, points: np.ndarray, targets: np.ndarray, epochs: int) -> float:
    descend(network, points, targets, point_order(epochs, torch.initial_seed()))
    return training_loss(network, points, targets)


def adam(network: ShallowReluNetwork, points: np.ndarray, targets: np.ndarray, epochs: int) -> float:
    """The least loss that Adam passes, on the amplitudes and with all points in each batch."""
    roots = np.hypot(*points.T[:2]) ** 0.5
    features = roots[:, None] * np.maximum(points @ network.directions.numpy().T + network.biases.numpy(), 0)
    return _adam(features, roots * targets, network.amplitudes.detach().numpy(), epochs)


@njit
def _adam(features: np.ndarray, targets: np.ndarray, amplitudes: np.ndarray, steps: int) -> float:
    first, second, least = np.zeros_like(amplitudes), np.zeros_like(amplitudes), np.inf
    for step in range(1, steps + 1):
        errors = features @ amplitudes - targets
        gradient, least = 2 * errors @ features / len(errors), min(least, np.mean(errors**2))
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        amplitudes -= RATE * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return least


class Reading(NamedTuple):
    train: Callable[..., float] = flow
    seeds: int = 25
    trained_directions: bool = False
    bias: bool = False
    weights: str = "unit"
    layout: str = "random"


READINGS = {
    "As stated: a step for each point, or a summed loss": Reading(),
    "A step for each epoch": Reading(partial(flow, speed=0.01)),
    "Momentum of 0.9": Reading(partial(flow, speed=10)),
    "1,000 times the epochs": Reading(partial(flow, speed=1000)),
    "Least squares": Reading(partial(flow, speed=1e20)),
    "Weights as in `torch.nn.Linear`": Reading(weights="uniform"),
    "Standard normal weights": Reading(weights="normal"),
    "Biases": Reading(bias=True),
    "Points uniform in θ and φ": Reading(layout="angles"),
    "A Fibonacci lattice": Reading(layout="lattice"),
    "A 10 × 10 grid": Reading(layout="grid"),
    "Adam": Reading(adam, 3),
    "Adam and biases": Reading(adam, 3, bias=True),
    "Directions trained after all": Reading(stepped, 11, trained_directions=True),
}


def points_for(layout: str, seed: int) -> np.ndarray:
    if layout == "random":
        return Rotation.random(100, rng=seed).apply([0, 0, 1])
    theta, phi = {
        "angles": np.random.default_rng(seed).uniform(0, [np.pi, 2 * np.pi], (100, 2)).T,
        "lattice": (np.arccos(np.linspace(0.99, -0.99, 100)), np.arange(100) * np.pi * (3 - 5**0.5)),
        "grid": np.mgrid[0 : np.pi : 10j, 0 : 2 * np.pi : 10j].reshape(2, -1),
    }[layout]
    return np.column_stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def loss(reading: Reading, case: str, seed: int) -> float | None:
    """None if the run diverges."""
    torch.manual_seed(seed)
    network = ShallowReluNetwork(train_directions=reading.trained_directions, bias=reading.bias).double()
    points, (trigonometric, start) = points_for(reading.layout, seed), CASES[case]
    if reading.weights == "uniform":
        network.directions.data.uniform_(-(3**-0.5), 3**-0.5)
    elif reading.weights == "normal":
        network.directions.data.normal_()
    if start == "fitted":
        network.initialise_high_frequency(points)
    elif start == "sampled":
        x, y, z = network.directions.data.T
        network.amplitudes.data[:] = (10 * x.hypot(y).atan2(z)).sin() * (10 * y.atan2(x)).cos()
    found = reading.train(network, points, target_at(points, trigonometric), 10 ** (4 + trigonometric))
    return float(f"{found:.3g}") if found < 1e6 else None


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the record, with every seed's loss")
    output = parser.parse_args().output
    losses = {
        name: {case: [loss(reading, case, seed) for seed in range(reading.seeds)] for case in CASES}
        for name, reading in READINGS.items()
    }
    output.write_text(json.dumps(losses, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    medians = {
        name: [np.median([each for each in found if each is not None]) for found in cases.values()]
        for name, cases in losses.items()
    }
    print_table(["", *CASES], ([name, *(f"{each:.1e}" for each in row)] for name, row in medians.items()))


if __name__ == "__main__":
    main()
