"""What the columns of X are called, and how new data becomes the same columns.

`frames` is imported where it is used, since it loads pandas.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.columns import Column, Marks, require_distinct
from tlambda.errors import InputError
from tlambda.util.arrays import Indices, as_floats
from tlambda.util.threads import cached_property


@dataclass(frozen=True)
class Features:
    """The columns of the numeric matrix, and those of the table it came from, if any."""

    count: int
    columns: tuple[Column, ...] | None = None
    marks: Marks = field(default=Marks(), compare=False)

    @classmethod
    def of_columns(cls, columns: Iterable[Column], marks: Marks | None = None) -> "Features":
        columns = tuple(columns)
        names = [name for column in columns for name in column.feature_names]
        require_distinct(names, "features")
        return cls(len(names), columns, marks or Marks())

    @classmethod
    def of_frame(cls, frame: Any) -> "Features":
        """The features of a frame in memory. `encode` then takes any frame with these columns."""
        from tlambda.data import frames

        frame = frames.as_pandas(frame)
        counts = frames.count_values(frame, frames.text_columns(frame))
        return cls.of_columns(frames.columns_of(frame, [counts]))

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
                return frames.encode_frame(frame, self.columns, self.marks)
            X = frames.numbers(frame)
        matrix = as_matrix(X)
        if matrix.shape[1] != self.count:
            raise InputError(f"X has {matrix.shape[1]} columns, but the fit has {self.count}")
        return matrix


def learn_features(
    X: Any, y: Any = None, weights: Any = None, offset: Any = None, strata: Any = None
) -> tuple[Any, Features]:
    """X as a float64 array or sparse matrix (perhaps the caller's own), and its features.

    The vectors are only checked to be in the order of X's rows.
    """
    if not is_frame(X):
        matrix = as_matrix(X)
        return matrix, Features(matrix.shape[1])
    from tlambda.data import frames

    frame = frames.as_pandas(X)
    frames.require_aligned(frame, y=y, weights=weights, offset=offset, strata=strata)
    features = Features.of_frame(frame)
    return features.encode(frame), features


def is_frame(X: Any) -> bool:
    """Whether X is a table with named columns. In some versions a Dask Series has `columns` too."""
    return hasattr(type(X), "columns") and getattr(X, "ndim", 2) == 2


def as_matrix(X: Any) -> Any:
    """X as a two-dimensional float array, or as the sparse matrix that it is."""
    matrix = X if sparse.issparse(X) else as_floats(X, "X")
    if matrix.dtype.kind == "c":
        raise InputError(f"X must hold real numbers only (its type is {matrix.dtype})")
    if matrix.ndim != 2:
        raise InputError(
            f"X must be two-dimensional (rows by features), but has shape {matrix.shape}; "
            "use X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row"
        )
    return matrix
