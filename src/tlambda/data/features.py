"""What the columns of X are called, and how new data becomes the same columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.arrays import Indices, as_floats
from tlambda.errors import InputError


@dataclass(frozen=True)
class Features:
    """The columns of the numeric matrix."""

    count: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"x{j}" for j in range(self.count))

    @property
    def groups(self) -> Indices:
        """For each feature, the number of the input column that it came from."""
        return np.arange(self.count)

    def encode(self, X: Any) -> Any:
        """New data as a numeric matrix with these columns."""
        matrix = as_matrix(X)
        if matrix.shape[1] != self.count:
            raise InputError(f"X has {matrix.shape[1]} columns, but the fit has {self.count}")
        return matrix


def learn_features(X: Any) -> tuple[Any, Features]:
    """X as a float64 array or sparse matrix (perhaps the caller's own), and its features."""
    matrix = as_matrix(X)
    return matrix, Features(matrix.shape[1])


def as_matrix(X: Any) -> Any:
    matrix = X if sparse.issparse(X) else as_floats(X, "X")
    if matrix.ndim != 2:
        raise InputError(
            f"X must be two-dimensional (rows by features), but has shape {matrix.shape}; "
            "use X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row"
        )
    return matrix
