"""The backbones of the GSNO paper's HCP experiment, written from their descriptions.

Each corrects the voxel's LAR-FOD, and gives that as its one channel. None is told where its neighbours lie,
so each depends on how the head is rotated.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosphere.fod.csd.responses import LMAX, N_COEFFS
from neurosphere.fod.networks.config import EquivariantSizes, FodNetSizes, StackedSizes
from neurosphere.fod.networks.features import Inputs
from neurosphere.fod.voxels import STEPS, cube_steps
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.nn.gsno import GSNO
from neurosphere.sphere.grids import Grid
from neurosphere.sphere.transform import SphericalTransform


class StackedBackbone(nn.Module):
    """GSNO blocks that widen and narrow again, on the FODs of 3 × 3 × 3 voxels stacked on channels."""

    channels, steps = 1, STEPS

    def __init__(self, sizes: StackedSizes | EquivariantSizes, fods: int) -> None:
        super().__init__()
        branches = ALL_BRANCHES if sizes.backbone == "stacked" else ["equivariant"]
        grid, width = Grid.healpix(4).hemisphere(), sizes.channels
        widths = [len(STEPS) * fods, width, 2 * width, 2 * width, 2 * width, width]
        self.sphere = SphericalTransform(grid, LMAX, even=True)
        self.blocks = nn.Sequential(
            *(GSNO(*pair, LMAX, grid, branches=branches, even=True) for pair in pairwise(widths)),
            GSNO(width, 1, LMAX, grid, branches=branches, even=True, activation=nn.Identity),
        )

    def forward(self, inputs: Inputs, context: Tensor) -> tuple[Tensor, Tensor]:
        stacked = (inputs.fods * inputs.present[..., None, None]).flatten(2, 3)
        values = self.sphere.synthesis(stacked.movedim(-1, 0).contiguous().movedim(0, -1))
        fod = inputs.fods[:, :, 0, :1] + 0.3 * self.sphere.analysis(self.blocks(values)).float()
        return fod.movedim(-1, 0), context


class FodNetBackbone(nn.Module):
    """After FOD-Net (Zeng et al. 2022): 3D convolutions shrink a patch of coefficients to its central voxel,
    and a head for each degree reads that."""

    channels = 1

    def __init__(self, sizes: FodNetSizes, fods: int) -> None:
        super().__init__()
        self.steps, self.patch, width = cube_steps(sizes.patch), sizes.patch, sizes.channels
        self._raster = torch.from_numpy((self.steps @ [self.patch**2, self.patch, 1]).argsort())
        self.convolutions = nn.Sequential()
        for before in [N_COEFFS * fods] + [width] * (self.patch // 2 - 1):
            self.convolutions += nn.Sequential(
                nn.Conv3d(before, 2 * width, 3), nn.BatchNorm3d(2 * width), nn.GLU(dim=1)
            )
        self.joint = nn.Sequential(nn.Linear(width, 4 * width), nn.GLU())
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GLU(), nn.Linear(width, 2 * degree + 1))
            for degree in range(0, LMAX + 1, 2)
        )

    def forward(self, inputs: Inputs, context: Tensor) -> tuple[Tensor, Tensor]:
        patches = (inputs.fods * inputs.present[..., None, None])[:, :, self._raster].flatten(3).flatten(0, 1)
        shared = self.joint(self.convolutions(patches.mT.unflatten(2, (self.patch,) * 3)).flatten(1))
        own = inputs.fods[:, :, 0, :1]
        fod = own + torch.cat([head(shared) for head in self.heads], dim=-1).view(own.shape).float()
        return fod.movedim(-1, 0), context
