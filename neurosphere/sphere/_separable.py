"""The transform on grids of rings: Fourier sums along each ring, then Legendre sums across rings."""

import numpy as np
import torch
from torch import Tensor, nn

from ._aliasing import AliasCorrection
from ._legendre import Legendre, least_squares_tables, legendre_tables
from ._longitudes import EqualRings, HealpixRings
from ._products import FixedMatrix
from ._tensors import Constant, last_axis_is_outermost, take_columns
from .grids import Rings
from .harmonics import n_coefficients

# On a CPU, maps go through in chunks that stay in cache, yet are wide enough for fast matrix products.
_POINTS_PER_CHUNK = 2**18
_MIN_MAPS_PER_CHUNK = 16
_VALUES_FOR_ONE_THREAD = 2**16  # too few to gain from more


class SeparableTransform:
    """Weighted least squares on rings that are symmetric about the equator, but for a lone north pole."""

    def __init__(self, rings: Rings, lmax: int, even: bool) -> None:
        n_missing = int(not np.isclose(rings.colatitudes[0], np.pi - rings.colatitudes[-1]))
        n_rings = len(rings.sizes) + n_missing
        north = np.arange((n_rings + 1) // 2)
        paired_sizes = rings.sizes[north] * np.where(2 * north + 1 == n_rings, 1, 2)
        tables = legendre_tables(rings.colatitudes[north], lmax, even)
        fits = least_squares_tables(tables, rings.point_weights[north], paired_sizes)
        is_healpix = rings.first_longitudes.any()
        longitudes = (
            HealpixRings(rings, lmax)
            if is_healpix
            else EqualRings(np.zeros(n_rings), int(rings.sizes[0]), lmax)
        )
        self._basis = basis = _RingMatrix(rings, n_rings, longitudes, tables, lmax, even)
        self._fit = fit = _RingMatrix(rings, n_rings, longitudes, fits, lmax, even)
        if is_healpix:
            fit.correction = AliasCorrection(
                lambda c: fit.compiled.project(basis.compiled.expand(c)),
                lambda c: basis.compiled.project(fit.compiled.expand(c)),
                lmax,
                even,
            )

    def analysis(self, values: Tensor) -> Tensor:
        return self._fit.product(values, True)

    def synthesis(self, coefficients: Tensor) -> Tensor:
        return self._basis.product(coefficients)


class _RingMatrix(FixedMatrix):
    """A matrix of shape (points, coefficients), kept as its factors."""

    def __init__(
        self,
        rings: Rings,
        n_rings: int,
        longitudes: EqualRings | HealpixRings,
        tables: list[np.ndarray],
        lmax: int,
        even: bool,
    ) -> None:
        from ._compiled import CompiledRings  # numba is slow to import, and a dense transform needs none

        super().__init__((int(rings.sizes.sum()), n_coefficients(lmax, even=even)), -1)
        self._longitudes, self._legendre = longitudes, Legendre(tables, n_rings, lmax, even)
        self.compiled = CompiledRings(rings, n_rings, tables, lmax, even)
        # A lone north pole is mirrored by a ring of zeros.
        self._n_padding = (n_rings - len(rings.sizes)) * int(rings.sizes[0])
        self.correction: AliasCorrection | None = None
        self._to_rings = None if rings.order is None else Constant(np.argsort(rings.order))
        self._from_rings = None if rings.order is None else Constant(rings.order)

    def multiply_traceably(self, tensor: Tensor, transposed: bool) -> Tensor:
        result = self._apply(tensor.reshape(-1, tensor.shape[-1]), transposed, compiled=False)
        return result.reshape(*tensor.shape[:-1], self.shape[transposed])

    def multiply(self, tensor: Tensor, transposed: bool) -> Tensor:
        """Keeps the dtype and the memory order."""
        shape, maps = (*tensor.shape[:-1], self.shape[transposed]), tensor.reshape(-1, tensor.shape[-1])
        chunk = max(_MIN_MAPS_PER_CHUNK, _POINTS_PER_CHUNK // self.shape[0]) * torch.get_num_threads()
        n_chunks = -(-len(maps) // chunk) if tensor.is_cpu else min(len(maps), 1)
        if last_axis_is_outermost(tensor):
            layout = tensor.ndim - 1, *range(tensor.ndim - 1)
            result = torch.empty_permuted(shape, layout, dtype=tensor.dtype, device=tensor.device)
        elif n_chunks == 1:
            return (
                self._apply(maps, transposed, _suits_compiled_loops(maps)).contiguous().view(shape).detach()
            )
        else:
            result = tensor.new_empty(shape)
        if n_chunks:
            targets = result.view(-1, shape[-1])
            for source, target in zip(maps.chunk(n_chunks), targets.chunk(n_chunks), strict=True):
                target.copy_(self._apply(source, transposed, _suits_compiled_loops(source)))
        return result

    def _apply(self, maps: Tensor, transposed: bool, compiled: bool) -> Tensor:
        if torch.is_autocast_enabled(device := "cuda" if maps.is_cuda else "cpu"):
            with torch.autocast(device, enabled=False):
                return self._apply(maps, transposed, compiled)
        if maps.element_size() < 4:
            return self._apply(maps.float(), transposed, compiled).to(maps.dtype)
        return (self._project if transposed else self._expand)(maps.contiguous(), compiled)

    def _project(self, values: Tensor, compiled: bool) -> Tensor:
        if self._to_rings is not None:
            values = take_columns(values, self._to_rings)
        if self._n_padding:
            values = nn.functional.pad(values, (0, self._n_padding))
        if compiled:
            coefficients = torch.from_numpy(self.compiled.project(values.numpy(force=True)))
        else:
            coefficients = self._legendre.project(self._longitudes.project(values))
        return coefficients if self.correction is None else self.correction(coefficients)

    def _expand(self, coefficients: Tensor, compiled: bool) -> Tensor:
        if self.correction is not None:
            coefficients = self.correction(coefficients, transposed=True)
        if compiled:
            values = torch.from_numpy(self.compiled.expand(coefficients.numpy(force=True)))
        else:
            values = self._longitudes.expand(self._legendre.expand(coefficients))
        if self._n_padding:
            values = values[:, : self.shape[0]]
        return values if self._from_rings is None else take_columns(values, self._from_rings)


def _suits_compiled_loops(maps: Tensor) -> bool:
    """They run on one thread, where they are about twice as fast as torch's operations."""
    return maps.is_cpu and (torch.get_num_threads() <= 2 or maps.numel() <= _VALUES_FOR_ONE_THREAD)
