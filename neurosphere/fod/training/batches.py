"""Random batches of voxels from prepared pairs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.networks.config import Sampling
from neurosphere.fod.networks.features import Inputs
from neurosphere.fod.networks.inference import features_for, stack_inputs
from neurosphere.fod.networks.store import Network
from neurosphere.fod.networks.tissue_features import TissueFeatures
from neurosphere.fod.training.loss import Targets
from neurosphere.fod.training.pairs import Pair

_CANDIDATES = 3
# Told the protocol exactly, a network tells its few real scanners from the simulator by it, and its densities
# then change with the SNR.
_PROTOCOL_JITTER = 0.2


class Batches:
    """Draws from ``pairs`` in proportion to ``weights``; the same generator state gives the same batch."""

    def __init__(self, pairs: Sequence[Pair], weights: np.ndarray, shape: Sampling, network: Network) -> None:
        self.pairs, self.shape, self._chances = pairs, shape, weights / weights.sum()
        self.features = [features_for(network, pair.voxels) for pair in pairs]
        self._steps = network.steps

    def __call__(self, rng: np.random.Generator) -> tuple[list[Tensor], Targets]:
        """Give the network's arguments, and the targets in its units."""
        chosen = rng.choice(len(self.pairs), self.shape.scans, p=self._chances)
        inputs, tissues = zip(*(self._draw(number, rng) for number in chosen), strict=True)
        hidden = [self.pairs[number].hidden for number in chosen]
        views = [None if view is None else torch.from_numpy(view).float() for view in hidden]
        distilled = [self.pairs[number].distilled for number in chosen]
        return stack_inputs(inputs), Targets(torch.from_numpy(np.stack(tissues)), views, distilled)

    def _draw(self, number: int, rng: np.random.Generator) -> tuple[Inputs, np.ndarray]:
        pair, count = self.pairs[number], self.shape.voxels
        rows = rng.integers(len(pair.voxels), size=_CANDIDATES * count)
        wm, gm, csf = pair.har[rows].amounts.T + 1e-6 / SQRT_4PI
        # White matter is where there is most to learn, and most of all where it lies in water.
        fraction, wetness = wm / (wm + gm + 0.2 * csf), np.minimum(2 * csf / (wm + gm), 1)
        keenness = 0.4 + fraction + 1.5 * wetness * fraction**3
        rows = rows[np.argsort(rng.exponential(size=len(rows)) / keenness)[:count]]
        features = self.features[number]
        inputs, scale = features(_disturbed(features.around(rows), self._steps, len(pair.voxels), rng))
        if isinstance(features, TissueFeatures):
            jitter = _PROTOCOL_JITTER * rng.standard_normal(inputs.protocol.shape, np.float32)
            inputs = inputs._replace(protocol=inputs.protocol + jitter)
        return inputs, (pair.har[rows] / scale).coefficients


def _disturbed(around: np.ndarray, steps: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Now and then, make a voxel lie alone, in a single slice, at a ragged edge, or among strangers."""
    luck = rng.random((len(around), 1))
    others = around[:, 1:]
    off_plane = steps[1:, rng.integers(3)] != 0
    ragged = rng.random(others.shape) < rng.random((len(around), 1))
    # Phantoms often lay unrelated voxels side by side.
    strangers = np.where(rng.random(others.shape) < rng.uniform(0.1, 2, (len(around), 1)), 1, 0)
    strangers = np.where(strangers, rng.integers(total, size=others.shape), -1)
    choices = [
        np.full_like(others, -1),
        np.where(off_plane, -1, others),
        np.where(ragged, -1, others),
        strangers,
    ]
    around[:, 1:] = np.select([luck < limit for limit in (0.03, 0.2, 0.23, 0.27)], choices, others)
    return around
