"""The transform on grids of rings: Fourier sums along each ring, then Legendre sums across rings.

Tables are built at their first use, for one direction and one precision.
"""

from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ._aliasing import Correction, corrections
from ._legendre import Latitudes, Legendre, one_blas_thread
from ._longitudes import EqualRings, HealpixRings
from ._products import FixedMatrix
from ._tensors import last_axis_is_outermost
from .grids import Rings
from .harmonics import n_coefficients

if TYPE_CHECKING:
    from ._compiled import CompiledRings

_MAX_DEGREE = 1800  # past this, the recurrence starts below the range of float64


class SeparableTransform:
    """Weighted least squares on rings that are symmetric about the equator, but for a lone north pole."""

    def __init__(self, rings: Rings, lmax: int, even: bool) -> None:
        if lmax > _MAX_DEGREE:
            raise ValueError(f"Expected lmax of at most {_MAX_DEGREE}, received {lmax}.")
        self._basis = _RingMatrix(Latitudes(rings, lmax, even, fits=False), is_corrected=False)
        self._fit = _RingMatrix(Latitudes(rings, lmax, even, fits=True), is_corrected=rings.is_healpix)

    def analysis(self, values: Tensor) -> Tensor:
        return self._fit.product(values, True)

    def synthesis(self, coefficients: Tensor) -> Tensor:
        return self._basis.product(coefficients)


class _RingMatrix(FixedMatrix):
    """A matrix (points, coefficients), kept as its factors."""

    def __init__(self, latitudes: Latitudes, *, is_corrected: bool) -> None:
        super().__init__(
            (int(latitudes.rings.sizes.sum()), n_coefficients(latitudes.lmax, even=latitudes.even)), -1
        )
        self._latitudes, self._is_corrected = latitudes, is_corrected
        self._loops: dict[np.dtype, CompiledRings] = {}
        self._corrections: dict[bool, list[Correction]] = {}

    def prepare(self, is_double: bool) -> None:
        _ = self._factors, self._corrections_for(is_double)

    def multiply_traceably(self, tensor: Tensor, transposed: bool) -> Tensor:
        return self._apply(tensor, transposed, compiled=False)

    def multiply(self, tensor: Tensor, transposed: bool) -> Tensor:
        """Keeps the dtype and the memory order."""
        if not tensor.numel():
            return tensor.new_empty((*tensor.shape[:-1], self.shape[transposed]))
        if tensor.is_cpu and not self._is_corrected and tensor.is_contiguous() and tensor.element_size() >= 4:
            return self._by_loops(tensor, transposed)  # the steps below take as long as a small transform
        result = self._apply(tensor, transposed, compiled=tensor.is_cpu)
        if last_axis_is_outermost(tensor):
            return result.movedim(-1, 0).contiguous().movedim(0, -1).detach()
        return result.contiguous().detach()

    def _apply(self, maps: Tensor, transposed: bool, compiled: bool) -> Tensor:
        if torch.is_autocast_enabled(device := "cuda" if maps.is_cuda else "cpu"):
            with torch.autocast(device, enabled=False):
                return self._apply(maps, transposed, compiled)
        if maps.element_size() < 4:
            return self._apply(maps.float(), transposed, compiled).to(maps.dtype)
        step = self._by_loops if compiled else self._by_operations
        needed = self._corrections_for(maps.dtype == torch.float64)
        if transposed:
            return reduce(lambda result, correct: correct(result), needed, step(maps, True))
        return step(reduce(lambda given, correct: correct(given, transposed=True), needed[::-1], maps), False)

    def _by_loops(self, maps: Tensor, transposed: bool) -> Tensor:
        array = np.ascontiguousarray(maps.numpy())
        if (loops := self._loops.get(array.dtype)) is None:
            from ._compiled import CompiledRings  # numba is slow to import, and a dense transform needs none

            loops = self._loops[array.dtype] = CompiledRings(self._latitudes, array.dtype)
        shape = array.shape
        result = loops.multiply(array.reshape(-1, shape[-1]), transposed)
        return torch.from_numpy(result.reshape(shape[:-1] + result.shape[1:]))

    def _by_operations(self, maps: Tensor, transposed: bool) -> Tensor:
        (longitudes, legendre), flat = self._factors, maps.reshape(-1, maps.shape[-1])
        if transposed:
            result = legendre.project(longitudes.project(flat))
        else:
            result = longitudes.expand(legendre.expand(flat))
        return result.reshape(*maps.shape[:-1], self.shape[transposed])

    @cached_property
    def _factors(self) -> tuple[EqualRings | HealpixRings, Legendre]:
        rings, lmax = self._latitudes.rings, self._latitudes.lmax
        return (HealpixRings if rings.is_healpix else EqualRings)(rings, lmax), Legendre(self._latitudes)

    def _corrections_for(self, is_double: bool) -> list[Correction]:
        if not self._is_corrected:
            return []
        if is_double not in self._corrections:
            with one_blas_thread():
                self._corrections[is_double] = corrections(self._latitudes, 1e-12 if is_double else 1e-6)
        return self._corrections[is_double]
