"""More rows than memory: one pass over chunks gives a Design of about p rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from tlambda.data.design import Design
from tlambda.data.factor import Factor
from tlambda.data.features import Features, learn_features
from tlambda.data.source import Selector, Source, encode_chunk, every_row, merge_each, reduce_chunk
from tlambda.data.transform import Scale, check_options
from tlambda.errors import InputError

Chunks = Callable[[], Iterable[Any]] | Iterable[Any]
"""Tuples (X, y) or (X, y, weights), or a function that returns them afresh on each call."""


def design_from_chunks(
    chunks: Chunks, features: Features | None, intercept: bool, scale: Scale
) -> Design:
    """With `features` each X is already their numbers; without, the first X says what they are."""
    check_options(intercept, scale)
    blocks = _read(chunks)
    first = next(blocks, None)
    if first is None:
        raise InputError("X is empty: there are no chunks")
    if features is None:
        features = columns = learn_features(first[0])[1]
    else:
        columns = Features(features.count)
    blocks = chain([first], blocks)
    del first  # a chunk may be large
    (whole,), length = _reduce(blocks, columns, every_row)
    source = Source(partial(_scan, chunks, columns), whole, length)
    return Design.from_source(source, features, intercept, scale)


def _scan(chunks: Chunks, columns: Features, select: Selector) -> tuple[list[Factor], int]:
    return _reduce(_read(chunks), columns, select)


def _read(chunks: Chunks) -> Iterator[tuple[Any, Any, Any]]:
    blocks = chunks() if callable(chunks) else chunks
    if not isinstance(blocks, Iterable):
        raise InputError(f"chunks must give tuples (X, y), but is {type(blocks).__name__}")
    for block in blocks:
        if not isinstance(block, tuple | list) or len(block) not in (2, 3):
            raise InputError(
                f"each chunk must be a tuple (X, y) or (X, y, weights), not {type(block).__name__}"
            )
        yield block[0], block[1], block[2] if len(block) == 3 else None


def _reduce(
    blocks: Iterable[tuple[Any, Any, Any]], columns: Features, select: Selector
) -> tuple[list[Factor], int]:
    totals: list[Factor] = []
    start = 0
    for X, y, weights in blocks:
        numbers = encode_chunk(columns, X, start)
        factors = reduce_chunk(numbers, y, weights, start, select)
        totals = merge_each(totals, factors) if totals else factors
        start += numbers.shape[0]
    return totals, start
