"""Products of a few vectors with a large matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.util.arrays import Array
from tlambda.util.threads import blas_threads

THIN = 16
"""With more rows than this, rearranging the matrix repays its cost."""

UNPACKED = 1_000_000
"""OpenBLAS multiplies in place up to this many multiplications, on one thread."""

THREADED = 2_000_000
"""From this many entries, more threads gain more than blocks do."""

SMALL = 30_000
"""With fewer entries than this, SciPy's own product of a sparse matrix is quick enough."""


def product(rows: Array, X: Any) -> Array:
    """rows·X, for a dense or sparse X.

    BLAS first copies X into its own order, which blocks of X are spared.
    """
    m, (k, q) = len(rows), X.shape
    if sparse.issparse(X):
        if rows.ndim == 1 or m < 3 or X.nnz < SMALL or X.format not in ("csc", "csr"):
            return np.ascontiguousarray(rows @ X)
        from tlambda.util.lanes import sparse_product  # only now is Numba worth loading

        return sparse_product(rows, X)
    is_thin = rows.ndim == 2 and 1 < m <= THIN and m * X.size > UNPACKED
    if not is_thin or (X.size > THREADED and m > 2 and blas_threads() > 1):
        return rows @ X  # type: ignore[no-any-return]
    step = max(UNPACKED // (m * min(k, q)) // 16 * 16, 16)
    out, columns = np.zeros((m, q), X.dtype), rows.T.copy()
    is_by_rows = X.strides[1] == X.itemsize
    for start in range(0, max(k, q), step):
        some = slice(start, start + step)
        i, j = (slice(None), some) if q >= k else (some, slice(None))
        out[:, j] += rows[:, i] @ X[i, j] if is_by_rows else (X[i, j].T @ columns[i]).T
    return out
