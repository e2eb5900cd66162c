"""A file as a Design to fit, whole or streamed; or as rows for a fit to predict."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tlambda.data.columns import Column, objection
from tlambda.data.design import Design
from tlambda.data.features import Features
from tlambda.data.frames import require_distinct
from tlambda.data.stream import design_from_chunks
from tlambda.data.transform import Scale
from tlambda.errors import InputError
from tlambda.files.formats import open_table
from tlambda.files.reader import Reader
from tlambda.files.table import BLOCK_CELLS, DataFile, Table
from tlambda.results.fit import Fit
from tlambda.util.arrays import Array
from tlambda.util.progress import tracked

STREAM_CELLS = 10_000_000
"""A larger table is streamed, if it has more than twice as many rows as columns."""
MAX_LEVELS = 10_000
"""The most levels of a column declared categorical."""

Frames = Callable[[], Iterable[Any]]
"""Gives the table's blocks of rows, from the top, each time it is called."""


@dataclass(frozen=True)
class Roles:
    """What the columns are for. The sequences hold comma-separated lists of names."""

    target: str
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weights: str | None = None
    degree: int = 1


def read_dataset(
    file: DataFile,
    roles: Roles,
    intercept: bool = True,
    scale: Scale = "none",
    progress: bool = False,
) -> tuple[Design, list[str]]:
    """The data, and notes on what was left out."""
    table = open_table(file, [roles.target])
    positions, count = _choose(table, roles)
    names = [table.names[j] for j in positions]
    require_distinct(names)
    inputs, outcomes = names[:count], names[count:]
    declared = {table.names[j] for j in table.find_all(roles.categorical, "--categorical")}
    reader = Reader(file, table, positions, names)
    text = reader.find_text(declared) & set(inputs)

    read = partial(_complete_frames, reader, text, progress)
    frames: Frames = read if _is_large(table.rows, len(names)) else list(read()).__iter__
    levels = _levels(frames(), text, declared) if text else {}
    features = Features.of_columns(
        Column(name, levels[name]) if name in text else Column(name, degree=roles.degree)
        for name in inputs
    )
    chunks = partial(_chunks, frames, features, outcomes, table)
    if _is_large(table.rows, features.count + len(outcomes)):
        return design_from_chunks(chunks, features, intercept, scale), reader.notes
    X, y, w = (None if p[0] is None else np.concatenate(p) for p in zip(*chunks(), strict=True))
    return Design.from_numbers(X, y, features, intercept, scale, w), reader.notes


def _is_large(rows: int, columns: int) -> bool:
    return rows * columns > STREAM_CELLS and rows > 2 * columns


def _complete_frames(reader: Reader, text: Collection[str], progress: bool) -> Iterator[Any]:
    kept = 0
    for frame, _ in _watched(reader, text, progress):
        kept += len(frame)
        yield frame
    if not kept:
        worst = reader.gaps.most_common(1)[0][0]
        raise InputError(f"every row has a missing value, most often in {worst!r}; see --drop")


def _chunks(
    frames: Frames, features: Features, outcomes: list[str], table: Table
) -> Iterator[tuple[Array, Array, Array | None]]:
    for frame in _slices(frames(), features.count):
        y, *weights = frame[outcomes].to_numpy().T
        if weights and weights[0].min() < 0:
            where = table.where(frame.index[weights[0].argmin()])
            raise InputError(f"--weights {outcomes[1]!r} is negative at {where}")
        yield features.encode(frame), y, weights[0] if weights else None


def predict_file(fit: Fit, file: DataFile, progress: bool = False) -> tuple[Array, list[str]]:
    """A prediction for every row, NaN where one is dropped; and notes on the reading."""
    features = fit.setting.transform.features
    columns = features.columns or tuple(map(Column, features.names))
    names = [column.name for column in columns]
    table = open_table(file, names)
    positions = [table.find(name, "the model's column") for name in names]
    require_distinct([table.names[j] for j in positions], "of the model's columns")
    reader = Reader(file, table, positions, names)
    parts = []
    for frame, complete in _watched(reader, {c.name for c in columns if c.levels}, progress):
        parts.append(np.full(complete.size, np.nan))
        if len(frame):
            pieces = _slices([frame], features.count)
            parts[-1][complete] = np.concatenate([fit.predict(piece) for piece in pieces])
    if not parts:
        raise InputError(f"{file.path} has no rows of data")
    return np.concatenate(parts), reader.notes


def _choose(table: Table, roles: Roles) -> tuple[list[int], int]:
    """The positions of the inputs, the target and any weights; and how many are inputs."""
    outcomes = [table.find(roles.target, "--target")]
    if roles.weights is not None:
        outcomes.append(table.find(roles.weights, "--weights"))
    asked = table.find_all(roles.features, "--features")
    for j, uses in Counter(asked + outcomes).items():
        if uses > 1:
            raise InputError(
                f"column {table.names[j]!r} can be only one of --target, --weights and --features"
            )
    left_out = {*outcomes, *table.find_all(roles.drop, "--drop"), *(() if asked else table.ignored)}
    inputs = [j for j in asked or range(len(table.names)) if j not in left_out]
    if not asked and (unnamed := [j for j in table.unnamed if j not in left_out]):
        raise InputError(
            f"column {unnamed[0] + 1} has values but no name; name it in the file, or pass "
            f"--drop {table.names[unnamed[0]]}"
        )
    if not inputs:
        raise InputError(f"no column is left to predict {table.names[outcomes[0]]!r} from")
    return inputs + outcomes, len(inputs)


def _levels(
    frames: Iterable[Any], text: Collection[str], declared: Collection[str]
) -> dict[str, tuple[str, ...]]:
    counts = {name: Counter[str]() for name in sorted(text)}
    for frame in frames:
        for name, seen in counts.items():
            seen.update(frame[name].value_counts(sort=False).to_dict())
        if any(len(seen) > MAX_LEVELS for seen in counts.values()):
            break  # an identifier need not be counted to the end
    for name, seen in sorted(counts.items(), key=lambda item: -len(item[1])):
        if name not in declared and (reason := objection(seen)):
            raise InputError(
                f"column {name!r} {reason}; mend it, leave it out with --drop {name!r}, or pass "
                f"--categorical {name!r} to give each value an indicator"
            )
        if len(seen) > MAX_LEVELS:
            raise InputError(
                f"column {name!r} is past the limit of {MAX_LEVELS:,} levels; --drop it"
            )
    return {name: tuple(sorted(seen)) for name, seen in counts.items()}


def _slices(frames: Iterable[Any], width: int) -> Iterator[Any]:
    """Pieces that stay small once indicators and powers have widened them."""
    step = 1 + 2 * BLOCK_CELLS // width
    return (frame.iloc[at : at + step] for frame in frames for at in range(0, len(frame), step))


def _watched(reader: Reader, text: Collection[str], progress: bool) -> Iterable[Any]:
    blocks = 1 + reader.table.rows * len(reader.names) // BLOCK_CELLS
    return tracked(reader.read(text), blocks, "Reading", progress and blocks > 3)
