"""Vectors of float32 for CPU kernels. As a plain loop, something as short as an embedding is many times slower.

A vector lives in registers, and takes +, - and * with another, or * with a float32. It is loaded from and stored in
contiguous arrays at flat indices, without bounds checks. An int16 array stands for bfloat16 values.
"""

import operator
from functools import cache
from typing import Any

import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import PrimitiveModel

from models.jit import intrinsic

_INT16, _INT32, _FLOAT, _INDEX = ir.IntType(16), ir.IntType(32), ir.FloatType(), types.int64

Lanes = tuple[tuple[int, ...], tuple[int, ...]]


@cache
def lanes(width: int) -> Lanes:
    """An argument whose type carries a width, so that each width gets code of its own."""
    return (0,) * (width // 64), (0,) * (width % 64)


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")

    @classmethod
    def of(cls, lanes: Any) -> "_Vector":
        return cls(64 * len(lanes[0]) + len(lanes[1]))

    def holding(self, element: Any = _FLOAT) -> Any:
        return ir.VectorType(element, self.width)


@numba.extending.register_model(_Vector)
class _VectorModel(PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.holding())


def _address(context: Any, builder: Any, kind: Any, place: Any, pointee: Any) -> Any:
    array, index = place
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@intrinsic
def zeros(_: Any, width: Any) -> Any:
    vector = _Vector.of(width)
    return vector(width), lambda *_: ir.Constant(vector.holding(), None)


@intrinsic
def load(_: Any, width: Any, source: Any, start: Any) -> Any:
    vector, is_float = _Vector.of(width), source.dtype == types.float32

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored, bits = vector.holding(_FLOAT if is_float else _INT16), vector.holding(_INT32)
        values = builder.load(_address(context, builder, source, arguments[1:], stored), align=2)
        return (
            values if is_float else builder.bitcast(builder.shl(builder.zext(values, bits), bits(16)), vector.holding())
        )

    return vector(width, source, _INDEX), emit


@intrinsic
def store(_: Any, target: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        values, bits = arguments[2], vector.holding(_INT32)
        if target.dtype != types.float32:  # to the nearest, and to even in a tie
            whole = builder.bitcast(values, bits)
            half = builder.add(bits(0x7FFF), builder.and_(builder.lshr(whole, bits(16)), bits(1)))
            values = builder.trunc(builder.lshr(builder.add(whole, half), bits(16)), vector.holding(_INT16))
        builder.store(values, _address(context, builder, target, arguments[:2], values.type), align=2)

    return types.void(target, _INDEX, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_FLOAT, [_FLOAT, vector.holding()]), f"llvm.vector.reduce.fadd.v{vector.width}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [_FLOAT(0), *arguments], fastmath=("reassoc",))

    return types.float32(vector), emit


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            first, second = arguments
            if right == types.float32:
                one = builder.insert_element(left.holding()(None), second, _INT32(0))
                second = builder.shuffle_vector(one, one, left.holding(_INT32)(None))
            return getattr(builder, instruction)(first, second)

        return left(left, right), emit

    @numba.extending.overload(symbol, inline="always")
    def choose(left: Any, right: Any) -> Any:
        def operate(left: Any, right: Any) -> Any:
            return apply(left, right)

        return operate if isinstance(left, _Vector) and right in (left, types.float32) else None


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_symbol, _instruction)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element of any contiguous array at a flat index. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature.args[0], arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # to read, to keep, data

    return types.void(array, _INDEX), emit
