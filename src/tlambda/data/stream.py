"""Data that is not held in memory: passes over its chunks, and the factors that they give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from tlambda.data.factor import Factor, merge, require_room
from tlambda.data.features import Features, is_frame, learn_features
from tlambda.data.misreads import LastRow, is_categorical
from tlambda.errors import InputError
from tlambda.util.arrays import Array, Indices, as_dense, as_vector, require_finite

T = TypeVar("T")

Chunks = Callable[[], Iterable[Any]] | Iterable[Any]
"""Tuples (X, y), perhaps with weights and then an offset; or a function that returns them anew."""

Selector = Callable[[int, int], Sequence[Indices | slice]]
"""(start, stop) -> for each of some sets of rows, its members' places within that range.

Only a set that stands alone may be a slice, since its rows are then overwritten in place.
"""

PIECE_ENTRIES = 250_000
"""Chunks are reduced in pieces of about this many numbers, which stay in the cache."""


class Chunk(NamedTuple):
    """Consecutive rows from row `start` on. X is numeric; y and the offset are as given."""

    start: int
    X: Any
    y: Any
    weights: Array | None
    offset: Any
    was_frame: bool

    @classmethod
    def of(
        cls, features: Features, start: int, X: Any, y: Any, weights: Any, offset: Any
    ) -> "Chunk":
        """A chunk with X encoded and its weights checked. Errors number rows in the whole data."""
        if was_frame := is_frame(X):
            from tlambda.data.frames import as_pandas

            X = as_pandas(X)
            X = X.set_axis(range(start, start + len(X)))
        try:
            X = features.encode(X)
        except InputError as error:
            raise InputError(f"{error} (in the chunk that starts at row {start})") from error
        if weights is not None:
            weights = as_vector(weights, "weights", nonnegative=True, start=start)
            one_per_row(weights, "weights", X.shape[0], start)
        return cls(start, X.tocsr() if sparse.issparse(X) else X, y, weights, offset, was_frame)

    def pieces(self, sets: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield small slices of the rows, each with its part of X as a dense array."""
        (n, p), X = self.X.shape, self.X
        step = max(PIECE_ENTRIES // (p + 1), 8 * p) * sets
        for rows in (slice(at, min(at + step, n)) for at in range(0, n or 1, step)):
            yield rows, as_dense(X[rows])


@dataclass(frozen=True)
class Stream:
    """Data that is read a chunk at a time.

    `scan(visit, merge)` is one pass: it visits each `Chunk`, and merges neighbours' results.
    """

    scan: Callable[[Callable[[Chunk], Any], Callable[[Any, Any], Any]], Any]
    features: Features
    runs_once: bool = False
    is_categorical: bool = True
    """Whether y's labels are classes as they stand, and need none of a text column's checks."""

    def only(self, select: Selector, sets: Sequence[int]) -> "Stream":
        """The same stream with weight 0 in every row outside the given `sets` of the selector."""
        return Stream(
            lambda visit, merge: self.scan(partial(_only, select, sets, visit), merge),
            self.features,
            self.runs_once,
        )


class Reduced(NamedTuple):
    """The triangular factors of some consecutive rows, with what else a pass keeps of them."""

    factors: list[Factor]
    """A factor for each set of rows of a Selector."""
    length: int
    """The number of rows, those of weight 0 included."""
    last: LastRow | None
    """For the test for a row of totals; None unless the rows came from a frame."""
    responses: tuple[str, ...]
    has_offset: bool


Targets = Callable[[Chunk], tuple[Array, Array, tuple[str, ...]]]
"""A chunk's y as numbers, the columns to factor beside X, and the names of its responses."""


class Source:
    """A stream, and the factor of [X targets] that its first reading found."""

    def __init__(self, stream: Stream, targets: Targets) -> None:
        self.stream, self.targets = stream, targets
        self.first = first = self._read(every_row)
        if first.last:
            first.last.refuse_totals("the last row")
        (self.whole,), self.length = first.factors, first.length

    def _read(self, select: Selector) -> Reduced:
        return self.stream.scan(partial(_reduced, self.targets, select), _merged)  # type: ignore[no-any-return]

    def reread(self, select: Selector, cover: Sequence[int]) -> list[Factor]:
        """Read again, and return a factor for each set of rows. Refuses data that has changed.

        The sets listed in `cover` hold each row once.
        """
        again = self._read(select)
        if again.length != self.length:
            raise changed_error(f"had {self.length:,} rows and now has {again.length:,}")
        if not self.whole.matches(merge([again.factors[i] for i in cover])):
            raise changed_error("now holds other values")
        return again.factors


def changed_error(change: str) -> InputError:
    return InputError(
        f"the data has changed since the Problem was built: it {change}. Build the Problem "
        "again, from a source that gives the same rows each time"
    )


def every_row(start: int, stop: int) -> list[slice]:
    return [slice(None)]


def chunk_stream(chunks: Chunks, features: Features | None) -> Stream:
    """A Stream over the user's chunks. Without `features`, they are learned from the chunks."""
    begun, declared = list[Iterator[Any]](), True
    if features is None:
        first = next(blocks := _read(chunks))
        begun.append(chain([first], blocks))
        declared = is_categorical(first[1])
        if is_frame(first[0]):
            from tlambda.data import frames

            frame = frames.as_pandas(first[0])
            frames.require_aligned(frame, y=first[1], weights=first[2])
            counts = []
            if names := frames.text_columns(frame):  # any chunk may bring a new level
                counts = [frames.count_values(frames.as_pandas(X), names) for X, *_ in begun.pop()]
            features = Features.of_columns(frames.columns_of(frame, counts))
        else:
            features = learn_features(first[0])[1]
    scan = partial(_scan, chunks, begun, features)
    return Stream(scan, features, isinstance(chunks, Iterator), declared)


def _read(chunks: Chunks) -> Iterator[tuple[Any, ...]]:
    """Yield each chunk as (X, y, weights, offset), with None for what it leaves out."""
    blocks = chunks() if callable(chunks) else chunks
    if not isinstance(blocks, Iterable):
        raise InputError(f"chunks must give tuples (X, y), but is {type(blocks).__name__}")
    block = None
    for block in blocks:
        if not isinstance(block, tuple | list) or len(block) not in (2, 3, 4):
            raise InputError(
                "each chunk must be a tuple (X, y), (X, y, weights) or (X, y, weights, offset), "
                f"not {type(block).__name__}"
            )
        yield (*block, None, None)[:4]
    if block is None:
        raise InputError(
            "there are no chunks. An iterator runs only once, and text columns, other losses and "
            "cross-validation need a second pass: pass a function that yields the chunks afresh"
        )


def _scan(
    chunks: Chunks,
    begun: list[Iterator[Any]],
    features: Features,
    visit: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
) -> T:
    """Visit every chunk and merge the results. A reading that has `begun` is continued."""

    def results() -> Iterator[T]:
        start = 0
        for block in begun.pop() if begun else _read(chunks):
            yield visit(chunk := Chunk.of(features, start, *block))
            start += chunk.X.shape[0]

    return reduce(merge, results())


def _only(select: Selector, sets: Sequence[int], visit: Callable[[Chunk], T], chunk: Chunk) -> T:
    weights = np.zeros(n := chunk.X.shape[0])
    members = select(chunk.start, chunk.start + n)
    for i in sets:
        weights[members[i]] = 1.0 if chunk.weights is None else chunk.weights[members[i]]
    return visit(chunk._replace(weights=weights))


def _reduced(targets: Targets, select: Selector, chunk: Chunk) -> Reduced:
    """One chunk reduced to a triangular factor for each set of rows."""
    (n, p), start, weights = chunk.X.shape, chunk.start, chunk.weights
    y, columns, responses = targets(chunk)
    require_room(n, p + columns.shape[1])

    def factors(piece: slice, X: Array) -> list[Factor]:
        require_finite(table := np.hstack([X, columns[piece]]), "X", start + piece.start)
        return [
            Factor.of(table[rows], None if weights is None else weights[piece][rows])
            for rows in select(start + piece.start, start + piece.stop)
        ]

    pieces = [factors(*piece) for piece in chunk.pieces(len(select(start, start)))]
    last = LastRow.of(chunk.X, y) if chunk.was_frame and n else None
    merged = [merge(parts) for parts in zip(*pieces, strict=True)]
    return Reduced(merged, n, last, responses, chunk.offset is not None)


def _merged(first: Reduced, second: Reduced) -> Reduced:
    if first.responses != second.responses or first.has_offset != second.has_offset:
        raise InputError(
            "the chunks must all have the same columns of y, and all or none an offset"
        )
    factors = [merge(pair) for pair in zip(first.factors, second.factors, strict=True)]
    last = first.last.then(second.last) if first.last and second.last else first.last or second.last
    return first._replace(factors=factors, length=first.length + second.length, last=last)


def one_per_row(vector: Any, name: str, n: int, start: int | None = None) -> Any:
    """The vector, after checking that it has one entry for each of X's n rows."""
    if len(vector) != n:
        rows = "X" if start is None else f"the chunk of X at row {start}"
        raise InputError(
            f"{rows} has {n} rows but {name} has length {len(vector)}; they must match"
        )
    return vector
