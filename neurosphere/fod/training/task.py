"""The FOD network's batches and validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from neurosphere.fod.analysis.metrics import WM_FRACTION, acc, compare, white_matter
from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import FodRecipe
from neurosphere.fod.networks.features import PROTOCOL_SCALARS, SCALARS, Features, Inputs
from neurosphere.fod.networks.inference import run_network, stack_inputs
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.training.lesions import more_noise, random_lesion
from neurosphere.fod.training.loss import Targets, batch_loss
from neurosphere.fod.training.pairs import Pair
from neurosphere.parallel import Workers

_VALIDATION_PAIRS, _VALIDATION_VOXELS = 40, 2400
_CANDIDATES = 3
_MOST_DESCRIBED = 1_500_000  # voxels, whose descriptions take 320 MiB
_NOISIER_TWINS = 0.25  # a loss of SNR must not read as one of fibres
# Told the protocol exactly, a network tells its few real scanners from the simulator by it, and its densities
# then change with the SNR.
PROTOCOL_JITTER = 0.2
# The tissues' brightness and decay differ between sites in more ways than the responses tell.
_CONTRAST_JITTER = np.array([0, 0.1, 0.15, 0.2, 0.2, 0.05, 0.1, 0.1, 0, 0], np.float32)

#: Of one scan: the inputs, the true tissues and their scales, the pair, and whether its signal is shown.
_Drawn = tuple[Inputs, np.ndarray, np.ndarray, Pair, bool]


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
        # A network that reads the CSD fit would need that of each lesion, and cannot do without it.
        self._varies = not network.architecture.csd
        #: Whether the network learns to start from FODs as well.
        self.hides_signal = (
            self._varies and recipe.data.from_fod > 0 and any(each.single_shell for each in pairs)
        )
        self._is_small = sum(len(each.voxels) for each in pairs) <= _MOST_DESCRIBED
        self._network, self._drawn_features = network, cache(self._features)
        held_out = [pair for pair in held_out if pair.hidden is None and not pair.distilled] or held_out
        held_out = held_out[:: -(-len(held_out) // _VALIDATION_PAIRS)]
        self._held_out, targets = [], []
        for pair in held_out:
            rows = np.arange(len(pair.voxels))[pair.voxels.sample(_VALIDATION_VOXELS // len(held_out))]
            self._held_out.append((network.features(pair.voxels), rows))
            targets.append(pair.har[rows].coefficients)
        self._targets = Tissues(np.vstack(targets))

    def batch(self, rng: np.random.Generator) -> tuple[list[Inputs], Targets]:
        """The first scans come healthy and then, as the next, with a lesion or more noise."""
        data = self._recipe.data
        twins = int(data.lesions * data.scans) if self._varies else 0
        chosen = rng.choice(len(self._pairs), data.scans - twins, p=self._chances)
        drawn = [
            each for place, number in enumerate(chosen) for each in self._draw(number, place < twins, rng)
        ]
        inputs, tissues, scales, pairs, signal = zip(*drawn, strict=True)
        targets = Targets(
            tissues=torch.from_numpy(np.stack(tissues) / np.stack(scales)),
            hidden=[None if pair.hidden is None else torch.from_numpy(pair.hidden).float() for pair in pairs],
            distilled=[pair.distilled for pair in pairs],
            exact=torch.tensor([pair.exact for pair in pairs]),
            signal=torch.tensor(signal) | (not self._varies),
            twins=torch.from_numpy(np.stack(scales)[: 2 * twins, :, 0]),
        )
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

    def _features(self, number: int, hidden: bool) -> Features:
        features = self.features[number]
        if hidden:
            features = self._network.features(replace(features.voxels, measurements=None))
        if self._is_small:
            features.describe_all(Workers(1))
        return features

    def _draw(self, number: int, twin: bool, rng: np.random.Generator) -> Iterator[_Drawn]:
        pair, data = self._pairs[number], self._recipe.data
        hidden = self._varies and pair.single_shell and rng.random() < data.from_fod
        features = self._drawn_features(number, hidden)
        noisier = twin and features.measured is not None and rng.random() < _NOISIER_TWINS
        rows = _random_rows(pair.har, data.voxels, rng, white=twin)
        around, tissues = random_neighbourhoods(features, rows, rng), pair.har[rows].coefficients
        jitter = PROTOCOL_JITTER * rng.standard_normal(PROTOCOL_SCALARS, np.float32)
        offsets = _CONTRAST_JITTER * rng.standard_normal(SCALARS, np.float32) if self._varies else 0
        versions: list[tuple[Features, Any, np.ndarray]] = [(features, None, tissues)]
        if noisier:
            versions.append((*more_noise(features, rng), tissues))
        elif twin:
            versions.append((features, *random_lesion(features, pair.har, around, rng)))
        for read, change, target in versions:
            inputs, scale = read(around, change)
            inputs = inputs._replace(protocol=inputs.protocol + jitter, scalars=inputs.scalars + offsets)
            yield inputs, target, scale, pair, features.measured is not None


def _random_rows(har: Tissues, count: int, rng: np.random.Generator, *, white: bool) -> np.ndarray:
    rows = rng.integers(len(har), size=(4 if white else 1) * _CANDIDATES * count)
    wm, gm, csf = har[rows].amounts.T + 1e-6 / SQRT_4PI
    # White matter is where there is most to learn, and most of all where it lies in water.
    fraction, wetness = wm / (wm + gm + 0.2 * csf), np.minimum(2 * csf / (wm + gm), 1)
    weight = 0.4 + fraction + 1.5 * wetness * fraction**3
    if white:
        weight = expit(25 * (wm / (wm + gm + csf) - WM_FRACTION)) + 1e-12
    return rows[np.argsort(rng.exponential(size=len(rows)) / weight)[:count]]


def random_neighbourhoods(features: Features, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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
