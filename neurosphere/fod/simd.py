"""Whole rows as register values inside numba code.

The solver's rows are too short for LLVM's loop vectoriser, which spends longer on set-up and remainders than
on the work. These are LLVM's portable vector types, lowered to whatever the processor has.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

ROW = 48  # float64 lanes: 45 harmonics and up to three isotropic tissues
TILE = 80  # float32 lanes: few enough accumulators for AVX2, enough to hide latency on AVX-512

_FAST = ("reassoc", "contract", "nsz")
_INDEX = ir.IntType(32)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class _Lanes(types.Type):
    """Several 512-bit vectors: LLVM would break one vector of 48 or 80 lanes into scalars."""

    def __init__(self, dtype: Any) -> None:
        double = dtype == types.float64
        self.dtype = dtype
        self.vector = ir.VectorType(ir.DoubleType(), 8) if double else ir.VectorType(ir.FloatType(), 16)
        self.count = (ROW if double else TILE) // self.vector.count
        self.group = ir.ArrayType(self.vector, self.count)
        super().__init__(f"Lanes({dtype})")

    def split(self, builder: Any, group: Any) -> list[Any]:
        return [builder.extract_value(group, part) for part in range(self.count)]

    def join(self, builder: Any, parts: Iterable[Any]) -> Any:
        return cgutils.pack_array(builder, list(parts))

    def times(self, builder: Any, factor: Any, group: Any) -> list[Any]:
        first = builder.insert_element(self.vector(ir.Undefined), factor, _INDEX(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, self.vector.count)(None))
        return [builder.fmul(spread, part, flags=_FAST) for part in self.split(builder, group)]


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.group)


def _row_pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    lanes = _Lanes(signature.args[0].dtype)
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    rows = builder.bitcast(data, lanes.group.as_pointer())
    return [builder.gep(rows, [args[1], _INDEX(part)]) for part in range(lanes.count)]


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read a row of a C-contiguous array whose rows are ROW float64 or TILE float32 long. Unchecked."""
    lanes = _Lanes(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row_pointers(context, builder, signature, args)
        return lanes.join(builder, (builder.load(pointer, align=4) for pointer in pointers))

    return lanes(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write a row; the inverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _row_pointers(context, builder, signature, args)
        for part, pointer in zip(lanes.split(builder, args[2]), pointers, strict=True):
            builder.store(part, pointer, align=4)

    return types.void(array, types.intp, lanes), build


@intrinsic
def scaled(_: Any, factor: Any, lanes: Any) -> Any:
    """factor * lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return lanes.join(builder, lanes.times(builder, args[0], args[1]))

    return lanes(lanes.dtype, lanes), build


@intrinsic
def add_scaled(_: Any, base: Any, factor: Any, lanes: Any) -> Any:
    """base + factor * lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(lanes.split(builder, args[0]), lanes.times(builder, args[1], args[2]), strict=True)
        return lanes.join(builder, (builder.fadd(*pair, flags=_FAST) for pair in pairs))

    return lanes(lanes, lanes.dtype, lanes), build


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """The inner product of two float64 rows."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = None
        for pair in zip(left.split(builder, args[0]), right.split(builder, args[1]), strict=True):
            product = builder.fmul(*pair, flags=_FAST)
            total = product if total is None else builder.fadd(total, product, flags=_FAST)
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double, left.vector])
        reduce = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fadd.v8f64")
        return builder.call(reduce, [double(-0.0), total], fastmath=_FAST)

    return types.float64(left, right), build
