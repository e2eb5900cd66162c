"""Loops over one vector, for the kernels of every engine."""

from tlambda.util.arrays import Array
from tlambda.util.jit import inlined


@inlined
def dot(x: Array, y: Array) -> float:
    total = x.dtype.type(0)
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@inlined
def add_multiple(y: Array, factor: float, x: Array) -> None:
    rounded = y.dtype.type(factor)  # so that single precision stays single
    for i in range(y.size):
        y[i] += rounded * x[i]


@inlined
def assign(y: Array, x: Array) -> None:
    for i in range(y.size):
        y[i] = x[i]


@inlined
def clear(x: Array) -> None:
    for i in range(x.size):
        x[i] = 0.0


@inlined
def soft(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)
