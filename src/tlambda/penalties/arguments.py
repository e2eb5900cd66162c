"""Checks and small pieces that several penalties share."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from tlambda.errors import InputError
from tlambda.util.arrays import Array, as_floats, as_number, as_vector, read_only, require_finite

DENSE_LIMIT = 4000
"""The most columns for which a penalty's own matrix is factored densely."""


def optional_weights(weights: Any) -> Array | None:
    if weights is None:
        return None
    return read_only(as_vector(weights, "weights", nonnegative=True))


def require_length(values: Any, length: int, name: str, per: str = "feature") -> None:
    if values is not None and len(values) != length:
        raise InputError(
            f"{name} has length {len(values)}, but there are {length} {per}s; give one per {per}"
        )


def fraction(value: Any, name: str) -> float:
    number = as_number(value, name)
    if not 0 <= number <= 1:
        raise InputError(f"{name}={number:g} must be between 0 and 1")
    return number


def positive(value: Any, name: str) -> float:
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
    require_finite(copy.data, f"the list of nonzeros of {name}")
    return copy


def require_columns(matrix: Any, p: int, name: str) -> None:
    if matrix.shape[1] != p:
        raise InputError(f"{name} has {matrix.shape[1]} columns, but there are {p} features")


def coordinate_basis(free: Any) -> Array:
    """The unit vectors of the coordinates marked in `free`, as columns."""
    at = np.flatnonzero(free)
    basis = np.zeros((len(free), at.size))
    basis[at, np.arange(at.size)] = 1.0
    return basis


def kernel_basis(matrix: Any) -> Array:
    """An orthonormal basis of {b: matrix·b = 0}, whatever the sizes of the rows."""
    dense = matrix.toarray()
    sizes = np.linalg.norm(dense, axis=1)
    basis: Array = linalg.null_space(dense[sizes > 0] / sizes[sizes > 0, None])
    return basis


def reciprocal(weights: Array) -> Array:
    """1/w, and 0 where w is 0: a dual norm ignores what is not penalized."""
    return np.divide(1.0, weights, out=np.zeros_like(weights), where=weights > 0)
