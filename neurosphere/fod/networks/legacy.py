"""Networks that read one shell and give the FOD alone. Stored models hold them, and they no longer train."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from neurosphere.fod.csd.linear import DEGREE, TYPICAL_COEFFICIENT
from neurosphere.fod.csd.responses import LMAX, SQRT_4PI, convolution_matrix
from neurosphere.fod.networks.config import FodArchitecture, GsnoSizes
from neurosphere.fod.networks.csd_features import CsdFeatures
from neurosphere.fod.networks.features import FOD_UNIT, Features, Inputs
from neurosphere.fod.networks.gsno import DEGREE_INDEX, degree_power, perceptron, spectral
from neurosphere.fod.networks.network import build_backbone, voxel_invariants
from neurosphere.fod.voxels import Measurements, Voxels
from neurosphere.nn.operators import EquivariantOperator
from neurosphere.training.settings import Settings

_SCALARS, _PROTOCOL_SCALARS, _CONTEXT = 7, 14, 64
_FADE = 0.7


class LegacyFodArchitecture(Settings):
    """The mean of its ``members``, with degree l scaled by exp(-apodisation l(l+1))."""

    members: tuple[FodArchitecture, ...] = Field(min_length=1, max_length=16)
    apodisation: float = Field(ge=0, le=0.1)

    @property
    def signal(self) -> bool:
        return self.members[0].signal


class LegacyFodNetwork(nn.Module):
    """Maps `Inputs` to FODs (scans, voxels, 45) and their ACC's logit."""

    def __init__(self, architecture: LegacyFodArchitecture) -> None:
        super().__init__()
        self.architecture, members = architecture, [_LegacyMember(each) for each in architecture.members]
        self.members, self._steps = nn.ModuleList(members), members[0].backbone.steps

    def features(self, voxels: Voxels) -> Features:
        return _OneShellFeatures(voxels, signal=self.architecture.signal, steps=self._steps)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        outputs = [member(inputs) for member in self.members]
        fod, logit = (torch.stack(each).mean(dim=0) for each in zip(*outputs, strict=True))
        fod = fod * fod.new_tensor(np.exp(-self.architecture.apodisation * DEGREE * (DEGREE + 1)))
        # FODs that are both uncertain and faint imitate the noise of a multi-shell fit, so they fade.
        evidence = torch.maximum(torch.tanh(logit / 2), FOD_UNIT * SQRT_4PI * fod[..., 0]) / _FADE
        return fod * evidence.clamp(0, 1)[..., None] ** 2, logit


class _LegacyMember(nn.Module):
    def __init__(self, sizes: FodArchitecture) -> None:
        super().__init__()
        fods, self.has_context = 1 + sizes.signal, isinstance(sizes, GsnoSizes)
        self.backbone = build_backbone(sizes, (fods, fods), _SCALARS, _CONTEXT, math.inf)
        if self.has_context:
            self.describe = perceptron(_PROTOCOL_SCALARS + _SCALARS + 5 * fods, _CONTEXT, _CONTEXT)
            self.head = EquivariantOperator(sizes.channels, 1, LMAX, even=True)
            self.volume = nn.Linear(_CONTEXT, 5)
            self.confidence = perceptron(_CONTEXT + sizes.channels + 5, 32, 1)
        else:
            self.confidence = perceptron(10, 16, 1)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if self.has_context:
            state, context = self.backbone(inputs, self.describe(voxel_invariants(inputs)))
            gains = 2 * torch.sigmoid(self.volume(context)).index_select(-1, DEGREE_INDEX.like(state))
            fod = spectral(self.head, state)[..., 0].movedim(0, -1) * gains
            evidence = [context, torch.log(state.square().mean(dim=0) + 0.01)]
        else:
            fod = self.backbone(inputs, None)[0][..., 0].movedim(0, -1)
            evidence = [torch.log(degree_power(inputs.fods[:, :, 0, 0]) + 1e-4) / 3]
        evidence.append(torch.log(degree_power(fod) + 1e-4) / 3)
        return fod, self.confidence(torch.cat(evidence, dim=-1))[..., 0]


class _OneShellFeatures(CsdFeatures):
    """Each voxel is divided by all three of its tissues, and the linear deconvolution takes l=0 too."""

    def __call__(self, around: np.ndarray, change: Any = None) -> tuple[Inputs, np.ndarray]:
        inputs, scale = super().__call__(around, change)
        if self.measured is None:
            inputs = inputs._replace(
                fods=inputs.fods[:, :, :1],
                own=inputs.own[:, :1],
                scalars=inputs.scalars[..., 1 : 1 + _SCALARS],
            )
        return inputs._replace(protocol=inputs.protocol[:_PROTOCOL_SCALARS]), scale

    def _describe(self, rows: np.ndarray, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lar, scalars = self.voxels.lar[rows], np.zeros((len(rows), _SCALARS), dtype=np.float32)
        scale = np.maximum(SQRT_4PI * lar.total, 0.1 * self._typical)[:, None]
        signals = signals / scale
        fods = np.stack([lar.wm / scale, signals @ self._deconvolution], axis=1) / FOD_UNIT
        scalars[:, :3] = 2 * SQRT_4PI * lar.amounts / scale - 0.7
        scalars[:, 3] = 2 * np.log((signals @ self._means[:, 0]).clip(0.1))
        scalars[:, 4] = 3 * (fods[:, 1, 0] - 0.7).clip(-1, 1)
        scalars[:, 5] = np.log(self._typical / scale[:, 0]).clip(-2)
        scalars[:, 6] = np.log(np.linalg.norm(signals @ self._residual, axis=1) / self._noise + 0.3)
        return fods, scalars, scale[:, 0]

    def _read_protocol(self, measured: Measurements) -> None:
        if len(measured.gradients.shells) > 2:
            raise ValueError("this network reads one shell, but was given several; use the shipped one.")
        super()._read_protocol(measured)
        (b0, shell), (wm, gm, csf) = measured.gradients.shells, measured.responses.by_tissue().values()
        design = convolution_matrix(measured.gradients, wm) / self._noise
        design[b0.volumes] = 0
        inverse = np.linalg.solve(design.T @ design + np.diag(TYPICAL_COEFFICIENT**-2), design.T)
        self._deconvolution = (inverse.T / self._noise).astype(np.float32)
        self._resolution = (inverse @ design).astype(np.float32)
        protocol = [
            *(2 * np.log(shell.bval / 1300), *self._protocol[1:4], *self._resolved_degrees()),
            6 * (wm[1, 0] / wm[0, 0] - 0.45),
            6 * (wm[1, 1] / wm[1, 0] + 0.4),
            12 * (wm[1, 2] / wm[1, 0] - 0.1),
            3 * np.log(gm[0, 0] / wm[0, 0] / 1.5),
            3 * np.log(gm[1, 0] / wm[1, 0]),
            1.5 * np.log(csf[0, 0] / wm[0, 0] / 3),
        ]
        self._protocol = np.clip([0, *protocol], -3, 3).astype(np.float32)
