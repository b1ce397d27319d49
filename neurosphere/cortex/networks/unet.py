"""The U-Net that labels both hemispheres, once they are registered to fsaverage."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.cortex.networks.config import UNetArchitecture
from neurosphere.cortex.networks.maps import (
    GRID,
    N_FEATURES,
    NSIDE,
    Frame,
    Maps,
    anterior,
    derivatives,
    read_image,
)
from neurosphere.nn import SphericalUNet
from neurosphere.sphere import Grid, MeshResampler
from neurosphere.sphere.meshes import triangulate

HEMI_ORDER = ("lh", "rh")
_EMBEDDING = 8
_PRIOR_FLOOR = 0.002
_VIEW_ANGLE = 1.5  # degrees


class Corrector(nn.Module):
    """Adds to the logarithm of a prior, and shifts it along the sphere.

    The shift means the same for any atlas, which lets a new one start from a trained network.
    """

    #: Whether training on a CPU runs the U-Net itself in bfloat16.
    in_bfloat16 = False

    def __init__(self, sizes: UNetArchitecture, n_classes: int) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.widths[0]
        grids = [Grid.healpix(NSIDE >> level) for level in range(len(sizes.widths))]
        self.body = SphericalUNet(
            N_FEATURES + _EMBEDDING,
            width,
            grids,
            sizes.widths,
            blocks=sizes.blocks,
            order=sizes.order,
            direction=anterior,
        )
        self.embedding = nn.Parameter(torch.randn(n_classes, _EMBEDDING))
        self.head, self.shift = nn.Linear(width, n_classes), nn.Linear(width, 2)
        for parameter in (*self.head.parameters(), *self.shift.parameters()):
            nn.init.zeros_(parameter)

    def corrected(self, features: Tensor, columns: list[int], prior: Sequence[Tensor]) -> Tensor:
        """The logits of the classes ``columns``, given their frequencies, logarithms and two slopes."""
        frequencies, logs, along, across = (each.to(features.device) for each in prior)
        inputs = torch.cat([features, frequencies @ self.embedding[columns]], dim=1)
        with torch.autocast("cpu", enabled=self.in_bfloat16 and self.training):
            state = self.body(inputs.T).T.float()
        logits = functional.linear(state, self.head.weight[columns], self.head.bias[columns]).float()
        if not self.sizes.prior:
            return logits
        if not self.sizes.order:  # a shift has a direction
            return logits + logs
        first, second = self.shift(state).float().split(1, dim=1)
        return logits.add_(logs).addcmul_(first, along).addcmul_(second, across)


class ParcellationUNet(Corrector):
    """A `Corrector` with its frame and prior, and any ``companions`` whose logits it averages with its own.

    ``regions`` names each hemisphere's classes; those of one name share their weights. ``prior`` holds the
    square root of each class's frequency at each pixel, in 255ths.
    """

    prior: Tensor

    def __init__(
        self,
        sizes: UNetArchitecture,
        regions: Mapping[str, Sequence[str]],
        companions: Sequence[UNetArchitecture] = (),
    ) -> None:
        classes = list(dict.fromkeys(name for hemi in sorted(regions) for name in regions[hemi]))
        super().__init__(sizes, len(classes))
        self.frame, self.classes = Frame(), classes
        self.columns = {hemi: [classes.index(name) for name in regions[hemi]] for hemi in regions}
        self.companions: Any = nn.ModuleList(Corrector(each, len(classes)) for each in companions)
        self.register_buffer("prior", torch.zeros(2, len(classes), len(GRID), dtype=torch.uint8))

    def forward(self, features: Tensor, hemis: Tensor) -> list[Tensor]:
        """Map (batch, pixels, features), and places in `HEMI_ORDER`, to logits (pixels, regions) for each."""
        return [
            self._logits(each, HEMI_ORDER[hemi]) for each, hemi in zip(features, hemis.tolist(), strict=True)
        ]

    def frequencies(self, hemi: str) -> Tensor:
        """The prior, (pixels, regions)."""
        return (self.prior[HEMI_ORDER.index(hemi), self.columns[hemi]].T.contiguous() / 255).square()

    @torch.no_grad()
    def averaged_logits(self, maps: Maps) -> Tensor:
        """The mean over slightly rotated views, which evens out the grid; (pixels, regions) on the CPU."""
        total = torch.zeros(())
        for points, back in _views():
            features = self.frame.features(
                read_image(maps.image, points), maps.hemi, maps.has_white and self.sizes.white
            )
            logits = self._logits(features.to(self.prior.device), maps.hemi).log_softmax(dim=1)
            total = total + torch.from_numpy(back @ logits.cpu().numpy())
        return total / len(_views())

    def to_vertices(self, hemi: str, registered: np.ndarray) -> csr_array:
        """The matrix that interpolates from the grid to unit vectors on the fsaverage sphere of ``hemi``."""
        return _interpolation(self.frame.places(GRID, hemi), registered)

    def _logits(self, features: Tensor, hemi: str) -> Tensor:
        arguments = features, self.columns[hemi], self._priors[hemi]
        logits = self.corrected(*arguments)
        if not self.companions:
            return logits
        return sum((each.corrected(*arguments) for each in self.companions), logits) / (
            1 + len(self.companions)
        )

    @cached_property
    def _priors(self) -> dict[str, tuple[Tensor, ...]]:
        """The frequencies, their logarithm and its two slopes."""
        found = {}
        with torch.inference_mode(False):
            for hemi in self.columns:
                frequencies = self.frequencies(hemi) * self.sizes.prior
                logs = (frequencies + _PRIOR_FLOOR).log()
                found[hemi] = frequencies, logs, *derivatives()(logs)[:, 2:].movedim(1, 0).contiguous()
        return found

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_priors"}


@cache
def _views() -> list[tuple[Tensor, csr_array]]:
    """Each rotated grid, and the interpolation from it back to the grid."""
    axes = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(3)
    grids = [each.apply(GRID.points) for each in Rotation.from_rotvec(_VIEW_ANGLE * axes, degrees=True)]
    return [(torch.tensor(points).float(), _interpolation(points, GRID.points)) for points in grids]


def _interpolation(pixels: np.ndarray, targets: np.ndarray) -> csr_array:
    found = MeshResampler(pixels, targets, faces=_faces())
    rows, weights = np.arange(0, found.weights.size + 1, 3), found.weights.ravel().astype(np.float32)
    return csr_array((weights, found.vertices.ravel(), rows), shape=(len(targets), len(pixels)))


@cache
def _faces() -> np.ndarray:
    return triangulate(GRID.points)
