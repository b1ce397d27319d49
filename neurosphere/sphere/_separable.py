"""The transform on grids of rings: Fourier sums along each ring, then Legendre sums across rings."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_unary

from ._aliasing import AliasCorrection
from ._legendre import Legendre, least_squares_tables, legendre_tables
from ._longitudes import HealpixRings, Longitudes, longitudes_for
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
        longitudes = longitudes_for(rings, n_rings, lmax)
        self._basis = basis = _RingMatrix(rings, longitudes, tables, lmax, even)
        self._fit = fit = _RingMatrix(rings, longitudes, fits, lmax, even)
        if isinstance(longitudes, HealpixRings):
            fit.correction = AliasCorrection(
                lambda c: fit.multiply(basis.multiply(c, False), True),
                lambda c: basis.multiply(fit.multiply(c, False), True),
                lmax,
                even,
            )

    def analysis(self, values: Tensor) -> Tensor:
        return _product(values, self._fit, True)

    def synthesis(self, coefficients: Tensor) -> Tensor:
        return _product(coefficients, self._basis, False)


class _RingMatrix:
    """A matrix between points and coefficients, kept as its factors."""

    def __init__(
        self, rings: Rings, longitudes: Longitudes, tables: list[np.ndarray], lmax: int, even: bool
    ) -> None:
        from ._compiled import CompiledRings  # numba is slow to import, and a dense transform needs none

        self.n_points, self.n_coefficients = int(rings.sizes.sum()), n_coefficients(lmax, even=even)
        self._longitudes, self._legendre = longitudes, Legendre(tables, longitudes.n_rings, lmax, even)
        self._compiled = CompiledRings(rings, longitudes.n_rings, tables, lmax, even)
        # A lone north pole is mirrored by a ring of zeros.
        self._n_padding = (longitudes.n_rings - len(rings.sizes)) * int(rings.sizes[0])
        self.correction: AliasCorrection | None = None
        self._to_rings = None if rings.order is None else Constant(np.argsort(rings.order))
        self._from_rings = None if rings.order is None else Constant(rings.order)

    def multiply(self, tensor: Tensor, to_coefficients: bool) -> Tensor:
        """Apply the matrix, or its transpose, along the last axis; keep the dtype and the memory order."""
        step, size = (
            (self._project, self.n_coefficients) if to_coefficients else (self._expand, self.n_points)
        )
        shape, sources = (*tensor.shape[:-1], size), tensor.reshape(-1, tensor.shape[-1])
        if tensor.element_size() < 4:
            sources = sources.float()
        count = len(sources)
        chunk = max(_MIN_MAPS_PER_CHUNK, _POINTS_PER_CHUNK // self.n_points) * torch.get_num_threads()
        n_chunks = -(-count // chunk) if tensor.is_cpu else min(count, 1)
        if last_axis_is_outermost(tensor):
            layout = tensor.ndim - 1, *range(tensor.ndim - 1)
            result = torch.empty_permuted(shape, layout, dtype=tensor.dtype, device=tensor.device)
        elif n_chunks == 1 and sources.dtype == tensor.dtype:
            # autograd would forbid changing the result in place if it knew it for a view.
            return step(sources).contiguous().view(shape).detach()
        else:
            result = tensor.new_empty(shape)
        if count:
            targets = result.view(-1, size)
            for source, target in zip(sources.chunk(n_chunks), targets.chunk(n_chunks), strict=True):
                target.copy_(step(source))
        return result

    def _project(self, values: Tensor) -> Tensor:
        values = values.contiguous()
        if self._to_rings is not None:
            values = take_columns(values, self._to_rings)
        if self._n_padding:
            values = nn.functional.pad(values, (0, self._n_padding))
        if _suits_compiled_loops(values):
            coefficients = self._compiled.project(values)
        else:
            coefficients = self._legendre.project(self._longitudes.project(values))
        return coefficients if self.correction is None else self.correction(coefficients)

    def _expand(self, coefficients: Tensor) -> Tensor:
        coefficients = coefficients.contiguous()
        if self.correction is not None:
            coefficients = self.correction(coefficients, transposed=True)
        if _suits_compiled_loops(coefficients):
            values = self._compiled.expand(coefficients)
        else:
            values = self._longitudes.expand(self._legendre.expand(coefficients))
        if self._n_padding:
            values = values[:, : self.n_points]
        return values if self._from_rings is None else take_columns(values, self._from_rings)


def _suits_compiled_loops(maps: Tensor) -> bool:
    """They run on one thread, where they are about twice as fast as torch's operations."""
    if not maps.is_cpu or _is_traced(maps):
        return False
    return torch.get_num_threads() <= 2 or maps.numel() <= _VALUES_FOR_ONE_THREAD


def _is_traced(tensor: Tensor) -> bool:
    """A tracer sees only torch's operations, and would take the loops' result for a constant."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function_unary(tensor)


def _product(tensor: Tensor, matrix: _RingMatrix, to_coefficients: bool) -> Tensor:
    """Go round autograd where nothing is differentiated or mapped: it costs as much as a small transform."""
    if (
        (tensor.requires_grad and torch.is_grad_enabled())
        or _is_traced(tensor)
        or torch.func.debug_unwrap(tensor) is not tensor
        or forward_ad.unpack_dual(tensor).tangent is not None
    ):
        return _Product.apply(tensor, matrix, to_coefficients)
    return matrix.multiply(tensor, to_coefficients)


class _Product(torch.autograd.Function):
    """The derivative of a product with a fixed matrix is another such product, so nothing is saved."""

    @staticmethod
    def forward(tensor: Tensor, matrix: _RingMatrix, to_coefficients: bool) -> Tensor:
        return matrix.multiply(tensor, to_coefficients)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.matrix, ctx.to_coefficients = inputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradients[0], ctx.matrix, not ctx.to_coefficients), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Product.apply(tangents[0], ctx.matrix, ctx.to_coefficients)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
        return _Product.apply(inputs[0].movedim(in_dims[0], 0), *inputs[1:]), 0


# torch reads this signature on every call; working it out each time takes as long as a small transform.
_Product.forward.__signature__ = inspect.signature(_Product.forward)  # type: ignore[attr-defined]
