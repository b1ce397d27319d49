"""Random changes to a hemisphere, drawn anew for each step of training."""

import numpy as np
import torch
from torch import Tensor

from neurosphere.cortex.networks.config import Augmentation
from neurosphere.cortex.networks.maps import healpix
from neurosphere.cortex.registration.fields import healpix_points, healpix_transform
from neurosphere.cortex.registration.warps import displace
from neurosphere.nn.local import local_mean
from neurosphere.sphere import degrees

_FIELDS = 48
_LMAX = 64
_WITHOUT_WHITE, _WITH_LESION = 0.2, 0.1  # probabilities


class Augmenter:
    """Spans the differences between surfaces from FreeSurfer, from other tools, and rebuilt from volumes."""

    def __init__(self, settings: Augmentation, nside: int) -> None:
        self._settings, self._nside, lmax = settings, nside, min(_LMAX, 2 * nside)
        rng, degree = np.random.default_rng(0), degrees(lmax)
        spectra = {
            "warp": (degree <= 24) / (1 + degree * (degree + 1) / 30),
            "smooth": 1 / (1 + degree * (degree + 1) / 12),
            "rough": 1 / (1 + degree / 20),
        }
        self._fields = {}
        for name, spectrum in spectra.items():
            draws = torch.tensor(spectrum * rng.normal(size=(_FIELDS, len(degree)))).float()
            fields = healpix_transform(nside, lmax).synthesis(draws)
            self._fields[name] = fields / (fields.std() * _FIELDS**0.5)

    def points(self, rng: np.random.Generator) -> Tensor:
        """The grid under a smooth warp, (pixels, 3)."""
        # Two of the three components run along the sphere.
        size = np.radians(self._settings.warp) * rng.uniform(0.3, 1.55) / np.sqrt(2)
        return displace(healpix_points(self._nside), size * self._noise("warp", 3, rng))

    def keeps_white(self, rng: np.random.Generator) -> bool:
        return not self._settings.maps or rng.random() > _WITHOUT_WHITE

    def vary(self, values: Tensor, rng: np.random.Generator) -> Tensor:
        """Change the channels of `Maps`, (pixels, 5): their sharpness, gain and noise, and add lesions."""
        if not (strength := self._settings.maps):
            return values

        def draw(*spreads: float) -> Tensor:
            return torch.tensor(strength * rng.normal(size=len(spreads)) * spreads).float()

        blurred = local_mean(healpix(self._nside), healpix(self._nside), 2.2)(values)[:, 0]
        values = values + draw(0.5, 0.6, 0.4)[[0, 1, 2, 2, 2]] * (blurred - values)
        folding = values[:, :2] * draw(0.1, 0.15).exp() + draw(0.1, 0.05) * values[:, [1, 0]]
        smooth, rough = self._noise("smooth", 5, rng), self._noise("rough", 5, rng)
        folding += draw(0.15, 0.08) * smooth[:, :2] + draw(0.03, 0.15) * rough[:, :2] + draw(0.08, 0.08)
        shape = values[:, 2:] + draw(1.5) * smooth[:, 2:] + draw(0.15) * rough[:, 2:]
        if rng.random() < _WITH_LESION:
            points = healpix_points(self._nside)
            inside = points @ points[rng.integers(len(points))] > np.cos(np.radians(rng.uniform(10, 55)))
            fill = [torch.zeros(2), draw(1, 1), rough[inside, :2]]
            folding[inside] = fill[rng.choice(3, p=[0.6, 0.2, 0.2])]
        return torch.cat([folding, shape], dim=1)

    def _noise(self, name: str, count: int, rng: np.random.Generator) -> Tensor:
        """Fields (pixels, count) of unit variance."""
        return (torch.tensor(rng.normal(size=(count, _FIELDS))).float() @ self._fields[name]).T
