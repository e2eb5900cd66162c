"""The columns of A for compiled code: dense, sparse or by their Gram matrix, for K responses."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.data.kronecker import KroneckerMatrix
from tlambda.data.matrix import Matrix
from tlambda.solvers.blockwise.vectors import add_multiple, dot
from tlambda.util.arrays import Array, reciprocal
from tlambda.util.jit import inlined

STRIDE = 64
"""Single-precision numbers in one turn of a vectorized loop. Padding to it beats a remainder."""


class Columns(NamedTuple):
    """The columns of A, which act on a *state*: the residual r of one response after another.

    With `by_gram`, the columns are those of AᵀA, and the state holds Aᵀr. Sparse entries are not
    centred, so the state holds z − entries·b, and then a shift, means·b, for each response.
    """

    values: Any
    rows: Any
    """The row of each value; empty for dense columns."""
    spans: Any
    """For each column: where its values start and stop; and in the state, where its response
    starts, and where its shift or its own correlation is."""
    means: Array
    """The columns' means, times the root of the rows' total weight."""
    first_shift: int
    by_gram: bool

    @classmethod
    def of(cls, matrix: Matrix, gram: Array | None = None, is_single: bool = False) -> "Columns":
        """The columns of `matrix` or `gram`. In single precision they are scaled to length 1."""
        base, K, columns = unrolled(matrix)
        entries, left, right = base.parts()
        scales = reciprocal(base.norms) if is_single else np.ones(base.shape[1])
        if gram is None and sparse.issparse(entries):
            n, values, rows, bounds = base.shape[0], entries.data, entries.indices, entries.indptr
            if is_single:
                values = (values * np.repeat(scales, np.diff(bounds))).astype(np.float32)
        else:
            values, rows = entries.T if gram is None else gram, np.zeros(0)
            if is_single:
                given, values = values if gram is None else gram * scales, aligned(*values.shape)
                np.multiply(given, scales[:, None], out=values[:, : given.shape[1]])
            n = values.shape[1]
            bounds = n * np.arange(len(values) + 1)
        (features, responses), is_used = np.divmod(columns, K), matrix.norms > 0
        own = n * K + responses if gram is None else n * responses + features
        spans = np.column_stack([bounds[features], bounds[features + is_used], n * responses, own])
        means = (np.linalg.norm(left, axis=0) @ right * scales)[features] * is_used
        # Unsigned indices spare each access a test for wrap-around.
        indices = rows.astype(np.uint32), spans.astype(np.uint64)
        return cls(values.ravel(), *indices, means, n * K, gram is not None)


def unrolled(matrix: Matrix) -> tuple[Matrix, int, Any]:
    """For a matrix of some columns of X ⊗ I, return X, the size K of I, and those columns."""
    if isinstance(matrix, KroneckerMatrix):
        return matrix.base, matrix.K, matrix.columns
    return matrix, 1, np.arange(matrix.shape[1])


def aligned(count: int, length: int) -> Any:
    """Single-precision zeros, in rows of at least this length that are whole, aligned strides."""
    length += -length % STRIDE
    room = np.zeros(count * length + STRIDE, dtype=np.float32)
    return room[-room.ctypes.data // 4 % STRIDE :][: count * length].reshape(count, length)


@inlined
def correlation(A: Columns, j: int, state: Array) -> Any:
    """aⱼᵀr."""
    start, stop, first, own = A.spans[j, 0], A.spans[j, 1], A.spans[j, 2], A.spans[j, 3]
    if A.by_gram:
        return state[own] if stop > start else 0.0
    if not A.rows.size:
        return dot(A.values[start:stop], state[first:])
    total = A.means[j] * state[own]
    for at in range(start, stop):
        total += A.values[at] * state[first + A.rows[at]]
    return total


@inlined
def subtract_column(A: Columns, j: int, multiple: float, state: Array) -> None:
    """Update the state for adding `multiple` to coefficient j."""
    start, stop, first, own = A.spans[j, 0], A.spans[j, 1], A.spans[j, 2], A.spans[j, 3]
    if not A.rows.size:
        add_multiple(state[first : first + stop - start], -multiple, A.values[start:stop])
        return
    state[own] += multiple * A.means[j]
    for at in range(start, stop):
        state[first + A.rows[at]] -= multiple * A.values[at]


@inlined
def added_squares(A: Columns, step: Array, state: Array, change: Array) -> float:
    """How much ‖r‖² grows with a step in b that makes this change in the state."""
    total = 0.0
    if A.by_gram:
        for j in range(step.size):
            total -= step[j] * (2 * state[A.spans[j, 3]] + change[A.spans[j, 3]])
        return total
    for i in range(state.size):
        total += change[i] * (2 * state[i] + change[i]) * (1 if i < A.first_shift else -1)
    return total
