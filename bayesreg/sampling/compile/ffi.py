"""The foreign function interface: compiled code passes arrays and functions by address.

nutpie passes a single user pointer to a C function, and numba can cache a function on disk only if it does
not depend on the identity of another function. So arrays are passed in a table of addresses and shapes.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg.jit import jit_inner, jit_noalloc

TABLE_WIDTH = 3  # an array's address and two lengths
# The addresses of: the position; the log density, gradient and reported values to fill; the table of inputs.
DENSITY_SIGNATURE = types.void(*[types.int64] * 5)


def build_array_table(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the table of C-contiguous `arrays` of up to two dimensions. The caller must keep them alive."""
    return np.array([(array.ctypes.data, *array.shape, 1, 1)[:TABLE_WIDTH] for array in arrays], np.int64)


@intrinsic
def to_pointer(_: Any, address: Any) -> Any:
    """Cast the integer `address` to a void pointer."""

    def emit_cast(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit_cast


@intrinsic
def view_array(_: Any, flat: Any, start: Any, shape: Any) -> Any:
    """Return a view of the vector `flat` from `start` on, in `shape`, with no check or reference count.

    Slicing and reshaping cost more than the arithmetic on a short vector, and are slow to compile.
    """
    result = types.Array(flat.dtype, len(shape) if isinstance(shape, types.BaseTuple) else 1, "C")

    def emit_view(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        source, view = (
            context.make_array(flat)(context, builder, operands[0]),
            context.make_array(result)(context, builder),
        )
        lengths = cgutils.unpack_tuple(builder, operands[2]) if result.ndim > 1 else [operands[2]]
        strides = [*accumulate(lengths[:0:-1], builder.mul, initial=source.itemsize)][::-1]
        data = builder.gep(source.data, [operands[1]])
        context.populate_array(
            view, data=data, shape=lengths, strides=strides, itemsize=source.itemsize, meminfo=None
        )
        return view._getvalue()

    return result(
        flat, types.intp, types.UniTuple(types.intp, result.ndim) if result.ndim > 1 else types.intp
    ), emit_view


@intrinsic
def _call_density(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `DENSITY_SIGNATURE` function at `address`. Return its log density, or NaN if it wrote none."""

    def emit_call(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        int64 = ir.IntType(64)
        value = cgutils.alloca_once_value(builder, ir.DoubleType()(float("nan")))
        position, *rest = cgutils.unpack_tuple(builder, operands[1])
        callee = builder.inttoptr(operands[0], ir.FunctionType(ir.VoidType(), [int64] * 5).as_pointer())
        builder.call(callee, [position, builder.ptrtoint(value, int64), *rest])
        return builder.load(value)

    return types.float64(types.int64, arguments), emit_call


@jit_noalloc
def evaluate_density(
    target: np.ndarray, position: np.ndarray, gradient: np.ndarray, reported: np.ndarray
) -> float:
    """Return the log density at `position`, and fill `gradient` and `reported`.

    `target` holds two addresses: of the compiled density, and of its table of inputs.
    """
    arguments = position.ctypes.data, gradient.ctypes.data, reported.ctypes.data, target[1]
    return _call_density(target[0], arguments)


@jit_noalloc
def copy_vector(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy `source` to the start of `destination`. numba is slow to compile slice assignment."""
    for i in range(len(source)):
        destination[i] = source[i]


@jit_inner
def write_scalar(address: int, value: float) -> int:
    """Write `value` as a float64 at `address`, and return the next address."""
    carray(to_pointer(address), 1, np.float64)[0] = value
    return address + 8


@jit_inner
def write_vector(address: int, values: np.ndarray) -> int:
    """Write `values` as float64 at `address`, and return the next address."""
    copy_vector(values, carray(to_pointer(address), len(values), np.float64))
    return address + 8 * len(values)
