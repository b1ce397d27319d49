"""Digits cast onto the sphere, upright and rotated at random."""

from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.benchmarks.classifiers import CLASSIFIERS
from neurosphere.benchmarks.runs import Bench, Budget, Count, Measurement, check_models
from neurosphere.benchmarks.sources import read_mnist
from neurosphere.sphere import Grid

Digits = tuple[np.ndarray, np.ndarray]
_HALF_WIDTH = 1.0  # of the image on the equator's plane, so that its inscribed circle covers the north


class MnistSetup(Budget):
    """``width`` is the last layer's. The last ``validation`` training digits are held out.

    Each network is trained a second time on rotated digits, for ``rotated_share`` of the steps.
    """

    resolutions: tuple[Count, ...] = Field(default=(32,), min_length=1)
    width: int = Field(default=128, ge=8, le=4096)
    validation: int = Field(default=2000, ge=1, le=30_000)
    test: Count = 10_000
    jitter: bool = True
    rotated_share: float = Field(default=1.0, ge=0, le=1)
    models: tuple[str, ...] = tuple(CLASSIFIERS)


PRESETS = {
    "smoke": MnistSetup(steps=4, batch=16, rates=(3e-3,), width=16, validation=16, test=64),
    "cpu": MnistSetup(
        steps=2000, batch=64, rates=(2e-3, 6e-3), weight_decay=0.05, validation=500, rotated_share=0.4
    ),
    "paper": MnistSetup(
        steps=60_000, batch=64, rates=(1e-3, 3e-3), resolutions=(32, 64, 128, 256), width=256, jitter=False
    ),
}


def cast(
    images: np.ndarray, grid: Grid, rotations: np.ndarray | None = None, warps: np.ndarray | None = None
) -> Tensor:
    """Give (n, 1, points) by rays from the south pole, and bilinear interpolation.

    ``rotations`` (n, 3, 3) rotate the results, and ``warps`` (n, 3, 2) are affine maps of the images' plane.
    """
    points = torch.tensor(grid.points).float().expand(len(images), -1, -1)
    if rotations is not None:
        points = points @ torch.tensor(rotations).float()
    plane = points[..., :2] / (_HALF_WIDTH * (1 + points[..., 2:]).clamp(min=1e-3))
    plane = torch.where(points[..., 2:] > -0.9, plane, 9.0)
    if warps is not None:
        plane = functional.pad(plane, (0, 1), value=1.0) @ torch.tensor(warps).float()
    pixels = torch.tensor(images)[:, None] / 255
    return functional.grid_sample(pixels, plane[:, None], align_corners=False).squeeze(2)


def accuracy(network: nn.Module, digits: Digits, grid: Grid, *, rotated: bool = False) -> float:
    images, labels = digits
    rotations = Rotation.random(len(labels), rng=0).as_matrix()
    device = next(network.parameters()).device
    right = 0
    for start in range(0, len(labels), 200):
        rows = slice(start, start + 200)
        with torch.no_grad():
            logits = network(cast(images[rows], grid, rotations[rows] if rotated else None).to(device))
        right += int((logits.argmax(dim=1).cpu().numpy() == labels[rows]).sum())
    return right / len(labels)


class _MnistTask:
    def __init__(self, digits: Digits, grid: Grid, setup: MnistSetup, rotated: bool = False) -> None:
        self._digits, self._grid, self._setup, self._rotated = digits, grid, setup, rotated

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        (images, labels), setup = self._digits, self._setup
        rows = rng.integers(len(labels) - setup.validation, size=setup.batch)
        warps = np.eye(3, 2) + rng.normal(0, 0.06, (setup.batch, 3, 2)) if setup.jitter else None
        rotations = Rotation.random(setup.batch, rng=rng).as_matrix() if self._rotated else None
        return [cast(images[rows], self._grid, rotations, warps)], torch.tensor(labels[rows]).long()

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(output, targets, label_smoothing=0.05)

    def validate(self, network: nn.Module) -> tuple[dict[str, float], None]:
        images, labels = (each[-self._setup.validation :] for each in self._digits)
        return {"error": 1 - accuracy(network, (images, labels), self._grid, rotated=self._rotated)}, None


def load(setup: MnistSetup, bench: Bench) -> tuple[Digits, Digits]:
    check_models(setup.models, CLASSIFIERS)
    images, labels = read_mnist(bench.data, "t10k")
    return read_mnist(bench.data, "train"), (images[: setup.test], labels[: setup.test])


def run(setup: MnistSetup, bench: Bench, digits: tuple[Digits, Digits]) -> Measurement:
    (training, test), metrics = digits, dict[str, Any]()
    table = [["", "Parameters", "Upright, %", "Rotated, %", "Trained and tested rotated, %"]]
    for size in setup.resolutions:
        grid, found = Grid.equiangular(size, size), metrics.setdefault(f"{size}x{size}", {})
        for name in setup.models:
            build = partial(CLASSIFIERS[name], grid, setup.width)
            network, record = bench.train(
                f"{name} at {size}", build, _MnistTask(training, grid, setup), setup
            )
            upright, rotated = (accuracy(network, test, grid, rotated=each) for each in (False, True))
            found[name] = record | {
                "test_digits": len(test[1]),
                "accuracy": upright,
                "turned_accuracy": rotated,
            }
            cells = [f"{100 * upright:.2f}", f"{100 * rotated:.1f}", ""]
            if steps := round(setup.rotated_share * setup.steps):
                budget = setup.model_copy(update={"steps": steps, "rates": (record["learning_rate"],)})
                task = _MnistTask(training, grid, setup, rotated=True)
                network, _ = bench.train(f"{name} at {size}, rotated", build, task, budget)
                both = found[name]["trained_rotated_accuracy"] = accuracy(network, test, grid, rotated=True)
                cells[-1] = f"{100 * both:.1f}"
            table.append([f"{name}, {size}×{size}", str(record["parameters"]), *cells])
    return Measurement(metrics, table, [_overview(test, grid, found)])


def _overview(digits: Digits, grid: Grid, found: dict[str, Any]) -> Figure:
    figure, count = Figure(figsize=(10, 6), layout="constrained"), min(6, len(digits[1]))
    above, below = figure.subfigures(2, 1, squeeze=False)[:, 0]
    for row, rotations in enumerate([None, Rotation.random(count, rng=0).as_matrix()]):
        for number, values in enumerate(cast(digits[0][:count], grid, rotations).numpy()):
            panel = above.add_subplot(2, count, row * count + number + 1, xticks=[], yticks=[])
            panel.imshow(values.reshape(grid.shape), cmap="gray_r", aspect="auto")
            panel.set_title(f"{digits[1][number]}, {'rotated' if row else 'upright'}", fontsize=9)
    panels = below.subplots(1, 2, sharey=True)
    for panel, key, title in zip(
        panels, ("accuracy", "turned_accuracy"), ("upright", "rotated"), strict=True
    ):
        errors = [100 * (1 - each[key]) for each in found.values()]
        panel.bar_label(panel.barh(list(found), errors), fmt="%.2f")
        panel.set_xlabel(f"test errors, {title}, %")
        panel.margins(x=0.15)
    return figure
