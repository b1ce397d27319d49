"""Several networks that answer as one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from neurosphere.fod.network import FodNetwork
from neurosphere.fod.responses import LMAX
from neurosphere.fod.voxels import STEPS
from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.harmonics import degrees


class CommitteeNetwork(nn.Module):
    """The mean of its members' FODs, with degree l scaled by exp(-softening l(l+1)).

    Networks trained apart mistake different quirks of the simulator for rules, and those errors cancel.
    """

    def __init__(self, members: Sequence[FodNetwork], softening: float) -> None:
        super().__init__()
        self.signal, self.steps = members[0].signal, STEPS
        self.members, degree = nn.ModuleList(members), degrees(LMAX, even=True)
        self._taper = Constant(np.exp(-softening * degree * (degree + 1)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        answers = [member(*inputs) for member in self.members]
        fod, confidence = (torch.stack(each).mean(dim=0) for each in zip(*answers, strict=True))
        return fod * self._taper.like(fod), confidence
