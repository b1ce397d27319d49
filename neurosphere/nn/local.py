"""A Green's function of small support that tells directions apart."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from neurosphere.sphere._products import FixedMatrix
from neurosphere.sphere._tensors import Constant, check_tensor, flatten_grid
from neurosphere.sphere.grids import Grid, check_grid
from neurosphere.sphere.harmonics import check_count

from .scales import ScaledLayer

__all__ = ["LocalOperator"]

Direction = ArrayLike | Callable[[np.ndarray], np.ndarray]

_MAX_CONDITION = 1e4
_MAX_ENTRIES = 2**27


class LocalOperator(ScaledLayer):
    """Convolve with a kernel of small support that is oriented by a direction d.

    Let ρ be the angle from u to v = Rn over ``radius``, and α the bearing of v from d in the tangent plane
    at u. The Green's function is G(u, R) = (1 - ρ²)² Σ_k weight[k] q_k(ρ, α) for ρ < 1, and zero beyond.
    The q_k are dual, under that window and the grid's weights, to the terms 1, (2ρ)², and (2ρ)^m cos mα and
    (2ρ)^m sin mα for m = 1 to ``order``. So g(u) = Σ_k weight[k] c_k(u) + bias, where c(u) is the weighted
    least-squares fit of those terms to f about u: its value, Laplacian, gradient, and so on.

    Rotating f and d together rotates g. With a fixed d it commutes with rotations about d, and with
    ``order=0`` with all. That is exact for rotations that map the grid onto itself; for others the error
    falls as the grid is refined.

    Between Gauss or equiangular grids of the same longitudes, with d along z or ``order=0``, it is applied
    to each ring's Fourier series. Beyond the radius it is then zero only to rounding.

    Parameters
    ----------
    in_channels, out_channels : int
    grid : Grid
    out_grid : Grid, optional
        Where the output lies, if not on ``grid``.
    radius : float, optional
        In radians. By default it takes in about nine points, or more for a higher order or a coarser
        ``out_grid``. It is saved and loaded with the weights, which so mean the same on any grid that
        resolves it.
    order : int
        The highest angular frequency m.
    direction : array_like of shape (3,), or callable
        d, or a function that gives it, (n, 3), at points, (n, 3). Only the direction of its tangent part
        counts; where there is none, the terms of m > 0 are dropped.

    Attributes
    ----------
    weight : Parameter, shape (out_channels, n_terms * in_channels)
        Term by term, in the order above; there are 2 + 2 ``order``.
    bias : Parameter, shape (out_channels,)

    References
    ----------
    It is designed in the framework of Tang et al. (2026), arXiv:2601.03561, whose own operators are zonal
    or global.

    Examples
    --------
    >>> LocalOperator(3, 4, Grid.healpix(8), out_grid=Grid.healpix(4))(torch.zeros(2, 3, 768)).shape
    torch.Size([2, 4, 192])
    """

    _scale = "radius"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        grid: Grid,
        *,
        out_grid: Grid | None = None,
        radius: float | None = None,
        order: int = 1,
        direction: Direction = (0, 0, 1),
    ) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels, 1)
        self.out_channels = check_count("out_channels", out_channels, 1)
        self.grid, self.out_grid = check_grid(grid), check_grid(grid if out_grid is None else out_grid)
        self.order = check_count("order", order, 0)
        self._direction = _direction_at(self.out_grid, direction)
        zonal = not order or (
            not callable(direction) and np.ndim(direction) == 1 and not np.asarray(direction)[:2].any()
        )
        self._on_rings = zonal and len(grid.shape) == 2 and grid.shape[1:] == self.out_grid.shape[1:]
        self._set_scale(_default_radius(self.grid, self.out_grid, order) if radius is None else radius)
        fan_in = (2 + 2 * order) * in_channels
        self.weight = nn.Parameter(torch.randn(out_channels, fan_in) * (2 / fan_in) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, values: Tensor) -> Tensor:
        """Apply the operator. The result lies in memory point by point, which is also the fastest input.

        Parameters
        ----------
        values : Tensor, shape (..., in_channels, n_points) or (..., in_channels, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., out_channels, n_out_points)
            With rings and longitudes apart if they came so, and its grid has them.
        """
        if (flat := flatten_grid(values, self.grid.shape)) is not values:
            return self.forward(flat).unflatten(-1, self.out_grid.shape)
        check_tensor(values, "values", (self.in_channels, len(self.grid)), f" on {self.grid}")
        if not values.numel():  # FFTs refuse an empty batch
            zero = values.sum((-2, -1), keepdim=True) + self.weight.sum() + self.bias[:, None]
            return zero.expand(*zero.shape[:-1], len(self.out_grid))
        if not self._on_rings:
            return self._mix(values.movedim(-1, 0), self.bias).movedim(0, -1)
        precise = torch.promote_types(values.dtype, torch.float32)  # FFTs lack half precision
        spectra = torch.view_as_real(torch.fft.rfft(values.unflatten(-1, self.grid.shape).to(precise)))
        mixed = self._mix(spectra.flatten(-3).movedim(-1, 0).to(values.dtype), None)
        parts = mixed.to(precise).unflatten(0, (self.out_grid.shape[0], -1, 2)).unbind(2)
        rings = torch.fft.irfft(torch.complex(*parts), self.grid.shape[1], dim=1)
        return (rings.flatten(0, 1) + self.bias).to(mixed.dtype).movedim(0, -1)

    def _set_scale(self, value: float) -> None:
        stencil = _fit_stencil(self.grid, self.out_grid, value, self.order, self._direction)
        self._stencil = stencil.on_rings(self.grid.shape[1]) if self._on_rings else stencil
        self.radius = float(value)

    def _mix(self, values: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(self._stencil(values).movedim(1, -2).flatten(-2), self.weight, bias)

    def extra_repr(self) -> str:
        grids = f"{self.grid} to {self.out_grid}"
        return (
            f"{self.in_channels}, {self.out_channels}, {grids}, radius={self.radius:.3g}, order={self.order}"
        )


class Interpolation(ScaledLayer):
    """The mean under `LocalOperator`'s window, from (n_points, ...) to (n_out_points, ...)."""

    _scale = "radius"

    def __init__(self, grid: Grid, out_grid: Grid) -> None:
        super().__init__()
        self.grid, self.out_grid = grid, out_grid
        self._set_scale(1.4 * _spacing(grid))

    def forward(self, values: Tensor) -> Tensor:
        return self._stencil(values).squeeze(1)

    def _set_scale(self, value: float) -> None:
        self.radius, self._stencil = value, local_mean(self.grid, self.out_grid, value / _spacing(self.grid))


class Stencil(FixedMatrix):
    """A fixed sparse map from (n_points, ...) to (n_out_points, n_terms, ...)."""

    def __init__(self, matrix: sparse.csr_array, n_terms: int) -> None:
        super().__init__((int(matrix.shape[0]), int(matrix.shape[1])), 0)
        self._matrix, self._n_terms, self._rows = matrix, n_terms, _sparse_rows(matrix)

    def __call__(self, values: Tensor) -> Tensor:
        return self.product(values).unflatten(0, (-1, self._n_terms))

    def multiply_traceably(self, tensor: Tensor, transposed: bool) -> Tensor:
        """``embedding_bag`` is a sparse product, and on the CPU up to twice as fast as ``torch.sparse``."""
        columns, starts, entries = (
            each.like(tensor) for each in (self._columns if transposed else self._rows)
        )
        table = tensor.reshape(tensor.shape[0], -1).contiguous()
        product = functional.embedding_bag(columns, table, starts, mode="sum", per_sample_weights=entries)
        return product.view(self.shape[transposed], *tensor.shape[1:])

    def multiply(self, tensor: Tensor, transposed: bool) -> Tensor:
        if not tensor.numel():
            return tensor.new_empty(self.shape[transposed], *tensor.shape[1:])
        return self.multiply_traceably(tensor.detach(), transposed).detach()

    @cached_property
    def _columns(self) -> tuple[Constant, ...]:
        return _sparse_rows(self._matrix.T.tocsr())

    def on_rings(self, length: int) -> "Stencil":
        """The same map between Fourier series (ring, frequency, real or imaginary) of rings of ``length``.

        It must commute with a step along them. Each frequency then needs one entry for each nearby ring,
        where a point near a pole has hundreds of neighbours.
        """
        count, size = self._n_terms, 2 * (length // 2 + 1)
        n_out, n_in = self._matrix.shape[0] // (count * length), self._matrix.shape[1] // length
        first = (np.arange(n_out)[:, None] * length * count + np.arange(count)).ravel()
        kernels = self._matrix[first].tocoo().reshape(-1, length).tocsr()
        used = np.flatnonzero(np.diff(kernels.indptr))
        spectra = np.fft.rfft(kernels[used].toarray())
        blocks = np.array([[spectra.real, spectra.imag], [-spectra.imag, spectra.real]]).transpose(2, 3, 0, 1)
        # A term is even or odd in longitude, so half of these are zero.
        kernel, frequency, part, source = kept = np.nonzero(np.abs(blocks) > 1e-13)
        out_ring, term, ring = np.unravel_index(used[kernel], (n_out, count, n_in))
        places = (out_ring * size + 2 * frequency + part) * count + term, ring * size + 2 * frequency + source
        return Stencil(sparse.csr_array((blocks[kept], places), (n_out * size * count, n_in * size)), count)

    def __reduce__(self) -> tuple[type, tuple[sparse.csr_array, int]]:
        return Stencil, (self._matrix, self._n_terms)


def _sparse_rows(matrix: sparse.csr_array) -> tuple[Constant, ...]:
    indices = (each.astype(np.int32, copy=False) for each in (matrix.indices, matrix.indptr[:-1]))
    return *map(Constant, indices), Constant(matrix.data)


def local_fit(grid: Grid, out_grid: Grid, radius: float | None, order: int, direction: Direction) -> Stencil:
    """The map from values to the coefficients c_k of `LocalOperator`."""
    radius = _default_radius(grid, out_grid, order) if radius is None else radius
    return _fit_stencil(grid, out_grid, radius, order, _direction_at(out_grid, direction))


def _default_radius(grid: Grid, out_grid: Grid, order: int) -> float:
    return min(max((1.75 + 0.4 * max(order - 1, 0)) * _spacing(grid), 1.15 * _spacing(out_grid)), 3.0)


def _direction_at(grid: Grid, direction: Direction) -> bytes:
    """As bytes, which can be the key of a cache."""
    vectors = np.asarray(direction(grid.points) if callable(direction) else direction, dtype=np.float64)
    if vectors.shape not in ((3,), grid.points.shape) or not np.isfinite(vectors).all() or not vectors.any():
        raise ValueError(
            f"Expected a finite, non-zero direction of shape (3,) or (n_points, 3), received {direction!r}."
        )
    return vectors.tobytes()


@lru_cache(maxsize=16)
def local_mean(grid: Grid, out_grid: Grid, width: float = 1.4) -> Stencil:
    """The mean under the operator's window, whose radius is ``width`` spacings of ``grid``."""
    rows, columns, _, window = _neighbours(grid, out_grid, min(width * _spacing(grid), 3.0))
    if empty := len(out_grid) - len(np.unique(rows)):
        raise ValueError(f"Expected points of {grid} near each of {out_grid}, received none near {empty}.")
    window /= np.bincount(rows, window)[rows]
    return Stencil(sparse.csr_array((window, (rows, columns)), shape=(len(out_grid), len(grid))), 1)


@lru_cache(maxsize=16)
def _fit_stencil(grid: Grid, out_grid: Grid, radius: float, order: int, direction: bytes) -> Stencil:
    if not 0 < radius < math.pi:
        raise ValueError(f"Expected a radius between 0 and π radians, received {radius}.")
    if (entries := len(grid) * len(out_grid) * math.sin(radius / 2) ** 2 * (2 + 2 * order)) > _MAX_ENTRIES:
        raise ValueError(
            f"Expected at most {_MAX_ENTRIES:.1e} kernel entries, received about {entries:.1e}; lower radius."
        )
    rows, columns, angles, window = _neighbours(grid, out_grid, radius)
    vectors = np.frombuffer(direction).reshape(-1, 3)
    across = np.cross(out_grid.points, vectors)
    is_oriented = np.linalg.norm(across, axis=1) > 1e-9 * np.abs(vectors).max()
    across[~is_oriented] = np.cross(out_grid.points[~is_oriented], [0.36, 0.48, 0.8])
    along = np.cross(across, out_grid.points)
    bearings = np.arctan2(*((axis[rows] * grid.points[columns]).sum(axis=1) for axis in (across, along)))
    offsets = 2 * angles / radius * np.exp(1j * bearings)
    waves = [part(offsets**m) for m in range(1, order + 1) for part in (np.real, np.imag)]
    terms = np.column_stack([np.ones(len(rows)), np.abs(offsets) ** 2, *waves])
    count, size = terms.shape[1], len(out_grid)
    sums = sparse.csr_array((window, (rows, np.arange(len(rows)))), shape=(size, len(rows)))
    gram = np.stack([sums @ (terms * term[:, None]) for term in terms.T], axis=1)
    spectrum = np.linalg.eigvalsh(gram)
    if poor := np.count_nonzero(spectrum[:, 0] * _MAX_CONDITION <= spectrum[:, -1]):
        raise ValueError(
            f"Expected enough points of {grid} within {radius:.3g} radians to fit order {order}, received "
            f"too few at {poor} places; raise radius or lower order."
        )
    duals = np.einsum("nkj,nj->nk", np.linalg.inv(gram)[rows], terms * window[:, None])
    duals[~is_oriented[rows], 2:] = 0
    places = (rows[:, None] * count + np.arange(count)).ravel(), columns.repeat(count)
    return Stencil(sparse.csr_array((duals.ravel(), places), shape=(size * count, len(grid))), count)


def _neighbours(grid: Grid, out_grid: Grid, radius: float) -> tuple[np.ndarray, ...]:
    """Each pair within ``radius``: its output point, its input point, its angle and its weight."""
    pairs = KDTree(out_grid.points).sparse_distance_matrix(
        KDTree(grid.points), 2 * math.sin(radius / 2), output_type="ndarray"
    )
    angles = 2 * np.arcsin(pairs["v"] / 2)
    return pairs["i"], pairs["j"], angles, (1 - (angles / radius) ** 2) ** 2 * grid.weights[pairs["j"]]


def _spacing(grid: Grid) -> float:
    return math.sqrt(grid.weights.max())
