"""Dask arrays and frames, reduced by a tree on whatever scheduler the user has set up.

Dask is optional, so it is imported only once one of its collections has been passed.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tlambda.data.features import Features, is_frame
from tlambda.data.misreads import is_categorical
from tlambda.data.stream import Chunk, Stream, one_per_row
from tlambda.errors import InputError
from tlambda.util.arrays import Array

FAN_IN = 8


def is_dask(X: Any) -> bool:
    return type(X).__module__.partition(".")[0] == "dask"


def dask_stream(X: Any, y: Any, weights: Any, offset: Any) -> Stream:
    """A Stream over a Dask X. The others may be chunked otherwise, or be in memory.

    Rows are paired by position.
    """
    blocks, lengths = _row_blocks(_table(X))
    features = _features(X, blocks) if is_frame(X) else Features(X.shape[1])
    others = {"y": y, "weights": weights, "offset": offset}
    pieces = [_cut_like(values, name, lengths) for name, values in others.items()]
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    scan = partial(_scan, list(zip(starts, blocks, *pieces, strict=True)), features)
    return Stream(scan, features, is_categorical=is_categorical(y))


def predict_lazily(
    predict: Callable[..., Array], X: Any, offset: Any, shape: tuple[int, ...]
) -> Any:
    """A Dask array of `predict` on each block of X's rows; `shape` is that of one row's answer."""
    import dask
    import dask.array as da

    blocks, lengths = _row_blocks(_table(X))
    offsets = _cut_like(offset, "offset", lengths)
    answers = [
        da.from_delayed(dask.delayed(predict)(block, offset=known), (length, *shape), float)
        for block, known, length in zip(blocks, offsets, lengths, strict=True)
    ]
    return da.concatenate(answers)


def _features(frame: Any, partitions: Sequence[Any]) -> Features:
    import dask

    from tlambda.data.frames import as_pandas, columns_of, count_values, text_columns

    names = text_columns(as_pandas(frame))
    counts = (dask.delayed(count_values)(partition, names) for partition in partitions if names)
    return Features.of_columns(columns_of(frame, dask.compute(*counts)))


def _table(X: Any) -> Any:
    if not (is_frame(X) or (hasattr(type(X), "rechunk") and X.ndim == 2)):
        raise InputError(f"a Dask X must be a frame or a two-dimensional array, not {X!r:.80}")
    return X


def _row_blocks(collection: Any) -> tuple[list[Any], list[int]]:
    """Delayed blocks of whole rows, and their lengths, which may take a pass to count."""
    import dask

    is_array = hasattr(type(collection), "rechunk")
    if is_array and collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    # Optimized apart, X and y would each repeat a shuffle they share, and get different orders.
    blocks = collection.to_delayed(optimize_graph=False)
    blocks = list(blocks.ravel()) if is_array else blocks
    if is_array and not np.isnan(collection.shape[0]):
        return blocks, list(collection.chunks[0])
    return blocks, list(dask.compute(*(block.shape[0] for block in blocks)))


def _cut_like(values: Any, name: str, lengths: Sequence[int]) -> list[Any]:
    """`values` cut into pieces of the given lengths, as X's rows are. A frame keeps its names."""
    import dask
    import dask.array as da
    import pandas as pd

    if values is None:
        return [None] * len(lengths)
    if is_dask(values):
        parts = [
            da.from_delayed(dask.delayed(np.asarray)(block), (length, *values.shape[1:]), object)
            for block, length in zip(*_row_blocks(values), strict=True)
        ]
        whole = one_per_row(da.concatenate(parts), name, sum(lengths)).rechunk({0: tuple(lengths)})
        pieces = list(whole.to_delayed(optimize_graph=False).ravel())
    else:
        whole = one_per_row(np.asanyarray(np.atleast_1d(values)), name, sum(lengths))
        pieces = np.split(whole, np.cumsum(lengths)[:-1])
    if is_frame(values):
        return [dask.delayed(pd.DataFrame)(piece, columns=list(values.columns)) for piece in pieces]
    return pieces


def _scan(
    chunks: Sequence[tuple[Any, ...]],
    features: Features,
    visit: Callable[[Chunk], Any],
    merge: Callable[[Any, Any], Any],
) -> Any:
    """Visit every chunk and merge the results in a tree, on Dask's scheduler."""
    import dask

    shared = dask.delayed(partial(_visited, features, visit))  # sent once, not per block
    level = [dask.delayed(operator.call)(shared, *chunk) for chunk in chunks]
    while len(level) > 1:
        branches = range(0, len(level), FAN_IN)
        level = [dask.delayed(reduce)(merge, level[at : at + FAN_IN]) for at in branches]
    return level[0].compute()


def _visited(features: Features, visit: Callable[[Chunk], Any], *chunk: Any) -> Any:
    return visit(Chunk.of(features, *chunk))
