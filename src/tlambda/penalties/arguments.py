"""Checks and small pieces that several penalties share."""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.errors import InputError
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Term
from tlambda.util.arrays import Array, as_floats, as_number, as_vector, read_only, require_finite


def optional_weights(weights: Any, may_be_matrix: bool = False) -> Array | None:
    """A checked, read-only copy of weights from 0 to inf, or None."""
    if weights is None:
        return None
    given = as_floats(weights, "weights")
    is_matrix = may_be_matrix and given.ndim == 2 and given.shape[1] > 1
    sizes = np.where(given == np.inf, 0.0, given)
    as_vector(sizes.ravel() if is_matrix else sizes, "weights", nonnegative=True)
    return read_only(given.copy() if is_matrix else given.flatten())


def require_length(values: Any, length: int, name: str, per: str = "feature") -> None:
    """Refuse values, unless they are None, that are not one per feature or group."""
    if values is not None and len(values) != length:
        raise InputError(
            f"{name} has length {len(values)}, but there are {length} {per}s; give one per {per}"
        )


def fraction(value: Any, name: str) -> float:
    """The value as a number, which must be from 0 to 1."""
    number = as_number(value, name)
    if not 0 <= number <= 1:
        raise InputError(f"{name}={number:g} must be between 0 and 1")
    return number


def positive(value: Any, name: str) -> float:
    """The value as a number, which must be positive and finite."""
    number = as_number(value, name)
    if not 0 < number < np.inf:
        raise InputError(f"{name}={number:g} must be positive and finite")
    return number


def operator(matrix: Any, name: str) -> Any:
    """A finite matrix, dense or sparse, as a sparse copy."""
    given = matrix if sparse.issparse(matrix) else as_floats(matrix, name)
    if given.ndim != 2:
        raise InputError(f"{name} must be a matrix, but has shape {given.shape}")
    copy = sparse.csr_array(given, dtype=float, copy=True)
    copy.sum_duplicates()
    copy.eliminate_zeros()
    require_finite(copy.data, f"the list of nonzeros of {name}")
    return copy


def require_columns(matrix: Any, p: int, name: str) -> None:
    """Refuse a matrix that has not one column per feature."""
    if matrix.shape[1] != p:
        raise InputError(f"{name} has {matrix.shape[1]} columns, but there are {p} features")


def finite(weights: Array) -> Array:
    """Weights with 0 for inf, whose features are held at 0 instead."""
    return np.where(weights < np.inf, weights, 0.0)


def excluding(term: Term, weights: Array) -> Structure:
    """The structure of a term, where the features with infinite `weights` are held at 0."""
    if (weights < np.inf).all():
        return Structure(weights.size, [term])
    limits = np.where(weights < np.inf, np.inf, 0.0)
    return Structure(weights.size, [term], -limits, limits)


def held_at_zero(b: Any, weights: Array | None) -> list[Any]:
    """The cvxpy constraints that hold the features with infinite weights at 0."""
    excluded = np.flatnonzero(weights == np.inf)
    return [b[excluded] == 0] if excluded.size else []
