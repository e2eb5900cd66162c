"""Compiled vector operations and triangular solves, for the kernels of every engine."""

from tlambda.util.arrays import Array
from tlambda.util.jit import inlined, kernel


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


@kernel
def back_substitute(rows: Array, k: int, x: Array) -> None:
    """Overwrite x with R⁻¹x, for the upper triangle R of the first k rows and columns."""
    for i in range(k - 1, -1, -1):
        x[i] = (x[i] - dot(rows[i, i + 1 : k], x[i + 1 : k])) / rows[i, i]


@kernel
def forward_substitute(rows: Array, k: int, x: Array) -> None:
    """Overwrite x with R⁻ᵀx, for the upper triangle R of the first k rows and columns."""
    for i in range(k):
        if x[i]:
            x[i] /= rows[i, i]
            add_multiple(x[i + 1 : k], -x[i], rows[i, i + 1 : k])
