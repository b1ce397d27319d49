"""Runs of an array as register values inside numba code, where +, - and * act on them lane by lane.

The loops here are too short for LLVM's vectoriser, which spends longer on set-up and remainders than on the
work. These are LLVM's portable vector types, lowered to whatever the processor has. A *row* is ROW float64 or
TILE float32 values, and a *vector* is VECTOR_BYTES. Arrays must be C-contiguous, and no index is checked.

This module alone uses numba's internals. numba's cache does not notice a change to it.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

ROW = 48  # 45 harmonics and up to three isotropic tissues
TILE = 80  # few enough accumulators for AVX2, enough to hide latency on AVX-512
DOUBLES, SINGLES = 8, 16  # in one part of a row
VECTOR_BYTES = 32
TAG_BITS = 0xFFF  # the low bits of a float, lent to carry its position through a maximum

_FAST = ("reassoc", "contract", "nsz")
_INDEX = ir.IntType(32)
_LONGS = ir.VectorType(ir.IntType(64), DOUBLES)
_WORDS = ir.VectorType(_INDEX, SINGLES)
_intrinsic: Callable[..., Any] = intrinsic  # numba's own annotation has one argument too many


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class _Lanes(types.Type):
    """A row is several 512-bit parts: LLVM would break one vector of 48 or 80 lanes into scalars."""

    def __init__(self, dtype: Any, is_row: bool) -> None:
        self.dtype, self.is_row, double = dtype, is_row, dtype == types.float64
        width = (512 if is_row else 8 * VECTOR_BYTES) // dtype.bitwidth
        self.vector = ir.VectorType(ir.DoubleType() if double else ir.FloatType(), width)
        self.parts = (ROW if double else TILE) // width if is_row else 1
        self.group = ir.ArrayType(self.vector, self.parts)
        super().__init__(f"Lanes({dtype}, {is_row})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.group)


def _split(builder: Any, group: Any) -> list[Any]:
    return [builder.extract_value(group, part) for part in range(group.type.count)]


def _join(builder: Any, parts: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(parts))


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.count)(None))


def _positions(part: int) -> Any:
    return _LONGS(list(range(part * DOUBLES, (part + 1) * DOUBLES)))


def _data(context: Any, builder: Any, kind: Any, array: Any, element: Any) -> Any:
    return builder.bitcast(context.make_array(kind)(context, builder, array).data, element.as_pointer())


def _pointers(context: Any, builder: Any, lanes: _Lanes, kind: Any, array: Any, index: Any) -> list[Any]:
    """To each part. ``index`` counts rows for a row, and values for a vector."""
    unit = lanes.group if lanes.is_row else context.get_value_type(kind.dtype)
    start = builder.gep(_data(context, builder, kind, array, unit), [index])
    first = builder.bitcast(start, lanes.vector.as_pointer())
    return [builder.gep(first, [_INDEX(part)]) for part in range(lanes.parts)]


def _partial_sums(builder: Any, left: list[Any], right: list[Any]) -> Any:
    products = (builder.fmul(*pair, flags=_FAST) for pair in zip(left, right, strict=True))
    return reduce(lambda total, product: builder.fadd(total, product, flags=("contract",)), products)


def _call(builder: Any, name: str, result: Any, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=fastmath)


def _define_operator(symbol: Any, instruction: str) -> None:
    """Between two runs of one type, or from a number on the left."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: b if isinstance(b, _Lanes) and (a == b or isinstance(a, types.Number)) else None

    @lower_builtin(symbol, _Lanes, _Lanes)
    @lower_builtin(symbol, types.Number, _Lanes)
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, lanes = signature.args
        if kind == lanes:
            left = _split(builder, args[0])
        else:
            left = [
                _spread(builder, context.cast(builder, args[0], kind, lanes.dtype), lanes.vector)
            ] * lanes.parts
        pairs = zip(left, _split(builder, args[1]), strict=True)
        return _join(builder, (getattr(builder, instruction)(*pair, flags=_FAST) for pair in pairs))


for _symbol, _instruction in {"add": "fadd", "iadd": "fadd", "sub": "fsub", "mul": "fmul"}.items():
    _define_operator(getattr(operator, _symbol), _instruction)


def _loader(is_row: bool) -> Any:
    def load(_: Any, array: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointers = _pointers(context, builder, signature.return_type, array, *args)
            return _join(builder, (builder.load(pointer, align=4) for pointer in pointers))

        return _Lanes(array.dtype, is_row)(array, types.intp), build

    return _intrinsic(load)


#: Read the row of this number, or the vector that starts at this value.
load, load_vector = _loader(True), _loader(False)


@_intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a row or a vector where its loader would read it. A float32 array takes float64 vectors too."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _pointers(context, builder, lanes, array, *args[:2])
        for part, pointer in zip(_split(builder, args[2]), pointers, strict=True):
            if array.dtype != lanes.dtype:
                part = builder.fptrunc(part, ir.VectorType(ir.FloatType(), part.type.count))
            builder.store(part, builder.bitcast(pointer, part.type.as_pointer()), align=4)

    return types.void(array, types.intp, lanes), build


def _shuffler(places: Callable[[int], Iterable[int]]) -> Any:
    """``places`` gives, for a vector's length, where each lane comes from in two vectors end to end."""

    def shuffle(_: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pattern = ir.VectorType(_INDEX, first.vector.count)([*places(first.vector.count)])
            return _join(
                builder, [builder.shuffle_vector(*(_split(builder, arg)[0] for arg in args), pattern)]
            )

        return first(first, first), build

    return _intrinsic(shuffle)


evens, odds = _shuffler(lambda n: range(0, 2 * n, 2)), _shuffler(lambda n: range(1, 2 * n, 2))
zip_low = _shuffler(lambda n: (lane // 2 + lane % 2 * n for lane in range(n)))
zip_high = _shuffler(lambda n: ((n + lane) // 2 + lane % 2 * n for lane in range(n)))
reverse_first = _shuffler(lambda n: reversed(range(n)))


@_intrinsic
def zero_vector(_: Any, array: Any) -> Any:
    """In the precision of ``array``."""
    lanes = _Lanes(array.dtype, False)
    return lanes(array), lambda *_: lanes.group(None)


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of a vector's values."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, element = (
            f"llvm.vector.reduce.fadd.v{lanes.vector.count}f{lanes.dtype.bitwidth}",
            lanes.vector.element,
        )
        return _call(builder, name, element, element(-0.0), *_split(builder, args[0]), fastmath=_FAST)

    return lanes.dtype(lanes), build


@_intrinsic
def vector_length(_: Any, array: Any) -> Any:
    """How many of its values fill a vector, as a constant."""
    count = _Lanes(array.dtype, False).vector.count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@_intrinsic
def leading(_: Any, lanes: Any, count: Any) -> Any:
    """The first `count` values of a float64 row, followed by zeros."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = _spread(builder, args[1], _LONGS)
        kept = (
            builder.select(builder.icmp_signed("<", _positions(number), limit), part, part.type(None))
            for number, part in enumerate(_split(builder, args[0]))
        )
        return _join(builder, kept)

    return lanes(lanes, types.intp), build


@_intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """The inner product of two float64 rows."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, double = _partial_sums(builder, *(_split(builder, arg) for arg in args)), ir.DoubleType()
        return _call(builder, "llvm.vector.reduce.fadd.v8f64", double, double(-0.0), sums, fastmath=_FAST)

    return types.float64(left, right), build


@_intrinsic
def dot_block(_: Any, matrix: Any, block: Any, lanes: Any, out: Any) -> Any:
    """Set out[j] = dot(matrix[j], lanes) for the `block`-th run of DOUBLES rows, which share their sums."""

    def fold(builder: Any, left: Any, right: Any, width: int) -> Any:
        low = [lane + (DOUBLES - width if lane & width else 0) for lane in range(DOUBLES)]
        halves = (ir.VectorType(_INDEX, DOUBLES)([lane + shift for lane in low]) for shift in (0, width))
        return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        index, parts, sums = args[1].type, _split(builder, args[2]), []
        for offset in range(DOUBLES):
            row = builder.add(builder.mul(args[1], index(DOUBLES)), index(offset))
            pointers = _pointers(context, builder, lanes, matrix, args[0], row)
            sums.append(_partial_sums(builder, [builder.load(each, align=4) for each in pointers], parts))
        for width in (1, 2, 4):
            sums = [fold(builder, *pair, width) for pair in zip(sums[::2], sums[1::2], strict=True)]
        blocks = _data(context, builder, out, args[3], lanes.vector)
        builder.store(sums[0], builder.gep(blocks, [args[1]]), align=4)

    return types.void(matrix, types.intp, lanes, out), build


@_intrinsic
def least_ratio(_: Any, tops: Any, bottoms: Any) -> Any:
    """Where top / bottom is least (to 14 digits) among the positive bottoms; ROW if there is none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least, tag = _LONGS(2**63 - 64 + ROW), 63
        for number, (top, bottom) in enumerate(zip(*(_split(builder, arg) for arg in args), strict=True)):
            # Positive floats are ordered as their bits are, and negative ones all come before them.
            bits = builder.and_(builder.bitcast(builder.fdiv(top, bottom), _LONGS), _LONGS(~tag))
            lower = _call(builder, "llvm.smin.v8i64", _LONGS, least, builder.or_(bits, _positions(number)))
            least = builder.select(builder.fcmp_ordered(">", bottom, bottom.type(None)), lower, least)
        key = _call(builder, "llvm.vector.reduce.smin.v8i64", _LONGS.element, least)
        return builder.and_(key, key.type(tag))

    return types.int64(tops, bottoms), build


@_intrinsic
def keep_most_negative(_: Any, keys: Any, lanes: Any, tile: Any) -> Any:
    """Keep in `keys` (SINGLES,) each lane's most negative float32, tagged with the number of its vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _data(context, builder, keys, args[0], _WORDS)
        worst = builder.load(pointer, align=4)
        first = _spread(builder, builder.mul(args[2], _INDEX(lanes.parts)), _WORDS)
        for number, part in enumerate(_split(builder, args[1])):
            bits = builder.and_(builder.bitcast(part, _WORDS), _WORDS(~TAG_BITS))
            tagged = builder.or_(bits, builder.add(first, _WORDS(number)))
            worst = _call(builder, "llvm.umax.v16i32", _WORDS, worst, tagged)
        builder.store(worst, pointer, align=4)

    return types.void(keys, lanes, types.int32), build
