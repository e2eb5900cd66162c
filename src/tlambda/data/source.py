"""Data that is not held in memory, but read a chunk at a time as often as it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.factor import Factor, merge, require_room
from tlambda.data.features import Features, is_frame
from tlambda.errors import InputError
from tlambda.util.arrays import Array, Indices, as_floats, non_finite_error

Selector = Callable[[int, int], Sequence[Indices | slice]]
"""(start, stop) -> for each of some sets of rows, its members' places within that range.

Only a set that stands alone may be a slice, since its rows are then overwritten in place.
"""

Scan = Callable[[Selector], tuple[list[Factor], int]]
"""One pass over the data: a factor for each set of rows, and how many rows were read."""

PIECE_ENTRIES = 250_000
"""Chunks are reduced in pieces of about this many numbers, which stay in the cache."""


@dataclass(frozen=True, eq=False)
class Source:
    """How to read the data again, and what the first reading found."""

    scan: Scan
    whole: Factor
    length: int
    """The number of rows, those of weight 0 included."""

    def reread(self, select: Selector, cover: Sequence[int]) -> list[Factor]:
        """A factor for each set of rows. The sets listed in `cover` hold each row once."""
        factors, length = self.scan(select)
        if length != self.length:
            change = f"had {self.length:,} rows and now has {length:,}"
        elif not self.whole.matches(merge([factors[i] for i in cover])):
            change = "now holds other values"
        else:
            return factors
        raise InputError(
            f"the data has changed since the Problem was built: it {change}. Build the Problem "
            "again, from a source that gives the same rows each time"
        )


def every_row(start: int, stop: int) -> list[slice]:
    return [slice(None)]


def merge_each(*lists: Sequence[Factor]) -> list[Factor]:
    """The factors of several chunks, merged set by set."""
    return [merge(parts) for parts in zip(*lists, strict=True)]


def encode_chunk(features: Features, X: Any, start: int) -> Any:
    """A chunk as numbers. Errors name a row by its place in the whole."""
    if is_frame(X):
        from tlambda.data.frames import as_pandas

        X = as_pandas(X)
        X = X.set_axis(range(start, start + len(X)))
    try:
        return features.encode(X)
    except InputError as error:
        raise InputError(f"{error} (in the chunk that starts at row {start})") from error


def reduce_chunk(X: Any, y: Any, weights: Any, start: int, select: Selector) -> list[Factor]:
    """Check a numeric chunk whose first row is row `start` of the data, and reduce each set."""
    n, p = X.shape
    require_room(n, p + 1)
    X = X.tocsr() if sparse.issparse(X) else X
    y = _checked_column(y, "y", n, start)
    if weights is not None:
        weights = _checked_column(weights, "weights", n, start)
        if (weights < 0).any():
            at = int(np.argmax(weights < 0))
            raise InputError(
                f"weights must not be negative, but weights[{start + at}] is {weights[at]:g}"
            )

    def reduce_piece(first: int, stop: int) -> list[Factor]:
        table = np.empty((stop - first, p + 1))
        table[:, :p] = X[first:stop].toarray() if sparse.issparse(X) else X[first:stop]
        table[:, p] = y[first:stop]
        _require_finite(table, "X", start + first)
        return [
            Factor.of(table[rows], None if weights is None else weights[first:stop][rows])
            for rows in select(start + first, start + stop)
        ]

    step = max(PIECE_ENTRIES // (p + 1), 8 * p) * len(select(start, start))
    return merge_each(*(reduce_piece(at, min(at + step, n)) for at in range(0, n or 1, step)))


def one_per_row(vector: Any, name: str, n: int) -> Any:
    if vector.size != n:
        raise InputError(f"X has {n} rows but {name} has length {vector.size}; they must match")
    return vector


def _checked_column(values: Any, name: str, n: int, start: int) -> Array:
    column = as_floats(values, name)
    if column.shape not in ((n,), (n, 1)):
        raise InputError(
            f"the chunk of X at row {start} has {n} rows but its {name} has shape {column.shape}; "
            "give one number per row"
        )
    _require_finite(column.ravel(), name, start)
    return column.ravel()


def _require_finite(array: Array, name: str, start: int) -> None:
    if not np.isfinite(array).all():
        row, *column = at = tuple(np.argwhere(~np.isfinite(array))[0])
        raise non_finite_error(name, array[at], start + row, *column)
