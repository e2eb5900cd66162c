"""The Cholesky factor of a positive definite matrix: dense, or by its band if that is narrow."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, cho_solve_banded, cholesky_banded
from scipy.sparse.csgraph import reverse_cuthill_mckee

from tlambda.util.arrays import Array, Indices

RAISED = 1 + 1e-14
"""The factor on the diagonal, so that rounding leaves the matrix definite."""


class Band:
    """An order that gives a sparse pattern a narrow band, with its few long rows last."""

    def __init__(self, matrix: Any) -> None:
        lengths = np.diff(matrix.indptr)
        is_long = lengths > max(8 * np.median(lengths), 100)
        inner, self.border = np.flatnonzero(~is_long), np.flatnonzero(is_long)
        part = sparse.csr_matrix(matrix[inner][:, inner]) if self.border.size else matrix
        # Pixels row by row are in a better order than that of Cuthill and McKee.
        orders = np.arange(inner.size), reverse_cuthill_mckee(sparse.csr_matrix(part), True)
        self.width, best = min((_bandwidth(part, order), i) for i, order in enumerate(orders))
        self.order: Indices = inner[orders[best]]

    @property
    def cost(self) -> float:
        """About how many multiplications the factor takes."""
        return float(self.order.size * (self.width + self.border.size) ** 2)


def _bandwidth(matrix: Any, order: Indices) -> int:
    places = np.argsort(order)
    rows = np.repeat(places, np.diff(matrix.indptr))
    return int(np.abs(rows - places[matrix.indices]).max(initial=0))


class Cholesky:
    """`solve` takes a vector, or several as columns."""

    def __init__(self, matrix: Any, band: Band | None = None) -> None:
        """The matrix is an array, which is overwritten; or sparse, with its `band`."""
        self.band = band
        if band is None:
            np.fill_diagonal(matrix, RAISED * matrix.diagonal())
            self._dense = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
            return
        places = np.full(matrix.shape[0], -1)
        places[band.order] = np.arange(band.order.size)
        rows, columns = np.repeat(places, np.diff(matrix.indptr)), places[matrix.indices]
        kept = (rows >= columns) & (columns >= 0)
        rows, columns = rows[kept], columns[kept]
        packed = np.zeros((int((rows - columns).max()) + 1, band.order.size), order="F")
        packed[rows - columns, columns] = matrix.data[kept]
        packed[0] *= RAISED
        self._banded = cholesky_banded(packed, overwrite_ab=True, lower=True, check_finite=False)
        if band.border.size:
            long = matrix[band.border].toarray()
            self._coupling = long[:, band.order]
            self._eliminated = self._in_band(self._coupling.T)
            self._corner = Cholesky(
                long[:, band.border] * RAISED - self._coupling @ self._eliminated
            )

    def solve(self, right: Array) -> Any:
        if (band := self.band) is None:
            return cho_solve(self._dense, right, check_finite=False)
        solution, inner = np.empty_like(right), self._in_band(right[band.order])
        if band.border.size:
            solution[band.border] = last = self._corner.solve(
                right[band.border] - self._coupling @ inner
            )
            inner -= self._eliminated @ last
        solution[band.order] = inner
        return solution

    def _in_band(self, right: Array) -> Any:
        return cho_solve_banded((self._banded, True), right, check_finite=False)
