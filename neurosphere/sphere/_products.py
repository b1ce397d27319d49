"""Products with a fixed matrix that is never formed, under autograd, vmap, torch.compile and tracers."""

import inspect
from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._tensors import is_plain, is_traced, real_tensor

_BY_HANDLE: WeakValueDictionary[int, "FixedMatrix"] = WeakValueDictionary()


class FixedMatrix(ABC):
    """Acts along ``axis``, 0 or -1. Its derivative is a product with its transpose, so nothing is saved."""

    def __init__(self, shape: tuple[int, int], axis: int) -> None:
        self.shape, self.axis = shape, axis
        # As a tensor it is an input of a compiled graph, which thus serves any matrix of this shape.
        self._number, self._handle = id(self), real_tensor(np.array([id(self)]))
        _BY_HANDLE[id(self)] = self

    @abstractmethod
    def multiply_traceably(self, tensor: Tensor, transposed: bool) -> Tensor:
        """By torch's operations alone, none of them in place, so that a tracer can record them."""

    @abstractmethod
    def multiply(self, tensor: Tensor, transposed: bool) -> Tensor:
        """By any means. The result must not be a view, or autograd would forbid changing it in place."""

    def prepare(self, is_double: bool) -> None:  # noqa: B027
        """Build whatever tables `multiply_traceably` would build at its first call."""

    def product(self, tensor: Tensor, transposed: bool = False) -> Tensor:
        if tensor.shape[self.axis] != (expected := self.shape[not transposed]):
            raise ValueError(f"Expected {expected} values on axis {self.axis}, received {tensor.shape}.")
        if is_plain(tensor) and not (tensor.requires_grad and torch.is_grad_enabled()):
            return self.multiply(tensor, transposed)  # autograd would cost as much as a small transform
        if not is_traced(tensor):
            return _MatrixProduct.apply(tensor, self, transposed)
        is_compiling = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
        # An opaque operation would have a forward derivative of zero.
        if is_compiling and forward_ad.unpack_dual(tensor).tangent is None:
            return _opaque_product(tensor, self._handle, transposed, self.axis, self.shape[transposed])
        _prepare(self._number, tensor.dtype == torch.float64)
        return self.multiply_traceably(tensor, transposed)


def _prepare(number: int, is_double: bool) -> bool:
    _BY_HANDLE[number].prepare(is_double)
    return True


# So a strict export runs it, and does not trace it. torch.compiler.assume_constant_result does just this, but
# takes a second to import.
_prepare._dynamo_marked_constant = True  # type: ignore[attr-defined]


class _MatrixProduct(torch.autograd.Function):
    @staticmethod
    def forward(tensor: Tensor, matrix: FixedMatrix, transposed: bool) -> Tensor:
        return matrix.multiply(tensor, transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        tensor, ctx.matrix, ctx.transposed = inputs
        ctx.was_contiguous = tensor.is_contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        gradient = (
            gradients[0].contiguous() if ctx.was_contiguous else gradients[0]
        )  # to keep that memory order
        return ctx.matrix.product(gradient, not ctx.transposed), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _MatrixProduct.apply(tangents[0], ctx.matrix, ctx.transposed)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
        other_end = 0 if inputs[1].axis else inputs[0].ndim - 1
        return _MatrixProduct.apply(inputs[0].movedim(in_dims[0], other_end), *inputs[1:]), other_end


# torch reads this signature on every call; working it out each time takes as long as a small transform.
_MatrixProduct.forward.__signature__ = inspect.signature(_MatrixProduct.forward)  # type: ignore[attr-defined]


@torch.library.custom_op("neurosphere::product", mutates_args=())
def _opaque_product(tensor: Tensor, handle: Tensor, transposed: bool, axis: int, size: int) -> Tensor:
    """What torch.compile calls: the compiled loops are faster than the code that it would generate."""
    return _BY_HANDLE[int(handle)].multiply(tensor, transposed).contiguous()


@_opaque_product.register_fake
def _(tensor: Tensor, handle: Tensor, transposed: bool, axis: int, size: int) -> Tensor:
    return tensor.new_empty((*tensor.shape[:-1], size) if axis else (size, *tensor.shape[1:]))


def _keep_transpose(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tensor, handle, transposed, axis, _ = inputs
    ctx.transpose = handle, not transposed, axis, tensor.shape[axis]


_opaque_product.register_autograd(
    lambda ctx, gradient: (_opaque_product(gradient, *ctx.transpose), None, None, None, None),
    setup_context=_keep_transpose,
)
