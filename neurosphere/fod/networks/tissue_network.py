"""The GSNO that predicts all three tissues from a scan of any protocol."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.fod.csd.responses import LMAX, SQRT_4PI
from neurosphere.fod.networks.features import FOD_UNIT
from neurosphere.fod.networks.gsno import (
    DEGREE_INDEX,
    Block,
    Neighbourhood,
    degree_power,
    perceptron,
    spectral,
)
from neurosphere.fod.networks.tissue_features import PROTOCOL_SCALARS, SCALARS
from neurosphere.fod.voxels import STEPS
from neurosphere.nn.operators import EquivariantOperator

_INPUTS, _CONTEXT = 2, 128
_LIMIT = 100.0  # beyond any sound voxel; state and context feed each other, and could run away
_FULL_VOXEL = 1 / (SQRT_4PI * FOD_UNIT)  # the l=0 term of a tissue that fills the voxel


class TissueNetwork(nn.Module):
    """Maps the fields of `Inputs`, stacked over scans, to tissues (scans, voxels, 47) and the ACC's logit.

    The FOD's shape and the tissues' amounts have heads of their own, so that being unsure of the one does not
    lower the other.

    Parameters
    ----------
    channels, hidden, blocks, heads, branches
        As for `FodNetwork`.
    """

    signal, steps = True, STEPS

    def __init__(
        self, *, channels: int, hidden: int, blocks: int, heads: int, branches: Sequence[str]
    ) -> None:
        super().__init__()
        self.describe = perceptron(PROTOCOL_SCALARS + SCALARS + 5 * _INPUTS, _CONTEXT, _CONTEXT)
        self.embed = EquivariantOperator(_INPUTS, channels, LMAX, even=True)
        self.neighbourhood = Neighbourhood(_INPUTS, channels, heads, SCALARS, _CONTEXT) if heads else None
        self.trust = nn.Linear(_CONTEXT, 5 * channels)
        self.blocks = nn.ModuleList(Block(channels, hidden, branches, _CONTEXT) for _ in range(blocks))
        self.head = EquivariantOperator(channels, 1, LMAX, even=True)
        self.invariants = nn.Linear(_CONTEXT + 2 * channels, _CONTEXT)
        self.volume = perceptron(_CONTEXT, _CONTEXT, 8)
        self.confidence = perceptron(_CONTEXT + 8, 32, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.3)
            self.trust.weight.mul_(0.3)

    def forward(
        self,
        fods: Tensor,
        scalars: Tensor,
        present: Tensor,
        offsets: Tensor,
        protocol: Tensor,
        resolution: Tensor,
    ) -> tuple[Tensor, Tensor]:
        own = fods[:, :, 0]
        spectrum = 0.5 * torch.log(degree_power(own) + 0.003).flatten(-2) + 1
        protocol = protocol[:, None].expand(-1, own.shape[1], -1)
        context = self.describe(torch.cat([protocol, scalars[:, :, 0], spectrum], dim=-1))
        state = spectral(self.embed, own.movedim(-1, 0).contiguous())
        if self.neighbourhood is not None:
            gathered, summary = self.neighbourhood(fods, scalars, present, offsets, context)
            state, context = state + gathered, context + summary
        degree = DEGREE_INDEX.like(state)
        state = state * (1 + self.trust(context).unflatten(-1, (5, -1)).movedim(2, 0)).index_select(0, degree)
        for block in self.blocks:
            state, context = (each.clamp(-_LIMIT, _LIMIT) for each in block(state, context, resolution))

        power = torch.log(state.square().mean(dim=0) + 0.01) / 2
        context = context + functional.silu(self.invariants(torch.cat([context, state[0], power], dim=-1)))
        gains, (wm, gm, csf, csf_gain) = (
            (volume := self.volume(context).float())[..., :4],
            volume[..., 4:].unbind(-1),
        )
        shape = spectral(self.head, state)[1:, ..., 0].movedim(0, -1).float()
        shape = shape * 2 * torch.sigmoid(gains).index_select(-1, degree[1:] - 1)
        csf = 0.1 * csf + (1 + 0.2 * csf_gain) * torch.sinh(scalars[:, :, 0, 0]) / 3
        amounts = [
            functional.softplus(wm, 3) + 1e-5,
            functional.softplus(gm, 3),
            functional.softplus(csf, 60),
        ]
        wm, gm, csf = (_FULL_VOXEL * each[..., None] for each in amounts)
        spectrum = torch.log(degree_power(functional.pad(shape, (1, 0), value=1.0)) + 1e-4) / 3
        evidence = torch.cat([context, spectrum, torch.log(wm + 0.01), gm, csf.clamp(max=2)], dim=-1)
        return torch.cat([wm, wm * shape, gm, csf], dim=-1), self.confidence(evidence.detach())[
            ..., 0
        ].float()
