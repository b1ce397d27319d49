"""Several networks that answer as one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.fod.features import PROTOCOL_SCALARS, SCALARS
from neurosphere.fod.network import FodNetwork
from neurosphere.fod.responses import LMAX, N_COEFFS
from neurosphere.fod.voxels import STEPS
from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.harmonics import degrees


class CommitteeNetwork(nn.Module):
    """The mean of its members' FODs, with degree l scaled by exp(-softening l(l+1)).

    Networks trained apart mistake different quirks of the simulator for rules, and those errors cancel.
    """

    def __init__(self, members: Sequence[FodNetwork], softening: float) -> None:
        super().__init__()
        self.signal, self.steps = any(member.signal for member in members), STEPS
        self.members, degree = nn.ModuleList(members), degrees(LMAX, even=True)
        self._taper = Constant(np.exp(-softening * degree * (degree + 1)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        answers = [
            member(*(inputs if member.signal == self.signal else _without_signal(*inputs)))
            for member in self.members
        ]
        fod, confidence = (torch.stack(each).mean(dim=0) for each in zip(*answers, strict=True))
        return fod * self._taper.like(fod), confidence


def _without_signal(
    fods: Tensor, scalars: Tensor, present: Tensor, offsets: Tensor, protocol: Tensor, resolution: Tensor
) -> tuple[Tensor, ...]:
    """What `Features` gives for a LAR-FOD alone, had its intensity been normalised."""
    fods, density = fods[..., :1, :], fods[..., 0, :1]
    scalars = functional.pad(
        torch.cat([density, 0.5 * torch.log(density.clamp(min=0) + 0.02)], -1), (0, SCALARS - 2)
    )
    protocol = functional.pad(protocol[:, :1], (0, PROTOCOL_SCALARS - 1))
    return fods, scalars, present, offsets, protocol, torch.eye(N_COEFFS).to(resolution).expand_as(resolution)
