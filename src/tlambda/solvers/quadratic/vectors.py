"""Loops over one vector, for the kernels of every engine."""

from tlambda.util.arrays import Array
from tlambda.util.jit import kernel


@kernel
def dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@kernel
def add_multiple(y: Array, factor: float, x: Array) -> None:
    for i in range(y.size):
        y[i] += factor * x[i]


@kernel
def soft(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)
