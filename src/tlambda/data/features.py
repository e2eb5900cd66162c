"""What the columns of X are called, and how new data becomes the same columns.

`frames` is imported where it is used, since it loads pandas.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.columns import Column
from tlambda.errors import InputError
from tlambda.util.arrays import Indices, as_floats


@dataclass(frozen=True)
class Features:
    """The columns of the numeric matrix, and those of the table it came from, if any."""

    count: int
    columns: tuple[Column, ...] | None = None

    @classmethod
    def of_columns(cls, columns: Iterable[Column]) -> "Features":
        from tlambda.data import frames

        columns = tuple(columns)
        names = [name for column in columns for name in column.feature_names]
        frames.require_distinct(names, "features")
        return cls(len(names), columns)

    @classmethod
    def of_frame(cls, frame: Any) -> "Features":
        """For a pandas, Polars or Dask frame. `encode` then takes any chunk of its rows."""
        from tlambda.data import frames

        return cls.of_columns(frames.learn_columns(frames.as_pandas(frame)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.columns is None:
            return tuple(f"x{j}" for j in range(self.count))
        return tuple(name for column in self.columns for name in column.feature_names)

    @property
    def groups(self) -> Indices:
        """For each feature, the number of the input column that it came from."""
        if self.columns is None:
            return np.arange(self.count)
        sizes = [len(column.feature_names) for column in self.columns]
        return np.repeat(np.arange(len(sizes)), sizes)

    def encode(self, X: Any) -> Any:
        """New data as a numeric matrix with these columns: a frame by name, an array in order."""
        if is_frame(X):
            from tlambda.data import frames

            frame = frames.as_pandas(X.compute() if hasattr(X, "dask") else X)
            if self.columns is not None:
                return frames.encode_frame(frame, self.columns)
            X = frames.numbers(frame)
        matrix = as_matrix(X)
        if matrix.shape[1] != self.count:
            raise InputError(f"X has {matrix.shape[1]} columns, but the fit has {self.count}")
        return matrix


def learn_features(X: Any, y: Any = None, weights: Any = None) -> tuple[Any, Features]:
    """X as a float64 array or sparse matrix (perhaps the caller's own), and its features.

    `y` and `weights` are only checked to be in the order of X's rows.
    """
    if not is_frame(X):
        matrix = as_matrix(X)
        return matrix, Features(matrix.shape[1])
    from tlambda.data import frames

    frame = frames.as_pandas(X)
    frames.require_aligned(frame, y=y, weights=weights)
    features = Features.of_frame(frame)
    return features.encode(frame), features


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def as_matrix(X: Any) -> Any:
    matrix = X if sparse.issparse(X) else as_floats(X, "X")
    if matrix.dtype.kind == "c":
        raise InputError(f"X must hold real numbers only (its type is {matrix.dtype})")
    if matrix.ndim != 2:
        raise InputError(
            f"X must be two-dimensional (rows by features), but has shape {matrix.shape}; "
            "use X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row"
        )
    return matrix
