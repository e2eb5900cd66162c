"""M = H + diag(ρ) + BᵀB as (I + L)·diag(pivots)·(I + L)ᵀ, where some rows of B are very large.

Adding such a row's square to ρ would round ρ away. So M is formed and factored, column by column,
in double-double arithmetic (Dekker, 1971). Rounding the finished factor does no such harm: it is
then as accurate as the R of a QR decomposition.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import qdldl
from scipy import sparse

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled

STIFF = 1e15
"""While M's diagonal is within this multiple of ρ, the elimination needs only double precision."""

Compressed = tuple[Indices, Indices, Array]
"""The starts, indices and values of a sparse matrix's rows or columns."""

Pair = tuple[float, float]
"""A number as the sum of two."""


class SparseLDL(NamedTuple):
    order: Indices
    """The variable at each place."""
    L: Compressed
    """By columns."""
    pivots: Array

    @classmethod
    def of(cls, H: Any, rho: Array, B: Any) -> "SparseLDL":
        """For CSR arrays."""
        patterns = (a.astype(np.intp).tobytes() for M in (H, B) for a in (M.indptr, M.indices))
        order, columns, rows = _pattern(*patterns)
        L, pivots = (*columns, np.empty(columns[1].size)), np.empty(rho.size)
        H, B = H[order][:, order], B[:, order]
        work = np.zeros((rho.size, 2)), np.empty((L[2].size, 2)), np.empty((rho.size, 2))
        parts = _compressed(H), rho[order], _compressed(B), _compressed(B.tocsc())
        is_stiff = bool((np.bincount(B.indices, B.data**2, rho.size) > STIFF * rho[order]).any())
        _factor(is_stiff, *parts, rows, L, pivots, columns[0].copy(), *work)
        return cls(order, L, pivots)

    def solve(self, right: Array) -> Array:
        ordered, solution = right[self.order], np.empty(right.size)
        _solve(self.L, self.pivots, ordered)
        solution[self.order] = ordered
        return solution


def _compressed(matrix: Any) -> Compressed:
    return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data


@lru_cache(maxsize=2)  # all the steps of the interior-point method have one pattern
def _pattern(*patterns: bytes) -> tuple[Indices, tuple[Indices, Indices], tuple[Indices, Indices]]:
    """A minimum-degree order, and where L has entries, by columns and by rows."""
    arrays = [np.frombuffer(each, np.intp) for each in patterns]
    size = arrays[0].size - 1
    H, B = (
        sparse.csr_array((np.ones(indices.size), indices, starts), (starts.size - 1, size))
        for starts, indices in (arrays[:2], arrays[2:])
    )
    M = B.T @ B + H
    L, _, order = qdldl.Solver(sparse.csc_matrix(M + sparse.diags(M.sum(axis=0) + 1))).factors()
    return order.astype(np.intp), _compressed(L)[:2], _compressed(L.tocsr())[:2]


@compiled
def _plus_product(total: Pair, a: Pair, b: Pair) -> Pair:
    """total + a·b. Halves of 26 bits have exact products."""
    a_big, b_big = 134217729.0 * a[0], 134217729.0 * b[0]
    a_top, b_top = a_big - (a_big - a[0]), b_big - (b_big - b[0])
    a_rest, b_rest, product = a[0] - a_top, b[0] - b_top, a[0] * b[0]
    lost = (a_top * b_top - product) + a_top * b_rest + a_rest * b_top + a_rest * b_rest
    rough = total[0] + product
    added = rough - total[0]
    lost += (total[0] - (rough - added)) + (product - added)
    lost += total[1] + a[0] * b[1] + a[1] * b[0]
    high = rough + lost
    return high, lost - (high - rough)


@compiled
def _add(column: Array, i: int, a: Pair, b: Pair) -> None:
    column[i, 0], column[i, 1] = _plus_product((column[i, 0], column[i, 1]), a, b)


@compiled
def _factor(
    is_stiff: bool,
    H: Compressed,
    rho: Array,
    B: Compressed,
    Bt: Compressed,
    earlier: tuple[Indices, Indices],
    L: Compressed,
    pivots: Array,
    unused: Indices,
    column: Array,
    entries: Array,
    inverses: Array,
) -> None:
    """Left-looking. `entries` is L·diag(pivots), and `unused` points into each of its columns."""
    starts, rows, values = L
    for j in range(rho.size):
        _add(column, j, (rho[j], 0.0), (1.0, 0.0))
        for at in range(H[0][j], H[0][j + 1]):
            if H[1][at] >= j:
                _add(column, H[1][at], (H[2][at], 0.0), (1.0, 0.0))
        for own in range(Bt[0][j], Bt[0][j + 1]):
            for at in range(B[0][Bt[1][own]], B[0][Bt[1][own] + 1]):
                if B[1][at] >= j:
                    _add(column, B[1][at], (B[2][at], 0.0), (Bt[2][own], 0.0))
        for k in earlier[1][earlier[0][j] : earlier[0][j + 1]]:
            own, inverse = unused[k], (inverses[k, 0], inverses[k, 1])
            multiple = _plus_product((0.0, 0.0), (-entries[own, 0], -entries[own, 1]), inverse)
            for at in range(own, starts[k + 1]):
                if is_stiff:
                    _add(column, rows[at], (entries[at, 0], entries[at, 1]), multiple)
                else:
                    column[rows[at], 0] += entries[at, 0] * multiple[0]
            unused[k] += 1

        pivots[j], rough = column[j, 0], 1 / column[j, 0]
        left = _plus_product((1.0, 0.0), (column[j, 0], column[j, 1]), (-rough, 0.0))[0]
        inverses[j, 0], inverses[j, 1] = rough, rough * left
        for at in range(starts[j], starts[j + 1]):
            entries[at, 0], entries[at, 1] = column[rows[at], 0], column[rows[at], 1]
            values[at] = entries[at, 0] / pivots[j]
            column[rows[at], 0] = column[rows[at], 1] = 0.0


@compiled
def _solve(L: Compressed, pivots: Array, x: Array) -> None:
    starts, rows, values = L
    for j in range(x.size):
        for at in range(starts[j], starts[j + 1]):
            x[rows[at]] -= values[at] * x[j]
    for j in range(x.size - 1, -1, -1):
        x[j] /= pivots[j]
        for at in range(starts[j], starts[j + 1]):
            x[j] -= values[at] * x[rows[at]]
