"""Axes and a diagonal metric for each group, so that one proximal step nearly minimizes over it.

Where g is the same along any orthonormal axes, they are the eigenvectors of the group's own 2AᵀA,
and the step is exact. Elsewhere they are the coefficients, and the metric is a multiple of the
diagonal, which suits columns in any units.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.matrix import DenseMatrix, Matrix
from tlambda.solvers.blockwise.columns import Columns, add_step, hessian_dot
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.solvers.blockwise.vectors import clear
from tlambda.solvers.quadratic.columns import columns_of
from tlambda.util.arrays import Array, Indices, reciprocal
from tlambda.util.jit import vectorized

LARGEST_BLOCK = 200
"""A larger group than this is not worth its own eigenvalues."""

LIKE_SIZES = 30
"""Columns further apart than this would lose digits if a rotation added them together."""


class Axes:
    """A cache of the groups' axes and metrics, found when a group first joins a working set."""

    def __init__(self, labels: Indices, may_rotate: bool) -> None:
        sizes, self._may_rotate = np.bincount(labels), may_rotate
        width = sizes.max(where=sizes <= LARGEST_BLOCK, initial=1) if may_rotate else 1
        self._multiples, self._axes = np.zeros(labels.size), np.zeros((labels.size, width))

    def of(self, A: Matrix, g: Grouping, columns: Indices) -> tuple[Array, Any]:
        """The metric, as multiples of the diagonal of 2AᵀA, and the axes as sparse rows.

        The axes are None if no group is rotated.
        """
        firsts = g.starts[:-1]
        is_new = (self._multiples[columns[firsts]] == 0) & (g.sizes > 1)
        for size in np.unique(g.sizes[is_new & (g.sizes <= LARGEST_BLOCK)]):
            members = firsts[is_new & (g.sizes == size), None] + np.arange(size)
            self._find(A, g, members, columns[members])
        multiples, axes = self._multiples[columns], self._axes[columns]
        multiples[multiples == 0] = 1.0
        if not axes.any():
            return multiples, None
        is_rotated = np.count_nonzero(axes, axis=1) > 0
        axes[~is_rotated, 0] = 1.0
        i, j = np.nonzero(axes)
        j += np.where(is_rotated[i], firsts[g.labels[i]], i)
        return multiples, sparse.csr_array((axes[axes != 0], (i, j)), (columns.size,) * 2)

    def _find(self, A: Matrix, g: Grouping, members: Indices, columns: Indices) -> None:
        """Store the metric and axes of groups of one size, each a row of `members`."""
        norms, size = A.norms[members], members.shape[1]
        own = np.empty((len(members), size, size))
        _own_products(columns_of(A)[0], members[:, 0].copy(), np.zeros(2 * A.shape[0]), own)
        is_coupled = np.triu(own, 1).any(axis=(1, 2))
        is_round = ~g.l1[members].any(axis=1) & (np.ptp(g.l2[members], axis=1) == 0)
        is_alike = norms.max(axis=1) < LIKE_SIZES * norms.min(axis=1)
        rotated = is_coupled & is_round & is_alike & self._may_rotate
        self._multiples[columns] = 1.0
        if rotated.any():
            values, vectors = np.linalg.eigh(own[rotated])
            values = np.maximum(values, 1e-4 * values[:, -1:])  # dependent columns have a 0
            self._multiples[columns[rotated]] = values / norms[rotated] ** 2
            self._axes[columns[rotated], :size] = vectors.mT
        if (bounded := is_coupled & ~rotated).any():
            inverse = reciprocal(norms[bounded])
            cosines = own[bounded] * inverse[:, None] * inverse[:, :, None]
            self._multiples[columns[bounded]] = np.linalg.eigvalsh(cosines)[:, -1:]


def rotated(matrix: Matrix, gram: Array | None, axes: Any) -> tuple[Matrix, Array | None]:
    """The matrix and its Gram matrix along these axes. Its norms are bounds, as rounding needs."""
    gram = None if gram is None else combined(combined(gram, axes).T, axes).T
    return DenseMatrix(combined(matrix.rows(), axes), abs(axes) @ matrix.norms), gram


def combined(array: Array, weights: Any, dtype: Any = float) -> Array:
    """array·weightsᵀ, for sparse weights. SciPy's own loop does not use SIMD."""
    rows, new = np.ascontiguousarray(array.T), np.empty((weights.shape[0], len(array)), dtype)
    which, starts = weights.indices.astype(np.intp), weights.indptr.astype(np.intp)
    _combine(weights.data, which, starts, rows, new)
    return new.T


@vectorized
def _combine(weights: Array, which: Indices, starts: Indices, rows: Array, out: Array) -> None:
    for j in range(len(out)):
        new = out[j]
        clear(new)
        for at in range(starts[j], starts[j + 1]):
            weight, row = weights[at], rows[which[at]]
            for i in range(new.size):
                new[i] += weight * row[i]


@vectorized
def _own_products(H: Columns, firsts: Indices, zeros: Array, out: Array) -> None:
    """Put in out[k] the Gram matrix of the columns from firsts[k] on. `zeros` is a work state."""
    for k, first in enumerate(firsts):
        for i in range(out.shape[1]):
            add_step(H, first + i, 0.5, zeros)
            for j in range(i + 1):
                out[k, i, j] = out[k, j, i] = hessian_dot(H, first + j, zeros)
            add_step(H, first + i, -0.5, zeros)
