"""Array types, and the checks that turn users' numbers into them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tlambda.errors import InputError

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)


def as_floats(values: Any, name: str) -> Array:
    """Real numbers as float64, without a copy where they already are."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked (missing) values; drop or fill them")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "cmM":
            return array.astype(np.float64, copy=False)
        reason = f"its type is {array.dtype}"
    except (TypeError, ValueError, OverflowError) as error:
        reason = str(error)
    if hasattr(values, "matvec"):
        raise InputError(
            f"{name} is a LinearOperator, but the solvers need its entries; pass a dense or sparse "
            f"matrix, such as {name} @ np.eye({name}.shape[1])"
        )
    raise InputError(f"{name} must hold real numbers only ({reason})")


def as_vector(values: Any, name: str, *, nonnegative: bool = False, start: int = 0) -> Array:
    """A finite one-dimensional copy. A single column counts as a vector.

    For a chunk of a longer vector, `start` is where it begins.
    """
    array = as_floats(values, name)
    _require_one_column(array, name)
    vector = array.flatten()
    require_finite(vector, name, start)
    if nonnegative and (vector < 0).any():
        at = int(np.argmax(vector < 0))
        raise InputError(f"{name} must not be negative, but {name}[{start + at}] is {vector[at]:g}")
    return vector


def as_labels(values: Any, name: str) -> tuple[Any, Indices]:
    """The sorted classes, and each row's position among them."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked (missing) values; drop or fill them")
    labels = np.asarray(values)
    _require_one_column(labels, name)
    if labels.dtype.kind in "OU":
        import pandas as pd

        if (missing := np.flatnonzero(pd.isna(np.asarray(values, dtype=object)))).size:
            raise non_finite_error(name, np.nan, missing[0])
    elif labels.dtype.kind in "fc":
        as_vector(labels, name)
    try:
        return np.unique(labels.ravel(), return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name} has labels that cannot be sorted ({error})") from error


def _require_one_column(array: Any, name: str) -> None:
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"{name} must be one-dimensional, but has shape {array.shape}")


def as_number(value: Any, name: str) -> float:
    """One real number, which may be infinite but not NaN."""
    array = None if value is None or isinstance(value, str) else as_floats(value, name)
    if array is None or array.ndim != 0:
        raise InputError(f"{name} must be one number, not {value!r}")
    if np.isnan(array):
        raise InputError(f"{name} is NaN; pass a number")
    return float(array)


def require_finite(array: Array, name: str, start: int = 0) -> None:
    """Name the first entry that is NaN or infinite."""
    if not np.isfinite(array).all():
        at = tuple(np.argwhere(~np.isfinite(array))[0])
        raise non_finite_error(name, array[at], start + at[0], *at[1:])


def non_finite_error(name: str, value: float, row: int, column: int | None = None) -> InputError:
    what = "NaN (a missing value)" if np.isnan(value) else "infinity"
    where = f"row {row}" if column is None else f"row {row}, column {column}"
    return InputError(f"{name} contains {what} at {where}, counting from 0; drop or fill it")


def as_dense(matrix: Any) -> Any:
    """A sparse matrix as an array; anything else as it is."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    """sign(v)·max(|v| − threshold, 0)."""
    return values - np.clip(values, -threshold, threshold)


def largest(scores: Array, count: int) -> Indices:
    """The positions of at most this many of the scores that are not 0, the largest first."""
    positions = np.flatnonzero(scores)
    return positions[np.argsort(-scores[positions])[:count]]


def reciprocal(weights: Any) -> Array:
    """1/w, and 0 where w is 0: a dual norm ignores what is not penalized."""
    inverse: Array = np.divide(1.0, weights, out=np.zeros(np.shape(weights)), where=weights > 0)
    return inverse


def row_dots(a: Array, b: Array) -> Array:
    """Inner products along the last axis."""
    if a.strides[-1] == b.strides[-1] == a.itemsize:  # BLAS is quick only along contiguous rows
        return np.vecdot(a, b)  # type: ignore[no-any-return]
    return np.einsum("...j,...j->...", a, b)  # type: ignore[no-any-return]


def squared_norms(rows: Array) -> Array:
    """‖row‖² along the last axis, without a temporary."""
    return row_dots(rows, rows)


def with_exact_ties(coef: Array, tol: float = 16 * EPS) -> Array:
    """The numbers, with sizes that differ only in their last digits set to their median."""
    order = np.argsort(np.abs(coef))
    sizes = np.abs(coef[order])
    is_first = np.diff(sizes, prepend=-1.0) > tol * sizes
    starts = np.flatnonzero(is_first)
    middles = (starts + np.append(starts[1:], sizes.size) - 1) // 2
    tied = np.empty(coef.size)
    tied[order] = sizes[middles][np.cumsum(is_first) - 1]
    return np.copysign(tied, coef)
