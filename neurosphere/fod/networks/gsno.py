"""The shipped backbone: a GSNO that knows where a voxel's neighbours lie.

Tensors of harmonics are coefficient-major here, (45, scans, voxels, channels), which the operators take
without a copy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.fod.csd.responses import LMAX, N_COEFFS, SQRT_4PI
from neurosphere.fod.networks.config import GsnoSizes
from neurosphere.fod.networks.features import Inputs
from neurosphere.fod.networks.gate import GRID, apply_gate
from neurosphere.fod.voxels import STEPS
from neurosphere.nn.directional import DirectionSelectiveOperator
from neurosphere.nn.fused import FusedOperator
from neurosphere.nn.kernels import PerDegree
from neurosphere.nn.operators import EquivariantOperator
from neurosphere.sphere._tensors import Constant
from neurosphere.sphere.harmonics import degrees
from neurosphere.sphere.transform import SphericalTransform

_DEGREE = degrees(LMAX, even=True) // 2
DEGREE_INDEX = Constant(_DEGREE)
_BY_DEGREE = Constant((_DEGREE[:, None] == range(5)).astype(float))
_RESAMPLED = 4  # channels that each block also sees as the scan's own directions would resolve them


def spectral(operator: Callable[[Tensor], Tensor], coefficients: Tensor) -> Tensor:
    return operator(coefficients.movedim(0, -1)).movedim(-1, 0)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def degree_power(coefficients: Tensor) -> Tensor:
    return coefficients.square() @ _BY_DEGREE.like(coefficients)


def mean_square(state: Tensor) -> Tensor:
    return _MeanSquare.apply(state)


class _MeanSquare(torch.autograd.Function):
    """Over the first axis, with a backward pass that makes one tensor of the input's size and not four."""

    @staticmethod
    def forward(ctx: Any, state: Tensor) -> Tensor:
        ctx.save_for_backward(state)
        return state.square().mean(dim=0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (state,) = ctx.saved_tensors
        return state * (2 / len(state) * gradient)


class Neighbourhood(nn.Module):
    """Weighs each neighbour by how like the voxel it is, and gathers how it differs in each direction."""

    def __init__(self, inputs: int, channels: int, heads: int, scalars: int, context: int) -> None:
        super().__init__()
        self.pair = nn.Linear(4 * inputs + 2 * scalars + 6, 24)
        self.setting = nn.Linear(context, 24)
        self.score = nn.Linear(24, heads)
        self.gather = DirectionSelectiveOperator(inputs, channels, LMAX, heads=heads, even=True)
        self.borders = nn.Linear(2 * scalars, channels, bias=False)
        self.summary = nn.Linear(heads * (scalars + 4 * inputs + 1), context)

    def forward(self, inputs: Inputs, context: Tensor) -> tuple[Tensor, Tensor]:
        """Give harmonics (45, scans, voxels, channels), and what to add to the context."""
        fods, scalars, present, offsets, *_ = inputs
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


class GatedBlock(nn.Module):
    """A residual GSNO block whose nonlinearity is a gate on the sphere, modulated by the context."""

    def __init__(self, channels: int, hidden: int, branches: Sequence[str], context: int) -> None:
        super().__init__()
        self.expand = FusedOperator(
            channels + _RESAMPLED, 2 * hidden, LMAX, branches=branches, even=True, isotropic=True
        )
        self.modulate = nn.Linear(context, 4 * hidden)
        self.sphere = SphericalTransform(GRID, LMAX, even=True)
        self.contract = EquivariantOperator(hidden, channels, LMAX, even=True)
        self.update = perceptron(context + 2 * channels, context, context)
        with torch.no_grad():
            self.contract.weight.mul_(0.3)
            self.modulate.weight.mul_(0.3)

    def forward(self, state: Tensor, context: Tensor, resolution: Tensor) -> tuple[Tensor, Tensor]:
        power = mean_square(state)
        context = context + self.update(torch.cat([context, state[0], torch.log(power + 0.01) / 2], dim=-1))
        resampled = torch.einsum("soi,isvc->osvc", resolution, state[..., :_RESAMPLED])
        gain, bias = self.modulate(context).unflatten(-1, (4, -1)).movedim(-2, 0).chunk(2)
        gain = (0.5 + 0.5 * gain) * torch.rsqrt(power.mean(dim=-1, keepdim=True) + 0.02)
        # Each half gets a product of its own, so that neither has to be copied out of the other.
        both, (kernel,) = torch.cat([state, resampled], dim=-1).flatten(1, 2), self.expand.kernels()
        value, gate = (PerDegree(weight)(both, True) for weight in kernel.weight.chunk(2, dim=1))
        gated = apply_gate(self.sphere, value, gate, torch.cat([gain, SQRT_4PI * bias]).flatten(1, 2))
        return spectral(self.contract, gated).view(state.shape).add_(state), context


class GsnoBackbone(nn.Module):
    """Maps `Inputs` and a context (scans, voxels, context) to harmonics, and a context that has seen them.

    Both are held within ``limit``, since they feed each other and could run away.
    """

    steps = STEPS

    def __init__(
        self, sizes: GsnoSizes, fods: tuple[int, int], scalars: int, context: int, limit: float
    ) -> None:
        super().__init__()
        self.channels = channels = sizes.channels
        self.limit = limit
        self.embed = EquivariantOperator(fods[0], channels, LMAX, even=True)
        self.neighbourhood = (
            Neighbourhood(fods[1], channels, sizes.heads, scalars, context) if sizes.heads else None
        )
        self.degree_gains = nn.Linear(context, 5 * channels)
        self.blocks = nn.ModuleList(
            GatedBlock(channels, sizes.hidden, sizes.branches, context) for _ in range(sizes.blocks)
        )
        with torch.no_grad():
            self.degree_gains.weight.mul_(0.3)

    def forward(self, inputs: Inputs, context: Tensor) -> tuple[Tensor, Tensor]:
        state = spectral(self.embed, inputs.own.movedim(-1, 0).contiguous())
        if self.neighbourhood is not None:
            gathered, summary = self.neighbourhood(inputs, context)
            state, context = state + gathered, context + summary
        gains = 1 + self.degree_gains(context).unflatten(-1, (5, -1)).movedim(2, 0)
        state = state * gains.index_select(0, DEGREE_INDEX.like(state))
        for block in self.blocks:
            state, context = block(state, context, inputs.resolution)
            state, context = (functional.hardtanh(each, -self.limit, self.limit) for each in (state, context))
        return state, context
