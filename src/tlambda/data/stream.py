"""More rows than memory: one pass over chunks gives a Design of about p rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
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

Block = tuple[Any, Any, Any]


def design_from_chunks(
    chunks: Chunks, features: Features | None, intercept: bool, scale: Scale
) -> Design:
    """Without `features`, the first chunk says what the columns are."""
    check_options(intercept, scale)
    blocks = _read(chunks)
    if features is None:
        first = next(blocks)
        features, blocks = learn_features(*first)[1], chain([first], blocks)
        if any(column.levels is not None for column in features.columns or ()):
            features, blocks = _with_every_level(features, blocks), _read(chunks)
    (whole,), length = _reduce(blocks, features, every_row)
    source = Source(partial(_scan, chunks, features), whole, length)
    return Design.from_source(source, features, intercept, scale)


def _scan(chunks: Chunks, features: Features, select: Selector) -> tuple[list[Factor], int]:
    return _reduce(_read(chunks), features, select)


def _with_every_level(features: Features, blocks: Iterable[Block]) -> Features:
    """Text columns take a pass of their own, since any chunk may bring a new level."""
    from tlambda.data.frames import as_pandas, positions

    columns = features.columns or ()
    levels = {column.name: set(column.levels) for column in columns if column.levels is not None}
    for X, _, _ in blocks:
        frame = as_pandas(X)
        for seen, j in zip(levels.values(), positions(frame, list(levels)), strict=True):
            seen.update(map(str, frame.iloc[:, j].dropna().unique()))
    return Features.of_columns(
        replace(column, levels=tuple(sorted(levels[column.name])))
        if column.name in levels
        else column
        for column in columns
    )


def _read(chunks: Chunks) -> Iterator[Block]:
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


def _reduce(
    blocks: Iterable[Block], features: Features, select: Selector
) -> tuple[list[Factor], int]:
    totals: list[Factor] = []
    start = 0
    for X, y, weights in blocks:
        numbers = encode_chunk(features, X, start)
        factors = reduce_chunk(numbers, y, weights, start, select)
        totals = merge_each(totals, factors) if totals else factors
        start += numbers.shape[0]
    return totals, start
