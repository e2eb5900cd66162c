"""The sparse linear system of a Newton step."""

from typing import Any

import numpy as np
import qdldl
from scipy import sparse

from tlambda.solvers.conic.cones import Cones
from tlambda.util.arrays import Array


class NewtonSystem:
    """The upper triangle of the step's matrix, whose pattern is analysed once.

    Each cone's two terms of rank one get a row and a column each, which keeps the matrix sparse.
    It is quasi-definite, so any order of elimination gives an LDLᵀ factor.
    """

    def __init__(self, P: Any, A: Any, cones: Cones) -> None:
        (m, n), P, A = A.shape, P.tocoo(), A.tocoo()
        size, upper = n + m + 2 * cones.count, np.flatnonzero(P.row <= P.col)
        padded = max(size, _padded_size(A))
        every, curved = np.arange(padded), n + np.arange(m)[cones.curved]
        soft = n + m + cones.owners
        rows = np.concatenate([P.row[upper], A.col, every, curved, curved])
        columns = np.concatenate([P.col[upper], n + A.row, every, soft, soft + cones.count])
        numbers = np.concatenate([1 + upper, 1 + P.nnz + np.arange(A.nnz)])
        numbers = np.pad(numbers, (0, rows.size - numbers.size)).astype(float)
        self._matrix = sparse.csc_matrix((numbers, (rows, columns)), shape=(padded, padded))
        self._padding = np.ones(padded - size)
        self.sources = self._matrix.data[: self._matrix.indptr[size]].astype(int)
        """For each entry its place among P's and then A's, counted from 1; 0 for the others."""
        self.diagonal = self._matrix.indptr[1 : size + 1] - 1
        bordering = np.arange(*self._matrix.indptr[[n + m, size]])
        self.edges = np.setdiff1d(bordering, self.diagonal[n + m :], assume_unique=True)
        self._factor: Any = None

    def solve(self, entries: Array, sides: Array) -> Array:
        """Rounding can spoil the factor, and then the answer: the caller judges by the misfit."""
        self._matrix.data = np.concatenate([entries, self._padding])
        try:
            if self._factor is None:
                self._factor = qdldl.Solver(self._matrix, upper=True)
            else:
                self._factor.update(self._matrix, upper=True)
        except RuntimeError:  # a pivot rounded to 0
            return np.full(sides.size, np.nan)
        return np.asarray(self._factor.solve(np.concatenate([sides, self._padding])))


def _padded_size(A: Any) -> int:
    """A size at which QDLDL's ordering takes A's long rows into account, where that is affordable.

    It overlooks rows of over 10·√size entries, such as those of wide data, and the factor then
    costs ten times more. Unrelated unknowns make up the size.
    """
    sizes = (np.bincount(A.row) // 10 + 1) ** 2
    return int(sizes.max(where=sizes <= A.nnz, initial=0))
