"""The GSNO that maps a voxel and its neighbours to a high-resolution FOD.

Tensors of harmonics are coefficient-major here, (45, scans, voxels, channels), which the operators take
without a copy.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI
from neurosphere.fod.networks.features import PROTOCOL_SCALARS, SCALARS
from neurosphere.fod.networks.gate import GRID, apply_gate
from neurosphere.fod.voxels import STEPS
from neurosphere.nn.directional import DirectionSelectiveOperator
from neurosphere.nn.fused import FusedOperator
from neurosphere.nn.operators import EquivariantOperator
from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.harmonics import degrees
from neurosphere.sphere.transform import SphericalTransform

_DEGREE = degrees(LMAX, even=True) // 2
DEGREE_INDEX = Constant(_DEGREE)
_BY_DEGREE = Constant((_DEGREE[:, None] == range(5)).astype(float))
CONTEXT = 64
_ECHOES = 4  # channels that each block sees through the scan's own directions as well


def spectral(operator: Callable[[Tensor], Tensor], coefficients: Tensor) -> Tensor:
    return operator(coefficients.movedim(0, -1)).movedim(-1, 0)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def degree_power(coefficients: Tensor) -> Tensor:
    return coefficients.square() @ _BY_DEGREE.like(coefficients)


class Neighbourhood(nn.Module):
    """Weighs each neighbour by how like the voxel it is, and gathers how it differs in each direction."""

    def __init__(
        self, inputs: int, channels: int, heads: int, scalars: int = SCALARS, context: int = CONTEXT
    ) -> None:
        super().__init__()
        self.pair = nn.Linear(4 * inputs + 2 * scalars + 6, 24)
        self.setting = nn.Linear(context, 24)
        self.score = nn.Linear(24, heads)
        self.gather = DirectionSelectiveOperator(inputs, channels, LMAX, heads=heads, even=True)
        self.borders = nn.Linear(2 * scalars, channels, bias=False)
        self.summary = nn.Linear(heads * (scalars + 4 * inputs + 1), context)

    def forward(
        self, fods: Tensor, scalars: Tensor, present: Tensor, offsets: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give harmonics (45, scans, voxels, channels), and what to add to the context."""
        own, others, offsets = fods[:, :, :1], fods[:, :, 1:], offsets[:, None]
        change, contrast = others - own, scalars[:, :, 1:] - scalars[:, :, :1]
        distance = 0.5 * torch.log(degree_power(change)[..., :4] + 0.003).flatten(-2) + 1
        quadrupole = self.gather.harmonics(offsets)[..., 1:]
        length = offsets.norm(dim=-1).expand(others.shape[:3])
        shape, own_shape = others[..., -1, 1:6], own[..., -1, 1:6]
        geometry = [
            2 * torch.log(length / 3),
            2 * torch.log(length / length.amin(-1, keepdim=True)),
            3 * (own_shape * quadrupole).sum(-1),
            3 * (shape * quadrupole).sum(-1),
            functional.cosine_similarity(own_shape, shape, dim=-1, eps=0.01),
            shape.norm(dim=-1),
        ]
        pair = torch.cat([distance, contrast, contrast.abs(), torch.stack(geometry, dim=-1)], dim=-1)
        scores = self.score(functional.silu(self.pair(pair) + self.setting(context)[:, :, None]))
        # The voxel itself competes with a score of zero, so it can turn all its neighbours down.
        scores = functional.pad(scores.masked_fill(~present[:, :, 1:, None], -1e4) - 1.5, (0, 0, 1, 0))
        gates = scores.softmax(dim=2)[:, :, 1:]

        gathered = self.gather(change, offsets, 2 * gates).movedim(-1, 0)
        # Fibres run along the borders between tissues, or into the cortex across them.
        edges = torch.cat([contrast, contrast.abs()], dim=-1) * gates.mean(-1, keepdim=True)
        borders = self.borders(3 * quadrupole.mT @ edges).movedim(2, 0)
        borders = functional.pad(borders, (0, 0, 0, 0, 0, 0, 1, N_COEFFS - 6))
        seen = functional.pad(torch.cat([contrast, distance], dim=-1), (0, 1), value=1.0)
        return gathered + borders, self.summary((gates.mT @ seen).flatten(-2))


class Block(nn.Module):
    """A residual GSNO block whose nonlinearity is a gate on the sphere, steered by the context."""

    def __init__(self, channels: int, hidden: int, branches: Sequence[str], context: int = CONTEXT) -> None:
        super().__init__()
        self.expand = FusedOperator(
            channels + _ECHOES, 2 * hidden, LMAX, branches=branches, even=True, isotropic=True
        )
        self.steer = nn.Linear(context, 4 * hidden)
        self.sphere = SphericalTransform(GRID, LMAX, even=True)
        self.contract = EquivariantOperator(hidden, channels, LMAX, even=True)
        self.reflect = perceptron(context + 2 * channels, context, context)
        with torch.no_grad():
            self.contract.weight.mul_(0.3)
            self.steer.weight.mul_(0.3)

    def forward(self, state: Tensor, context: Tensor, resolution: Tensor) -> tuple[Tensor, Tensor]:
        power = state.square().mean(dim=0)
        context = context + self.reflect(torch.cat([context, state[0], torch.log(power + 0.01) / 2], dim=-1))
        echoes = torch.einsum("soi,isvc->osvc", resolution, state[..., :_ECHOES])
        gain, bias = self.steer(context).chunk(2, dim=-1)
        gain = (1 + gain) * torch.rsqrt(power.mean(dim=-1, keepdim=True) + 0.02)
        hidden = spectral(self.expand, torch.cat([state, echoes], dim=-1))
        halves = []
        for half, factor, constant in zip(
            *(each.chunk(2, dim=-1) for each in (hidden, gain, bias)), strict=True
        ):
            halves.append(half * (0.5 * factor))
            halves[-1][0] += SQRT_4PI * constant  # on the sphere, at a hundredth of the cost
        return state + spectral(self.contract, apply_gate(self.sphere, *halves)), context


class FodNetwork(nn.Module):
    """Maps the fields of `Inputs`, stacked over scans, to FODs (scans, voxels, 45) and their ACC's logit.

    Parameters
    ----------
    signal : bool
        Whether it reads the signal beside the LAR-FOD.
    channels, hidden, blocks : int
    heads : int
        How many weightings of the neighbours it keeps; 0 ignores them.
    branches : sequence of str
        The Green's functions of each block.
    """

    def __init__(
        self,
        *,
        signal: bool,
        channels: int,
        hidden: int,
        blocks: int,
        heads: int,
        branches: Sequence[str],
    ) -> None:
        super().__init__()
        self.signal, self.steps = signal, STEPS
        inputs = 2 if signal else 1
        self.describe = perceptron(PROTOCOL_SCALARS + SCALARS + 5 * inputs, CONTEXT, CONTEXT)
        self.embed = EquivariantOperator(inputs, channels, LMAX, even=True)
        self.neighbourhood = Neighbourhood(inputs, channels, heads) if heads else None
        self.trust = nn.Linear(CONTEXT, 5 * channels)
        self.blocks = nn.ModuleList(Block(channels, hidden, branches) for _ in range(blocks))
        self.head = EquivariantOperator(channels, 1, LMAX, even=True)
        self.volume = nn.Linear(CONTEXT, 5)
        self.confidence = perceptron(CONTEXT + channels + 5, 32, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.3)
            self.trust.weight.mul_(0.3)
            self.volume.weight.mul_(0.1)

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
        trust = 1 + self.trust(context).unflatten(-1, (5, -1)).movedim(2, 0)
        state = state * trust.index_select(0, degree)
        for block in self.blocks:
            state, context = block(state, context, resolution)

        shape = spectral(self.head, state)[..., 0].movedim(0, -1).float()
        # As a factor, the context can all but silence a voxel and still keep its fibres' directions.
        fod = shape * 2 * torch.sigmoid(self.volume(context).float()).index_select(-1, degree)
        evidence = [
            context,
            torch.log(state.square().mean(dim=0) + 0.01),
            torch.log(degree_power(fod) + 1e-4) / 3,
        ]
        return fod, self.confidence(torch.cat(evidence, dim=-1).detach())[..., 0].float()


class EnsembleNetwork(nn.Module):
    """The mean of its members' FODs, with degree l scaled by exp(-softening l(l+1)).

    Networks trained apart mistake different quirks of the simulator for rules, and those errors cancel.
    """

    def __init__(self, members: Sequence[FodNetwork], softening: float) -> None:
        super().__init__()
        self.signal, self.steps = members[0].signal, STEPS
        self.members, degree = nn.ModuleList(members), degrees(LMAX, even=True)
        self._taper = Constant(np.exp(-softening * degree * (degree + 1)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [member(*inputs) for member in self.members]
        fod, confidence = (torch.stack(each).mean(dim=0) for each in zip(*outputs, strict=True))
        return fod * self._taper.like(fod), confidence
