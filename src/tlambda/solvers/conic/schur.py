"""The KKT system of dense data, with the data kept out of the sparse factor.

The short rows of B are eliminated into M = H + ρ + Bᵀδ⁻¹B, which is sparse. A and the long rows
form a dense block C, whose Schur complement δ + C·M⁻¹·Cᵀ is built and factored by BLAS.
"""

from typing import Any

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack

from tlambda.util.arrays import Array, Indices, squared_norms
from tlambda.util.jit import vectorized
from tlambda.util.threads import one_pool

DAMPING = 1e-7
"""M is singular for a polyhedral g. Its pivots keep their sign if this squared is over EPS."""

LONG_ROW = 60
"""A longer row of B would fill M."""


class SchurComplement:
    @one_pool
    def __init__(self, H: Any, B: Any, A: Array, rho: Array, delta: Array, data: Array) -> None:
        self._long = np.diff(B.indptr) > LONG_ROW
        self._short, self._delta = B[~self._long], delta[~self._long]
        M = H + sparse.diags_array(rho) + self._short.T @ (self._short / self._delta[:, None])
        self._A, self._rest = A, B[self._long]
        self._sparse = qdldl.Solver(sparse.csc_matrix(M))
        L, pivots, order = self._sparse.factors()

        (n, p), place = A.shape, np.argsort(order)
        block = np.zeros((rho.size, self._rest.shape[0] + n))
        block[place[:p], -n:] = A.T
        block[place, :-n] = self._rest.toarray().T
        _forward_substitute(L.indptr, L.indices, L.data, block)
        own = np.append(delta[self._long], data)
        # Variables that the constraints pin add nothing, and for a sparse answer they are most.
        weights = 1 / np.abs(pivots)
        kept = squared_norms(block / np.sqrt(own)) * weights > 1e-7 / rho.size
        block = block[kept] * np.sqrt(weights[kept])[:, None]
        self._factor = lapack.dpotrf(block.T @ block + np.diag(own))[0]

    def solve(self, right: Array) -> Array:
        (n, p), size = self._A.shape, self._short.shape[1]
        top, middle, bottom = np.split(right, [size, right.size - n])
        top = top + (middle[~self._long] / self._delta) @ self._short
        dx = self._sparse.solve(top)
        reached = np.append(self._rest @ dx - middle[self._long], self._A @ dx[:p] - bottom)
        long, dw = np.split(lapack.dpotrs(self._factor, reached)[0], [reached.size - n])
        top -= long @ self._rest
        top[:p] -= dw @ self._A
        dx, dv = self._sparse.solve(top), np.empty(middle.size)
        dv[self._long], dv[~self._long] = (
            long,
            (self._short @ dx - middle[~self._long]) / self._delta,
        )
        return np.concatenate([dx, dv, dw])

    def inverse_trace(self, n: int) -> float:
        """The trace of the inverse's last n rows and columns."""
        return float(squared_norms(lapack.dtrtri(self._factor[-n:, -n:])[0]).sum())


@vectorized
def _forward_substitute(starts: Indices, rows: Indices, values: Array, block: Array) -> None:
    """block ← (I + L)⁻¹·block, for a strictly lower triangular L held by columns."""
    for j in range(starts.size - 1):
        source = block[j]
        for at in range(starts[j], starts[j + 1]):
            target, factor = block[rows[at]], values[at]
            for k in range(source.size):
                target[k] -= factor * source[k]
