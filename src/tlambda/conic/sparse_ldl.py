"""M = H + diag(ρ) + BᵀB as (I + L)·diag(pivots)·(I + L)ᵀ, where some rows of B are very large.

Adding such a row's square to ρ would round ρ away. So M is formed and factored, column by column,
in double-double arithmetic (Dekker, 1971). Rounding the finished factor does no such harm: it is
then as accurate as the R of a QR decomposition.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled

STIFF = 1e15
"""While M's diagonal is within this multiple of ρ, the elimination needs only double precision."""

LOCAL = 64
"""The most variables in a local block, such as those of one row's loss or of one term of g."""

Pattern = tuple[Indices, Indices]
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
    eliminated: int
    """How many variables are. Past them, `L` and `pivots` hold the others' Schur complement."""

    @classmethod
    def of(cls, H: Any, rho: Array, B: Any, kept: int | None = None) -> "SparseLDL":
        """For CSR arrays. If some leading variables are `kept`, only local ones are eliminated."""
        patterns = (a.astype(np.intp).tobytes() for M in (H, B) for a in (M.indptr, M.indices))
        order, eliminated, columns, rows = _pattern(kept, *patterns)
        L, pivots = (*columns, np.empty(columns[1].size)), np.empty(rho.size)
        work = np.zeros((rho.size, 2)), np.empty((L[2].size, 2)), np.empty((rho.size, 2))
        parts = _compressed(H), rho, _compressed(B), _compressed(B.tocsc())
        is_stiff = bool((np.bincount(B.indices, B.data**2, rho.size) > STIFF * rho).any())
        places = np.empty_like(order)
        places[order] = np.arange(order.size)
        _factor(is_stiff, order, places, *parts, rows, L, pivots, columns[0].copy(), *work)
        return cls(order, L, pivots, eliminated)

    def complement(self) -> Any:
        """The Schur complement of M on the variables that are not eliminated."""
        (starts, rows, values), k = self.L, self.eliminated
        starts, own, pivots = starts[k:] - starts[k], slice(starts[k], None), self.pivots[k:]
        entries = values[own] * np.repeat(pivots, np.diff(starts)), rows[own] - k, starts
        upper = sparse.csr_array(entries, shape=2 * pivots.shape)
        return upper + upper.T + sparse.diags_array(pivots)

    def solve(self, right: Array, solve_complement: Callable[[Array], Array] = np.asarray) -> Array:
        """M⁻¹·right, for a vector or for several as columns."""
        x = np.ascontiguousarray(right[self.order].reshape(len(right), -1))
        solution, k = np.empty(right.shape), self.eliminated
        _forward(self.L, self.pivots[:k], x)
        x[k:] = solve_complement(x[k:])
        _backward(self.L, k, x)
        solution[self.order] = x.reshape(right.shape)
        return solution


def _compressed(matrix: Any) -> Compressed:
    return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data


@lru_cache(maxsize=2)  # all the steps of the interior-point method have one pattern
def _pattern(kept: int | None, *patterns: bytes) -> tuple[Indices, int, Pattern, Pattern]:
    """The order and how many are eliminated; and where L has entries, by columns and by rows."""
    arrays = [np.frombuffer(each, np.intp) for each in patterns]
    size = arrays[0].size - 1
    H, B = (
        sparse.csr_array((np.ones(indices.size), indices, starts), (starts.size - 1, size))
        for starts, indices in (arrays[:2], arrays[2:])
    )
    M = sparse.csr_array(B.T @ B + H)
    M += sparse.diags_array(M.sum(axis=0) + 1)
    if kept is not None:
        blocks = _local_blocks(M, kept)
        order, eliminated = np.argsort(-np.diff(blocks.indptr), kind="stable"), blocks.nnz
        neighbours = M @ blocks
        L = sparse.tril((M + neighbours @ neighbours.T)[order][:, order], -1, "csc")
    else:
        (L, _, order), eliminated = qdldl.Solver(sparse.csc_matrix(M)).factors(), size
    rows = _compressed(L[:, :eliminated].tocsr())[:2]
    return order.astype(np.intp), eliminated, _compressed(L.sorted_indices())[:2], rows


def _local_blocks(M: Any, first: int) -> Any:
    """An indicator column for each small block that M links among the variables from `first` on."""
    short = first + np.flatnonzero(np.diff(M.indptr)[first:] <= 2 * LOCAL)
    labels = connected_components(M[short][:, short], directed=False)[1]
    is_small = np.bincount(labels)[labels] <= LOCAL
    return sparse.csr_array((np.ones(is_small.sum()), (short[is_small], labels[is_small])), M.shape)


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
    order: Indices,
    places: Indices,
    H: Compressed,
    rho: Array,
    B: Compressed,
    Bt: Compressed,
    earlier: Pattern,
    L: Compressed,
    pivots: Array,
    unused: Indices,
    column: Array,
    entries: Array,
    inverses: Array,
) -> None:
    """Left-looking. `entries` is L·diag(pivots), and `unused` points into each of its columns."""
    starts, rows, values = L
    for j in range(order.size):
        variable = order[j]
        _add(column, j, (rho[variable], 0.0), (1.0, 0.0))
        for at in range(H[0][variable], H[0][variable + 1]):
            if places[H[1][at]] >= j:
                _add(column, places[H[1][at]], (H[2][at], 0.0), (1.0, 0.0))
        for own in range(Bt[0][variable], Bt[0][variable + 1]):
            for at in range(B[0][Bt[1][own]], B[0][Bt[1][own] + 1]):
                if places[B[1][at]] >= j:
                    _add(column, places[B[1][at]], (B[2][at], 0.0), (Bt[2][own], 0.0))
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
def _forward(L: Compressed, pivots: Array, x: Array) -> None:
    starts, rows, values = L
    for j in range(pivots.size):
        for at in range(starts[j], starts[j + 1]):
            for k in range(x.shape[1]):
                x[rows[at], k] -= values[at] * x[j, k]
        for k in range(x.shape[1]):
            x[j, k] /= pivots[j]


@compiled
def _backward(L: Compressed, eliminated: int, x: Array) -> None:
    starts, rows, values = L
    for j in range(eliminated - 1, -1, -1):
        for at in range(starts[j], starts[j + 1]):
            for k in range(x.shape[1]):
                x[j, k] -= values[at] * x[rows[at], k]
