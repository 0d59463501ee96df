"""Vector instructions for CPU kernels. As a plain loop, something as short as an embedding is many times slower.

They work on contiguous float32 arrays at flat indices, without bounds checks. Their first argument is
`lanes(width)`, whose type carries the width, so that each width gets code of its own.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from models.jit import intrinsic

_INT32, _INDEX = ir.IntType(32), types.int64


@cache
def lanes(width: int) -> np.ndarray:
    return np.empty(0, f"S{width}")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, at: int, kind: Any) -> Any:
    """For the array that is argument `at`, and the index after it."""
    array = context.make_array(signature.args[at])(context, builder, arguments[at])
    return builder.bitcast(builder.gep(array.data, [arguments[at + 1]]), kind.as_pointer())


def _vector(signature: Any) -> Any:
    return ir.VectorType(ir.FloatType(), signature.args[0].dtype.count)


def _load(context: Any, builder: Any, signature: Any, arguments: Any, at: int) -> Any:
    return builder.load(_address(context, builder, signature, arguments, at, _vector(signature)), align=4)


def _scaled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = _vector(signature)
    scale = builder.insert_element(ir.Constant(kind, None), arguments[5], _INT32(0))
    scales = builder.shuffle_vector(scale, scale, ir.Constant(ir.VectorType(_INT32, kind.count), None))
    return builder.fmul(scales, _load(context, builder, signature, arguments, 3))


def _product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fmul(*(_load(context, builder, signature, arguments, at) for at in (3, 5)))


def _storing(value: Any, add: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result = value(context, builder, signature, arguments)
        if add:
            result = builder.fadd(_load(context, builder, signature, arguments, 1), result)
        builder.store(result, _address(context, builder, signature, arguments, 1, _vector(signature)), align=4)

    return emit


@intrinsic
def set_scaled(_: Any, width: Any, target: Any, at: Any, source: Any, start: Any, scale: Any) -> Any:
    """target[at:] = scale * source[start:]"""
    return types.void(width, target, _INDEX, source, _INDEX, types.float32), _storing(_scaled, add=False)


@intrinsic
def add_scaled(_: Any, width: Any, target: Any, at: Any, source: Any, start: Any, scale: Any) -> Any:
    """target[at:] += scale * source[start:]"""
    return types.void(width, target, _INDEX, source, _INDEX, types.float32), _storing(_scaled, add=True)


@intrinsic
def add_product(_: Any, width: Any, target: Any, at: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """target[at:] += left[i:] * right[j:]"""
    return types.void(width, target, _INDEX, left, _INDEX, right, _INDEX), _storing(_product, add=True)


@intrinsic
def sum_of_squares(_: Any, width: Any, source: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, float32 = _load(context, builder, signature, arguments, 1), ir.FloatType()
        kind, name = (
            ir.FunctionType(float32, [float32, values.type]),
            f"llvm.vector.reduce.fadd.v{values.type.count}f32",
        )
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [float32(0), builder.fmul(values, values)], fastmath=("reassoc",))

    return types.float32(width, source, _INDEX), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element of any contiguous array at a flat index. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, 0, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # to read, to keep, data

    return types.void(array, _INDEX), emit
