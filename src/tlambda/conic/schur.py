"""The KKT system of dense data, with the data kept out of the sparse factor.

The short rows of B are eliminated into M = H + ρ + Bᵀδ⁻¹B, which is sparse. A and the long rows
form a dense block C, whose Schur complement δ + C·M⁻¹·Cᵀ is built and factored by BLAS.
"""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from tlambda.conic.normal import scaled_rows
from tlambda.conic.program import DENSE_ROW
from tlambda.conic.sparse_ldl import Compressed, SparseLDL
from tlambda.util.arrays import Array, Indices, squared_norms
from tlambda.util.jit import vectorized

DAMPING = 1e-7
"""The least ρ, and the least δ of a row of C, so that rounding leaves the complement definite."""

NEGLIGIBLE = 1e-10
"""A variable that adds less than this to the complement, relatively, is left out of it."""


class SchurComplement:
    def __init__(self, H: Any, B: Any, A: Array, diagonal: Array, floor: Array) -> None:
        """`diagonal` is ρ and each δ. `floor` is the same at `DAMPING`, which short rows ignore."""
        self._is_long, cuts = np.diff(B.indptr) > DENSE_ROW, np.cumsum(B.shape[::-1])
        rho, damped, data = np.split(np.maximum(diagonal, floor), cuts)
        delta = np.where(self._is_long, damped, np.split(diagonal, cuts)[1])
        self._B, self._Bt, self._A, self._long = B, B.T.tocsr(), A, B[self._is_long].toarray()
        self._stiffness = np.where(self._is_long, 0.0, 1 / delta)
        self._sparse = SparseLDL.of(H, rho, scaled_rows(B, np.sqrt(self._stiffness)))
        order, factor, pivots, _ = self._sparse

        own = np.append(delta[self._is_long], data)
        is_used = (order < A.shape[1]) | self._long.any(axis=0)[order]
        slots = np.empty(order.size, dtype=np.intp)
        block = np.empty((_assign_slots(factor, is_used, slots), own.size))
        kept = _whiten(factor, pivots, order, slots, self._long, A.T, 1 / own, block)
        complement = block[:kept].T @ block[:kept] + np.diag(own)
        self._factor = np.linalg.cholesky(complement).T

    def solve(self, right: Array) -> Array:
        p, long = self._A.shape[1], len(self._long)
        top, middle, bottom = np.split(right, np.cumsum(self._B.shape[::-1]))
        top = top + self._Bt @ (self._stiffness * middle)
        dx = self._sparse.solve(top)
        reached = np.append(self._long @ dx - middle[self._is_long], self._A @ dx[:p] - bottom)
        dense = blas.dtrsv(self._factor, blas.dtrsv(self._factor, reached, trans=1))
        top -= dense[:long] @ self._long
        top[:p] -= dense[long:] @ self._A
        dx = self._sparse.solve(top)
        dv = self._stiffness * (self._B @ dx - middle)
        dv[self._is_long] = dense[:long]
        return np.concatenate([dx, dv, dense[long:]])

    def inverse_trace(self, n: int) -> float:
        """The trace of the inverse's last n rows and columns."""
        return float(squared_norms(lapack.dtrtri(self._factor[-n:, -n:])[0]).sum())


@vectorized
def _assign_slots(factor: Compressed, is_used: Any, slots: Indices) -> int:
    """Number the rows of (I + L)⁻¹·Cᵀ that are not 0, given those of Cᵀ. The others get −1."""
    starts, rows, _ = factor
    count = 0
    for j in range(slots.size):
        slots[j] = count if is_used[j] else -1
        if is_used[j]:
            count += 1
            for at in range(starts[j], starts[j + 1]):
                is_used[rows[at]] = True
    return count


@vectorized
def _whiten(
    factor: Compressed,
    pivots: Array,
    order: Indices,
    slots: Indices,
    long: Array,
    columns: Array,
    weights: Array,
    block: Array,
) -> int:
    """Fill the leading rows of `block` with Y, where YᵀY = C·M⁻¹·Cᵀ, and return their number.

    Variables that the constraints pin add nothing and are left out. For a sparse answer, most do.
    """
    (starts, rows, values), first, kept = factor, len(long), 0
    for j in range(slots.size):
        if slots[j] >= 0:
            for k in range(first):
                block[slots[j], k] = long[k, order[j]]
            for k in range(columns.shape[1]):
                block[slots[j], first + k] = columns[order[j], k] if order[j] < len(columns) else 0
    for j in range(slots.size):
        if slots[j] < 0:
            continue
        source, size = block[slots[j]], 0.0
        for at in range(starts[j], starts[j + 1]):
            target, value = block[slots[rows[at]]], values[at]
            for k in range(source.size):
                target[k] -= value * source[k]
        for k in range(source.size):
            size += source[k] ** 2 * weights[k]
        if size > NEGLIGIBLE * abs(pivots[j]):
            target, value = block[kept], 1 / np.sqrt(abs(pivots[j]))
            for k in range(source.size):
                target[k] = value * source[k]
            kept += 1
    return kept
