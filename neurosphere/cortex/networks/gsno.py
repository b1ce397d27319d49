"""The backbone of the GSNO paper's parcellation experiment."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from neurosphere.cortex.networks.config import CortexGsnoSizes
from neurosphere.nn import GSNO, GreenOperator
from neurosphere.nn.kernels import Kernel, OutputPattern
from neurosphere.sphere import Grid


class SeparableInvariant(GreenOperator):
    """The invariant operator with one pattern for each output, and not for each pair of channels.

    At these degrees the full one would hold nearly all of a network's weights.
    """

    def __init__(self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.weight = self._channel_weights()
        self.pattern = nn.Parameter(
            torch.randn(self.n_coefficients, out_channels, 1) / self.n_coefficients**0.5
        )

    def kernels(self) -> Sequence[Kernel]:
        return [OutputPattern(0.1 * self.weight, self.pattern[..., 0].T)]


class CortexGsno(nn.Module):
    """Maps (..., inputs, pixels) to (..., channels, pixels). All blocks but the first are residual."""

    def __init__(self, inputs: int, sizes: CortexGsnoSizes) -> None:
        super().__init__()
        grid, width = Grid.healpix(sizes.nside), sizes.channels
        branches = [SeparableInvariant if name == "invariant" else name for name in sizes.branches]
        self.blocks = nn.ModuleList(
            GSNO(width if number else inputs, width, lmax, grid, branches=branches)
            for number, lmax in enumerate(sizes.degrees)
        )

    def forward(self, values: Tensor) -> Tensor:
        for number, block in enumerate(self.blocks):
            values = values + block(values) if number else block(values)
        return values
