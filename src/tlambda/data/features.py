"""What the columns of X are called, and how new data becomes the same columns.

`frames` is imported where it is used, since it loads pandas.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.errors import InputError
from tlambda.util.arrays import Indices, as_floats
from tlambda.util.threads import cached_property


@dataclass(frozen=True)
class Column:
    """A column of the input: numbers, perhaps with their powers, or one indicator per level.

    No level is left out as a baseline, since a penalized fit would depend on which.
    """

    name: str
    levels: tuple[str, ...] | None = None
    degree: int = 1
    unused: tuple[str, ...] = ()
    """Levels that were declared but did not occur. They add nothing to a prediction."""

    @classmethod
    def of_counts(cls, name: str, counts: Mapping[str, int]) -> "Column":
        levels = sorted(counts)
        used, unused = filter(counts.get, levels), (v for v in levels if not counts[v])
        return cls(name, tuple(used), unused=tuple(unused))

    @property
    def feature_names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name, *(f"{self.name}^{k}" for k in range(2, self.degree + 1))]


@dataclass(frozen=True)
class Marks:
    """The --missing, --decimal and --offset with which a file was read; None if not given."""

    missing: tuple[str, ...] | None = None
    decimal: str | None = None
    offset: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} must be '.' or ','")

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Those of the marks for a missing value that are numbers, such as -999."""
        numbers = []
        for mark in self.missing or ():
            with suppress(ValueError):
                numbers.append(float(mark.replace(self.decimal or ",", ".")))
        return numbers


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
        """For a frame in memory. `encode` then takes any frame with these columns."""
        from tlambda.data import frames

        frame = frames.as_pandas(frame)
        counts = frames.count_values(frame, frames.text_columns(frame))
        return frames.features_of(frame, [counts])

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
    X: Any, y: Any = None, weights: Any = None, offset: Any = None
) -> tuple[Any, Features]:
    """X as a float64 array or sparse matrix (perhaps the caller's own), and its features.

    The vectors are only checked to be in the order of X's rows.
    """
    if not is_frame(X):
        matrix = as_matrix(X)
        return matrix, Features(matrix.shape[1])
    from tlambda.data import frames

    frame = frames.as_pandas(X)
    frames.require_aligned(frame, y=y, weights=weights, offset=offset)
    features = Features.of_frame(frame)
    return features.encode(frame), features


def as_label(value: Any) -> str:
    """As text, with one spelling for an accent, which Unicode can write in two ways."""
    return unicodedata.normalize("NFC", str(value))


def require_distinct(names: Iterable[str], what: str = "columns") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} {what} are called {name!r}; give each its own name")


def is_frame(X: Any) -> bool:
    """Whether X is a table with named columns. In some versions a Dask Series has `columns` too."""
    return hasattr(type(X), "columns") and getattr(X, "ndim", 2) == 2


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
