"""A = √w·(X − mean)/scale, in one copy of X and without losing digits to large means."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.data.matrix import DenseMatrix, Matrix, SparseMatrix
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.util.arrays import EPS, Array, as_floats, non_finite_error, require_finite

LARGE_MEAN = 4.0
"""Past this many standard deviations, the rounding of a mean shows in the centred column."""

SIZE_RANGE = (1e-140, 1e140)
"""Column norms whose squares and products stay within float64."""

COMPILED_FROM = 500_000
"""From this many entries, one compiled pass over X is worth loading Numba for."""


class Centred(NamedTuple):
    matrix: Matrix
    mean: Array
    """What was taken off each column."""
    scale: Array
    """What it was then divided by."""
    correlations: Array | None = None
    """Aᵀz, where it came with the same pass."""


@np.errstate(all="ignore")  # NaN and overflow are looked for, and named, below
def centre(
    X: Any,
    weights: Array | None,
    intercept: bool,
    scale: Scale = "none",
    name: str = "X",
    z: Array | None = None,
) -> Centred:
    if isinstance(X, np.ndarray):
        return _centre_dense(X, weights, intercept, scale, name, z)
    return _centre_sparse(X, weights, intercept, scale)


def is_constant(low: Array, high: Array) -> Any:
    """Whether a column's whole range is round-off."""
    return high - low <= 4 * EPS * np.maximum(np.abs(low), np.abs(high))


def constant_columns(X: Any, weights: Array | None) -> tuple[int, ...]:
    """The columns that hold one value, other than 0, in every row of positive weight."""
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    X, dense = (
        (sparse.csr_array(X), sparse.csr_array.toarray) if sparse.issparse(X) else (X, np.asarray)
    )
    first, last = dense(X[rows[[0, -1]]])
    suspects = np.flatnonzero((first == last) & (first != 0))  # few, so the rest is cheap
    same = (dense(X[:, suspects][rows]) == first[suspects]).all(axis=0)
    return tuple(suspects[same].tolist())


def divisors(scale: Scale, sd: Array, low: Array, high: Array) -> Array:
    """What each column is divided by. A constant column is left as it is."""
    if scale == "none":
        return np.ones(sd.size)
    return np.where(is_constant(low, high), 1.0, sd if scale == "standard" else high - low)


def _centre_dense(
    X: Array, weights: Array | None, intercept: bool, scale: Scale, name: str, z: Array | None
) -> Centred:
    n, p = X.shape
    total = n if weights is None else weights.sum()
    is_centred = intercept or scale == "standard"
    shares = np.full(n, is_centred / n) if weights is None else weights * is_centred / total
    if X.size < COMPILED_FROM:
        A = X - (mean := shares @ X)
        squares, products = _weighted_squares(A, weights), None
    else:
        from tlambda.data.one_pass import centred_with_sums

        w = np.ones(n) if weights is None else weights
        A, (mean, squares, products) = centred_with_sums(
            X, shares, w, w if z is None else z * w**0.5
        )
    if not np.isfinite(squares).all():
        require_finite(X, name)

    # Finding the ranges takes two more passes. A constant column has a large mean, so without
    # one they need only be stand-ins that are not constant.
    low, high = np.zeros(p), np.ones(p)
    if scale == "minmax" or (is_centred and (mean**2 * total >= LARGE_MEAN**2 * squares).any()):
        counted = True if weights is None else (weights > 0)[:, None]
        low = X.min(axis=0, where=counted, initial=np.inf)
        high = X.max(axis=0, where=counted, initial=-np.inf)
        if is_centred:
            rounding = shares @ A
            A -= rounding
            mean += rounding
            A[:, is_constant(low, high)] = 0.0
            squares, products = _weighted_squares(A, weights), None
    _require_moderate(A, squares, weights, name)
    x_scale = divisors(scale, np.sqrt(squares / total), low, high)

    if is_centred and not intercept:  # centred only to measure the standard deviations
        A[:] = X
        squares, products = _weighted_squares(A, weights), None
    if scale != "none":
        A /= x_scale
    if weights is not None:
        A *= np.sqrt(weights)[:, None]
    matrix = DenseMatrix(A, np.sqrt(squares) / x_scale)
    correlations = None if z is None or products is None else products / x_scale
    return Centred(matrix, mean if intercept else np.zeros(p), x_scale, correlations)


def _weighted_squares(A: Array, weights: Array | None) -> Array:
    squares: Array = (
        np.einsum("ij,ij->j", A, A) if weights is None else np.einsum("i,ij,ij->j", weights, A, A)
    )
    return squares


def _require_moderate(A: Any, squares: Array, weights: Array | None, name: str) -> None:
    smallest, largest = SIZE_RANGE
    if (is_moderate := (squares >= smallest**2) & (squares <= largest**2)).all():
        return
    counted = np.ones(A.shape[0]) if weights is None else np.sign(weights)
    odd = np.flatnonzero(~is_moderate)
    if (odd := odd[counted @ abs(A[:, odd]) != 0]).size:
        which = f"column {odd[0]} of X" if name == "X" else name
        raise InputError(
            f"{which} has a size outside {smallest:g} to {largest:g}, where squares overflow or "
            "vanish; change its units"
        )


def _centre_sparse(X: Any, weights: Array | None, intercept: bool, scale: Scale) -> Centred:
    n, p = X.shape
    entries = sparse.csc_array(X, copy=True)
    entries.data = as_floats(entries.data, "X")
    entries.sum_duplicates()
    if max(n, entries.nnz) < 2**31:  # compiled products take these without a copy
        entries.indices, entries.indptr = sparse.safely_cast_index_arrays(entries)
    require_finite_entries(entries)
    w = np.ones(n) if weights is None else weights
    total = w.sum()
    mean = (w @ entries) / total
    squares = _sparse_squares(entries, w, mean)

    # A column with a large mean is nearly full already, so it is centred outright.
    full = np.flatnonzero((mean != 0) & (mean**2 * total >= LARGE_MEAN**2 * squares))
    x_scale = np.ones(p)
    if scale != "none":
        counted = entries if weights is None else entries[np.flatnonzero(w)]
        low, high = counted.min(axis=0).toarray().ravel(), counted.max(axis=0).toarray().ravel()
        x_scale = divisors(scale, np.sqrt(squares / total), low, high)
    implicit = mean.copy() if intercept else np.zeros(p)
    if intercept and full.size:
        block, mean[full], *_ = centre(entries[:, full].toarray(), weights, True)
        centred = np.divide(
            block.rows(), np.sqrt(w)[:, None], out=np.zeros(block.shape), where=w[:, None] > 0
        )
        others = np.setdiff1d(np.arange(p), full)
        order = np.argsort(np.concatenate([others, full]))
        entries = sparse.hstack([entries[:, others], sparse.csc_array(centred)], format="csc")
        entries = entries[:, order]
        implicit[full] = 0.0
    if not intercept or full.size:
        squares = _sparse_squares(entries, w, implicit)
    _require_moderate(entries, squares, weights, "X")

    if weights is not None:
        entries.data *= np.sqrt(w)[entries.indices]
    if scale != "none":
        entries.data /= np.repeat(x_scale, np.diff(entries.indptr))
    matrix = SparseMatrix(entries, np.sqrt(w), implicit / x_scale, np.sqrt(squares) / x_scale)
    return Centred(matrix, mean if intercept else np.zeros(p), x_scale)


def _sparse_squares(entries: Any, w: Array, mean: Array) -> Array:
    """Σ wᵢ(xᵢⱼ − meanⱼ)², the stored entries and the zeros summed apart."""
    p = mean.size
    column = np.repeat(np.arange(p), np.diff(entries.indptr))
    stored_weights = w[entries.indices]
    stored = np.bincount(column, stored_weights * (entries.data - mean[column]) ** 2, p)
    zeros_weight = w.sum() - np.bincount(column, stored_weights, p)
    zeros_weight[zeros_weight <= w.size * EPS * w.sum()] = 0.0
    squares: Array = stored + zeros_weight * mean**2
    return squares


def require_finite_entries(X: Any) -> None:
    """Name the first entry of a dense or sparse X that is NaN or infinite."""
    if not sparse.issparse(X):
        require_finite(X, "X")
    elif not np.isfinite((X if X.format in ("csr", "csc") else X.tocoo()).data).all():
        listed = X.tocoo()
        at = int(np.argmin(np.isfinite(listed.data)))
        raise non_finite_error("X", listed.data[at], listed.row[at], listed.col[at])
