"""The FOD network's batches and validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.fod.analysis.metrics import acc, compare, white_matter
from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import FodRecipe
from neurosphere.fod.networks.features import Features, Inputs
from neurosphere.fod.networks.inference import run_network, stack_inputs
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.training.loss import Targets, batch_loss
from neurosphere.fod.training.pairs import Pair
from neurosphere.parallel import Workers

_VALIDATION_PAIRS, _VALIDATION_VOXELS = 40, 2400
_CANDIDATES = 3
# Told the protocol exactly, a network tells its few real scanners from the simulator by it, and its densities
# then change with the SNR.
_PROTOCOL_JITTER = 0.2


class FodTask:
    """Draws from ``pairs`` with their ``chances``, and validates on ``held_out``."""

    def __init__(
        self,
        network: FodNetwork,
        recipe: FodRecipe,
        pairs: Sequence[Pair],
        chances: np.ndarray,
        held_out: Sequence[Pair],
    ) -> None:
        self._recipe, self._pairs, self._chances = recipe, pairs, chances
        self.features = [network.features(each.voxels) for each in pairs]
        held_out = [pair for pair in held_out if pair.hidden is None and not pair.distilled] or held_out
        held_out = held_out[:: -(-len(held_out) // _VALIDATION_PAIRS)]
        self._held_out, targets = [], []
        for pair in held_out:
            rows = np.arange(len(pair.voxels))[pair.voxels.sample(_VALIDATION_VOXELS // len(held_out))]
            self._held_out.append((network.features(pair.voxels), rows))
            targets.append(pair.har[rows].coefficients)
        self._targets = Tissues(np.vstack(targets))

    def batch(self, rng: np.random.Generator) -> tuple[list[Inputs], Targets]:
        chosen = rng.choice(len(self._pairs), self._recipe.data.scans, p=self._chances)
        inputs, tissues = zip(*(self._draw(number, rng) for number in chosen), strict=True)
        pairs = [self._pairs[number] for number in chosen]
        views = [None if pair.hidden is None else torch.from_numpy(pair.hidden).float() for pair in pairs]
        targets = Targets(torch.from_numpy(np.stack(tissues)), views, [pair.distilled for pair in pairs])
        return [stack_inputs(inputs)], targets

    def loss(self, output: tuple[Tensor, Tensor], targets: Targets) -> Tensor:
        return batch_loss(*output, targets, self._recipe.loss)

    def validate(self, network: Any) -> tuple[dict[str, float], np.ndarray]:
        fods = np.vstack([run_network(network, *each, Workers(1))[0].wm for each in self._held_out])
        true = self._targets.wm
        figures = {"acc_brain": float(acc(fods, true).mean())}
        if (wm := white_matter(self._targets)).any():
            figures |= {f"{name}_wm": value for name, value in compare(fods[wm], true[wm]).items()}
        return figures, fods - true

    def _draw(self, number: int, rng: np.random.Generator) -> tuple[Inputs, np.ndarray]:
        pair, count = self._pairs[number], self._recipe.data.voxels
        rows = rng.integers(len(pair.voxels), size=_CANDIDATES * count)
        wm, gm, csf = pair.har[rows].amounts.T + 1e-6 / SQRT_4PI
        # White matter is where there is most to learn, and most of all where it lies in water.
        fraction, wetness = wm / (wm + gm + 0.2 * csf), np.minimum(2 * csf / (wm + gm), 1)
        weight = 0.4 + fraction + 1.5 * wetness * fraction**3
        rows = rows[np.argsort(rng.exponential(size=len(rows)) / weight)[:count]]
        features = self.features[number]
        inputs, scale = features(_random_neighbourhoods(features, rows, rng))
        jitter = _PROTOCOL_JITTER * rng.standard_normal(inputs.protocol.shape, np.float32)
        return inputs._replace(protocol=inputs.protocol + jitter), (pair.har[rows] / scale).coefficients


def _random_neighbourhoods(features: Features, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Now and then, make a voxel lie alone, in a single slice, at a ragged edge, or among strangers."""
    around = features.around(rows)
    luck, others = rng.random((len(around), 1)), around[:, 1:]
    off_plane = features.steps[1:, rng.integers(3)] != 0
    ragged = rng.random(others.shape) < rng.random((len(around), 1))
    # Phantoms often lay unrelated voxels side by side.
    taken = rng.random(others.shape) < rng.uniform(0.1, 2, (len(around), 1))
    strangers = np.where(taken, rng.integers(len(features.voxels), size=others.shape), -1)
    choices: list[Any] = [-1, np.where(off_plane, -1, others), np.where(ragged, -1, others), strangers]
    around[:, 1:] = np.select([luck < limit for limit in (0.03, 0.2, 0.23, 0.27)], choices, others)
    return around
