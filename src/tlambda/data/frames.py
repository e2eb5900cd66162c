"""Frames as numeric matrices. Any other library's frame becomes a pandas one at the door."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_scalar

from tlambda.data.columns import NUMBER_OBJECTS, Column, Marks, as_label, powers, require_distinct
from tlambda.data.misreads import why_not_categories
from tlambda.errors import InputError
from tlambda.util.arrays import Array

MAX_INDICATOR_ENTRIES = 500_000_000
_NUMBERS = (*NUMBER_OBJECTS, "boolean")


def as_pandas(frame: Any) -> Any:
    """A pandas or Dask frame as it is; any other, such as Polars', converted without PyArrow."""
    if hasattr(frame, "iloc"):
        require_distinct(map(str, frame.columns.tolist()))
        return frame
    import narwhals as nw

    def converted(series: Any) -> Any:
        if series.dtype in (nw.Categorical, nw.Enum):
            declared = series.dtype.categories if series.dtype == nw.Enum else None
            return pd.Categorical(series.cast(nw.String).to_numpy(), declared)
        is_whole = series.dtype.is_integer() and series.dtype not in (nw.Int128, nw.UInt128)
        if (is_whole or series.dtype == nw.Boolean) and not series.null_count():
            return series.to_numpy()  # they may be a target's classes, which keep their names
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        return series.to_numpy() if series.dtype.is_temporal() else series.to_list()

    given = nw.from_native(frame, pass_through=True)
    if not isinstance(given, nw.DataFrame | nw.LazyFrame):
        raise InputError(f"a {type(frame).__name__} is not a pandas, Polars or Dask frame")
    eager = given.collect() if isinstance(given, nw.LazyFrame) else given
    return pd.DataFrame({series.name: converted(series) for series in eager.iter_columns()})


def text_columns(frame: Any) -> list[str]:
    """The names of a pandas or Dask frame's columns that may hold text. Refuses dates."""
    names = []
    for label, dtype in frame.dtypes.items():
        if dtype.kind in "cmM":
            raise InputError(
                f"column {str(label)!r} holds {'complex numbers' if dtype.kind == 'c' else 'dates'}"
                f" ({dtype}); convert it to real numbers or drop it"
            )
        if dtype.kind in "biuf":
            continue
        if not isinstance(frame, pd.DataFrame) or infer_dtype(frame[label]) not in _NUMBERS:
            names.append(str(label))
    return names


def count_values(frame: Any, names: Sequence[str]) -> dict[str, dict[Any, int]]:
    """How often each value occurs in these columns: 0 times, for a level that is only declared."""
    counts = {}
    for name, j in zip(names, positions(frame, names), strict=True):
        counted = frame.iloc[:, j].value_counts(sort=False)
        if not all(map(is_scalar, counted.index)):
            raise InputError(f"column {name!r} holds neither numbers nor text; drop it")
        counts[name] = counted.to_dict()
    return counts


def columns_of(frame: Any, counts: Iterable[Mapping[str, Mapping[Any, int]]]) -> list[Column]:
    """A frame's Columns, from its types and each chunk's `count_values` of its text columns."""
    totals = defaultdict[str, Counter[Any]](Counter)
    for chunk in counts:
        for name, counted in chunk.items():
            totals[name].update(counted)

    def column(name: str, declared: bool) -> Column:
        if name not in totals or (not declared and infer_dtype(list(totals[name])) in _NUMBERS):
            return Column(name)
        labels = count_labels(totals[name])
        if not declared and (reason := why_not_categories(labels)):
            raise InputError(
                f"column {name!r} {reason}; correct it, drop it, or give it a categorical type if "
                "each value is to have an indicator"
            )
        return Column.of_counts(name, labels)

    return [
        column(str(label), isinstance(dtype, pd.CategoricalDtype))
        for label, dtype in frame.dtypes.items()
    ]


def count_labels(counts: Mapping[Any, int]) -> Counter[str]:
    """The counts with each value as its label, so that two spellings of an accent add up."""
    labels = Counter[str]()
    for value, count in counts.items():
        labels[as_label(value)] += count
    return labels


def encode_frame(frame: Any, columns: Sequence[Column], marks: Marks | None = None) -> Array:
    """The features of a pandas frame, whose columns are found by name. Others are ignored."""
    chosen = frame.take(positions(frame, [column.name for column in columns]), axis=1)
    if marks and marks.missing_numbers:
        chosen = chosen.mask(chosen.isin(marks.missing_numbers))
    if all(column.levels is None and column.degree == 1 for column in columns):
        return numbers(chosen)
    _require_room(columns, len(frame))
    numeric = iter(numbers(chosen.loc[:, [column.levels is None for column in columns]]).T)
    blocks: list[Any] = []
    for j, column in enumerate(columns):
        if column.levels is None:
            blocks += powers(column.name, next(numeric), column.degree).values()
        else:
            blocks.append(_indicators(chosen.iloc[:, j], column.levels, column.unused))
    return np.column_stack(blocks).astype(float, copy=False)


def numbers(frame: Any) -> Array:
    """A pandas frame of finite numbers as a matrix."""
    if all(dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        matrix: Array = frame.to_numpy(dtype=float)
    else:
        matrix = np.column_stack([_floats(series) for _, series in frame.items()])
    if not np.isfinite(matrix).all():
        row, j = np.argwhere(~np.isfinite(matrix))[0]
        what = "a missing value (NaN)" if np.isnan(matrix[row, j]) else "infinity"
        raise _cell_error(frame.iloc[:, j], row, what, "drop the row or fill it")
    return matrix


def _floats(series: Any) -> Array:
    if series.dtype.kind in "cmM":
        raise InputError(f"column {str(series.name)!r} must hold real numbers, not {series.dtype}")
    parsed = pd.to_numeric(series.astype(object), errors="coerce")
    if (stray := np.flatnonzero(parsed.isna() & series.notna())).size:
        text = f"the text {str(series.iloc[stray[0]])!r}"
        raise _cell_error(series, stray[0], text, "it must hold numbers")
    return np.asarray(series.astype(object).where(series.notna(), np.nan), dtype=float)


def _indicators(series: Any, levels: Sequence[str], unused: Sequence[str]) -> Any:
    """A boolean column for each level. Refuses a missing value, or one that is no known level."""
    codes, values = pd.factorize(series)
    if (codes < 0).any():
        raise _cell_error(series, codes.argmin(), "a missing value", "drop the row or fill it")
    # A saved model may spell an accent in either way, or in both as two levels.
    known = {form(v): j for form in (as_label, str) for j, v in enumerate([*levels, *unused])}
    places = np.array([known.get(str(v), known.get(as_label(v), -1)) for v in values])[codes]
    if (places < 0).any():
        level = f"the unseen level {str(values[codes[places.argmin()]])!r}"
        raise _cell_error(series, places.argmin(), level, f"the fit knows {listed(levels)}")
    return places[:, None] == np.arange(len(levels))


def _cell_error(series: Any, row: int, what: str, remedy: str) -> InputError:
    """The error for one cell. It names the row by its label, which is right in a chunk too."""
    where = f"{'line' if series.index.name == 'line' else 'row'} {series.index[row]}"
    return InputError(f"column {str(series.name)!r} has {what} at {where}; {remedy}")


def _require_room(columns: Sequence[Column], rows: int) -> None:
    sizes = [len(column.levels or ()) for column in columns]
    if rows * sum(sizes) > MAX_INDICATOR_ENTRIES:
        widest = columns[sizes.index(max(sizes))].name
        raise InputError(
            f"{sum(sizes):,} indicators for {rows:,} rows are past the limit of "
            f"{MAX_INDICATOR_ENTRIES:,} entries; drop column {widest!r}, "
            "or code it yourself as a sparse matrix"
        )


def positions(frame: Any, names: Sequence[str]) -> list[int]:
    """The positions of the named columns. Refuses a name that the frame lacks."""
    places = {str(label): j for j, label in enumerate(frame.columns.tolist())}
    if absent := [name for name in names if name not in places]:
        raise InputError(f"the frame has no column {listed(absent)}; it has {listed(list(places))}")
    return [places[name] for name in names]


def split_frame(frame: Any, target: Any, *vectors: Any, labels: bool = False) -> tuple[Any, ...]:
    """A frame split into X, y and the `vectors`, of which those given by name are columns.

    y is converted to numbers unless it holds `labels`. A list of targets gives y as a frame.
    """
    frame = as_pandas(frame)
    targets = list(target) if isinstance(target, list | tuple) else [target]
    if not (targets and all(map(is_scalar, targets))):
        raise InputError(
            f"target must be a column's name, or a list of them, not a {type(target).__name__}"
        )
    names = [*map(str, targets), *(vector for vector in vectors if isinstance(vector, str))]
    require_distinct(names[: len(targets)], "targets")
    keys = list(frame.columns[positions(frame, names)])

    def column(key: Any, as_it_is: bool = False) -> Any:
        in_memory = isinstance(frame, pd.DataFrame)
        return numbers(frame[[key]])[:, 0] if in_memory and not as_it_is else frame[key]

    ys, named = (
        {key: column(key, labels) for key in keys[: len(targets)]},
        iter(keys[len(targets) :]),
    )
    y = frame[list(ys)] if len(ys) > 1 else ys[keys[0]]
    chosen = [column(next(named)) if isinstance(v, str) else v for v in vectors]
    return frame.drop(columns=keys), y, *chosen


def require_aligned(frame: Any, **vectors: Any) -> None:
    """Refuse a pandas vector whose labels pair it with other rows than its order does."""
    for name, vector in vectors.items():
        if not (isinstance(frame, pd.DataFrame) and isinstance(vector, pd.Series | pd.DataFrame)):
            continue
        ours, theirs = frame.index, vector.index
        if len(ours) == len(theirs) and not ours.equals(theirs) and theirs.isin(ours).all():
            raise InputError(
                f"{name} has the row labels of X in another order; pass {name}.loc[X.index] to "
                f"pair rows by label, or {name}.to_numpy() to pair them by position"
            )


def listed(names: Sequence[str], most: int = 25) -> str:
    """The names quoted for a message, up to `most` of them."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
