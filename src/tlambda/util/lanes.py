"""A number type for Numba that holds `LANES` numbers in one SIMD register.

A sparse column's rows are scattered, so a loop over them cannot be vectorized. The same loop in
lanes serves several vectors, such as one for each λ, in little more than the time of one. A kernel
that takes its arrays `in_lanes` reads as scalar code, and compiles as that for plain vectors.
`x != y` gives 1 or 0 in each lane, and a value is true if any of its lanes is.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from tlambda.util.arrays import Array
from tlambda.util.jit import vectorized

LANES = 8


def lane_zeros(size: int) -> Array:
    """A row of `LANES` zeros for each of `size` entries. Each row fills one cache line."""
    room = np.zeros((size + 1) * LANES)
    return room[-room.ctypes.data // 8 % LANES :][: size * LANES].reshape(size, LANES)


def to_lanes(rows: Array, lanes: Any = None) -> Array:
    """Each row, flattened, in its lane or else in order. The other lanes are 0."""
    packed = lane_zeros(rows[0].size)
    packed.T[slice(len(rows)) if lanes is None else lanes] = rows.reshape(len(rows), -1)
    return packed


def sparse_product(rows: Array, X: Any) -> Array:
    """rows·X, for a sparse X that is stored by columns or by rows."""
    out, by_columns = np.empty((len(rows), X.shape[1])), X.format == "csc"
    indices = X.indices.astype(np.int32, copy=False).view(np.uint32), X.indptr.astype(np.uintp)
    for first in range(0, len(rows), LANES):
        some, result = rows[first : first + LANES], lane_zeros(X.shape[1])
        _add_product(X.data, *indices, by_columns, to_lanes(some), result)
        out[first : first + LANES] = result.T[: len(some)]
    return out


@vectorized
def _add_product(values: Array, at: Any, starts: Any, by_columns: bool, x: Array, y: Array) -> None:
    given, result = in_lanes(x), in_lanes(y)
    for j in range(starts.size - 1):
        if by_columns:
            total = result[j]
            for k in range(starts[j], starts[j + 1]):
                total += values[k] * given[at[k]]
            result[j] = total
        elif given[j]:
            for k in range(starts[j], starts[j + 1]):
                result[at[k]] += values[k] * given[j]


class _Lanes(types.Type):
    def unify(self, _: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None


_lanes, _VECTOR = _Lanes("lanes"), ir.VectorType(ir.DoubleType(), LANES)
extending.register_model(_Lanes)(partial(extending.models.PrimitiveModel, be_type=_VECTOR))


@extending.intrinsic  # type: ignore[untyped-decorator]
def in_lanes(_: Any, array: Any) -> Any:
    """A contiguous matrix as a vector that has one of its rows in each entry; a vector as it is."""
    kind = array if array.ndim == 1 else types.Array(_lanes, 1, "C", aligned=False)

    def view(context: Any, builder: Any, _: Any, given: Any) -> Any:
        old = context.make_array(array)(context, builder, *given)
        new = context.make_array(kind)(context, builder)
        new.data = builder.bitcast(old.data, new.data.type)
        new.nitems = builder.extract_value(old.shape, 0)
        new.shape = cgutils.pack_array(builder, [new.nitems])
        return given[0] if kind is array else new._getvalue()

    return kind(array), view


@extending.intrinsic  # type: ignore[untyped-decorator]
def as_entry(_: Any, array: Any, value: Any) -> Any:
    """A number as the type of an array's entries: in its precision, or in every lane."""

    def cast(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return context.cast(builder, given[1], value, array.dtype)

    return array.dtype(array, value), cast


@extending.lower_cast(types.Number, _Lanes)  # type: ignore[untyped-decorator]
def _broadcast(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    value, zero = context.cast(builder, value, kind, types.float64), ir.IntType(32)(0)
    first = builder.insert_element(_VECTOR(None), value, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, LANES)(None))


def _define(emit: Any, *functions: Any, result: Any = _lanes) -> None:
    """Have Numba compile these functions by `emit(builder, *vectors)`, if an argument has lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(context.cast(builder, *pair, _lanes) for pair in pairs))

    for function in functions:
        extending.type_callable(function)(
            lambda _: lambda x, y=None: result if _lanes in (x, y) else None
        )
        for kinds in [_Lanes], [_Lanes, _Lanes], [_Lanes, types.Number], [types.Number, _Lanes]:
            extending.lower_builtin(function, *kinds)(lower)


def _call(name: str, builder: Any, x: Any) -> Any:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{LANES}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


def _any(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_unordered("!=", x, _VECTOR(None)), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


_define(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define(ir.IRBuilder.fsub, operator.sub, operator.isub)
_define(ir.IRBuilder.fneg, operator.neg)
_define(ir.IRBuilder.fmul, operator.mul)
_define(ir.IRBuilder.fdiv, operator.truediv)
_define(lambda b, x, y: b.uitofp(b.fcmp_unordered("!=", x, y), _VECTOR), operator.ne)
_define(lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x), min)
_define(lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x), max)
_define(partial(_call, "fabs"), abs)
_define(partial(_call, "sqrt"), math.sqrt)
_define(_any, bool, result=types.boolean)
