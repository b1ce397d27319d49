"""Smooth maps on the sphere that can be read, differentiably, at any point."""

import math
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.sphere import Grid, SphericalTransform, degrees, n_coefficients

LMAX = 64
_ROWS = 192


@cache
def healpix_transform(nside: int, lmax: int) -> SphericalTransform:
    return SphericalTransform(Grid.healpix(nside), lmax)


@cache
def healpix_points(nside: int) -> Tensor:
    return torch.tensor(Grid.healpix(nside).points, dtype=torch.float32)


@cache
def _image_transform() -> SphericalTransform:
    return SphericalTransform(Grid.equiangular(_ROWS, kind="centred"), LMAX)


class Field:
    """Maps held as harmonics (channels, n_coeffs) up to `LMAX`, on the CPU."""

    def __init__(self, coefficients: Tensor) -> None:
        self.coefficients = functional.pad(coefficients, (0, n_coefficients(LMAX) - coefficients.shape[1]))

    @classmethod
    def from_healpix(cls, values: Tensor) -> "Field":
        """From (channels, pixels), at an nside of 32 or more."""
        return cls(healpix_transform(math.isqrt(values.shape[-1] // 12), LMAX).analysis(values))

    def blur(self, sigma: float) -> "Field":
        """Under a Gaussian of ``sigma`` degrees."""
        degree = torch.from_numpy(degrees(LMAX))
        return Field(self.coefficients * torch.exp(-0.5 * degree * (degree + 1) * math.radians(sigma) ** 2))

    def __call__(self, points: Tensor) -> Tensor:
        """Map directions (n, 3) to values (channels, n)."""
        x, y, z = points.unbind(-1)
        row = torch.atan2((x * x + y * y + 1e-12).sqrt(), z) * (2 / np.pi) - 1
        column = torch.atan2(-y, -x) / np.pi + 1 / (2 * _ROWS)
        places = torch.stack([column * _ROWS / (_ROWS + 1), row * _ROWS / (_ROWS + 2)], dim=-1)
        image = self.image.to(places.device)
        return functional.grid_sample(image, places[None, None], align_corners=False)[0, :, 0]

    @cached_property
    def image(self) -> Tensor:
        """Latitude by longitude, with a margin of one pixel that continues over the poles and the seam."""
        image = _image_transform().synthesis(self.coefficients).unflatten(-1, (_ROWS, -1))
        beyond = image[:, [0, -1]].roll(_ROWS, dims=-1)
        image = torch.cat([beyond[:, :1], image, beyond[:, 1:]], dim=1)
        return torch.cat([image[..., -1:], image, image[..., :1]], dim=-1)[None]
