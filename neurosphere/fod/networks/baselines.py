"""The networks of the GSNO paper's HCP experiment, written from their descriptions.

They take and give what `FodNetwork` does. None is told where its neighbours lie, so each depends on how the
head is rotated.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosphere.fod.csd.responses import LMAX, N_COEFFS
from neurosphere.fod.voxels import cube_steps
from neurosphere.nn.gsno import GSNO
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.transform import SphericalTransform


class _Confidence(nn.Module):
    """Guesses the ACC from the power of the input and output, without steering either."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        parts = [part for fod in (before, after.detach()) for part in fod.split([1, 5, 9, 13, 17], dim=-1)]
        power = torch.stack([part.square().sum(dim=-1) for part in parts], dim=-1)
        return self.layers(torch.log(power + 1e-4) / 3)[..., 0].float()


class StackedNetwork(nn.Module):
    """GSNO blocks that widen and narrow again, on the FODs of 3 × 3 × 3 voxels stacked on channels."""

    def __init__(self, *, signal: bool, channels: int, branches: Sequence[str]) -> None:
        super().__init__()
        self.signal, self.steps = signal, cube_steps(3)
        grid = Grid.healpix(4).hemisphere()
        widths = [
            len(self.steps) * (1 + signal),
            channels,
            2 * channels,
            2 * channels,
            2 * channels,
            channels,
        ]
        self.sphere = SphericalTransform(grid, LMAX, even=True)
        self.blocks = nn.Sequential(
            *(GSNO(*sizes, LMAX, grid, branches=branches, even=True) for sizes in pairwise(widths)),
            GSNO(channels, 1, LMAX, grid, branches=branches, even=True, activation=nn.Identity),
        )
        self.confidence = _Confidence()

    def forward(self, fods: Tensor, scalars: Tensor, present: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        stacked = (fods * present[..., None, None]).flatten(2, 3)
        values = self.sphere.synthesis(stacked.movedim(-1, 0).contiguous().movedim(0, -1))
        own = fods[:, :, 0, 0]
        fod = own + 0.3 * self.sphere.analysis(self.blocks(values))[:, :, 0].float()
        return fod, self.confidence(own, fod)


class PatchNetwork(nn.Module):
    """After FOD-Net (Zeng et al. 2022): 3D convolutions shrink a patch of coefficients to its central voxel,
    and a head for each degree reads that."""

    def __init__(self, *, signal: bool, channels: int, patch: int) -> None:
        super().__init__()
        self.signal, self.steps, self.patch = signal, cube_steps(patch), patch
        self._raster = torch.from_numpy((self.steps @ [patch**2, patch, 1]).argsort())
        widths = [N_COEFFS * (1 + signal)] + [channels] * (patch // 2)
        self.convolutions = nn.Sequential(
            *(
                layer
                for before, after in pairwise(widths)
                for layer in (nn.Conv3d(before, 2 * after, 3), nn.BatchNorm3d(2 * after), nn.GLU(dim=1))
            )
        )
        self.joint = nn.Sequential(nn.Linear(channels, 4 * channels), nn.GLU())
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * channels, 2 * channels), nn.GLU(), nn.Linear(channels, 2 * degree + 1)
            )
            for degree in range(0, LMAX + 1, 2)
        )
        self.confidence = _Confidence()

    def forward(self, fods: Tensor, scalars: Tensor, present: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        patches = (fods * present[..., None, None])[:, :, self._raster].flatten(3).flatten(0, 1)
        shared = self.joint(self.convolutions(patches.mT.unflatten(2, (self.patch,) * 3)).flatten(1))
        own = fods[:, :, 0, 0]
        fod = own + torch.cat([head(shared) for head in self.heads], dim=-1).view(own.shape).float()
        return fod, self.confidence(own, fod)
