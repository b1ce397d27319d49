"""Folding templates: the shipped one in fsaverage's frame, and a model's own, held by a Herglotz-NET."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.nn import HerglotzNet

FSAVERAGE_FILE = Path(__file__).with_name("fsaverage.safetensors")
LOBES = ("frontal lobe", "parietal lobe", "temporal lobe", "occipital lobe", "cingulate cortex", "insula")
_NSIDE = 32
_build = partial(HerglotzNet, n_atoms=100, omega0=15.0)


@dataclass(frozen=True, eq=False)
class Fsaverage:
    """The ``mean`` and ``variance`` of sulc and curv, and the ``white`` surface in mm.

    ``cortex`` is 0 on the medial wall and 1 elsewhere, and ``lobes`` has such a map for each of `LOBES`.
    """

    mean: Field
    variance: Field
    white: Field
    cortex: Field
    lobes: Field


@cache
def fsaverage_template(hemi: str) -> Fsaverage:
    """What pipelines/fsaverage_template.py built."""
    arrays = load_file(FSAVERAGE_FILE)
    return Fsaverage(*(Field(arrays[f"{hemi}.{name}"]) for name in Fsaverage.__annotations__))


class Template(nn.Module):
    """Maps directions (..., 3) to the mean sulc and curv there, and their two variances (..., 4)."""

    def __init__(self) -> None:
        super().__init__()
        self.network = _build(4).requires_grad_(False)

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points)

    def fit(self, foldings: Sequence[Tensor], steps: int, seed: int) -> "Template":
        """Fit to registered maps (2, pixels) on HEALPix."""
        from neurosphere.nn import SphericalRegressor

        points = healpix_points(round((foldings[0].shape[1] / 12) ** 0.5))
        regressor = SphericalRegressor(
            _build, n_steps=steps, batch_size=1024, learning_rate=2e-3, random_state=seed
        )
        fitted = regressor.fit(points.numpy(), moments(foldings).T.numpy()).network_
        self.network.load_state_dict(fitted.network.state_dict())
        self.network.output.weight.mul_(fitted.scale[:, None])
        self.network.output.bias.mul_(fitted.scale).add_(fitted.mean)
        self.__dict__.pop("fields", None)
        return self

    @cached_property
    def fields(self) -> tuple[Field, Field]:
        """The mean and the variance, on the CPU."""
        values = self(healpix_points(_NSIDE).to(self.network.output.bias.device)).T.cpu()
        return Field.from_healpix(values[:2]), Field.from_healpix(values[2:])


def moments(foldings: Sequence[Tensor]) -> Tensor:
    """The mean and the variance (4, pixels). For a few subjects, the latter leans on a guess."""
    stacked = torch.stack(list(foldings))
    mean = stacked.mean(dim=0)
    return torch.cat([mean, ((stacked - mean).square().sum(dim=0) + 0.3) / len(stacked)])
