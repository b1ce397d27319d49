"""What the network reads: a hemisphere's folding and shape, on a sphere that both hemispheres share."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.cortex.registration.fields import healpix_points
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.nn.local import Stencil, local_fit
from neurosphere.sphere import Grid, MeshResampler, SphericalTransform, n_coefficients
from neurosphere.sphere.meshes import triangulate

#: The number of inputs of each kind, in their order.
FEATURES = {"folding": 2, "position": 5, "hemisphere": 1, "white surface": 8}
N_FEATURES = sum(FEATURES.values())
MIRROR_LMAX = 16
_ROWS = 181
_MEDIAL_WALL = np.array([0.815, 0.258, -0.519]) / np.linalg.norm([0.815, 0.258, -0.519])
_SATURATION = 2.5  # in standard deviations
_OFFSET_UNIT, _POSITION_UNIT = 5.0, 30.0  # mm, of the white surface from the template's, or from its centre

healpix = cache(Grid.healpix)


def anterior(points: np.ndarray) -> np.ndarray:
    """The field that orients the kernels. Any is singular somewhere; this one only in the medial wall."""
    forward = np.array([0, 1, 0]) - _MEDIAL_WALL[1] * _MEDIAL_WALL
    return forward - (points @ forward / (1 - points @ _MEDIAL_WALL))[:, None] * (points - _MEDIAL_WALL)


@cache
def derivatives(pixels: int) -> Stencil:
    """Maps (pixels, ...) to the local value, Laplacian and two slopes, (pixels, 4, ...)."""
    grid = healpix(math.isqrt(pixels // 12))
    return local_fit(grid, grid, None, 1, anterior)


def interpolation_matrix(
    places: np.ndarray, targets: np.ndarray, faces: np.ndarray | None = None
) -> csr_array:
    """From the pixels of a HEALPix grid that has been moved to ``places``, to unit vectors."""
    found = MeshResampler(places, targets, faces=_faces(len(places)) if faces is None else faces)
    rows, weights = np.arange(0, found.weights.size + 1, 3), found.weights.ravel().astype(np.float32)
    return csr_array((weights, found.vertices.ravel(), rows), shape=(len(targets), len(places)))


@cache
def _faces(pixels: int) -> np.ndarray:
    return triangulate(healpix(math.isqrt(pixels // 12)).points)


@cache
def _image_grid() -> Grid:
    return Grid.equiangular(_ROWS, 2 * (_ROWS - 1))


def as_image(values: np.ndarray) -> Tensor:
    """Lay (channels, image points) out by latitude and longitude, with the seam on both edges."""
    image = torch.from_numpy(values).unflatten(-1, _image_grid().shape)
    return torch.cat([image, image[..., :1]], dim=-1)


def read_image(image: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
    """Give (n, channels) at unit ``points`` (n, 3)."""
    x, y, z = points.T.contiguous()
    places = torch.stack([torch.atan2(-y, -x) / np.pi, z.clamp(-1, 1).asin() * (-2 / np.pi)], dim=-1)
    values = functional.grid_sample(image[None].float(), places[None, None], mode, "border", True)
    return values[0, :, 0].T


@dataclass(frozen=True, eq=False)
class Maps:
    """An image of standardised sulc and curv, and of the white surface's x, y and z in the template's mm."""

    hemi: str
    image: Tensor
    has_white: bool


class SharedSphere(nn.Module):
    """The sphere that both hemispheres share, so that one network learns from both.

    ``template`` holds the channels of `Maps` for the left fsaverage, (pixels, 5). ``mirror`` holds the
    harmonics of the smooth map from a left place to the corresponding right one. Unless ``registered``,
    the right sphere is only reflected, and no input tells the network where on the sphere a pixel lies.
    """

    template: Tensor
    mirror: Tensor

    def __init__(self, nside: int, *, registered: bool) -> None:
        super().__init__()
        self.nside, self.registered = nside, registered
        self.register_buffer("template", torch.zeros(12 * nside**2, 5))
        self.register_buffer("mirror", torch.zeros(3, n_coefficients(MIRROR_LMAX)))

    def places(self, grid: Grid, hemi: str) -> np.ndarray:
        """Where the points of ``grid`` lie on the sphere of ``hemi``."""
        if hemi == "lh":
            return grid.points
        if not self.registered:
            return grid.points * [-1, 1, 1]
        return SphericalTransform(grid, MIRROR_LMAX).synthesis(self.mirror.cpu().double()).T.numpy()

    def resampler(self, hemisphere: Hemisphere, points: np.ndarray) -> MeshResampler:
        """From the vertices, which lie at ``points`` on the sphere, to an image."""
        places = self.places(_image_grid(), hemisphere.hemi)
        return MeshResampler(points, places, faces=hemisphere.sphere.faces)

    def maps(
        self, hemisphere: Hemisphere, resampler: MeshResampler, misfit: np.ndarray | None = None
    ) -> Maps:
        """Remove units, signs and pose. The folding fades to zero as ``misfit`` (vertices,) rises to 1."""
        white, template = hemisphere.white, self.template.cpu()
        weight = np.ones(len(hemisphere)) if misfit is None else 1 - np.asarray(misfit, dtype=float)
        shape = np.zeros((3, len(hemisphere))) if white is None else white.vertices.T
        channels = np.vstack([hemisphere.sulc, hemisphere.curv, shape, weight]).astype(np.float32)
        image = as_image(resampler.values(channels))
        values = read_image(image, healpix_points(self.nside))
        if (sound := values[:, 5] > 0.5).float().mean() > 0.1:
            values, template = values[sound], template[sound]
        for channel in 0, 1:
            low, middle, high = values[:, channel].quantile(torch.tensor([0.16, 0.5, 0.84])).tolist()
            unit = _SATURATION * (high - low) / 2 or 1
            # Without a template, curv at least takes the sign of sulc.
            like = template[:, channel] if self.registered else values[:, 0] - values[:, 0].mean()
            if torch.tanh((values[:, channel] - middle) / unit) @ like < 0:
                unit = -unit
            image[channel] = _SATURATION * torch.tanh((image[channel] - middle) / unit) * image[5]
        if white is not None:
            centre, target = values[:, 2:5].mean(dim=0), template[:, 2:]
            offsets = (values[:, 2:5] - centre).numpy(), (target - target.mean(dim=0)).numpy()
            affine = np.linalg.lstsq(*offsets)[0] if self.registered else np.eye(3, dtype=np.float32)
            posed = (image[2:5].movedim(0, -1) - centre) @ torch.from_numpy(affine) + target.mean(dim=0)
            image[2:5] = posed.movedim(-1, 0)
        return Maps(hemisphere.hemi, image[:5].half(), white is not None)

    def features(self, values: Tensor, hemi: str, has_white: bool) -> Tensor:
        """From the channels of `Maps` on the grid, (pixels, 5), make the inputs (pixels, `N_FEATURES`)."""
        template, shape = self.template.cpu(), torch.zeros(len(values), 8)
        if has_white:
            normals = area_vectors(values[:, 2:])
            areas = normals.norm(dim=1, keepdim=True).clamp(min=1e-3)
            unit = _OFFSET_UNIT if self.registered else _POSITION_UNIT
            offsets = ((values[:, 2:] - template[:, 2:]) / unit).clamp(-4, 4)
            stretch = (areas / areas.mean()).log().clamp(-2, 2)
            shape = torch.cat([offsets, 1.5 * normals / areas, 2 * stretch, torch.ones_like(areas)], dim=1)
        flag = torch.full((len(values), 1), 0.5 if hemi == "lh" else -0.5)
        points = healpix_points(self.nside) if self.registered else torch.zeros(len(values), 3)
        return torch.cat([values[:, :2], template[:, :2], points, flag, shape], dim=1)


def area_vectors(coordinates: Tensor) -> Tensor:
    """The normals of a surface, (pixels, 3), with lengths in proportion to the pixels' areas on it."""
    _, _, along, across = derivatives(len(coordinates))(coordinates).unbind(1)
    return torch.linalg.cross(along, across)
