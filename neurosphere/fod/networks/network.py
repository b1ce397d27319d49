"""The FOD network: it predicts three tissues from a scan of any protocol, around any of its backbones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.fod.csd.responses import LMAX, SQRT_4PI
from neurosphere.fod.networks.baselines import FodNetBackbone, StackedBackbone
from neurosphere.fod.networks.config import FodArchitecture, FodNetSizes, GsnoSizes
from neurosphere.fod.networks.csd_features import CsdFeatures
from neurosphere.fod.networks.features import FOD_UNIT, PROTOCOL_SCALARS, SCALARS, Features, Inputs
from neurosphere.fod.networks.gsno import (
    DEGREE_INDEX,
    GsnoBackbone,
    degree_power,
    mean_square,
    perceptron,
    spectral,
)
from neurosphere.fod.networks.noise_spectrum import QUANTILES
from neurosphere.fod.networks.signal_features import SignalFeatures
from neurosphere.fod.voxels import Voxels
from neurosphere.nn.operators import EquivariantOperator

_LIMIT = 100.0  # beyond any sound voxel
_FULL_VOXEL = 1 / (SQRT_4PI * FOD_UNIT)  # the l=0 term of a tissue that fills the voxel


def build_backbone(
    sizes: FodArchitecture, fods: tuple[int, int], scalars: int, context: int, limit: float
) -> GsnoBackbone | StackedBackbone | FodNetBackbone:
    """``fods`` counts those of the voxel itself, and those of each neighbour."""
    if isinstance(sizes, GsnoSizes):
        return GsnoBackbone(sizes, fods, scalars, context, limit)
    return (
        FodNetBackbone(sizes, fods[1]) if isinstance(sizes, FodNetSizes) else StackedBackbone(sizes, fods[1])
    )


def voxel_invariants(inputs: Inputs) -> Tensor:
    """All that no rotation changes of a voxel itself: the protocol, its scalars and its FODs' spectra."""
    spectra = 0.5 * torch.log(degree_power(inputs.own) + 0.003).flatten(-2) + 1
    protocol = inputs.protocol[:, None].expand(-1, spectra.shape[1], -1)
    return torch.cat([protocol, inputs.scalars[:, :, 0], spectra], dim=-1)


class FodNetwork(nn.Module):
    """Maps `Inputs` to tissues (scans, voxels, 47) and the logit of their FOD's ACC.

    The FOD's shape and the tissues' amounts have heads of their own, so that being unsure of the one does not
    lower the other.
    """

    def __init__(self, architecture: FodArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        fods, context = (2, 2 if architecture.csd else 1), architecture.context
        self.describe = perceptron(PROTOCOL_SCALARS + SCALARS + 5 * fods[0], context, context)
        self.backbone = build_backbone(architecture, fods, SCALARS, context, _LIMIT)
        channels = self.backbone.channels
        self.head = EquivariantOperator(channels, 1, LMAX, even=True)
        self.invariants = nn.Linear(context + 2 * channels, context)
        self.volume = perceptron(context, context, 8)
        self.confidence = perceptron(context + 8 + len(QUANTILES) * architecture.noise_spectrum, 32, 1)
        with torch.no_grad():  # a lone channel is a FOD already
            self.head.weight.copy_(0.3 * self.head.weight if channels > 1 else torch.ones(()))

    def features(self, voxels: Voxels) -> Features:
        kind = CsdFeatures if self.architecture.csd else SignalFeatures
        return kind(voxels, signal=self.architecture.signal, steps=self.backbone.steps)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        tissues, evidence = self.predict(inputs)
        return tissues, self.confidence(evidence.detach())[..., 0].float()

    def predict(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The tissues, and the evidence from which their confidence is judged."""
        state, context = self.backbone(inputs, self.describe(voxel_invariants(inputs)))
        power = torch.log(mean_square(state) + 0.01) / 2
        context = context + functional.silu(self.invariants(torch.cat([context, state[0], power], dim=-1)))
        gains, wm, gm, csf, csf_gain = self.volume(context).float().split([4, 1, 1, 1, 1], dim=-1)

        shape = spectral(self.head, state)[1:, ..., 0].movedim(0, -1).float()
        shape = shape * 2 * torch.sigmoid(gains).index_select(-1, DEGREE_INDEX.like(state)[1:] - 1)
        wm = _FULL_VOXEL * (functional.softplus(wm, 3) + 1e-5)
        gm = _FULL_VOXEL * functional.softplus(gm, 3)
        csf = 0.1 * csf + (1 + 0.2 * csf_gain) * torch.sinh(inputs.scalars[:, :, 0, :1]) / 3
        csf = _FULL_VOXEL * functional.softplus(csf, 60)

        spectrum = torch.log(degree_power(functional.pad(shape, (1, 0), value=1.0)) + 1e-4) / 3
        evidence = [context, spectrum, torch.log(wm + 0.01), gm, csf.clamp(max=2)]
        if self.architecture.noise_spectrum:
            evidence.append(inputs.noise_spectrum[:, None].expand(-1, wm.shape[1], -1))
        return torch.cat([wm, wm * shape, gm, csf], dim=-1), torch.cat(evidence, dim=-1)
