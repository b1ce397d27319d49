"""Fields on a sphere about each atom, and networks from those to a molecule's energy."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from neurosphere.nn import EquivariantOperator, FusedOperator
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.sphere import Grid, SphericalTransform, degrees, real_harmonics
from neurosphere.sphere._tensors import Constant

ELEMENTS = np.array([1, 6, 7, 8, 16])
LMAX = 9  # bandwidth 10
RADIUS = 0.9  # bohr: under half of QM7's shortest bond, so that no two spheres meet
_INNER_LMAX = 4
_SHELLS, _SHELL_LMAX = np.geomspace(1.9, 8.0, 10), 3  # bohr: from a bond to a third neighbour


def _pairs(positions: np.ndarray, lmax: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the mask (atoms, atoms) of j ≠ i, and each such pair's distance and its direction's harmonics."""
    others = ~np.eye(len(positions), dtype=bool)
    offsets = (positions[None] - positions[:, None]).astype(float)[others]
    distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
    return others, distances, real_harmonics(offsets / distances, lmax)


def potentials(charges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Give the harmonics (atoms, elements, 100) of Σ Z_i Z_j / |x - p_j| on atom i's sphere, over j ≠ i.

    The multipole expansion is exact, so that no grid spoils the invariance under rotation.
    """
    others, distances, harmonics = _pairs(positions, LMAX)
    degree = degrees(LMAX)
    terms = np.zeros((*others.shape, len(degree)))
    radial = 4 * np.pi / (2 * degree + 1) * (RADIUS / distances) ** degree / distances
    terms[others] = radial * harmonics
    return charges[:, None, None] * ((charges == ELEMENTS[:, None]) * charges @ terms)


def shell_densities(charges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Give the harmonics (atoms, elements × shells, 16) of where the other atoms lie, by their distance.

    This is `potentials` with local Green's functions. Coulomb's reaches so far that it hides bond lengths.
    """
    others, distances, harmonics = _pairs(positions, _SHELL_LMAX)
    nearness = np.exp(-0.5 * (np.log(distances / _SHELLS) / np.log(_SHELLS[1] / _SHELLS[0])) ** 2)
    terms = np.zeros((*others.shape, len(_SHELLS), (_SHELL_LMAX + 1) ** 2))
    terms[others] = (24 * nearness / distances**2)[..., None] * harmonics[:, None]
    return ((charges == ELEMENTS[:, None]) @ terms.reshape(*others.shape, -1)).reshape(
        len(charges), -1, terms.shape[-1]
    )


class _Means(nn.Module):
    """Each potential's mean over its sphere: all that a perceptron can use and stay invariant."""

    size = len(ELEMENTS)

    def forward(self, coefficients: Tensor) -> Tensor:
        return coefficients[..., 0]


class _Invariants(nn.Module):
    """The power by degree after one operator, and after a second that follows a product on the sphere.

    A product has a known degree, so on this grid, unlike any other nonlinearity, it is exactly equivariant.
    """

    def __init__(self, branches: Sequence[str], width: int) -> None:
        super().__init__()
        operator = partial(FusedOperator, branches=branches, isotropic=True)
        self.first = operator(len(ELEMENTS), width, LMAX)
        self.factors = operator(len(ELEMENTS), 2 * width, _INNER_LMAX)
        self.second = operator(width + len(ELEMENTS), width, _INNER_LMAX)
        self.sphere = SphericalTransform(
            Grid.gauss(3 * _INNER_LMAX // 2 + 1, 3 * _INNER_LMAX + 1), _INNER_LMAX
        )
        self._means = Constant((degrees(LMAX) == np.c_[: LMAX + 1]) / (2.0 * np.c_[: LMAX + 1] + 1))
        self.size = len(ELEMENTS) + width * (LMAX + _INNER_LMAX + 3)

    def forward(self, coefficients: Tensor) -> Tensor:
        # With the coefficients outermost, no operator or transform has to transpose.
        stacked, means = coefficients.permute(2, 0, 1).contiguous(), self._means.like(coefficients)
        low = stacked[: (_INNER_LMAX + 1) ** 2]
        value, gate = self.sphere.synthesis(self.factors(low.permute(1, 2, 0))).permute(2, 0, 1).chunk(2, 2)
        product = 0.3 * self.sphere.analysis((value * gate).permute(1, 2, 0)).permute(2, 0, 1)
        second = self.second(torch.cat([product, low], dim=2).permute(1, 2, 0)).permute(2, 0, 1)
        powers = (
            self._first_powers(stacked, means),
            torch.tensordot(means[: _INNER_LMAX + 1, : len(low)], second.square(), 1),
        )
        roots = ((torch.sqrt(power + 0.1) - 0.8).permute(1, 2, 0).flatten(1) for power in powers)
        return torch.cat([stacked[0], second[0], *roots], dim=1)

    def _first_powers(self, stacked: Tensor, means: Tensor) -> Tensor:
        """As quadratic forms in the input's Gram matrices, which need no gradient; (l, atoms, width)."""
        (kernel,) = self.first.kernels()
        by_element = stacked.mT.contiguous()
        grams = torch.tensordot(means, by_element[:, None] * by_element[:, :, None], 1)
        return grams.flatten(1, 2).mT @ (kernel.weight[..., None] * kernel.weight[..., None, :]).flatten(2).mT


class EnergyNetwork(nn.Module):
    """Sums an energy for each atom, by ``members`` (molecules, atoms)."""

    def __init__(self, describe: _Means | _Invariants, hidden: int) -> None:
        super().__init__()
        self.describe, self.first = describe, nn.Linear(describe.size, hidden)
        self.element = nn.Embedding(len(ELEMENTS), hidden)
        self.rest = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, len(ELEMENTS))
        )

    def forward(self, coefficients: Tensor, _: Tensor, elements: Tensor, members: Tensor) -> Tensor:
        energies = self.rest(self.first(self.describe(coefficients)) + self.element(elements))
        return members @ energies.gather(1, elements[:, None])[:, 0]


class ShellNetwork(nn.Module):
    """Ours. It reads each shell's mean, and by degree the overlap of two operators' results on the shells."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        channels = len(ELEMENTS) * len(_SHELLS)
        self.factors = EquivariantOperator(channels, 2 * width, _SHELL_LMAX)
        self._sums = Constant(1.0 * (degrees(_SHELL_LMAX)[:, None] == range(_SHELL_LMAX + 1)))
        self.first = nn.Linear(channels + width * (_SHELL_LMAX + 1), hidden)
        self.element, self.last = nn.Embedding(len(ELEMENTS), hidden), nn.Linear(hidden, len(ELEMENTS))
        self.gates = nn.ModuleList(nn.Linear(hidden, 2 * hidden) for _ in range(2))
        self.mixes = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))

    def forward(self, _: Tensor, shells: Tensor, elements: Tensor, members: Tensor) -> Tensor:
        first, second = self.factors(shells).chunk(2, dim=1)
        overlaps = ((first * second) @ self._sums.like(shells)).flatten(1)
        state = self.first(torch.cat([shells[..., 0], overlaps], dim=1)) + 0.3 * self.element(elements)
        for gates, mix in zip(self.gates, self.mixes, strict=True):
            value, gate = gates(state).chunk(2, dim=1)
            state = state + mix(value * nn.functional.silu(gate))
        return members @ self.last(state).gather(1, elements[:, None])[:, 0]


#: Each has about 0.12 million parameters at size 1.
NETWORKS: dict[str, Callable[[float], nn.Module]] = {
    "MLP": lambda size: EnergyNetwork(_Means(), round(338 * size)),
    "Equivariant": lambda size: EnergyNetwork(
        _Invariants(["equivariant"], round(16 * size)), round(228 * size)
    ),
    "GSNO": lambda size: EnergyNetwork(_Invariants(ALL_BRANCHES, round(16 * size)), round(220 * size)),
    "Ours": lambda size: ShellNetwork(round(32 * size), round(112 * size)),
}
