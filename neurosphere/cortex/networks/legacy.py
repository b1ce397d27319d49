"""A GSNO and a folding template for each hemisphere. Stored models hold them, and they no longer train."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field as Bounds
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch import Tensor, nn

from neurosphere.cortex.networks.config import CortexGsnoSizes
from neurosphere.cortex.networks.gsno import CortexGsno
from neurosphere.cortex.networks.maps import interpolation_matrix
from neurosphere.cortex.registration.alignment import Registration, rough_rotation
from neurosphere.cortex.registration.fields import LMAX, Field, healpix_points, healpix_transform
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.warps import displace, warp_cost
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.nn import HerglotzEncoding, HerglotzNet
from neurosphere.sphere import n_coefficients
from neurosphere.sphere.meshes import triangulate

# From coarse to fine: the blur in degrees, the HEALPix nside, and the warp's highest degree.
_STAGES = ((8.0, 8, 8), (4.0, 16, 16), (2.0, 16, 32), (1.0, 32, 40))
_SHIFT_UNIT = 0.02  # radians
_PRIOR_FLOOR = 0.003
_Energy = Callable[[Tensor], Tensor]


class LegacyCortexArchitecture(CortexGsnoSizes):
    """``method`` and ``stiffness`` are those of the registration, and ``smoothing`` is in degrees."""

    method: Literal["nonrigid", "rigid", "none"]
    stiffness: float = Bounds(gt=0)
    atoms: int = Bounds(ge=0, le=512)
    smoothing: float = Bounds(ge=0, le=5)


class LegacyCortexNetwork(nn.ModuleDict):
    """Under each hemisphere's name, a map from a `Hemisphere` to probabilities (vertices, regions)."""

    def __init__(self, sizes: LegacyCortexArchitecture, regions: Mapping[str, Sequence[str]]) -> None:
        super().__init__({hemi: _HemisphereNetwork(sizes, len(names)) for hemi, names in regions.items()})


class _HemisphereNetwork(nn.Module):
    """With a prior, the network says where to read that and what to add to it."""

    prior: Tensor

    def __init__(self, sizes: LegacyCortexArchitecture, regions: int) -> None:
        super().__init__()
        self.sizes, width, inputs = sizes, sizes.channels, 2 if sizes.method == "none" else 13
        if sizes.method != "none":
            self.template = nn.ModuleDict({"network": HerglotzNet(4, n_atoms=100, omega0=15.0)})
        if sizes.atoms:
            mix, modulate = nn.Linear(inputs, width, bias=False), nn.Linear(2 * sizes.atoms, 2 * width)
            encoding = HerglotzEncoding(sizes.atoms)
            self.positions = nn.ModuleDict({"encoding": encoding, "mix": mix, "modulate": modulate})
        self.backbone = CortexGsno(width if sizes.atoms else inputs, sizes)
        self.head = nn.Linear(width, regions)
        if sizes.prior:
            self.shift = nn.Linear(width, 4)
            self.register_buffer("prior", torch.zeros(regions, n_coefficients(LMAX), dtype=torch.float16))
        self.requires_grad_(False)

    def forward(self, hemisphere: Hemisphere) -> np.ndarray:
        points, folding = healpix_points(self.sizes.nside), folding_of(hemisphere)
        if self.sizes.method == "none":
            places, inputs = points, folding(points)
        else:
            places, inputs = self._register(folding, points)
        on_grid = self._logits(inputs.to(self.head.bias), points.to(self.head.bias)).softmax(-1).cpu().numpy()
        if self.sizes.smoothing:  # it irons out the warp's small wrinkles
            tree, sigma = KDTree(places.numpy()), np.radians(self.sizes.smoothing)
            pairs = tree.sparse_distance_matrix(tree, 3 * sigma, output_type="ndarray")
            weights = np.exp(-0.5 * (pairs["v"] / sigma) ** 2)
            weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
            on_grid = csr_array((weights.astype(np.float32), (pairs["i"], pairs["j"]))) @ on_grid
        faces = triangulate(points.double().numpy())  # the rounding decides how its squares are cut
        return interpolation_matrix(places.numpy(), hemisphere.sphere.vertices, faces) @ on_grid

    def _register(self, folding: Field, points: Tensor) -> tuple[Tensor, Tensor]:
        """Give the points' places on the subject's sphere, and the inputs there."""
        template = self.template["network"](healpix_points(32).to(self.head.bias)).T.cpu()
        mean, variance = map(Field.from_healpix, template.split(2))
        found = register(folding, mean, variance, self.sizes.stiffness, rigid=self.sizes.method == "rigid")
        places, steps = found.places(points), _SHIFT_UNIT * torch.eye(3)
        values, expected = found.folding(places), mean(points)
        rises = [mean(displace(points, each)) - mean(displace(points, -each)) for each in steps]
        pulls = ((values - expected)[:, None] * torch.stack(rises, 1) / (2 * _SHIFT_UNIT)).flatten(0, 1)
        return places, torch.cat([values, expected, 0.2 * pulls, 10 * (places @ found.rotation.T - points).T])

    def _logits(self, inputs: Tensor, points: Tensor) -> Tensor:
        if self.sizes.atoms:
            encoding, mix, modulate = self.positions.values()
            gain, offset = (0.3 * modulate(encoding(points))).chunk(2, dim=-1)
            inputs = (mix(inputs.T) * (1 + gain) + offset).T.contiguous()
        state = self.backbone(inputs).T
        if not self.sizes.prior:
            return self.head(state)
        displacement, weight = self.shift(state).split([3, 1], dim=-1)
        prior = Field(self.prior.float().cpu()).blur(0.8)
        fractions = prior(displace(points, _SHIFT_UNIT * displacement))
        return self.head(state) + (1 + 0.3 * weight) * torch.log(fractions.T.clamp(min=0) + _PRIOR_FLOOR)


def register(folding: Field, mean: Field, variance: Field, stiffness: float, *, rigid: bool) -> Registration:
    """Rotate ``folding`` onto a template and, unless ``rigid``, warp it."""
    folding, start, match, negated = rough_rotation(folding, mean)
    points = healpix_points(16)
    misfit = _folding_misfit(folding, mean, variance, points, 4.0)

    def turn(vector: Tensor) -> Tensor:
        return torch.matrix_exp(torch.linalg.cross(0.1 * vector.expand(3, 3), torch.eye(3))) @ start

    rotation = turn(_minimise(lambda vector: misfit(points @ turn(vector)), torch.zeros(3)))
    displacement = torch.zeros(3, 0)
    for blur, nside, lmax in () if rigid else _STAGES:
        error = _folding_misfit(folding, mean, variance, healpix_points(nside), blur)
        displacement = _fit_stage(error, rotation, nside, warp_cost(lmax, stiffness, 1.75), displacement)
    return Registration(folding, rotation, Field(displacement), match, negated)


def _folding_misfit(moving: Field, mean: Field, variance: Field, points: Tensor, blur: float) -> _Energy:
    """The error of ``moving`` at some places against the template at ``points``."""
    moving, target = moving.blur(blur), mean.blur(blur)(points)
    weights = torch.tensor([[1.0], [0.5]]) / (variance.blur(blur + 2)(points).clamp(min=0.02) + 0.1)
    return lambda places: (weights * (moving(places) - target).square()).sum(dim=0).mean()


def _fit_stage(misfit: _Energy, rotation: Tensor, nside: int, cost: Tensor, start: Tensor) -> Tensor:
    transform, points = healpix_transform(nside, int(len(cost) ** 0.5) - 1), healpix_points(nside)
    unit = 0.1 * (1 + cost / 50).rsqrt()  # makes all directions about equally steep

    def energy(scaled: Tensor) -> Tensor:
        displacement = scaled * unit
        places = displace(points, transform.synthesis(displacement).T) @ rotation
        return misfit(places) + (cost * displacement.square()).sum()

    return unit * _minimise(energy, nn.functional.pad(start, (0, len(cost) - start.shape[1])) / unit)


@torch.enable_grad()
def _minimise(energy: _Energy, start: Tensor) -> Tensor:
    values = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([values], max_iter=20, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        (loss := energy(values)).backward()
        return loss

    optimiser.step(evaluate)
    return values.detach()
