"""The Hessian 2AᵀA as `Columns`: dense, sparse or by the Gram matrix, for K responses."""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.kronecker import KroneckerMatrix
from tlambda.data.matrix import Matrix
from tlambda.solvers.blockwise.columns import Columns
from tlambda.util.arrays import Array, reciprocal

STRIDE = 64
"""Single-precision numbers in one turn of a vectorized loop. Padding to it beats a remainder."""


def columns_of(
    matrix: Matrix, gram: Array | None = None, unit: float | None = None
) -> tuple[Columns, int]:
    """Return 2AᵀA, and how many entries of its state come before the K shifts.

    Given a `unit` for the state it is in single precision, with columns of length 1.
    """
    base, K, columns = unrolled(matrix)
    (entries, left, right), (features, responses) = base.parts(), np.divmod(columns, K)
    X, units = entries if gram is None else gram.T, (matrix.norms > 0).astype(float)
    means = np.linalg.norm(left, axis=0) * right.T
    if unit:
        scales, units = reciprocal(base.norms), matrix.norms / unit
        X = _in_single(X if gram is None else X * scales[:, None], scales)
        means = means * scales[:, None]
    size = X.shape[0] * K
    if gram is None:
        H = Columns.of(X, features, responses, size + responses, units, means[features].ravel())
    else:
        H = Columns.of_gram(X, features, responses, units)
    return H._replace(gain=2 * (unit or 1.0) ** 2), size


def _in_single(X: Any, scales: Array) -> Any:
    """X with its columns scaled, in single precision. Dense columns are padded with zeros."""
    if sparse.issparse(X):
        values = (X.data * np.repeat(scales, np.diff(X.indptr))).astype(np.float32)
        return sparse.csc_array((values, X.indices, X.indptr), X.shape)
    single = aligned(*X.shape[::-1]).T
    np.multiply(X, scales, out=single[: len(X)])
    return single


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
