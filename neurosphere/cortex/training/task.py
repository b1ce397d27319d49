"""The cortex network's batches, loss and validation, and the calibration of its probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.networks.config import CortexRecipe
from neurosphere.cortex.networks.maps import read_image
from neurosphere.cortex.networks.network import HEMI_ORDER, CortexNetwork
from neurosphere.cortex.networks.store import LabelTable
from neurosphere.cortex.registration.fields import healpix_points, healpix_transform
from neurosphere.cortex.training.augmentation import Augmenter
from neurosphere.cortex.training.examples import Example

MONITORED_LMAX = 16


def labelling_loss(logits: Tensor, targets: Tensor, area_weight: float = 0) -> Tensor:
    """Cross-entropy and a soft Dice, both by area, and the relative error of each region's area."""
    probabilities, classes, weights = logits.softmax(dim=1), targets[0].long(), targets[1]
    hits, empty = probabilities.gather(1, classes[:, None])[:, 0], logits.new_zeros(logits.shape[1])
    overlap, sizes = (empty.index_add(0, classes, each) for each in (weights * hits, weights))
    dice = (2 * overlap + 1) / (sizes + weights @ probabilities + 1)
    loss = 1 - dice.mean() - 0.5 * (weights * (hits + 1e-12).log()).mean()
    if area_weight:
        areas = weights @ (2 * logits).softmax(dim=1)  # sharpened, to be near those of the argmax
        loss += area_weight * (2 * (areas - sizes).abs() / (areas + sizes + 2)).mean()
    return loss


class CortexTask:
    """Targets are (batch, 2, pixels): each pixel's class, and its weight."""

    def __init__(
        self,
        network: CortexNetwork,
        tables: Mapping[str, LabelTable],
        training: Sequence[Example],
        validation: Sequence[Example],
        recipe: CortexRecipe,
    ) -> None:
        self._frame, self._tables, self._recipe = network.frame, tables, recipe
        self._training, self._validation = training, validation or training[:: -(-len(training) // 8)]
        self._augmenter = Augmenter(recipe.augmentation, network.sizes.nside)

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        rows = rng.integers(len(self._training), size=self._recipe.data.hemispheres)
        drawn = (self._prepare(self._training[row], rng) for row in rows)
        *arguments, targets = map(torch.stack, zip(*drawn, strict=True))
        return arguments, targets

    def loss(self, output: list[Tensor], targets: Tensor) -> Tensor:
        area_weight = self._recipe.training.area_weight
        losses = [labelling_loss(*pair, area_weight) for pair in zip(output, targets, strict=True)]
        return torch.stack(losses).mean()

    def validate(self, network: Any) -> tuple[dict[str, float], np.ndarray]:
        dices, errors = [], []
        for example in self._validation:
            features, hemi, (classes, weights) = self._prepare(example, None)
            logits = network(features[None].to(network.prior.device), hemi[None])[0].cpu()
            true = functional.one_hot(classes.long() + 1, logits.shape[1] + 1)[:, 1:].float()
            found = functional.one_hot(logits.argmax(dim=1), logits.shape[1])
            cortex = true.any(dim=0) & (torch.tensor(self._tables[example.maps.hemi].regions) > 0)
            dices.append((2 * weights @ (true * found) / (weights @ (true + found)))[cortex].mean().item())
            errors.append(
                healpix_transform(self._frame.nside, MONITORED_LMAX).analysis(
                    (logits.softmax(dim=1) - true).T
                )
            )
        return {"dice": float(np.mean(dices))}, torch.cat(errors).numpy()

    def temperature(self, network: CortexNetwork) -> float:
        """The divisor of the logits under which the held-out labels are likeliest."""
        cases = [(network.mean_logits(each.maps), *self._prepare(each, None)[2]) for each in self._validation]
        entropy = torch.nn.CrossEntropyLoss(ignore_index=-1, reduction="none")

        def surprise(divisor: float) -> float:
            return sum(float(areas @ entropy(logits / divisor, rows.long())) for logits, rows, areas in cases)

        return round(float(minimize_scalar(surprise, bounds=(0.5, 3), options={"xatol": 0.01}).x), 2)

    def _prepare(self, example: Example, rng: np.random.Generator | None) -> tuple[Tensor, Tensor, Tensor]:
        maps, points = example.maps, self._augmenter.points(rng) if rng else healpix_points(self._frame.nside)
        values, white = read_image(maps.image, points), maps.has_white and self._recipe.network.white
        targets = torch.stack([example.classes(self._tables[maps.hemi], points), example.weights(values)])
        if rng:
            values, white = self._augmenter.vary(values, rng), white and self._augmenter.keeps_white(rng)
        hemi = torch.tensor(HEMI_ORDER.index(maps.hemi))
        return self._frame.features(values, maps.hemi, white), hemi, targets
