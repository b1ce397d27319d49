"""The network that labels both hemispheres, around either of its backbones."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.cortex.networks.config import CortexArchitecture, UNetSizes
from neurosphere.cortex.networks.gsno import CortexGsno
from neurosphere.cortex.networks.maps import (
    FEATURES,
    N_FEATURES,
    Maps,
    SharedSphere,
    anterior,
    derivatives,
    healpix,
    interpolation_matrix,
    read_image,
)
from neurosphere.nn import SphericalUNet

HEMI_ORDER = ("lh", "rh")
_EMBEDDING = 8
_PRIOR_FLOOR = 0.002
_VIEW_ANGLE = 1.5  # degrees


class Corrector(nn.Module):
    """Adds to the logarithm of a prior, and shifts it along the sphere.

    The shift means the same for any atlas, which lets a new one start from a trained network.
    """

    #: Whether training on a CPU runs the backbone in bfloat16.
    in_bfloat16 = False

    def __init__(self, sizes: CortexArchitecture, n_classes: int) -> None:
        super().__init__()
        inputs, self._has_prior, self._shifts = N_FEATURES + _EMBEDDING, sizes.prior, True
        self._used: slice | np.ndarray = slice(None)
        if isinstance(sizes, UNetSizes):
            grids = [healpix(sizes.nside >> level) for level in range(len(sizes.widths))]
            width, self._shifts = sizes.widths[0], sizes.order > 0  # a shift has a direction
            self.backbone: nn.Module = SphericalUNet(
                inputs, width, grids, sizes.widths, blocks=sizes.blocks, order=sizes.order, direction=anterior
            )
        else:
            # It has weights for every degree of every input, so it gets none that is always zero.
            used = True, sizes.registration != "none", True, sizes.white, sizes.prior
            self._used = np.flatnonzero(np.repeat(used, [*FEATURES.values(), _EMBEDDING]))
            width, self.backbone = sizes.channels, CortexGsno(len(self._used), sizes)
        self.embedding = nn.Parameter(torch.randn(n_classes, _EMBEDDING))
        self.head, self.shift = nn.Linear(width, n_classes), nn.Linear(width, 2)
        for parameter in (*self.head.parameters(), *self.shift.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, columns: list[int], prior: Sequence[Tensor]) -> Tensor:
        """The logits of the classes ``columns``, given their frequencies, logarithms and two slopes."""
        frequencies, logs, along, across = (each.to(features.device) for each in prior)
        inputs = torch.cat([features, frequencies @ self.embedding[columns]], dim=1)
        with torch.autocast("cpu", enabled=self.in_bfloat16 and self.training):
            state = self.backbone(inputs[:, self._used].T).T.float()
        logits = functional.linear(state, self.head.weight[columns], self.head.bias[columns]).float()
        if not self._has_prior:
            return logits
        if not self._shifts:
            return logits + logs
        first, second = self.shift(state).float().split(1, dim=1)
        return logits.add_(logs).addcmul_(first, along).addcmul_(second, across)


class CortexNetwork(nn.Module):
    """A prior on the shared sphere, and the mean of what its ``members`` make of it and the inputs.

    ``regions`` names each hemisphere's classes; those of one name share their weights. ``prior`` holds the
    square root of each class's frequency at each pixel, in 255ths.
    """

    prior: Tensor

    def __init__(self, members: Sequence[CortexArchitecture], regions: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.sizes = sizes = members[0]
        self.classes = list(dict.fromkeys(name for hemi in sorted(regions) for name in regions[hemi]))
        self.columns = {hemi: [self.classes.index(name) for name in regions[hemi]] for hemi in regions}
        self.members: Any = nn.ModuleList(Corrector(each, len(self.classes)) for each in members)
        self.frame = SharedSphere(sizes.nside, registered=sizes.registration != "none")
        self.register_buffer(
            "prior", torch.zeros(2, len(self.classes), 12 * sizes.nside**2, dtype=torch.uint8)
        )

    def forward(self, features: Tensor, hemis: Tensor) -> list[Tensor]:
        """Map (batch, pixels, features), and places in `HEMI_ORDER`, to logits (pixels, regions) for each."""
        return [
            self._logits(each, HEMI_ORDER[hemi]) for each, hemi in zip(features, hemis.tolist(), strict=True)
        ]

    def frequencies(self, hemi: str) -> Tensor:
        """The prior, (pixels, regions)."""
        return (self.prior[HEMI_ORDER.index(hemi), self.columns[hemi]].T.contiguous() / 255).square()

    @torch.no_grad()
    def mean_logits(self, maps: Maps) -> Tensor:
        """The mean over slightly rotated views, which evens out the grid; (pixels, regions) on the CPU."""
        total = torch.zeros(())
        for points, back in _views(self.sizes.nside):
            features = self.frame.features(
                read_image(maps.image, points), maps.hemi, maps.has_white and self.sizes.white
            )
            logits = self._logits(features.to(self.prior.device), maps.hemi).log_softmax(dim=1)
            total = total + torch.from_numpy(back @ logits.cpu().numpy())
        return total / len(_views(self.sizes.nside))

    def at_vertices(self, logits: Tensor, hemi: str, points: np.ndarray) -> np.ndarray:
        """Probabilities at ``points``. Interpolating logits lets a border fall anywhere between pixels."""
        matrix = interpolation_matrix(self.frame.places(healpix(self.sizes.nside), hemi), points)
        return torch.from_numpy(matrix @ logits.numpy()).softmax(dim=1).numpy()

    def _logits(self, features: Tensor, hemi: str) -> Tensor:
        first, *others = (each(features, self.columns[hemi], self._priors[hemi]) for each in self.members)
        return sum(others, first) / len(self.members) if others else first

    @cached_property
    def _priors(self) -> dict[str, tuple[Tensor, ...]]:
        """The frequencies, their logarithm and its two slopes."""
        found = {}
        with torch.inference_mode(False):
            for hemi in self.columns:
                frequencies = self.frequencies(hemi) * self.sizes.prior
                logs = (frequencies + _PRIOR_FLOOR).log()
                found[hemi] = (
                    frequencies,
                    logs,
                    *derivatives(len(logs))(logs)[:, 2:].movedim(1, 0).contiguous(),
                )
        return found

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_priors"}


@cache
def _views(nside: int) -> list[tuple[Tensor, csr_array]]:
    """Each rotated grid, and the interpolation from it back to the grid."""
    axes = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(3)
    grids = [
        each.apply(healpix(nside).points) for each in Rotation.from_rotvec(_VIEW_ANGLE * axes, degrees=True)
    ]
    return [
        (torch.tensor(points).float(), interpolation_matrix(points, healpix(nside).points))
        for points in grids
    ]
