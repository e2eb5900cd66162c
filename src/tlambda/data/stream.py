"""Data that is not held in memory: each pass over its chunks gives factors of about p rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.data.factor import Factor, merge, require_room
from tlambda.data.features import Features, is_frame, learn_features
from tlambda.data.misreads import LastRow
from tlambda.errors import InputError
from tlambda.util.arrays import Indices, as_vector, require_finite

Chunks = Callable[[], Iterable[Any]] | Iterable[Any]
"""Tuples (X, y) or (X, y, weights), or a function that returns them afresh on each call."""

Selector = Callable[[int, int], Sequence[Indices | slice]]
"""(start, stop) -> for each of some sets of rows, its members' places within that range.

Only a set that stands alone may be a slice, since its rows are then overwritten in place.
"""

PIECE_ENTRIES = 250_000
"""Chunks are reduced in pieces of about this many numbers, which stay in the cache."""


class Reduced(NamedTuple):
    """What is kept of some consecutive rows."""

    factors: list[Factor]
    """One for each set of a Selector."""
    length: int
    """The number of rows, those of weight 0 included."""
    last: LastRow | None
    """For the rows of a frame."""


class Source:
    """Data that `scan` reads once on each call, and what the first reading found."""

    def __init__(self, scan: Callable[[Selector], Reduced], first: Reduced | None = None) -> None:
        first = first or scan(every_row)
        if first.last:
            first.last.refuse_totals("the last row")
        self.scan, (self.whole,), self.length = scan, first.factors, first.length

    def reread(self, select: Selector, cover: Sequence[int]) -> list[Factor]:
        """A factor for each set of rows. The sets listed in `cover` hold each row once."""
        again = self.scan(select)
        if again.length != self.length:
            change = f"had {self.length:,} rows and now has {again.length:,}"
        elif not self.whole.matches(merge([again.factors[i] for i in cover])):
            change = "now holds other values"
        else:
            return again.factors
        raise InputError(
            f"the data has changed since the Problem was built: it {change}. Build the Problem "
            "again, from a source that gives the same rows each time"
        )


def merge_each(*parts: Reduced) -> Reduced:
    """Consecutive parts as one."""
    factors = [merge(sets) for sets in zip(*(part.factors for part in parts), strict=True)]
    lasts = [part.last for part in parts if part.last]
    last = reduce(LastRow.then, lasts) if lasts else None
    return Reduced(factors, sum(part.length for part in parts), last)


def every_row(start: int, stop: int) -> list[slice]:
    return [slice(None)]


def chunk_source(chunks: Chunks, features: Features | None) -> tuple[Source, Features]:
    """Without `features`, the first chunk says what the columns are."""
    blocks = _read(chunks)
    if features is None:
        first = next(blocks)
        blocks = chain([first], blocks)
        if is_frame(first[0]):
            from tlambda.data import frames

            frame = frames.as_pandas(first[0])
            frames.require_aligned(frame, y=first[1], weights=first[2])
            counts = []
            if names := frames.text_columns(frame):  # any chunk may bring a new level
                counts = [frames.count_values(frames.as_pandas(X), names) for X, _, _ in blocks]
                blocks = _read(chunks)
            features = frames.features_of(frame, counts)
        else:
            features = learn_features(first[0])[1]
    return Source(partial(_scan, chunks, features), _reduce(blocks, features, every_row)), features


def _read(chunks: Chunks) -> Iterator[tuple[Any, Any, Any]]:
    blocks = chunks() if callable(chunks) else chunks
    if not isinstance(blocks, Iterable):
        raise InputError(f"chunks must give tuples (X, y), but is {type(blocks).__name__}")
    block = None
    for block in blocks:
        if not isinstance(block, tuple | list) or len(block) not in (2, 3):
            raise InputError(
                f"each chunk must be a tuple (X, y) or (X, y, weights), not {type(block).__name__}"
            )
        yield block[0], block[1], block[2] if len(block) == 3 else None
    if block is None:
        raise InputError(
            "there are no chunks. An iterator runs only once, and text columns and "
            "cross-validation need a second pass: pass a function that yields the chunks afresh"
        )


def _scan(chunks: Chunks, features: Features, select: Selector) -> Reduced:
    return _reduce(_read(chunks), features, select)


def _reduce(blocks: Iterator[Any], features: Features, select: Selector) -> Reduced:
    total = reduce_chunk(features, select, 0, *next(blocks))
    for block in blocks:
        total = merge_each(total, reduce_chunk(features, select, total.length, *block))
    return total


def reduce_chunk(
    features: Features, select: Selector, start: int, X: Any, y: Any, weights: Any
) -> Reduced:
    """Check and reduce the chunk that begins at row `start`. Errors count rows in the whole."""
    if was_frame := is_frame(X):
        from tlambda.data.frames import as_pandas

        X = as_pandas(X)
        X = X.set_axis(range(start, start + len(X)))
    try:
        X = features.encode(X)
    except InputError as error:
        raise InputError(f"{error} (in the chunk that starts at row {start})") from error
    n, p = X.shape
    require_room(n, p + 1)
    X = X.tocsr() if sparse.issparse(X) else X
    y = one_per_row(as_vector(y, "y", start=start), "y", n, start)
    if weights is not None:
        weights = as_vector(weights, "weights", nonnegative=True, start=start)
        one_per_row(weights, "weights", n, start)

    def reduce_piece(first: int, stop: int) -> list[Factor]:
        table = np.empty((stop - first, p + 1))
        table[:, :p] = X[first:stop].toarray() if sparse.issparse(X) else X[first:stop]
        table[:, p] = y[first:stop]
        require_finite(table, "X", start + first)
        return [
            Factor.of(table[rows], None if weights is None else weights[first:stop][rows])
            for rows in select(start + first, start + stop)
        ]

    step = max(PIECE_ENTRIES // (p + 1), 8 * p) * len(select(start, start))
    pieces = [reduce_piece(at, min(at + step, n)) for at in range(0, n or 1, step)]
    factors = [merge(parts) for parts in zip(*pieces, strict=True)]
    return Reduced(factors, n, LastRow.of(X, y) if was_frame and n else None)


def one_per_row(vector: Any, name: str, n: int, start: int | None = None) -> Any:
    if vector.size != n:
        rows = "X" if start is None else f"the chunk of X at row {start}"
        raise InputError(
            f"{rows} has {n} rows but {name} has length {vector.size}; they must match"
        )
    return vector
