"""Frames as numeric matrices. Any other library's frame becomes a pandas one at the door."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tlambda.data.columns import Column, objection
from tlambda.data.polynomial import polynomial
from tlambda.errors import InputError
from tlambda.util.arrays import Array

MAX_INDICATOR_ENTRIES = 500_000_000
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def as_pandas(frame: Any) -> Any:
    """A pandas or Dask frame as it is; any other, such as Polars', converted without PyArrow."""
    if hasattr(frame, "iloc"):
        require_distinct(map(str, frame.columns))
        return frame
    import narwhals as nw

    def converted(series: Any) -> Any:
        if series.dtype in (nw.Categorical, nw.Enum):
            return pd.Categorical(series.cast(nw.String).to_numpy())
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        return series.to_numpy() if series.dtype.is_temporal() else series.to_list()

    given = nw.from_native(frame, pass_through=True)
    if not isinstance(given, nw.DataFrame | nw.LazyFrame):
        raise InputError(f"a {type(frame).__name__} is not a pandas, Polars or Dask frame")
    eager = given.collect() if isinstance(given, nw.LazyFrame) else given
    return pd.DataFrame({series.name: converted(series) for series in eager.iter_columns()})


def learn_columns(frame: Any) -> tuple[Column, ...]:
    """How each column of a pandas or Dask frame is coded. Only text columns are read."""
    return tuple(
        Column(str(label)) if dtype.kind in "biuf" else _learn_column(frame[label])
        for label, dtype in frame.dtypes.items()
    )


def _learn_column(series: Any) -> Column:
    name, declared = str(series.name), isinstance(series.dtype, pd.CategoricalDtype)
    if not declared and series.dtype.kind not in "OSU":
        raise InputError(
            f"column {name!r} holds {'complex numbers' if series.dtype.kind == 'c' else 'dates'}"
            f" ({series.dtype}); convert it to real numbers or drop it"
        )
    counted = series.value_counts()
    counted = counted.compute() if hasattr(counted, "compute") else counted
    if not all(map(pd.api.types.is_scalar, counted.index)):
        raise InputError(f"column {name!r} holds neither numbers nor text; drop it")
    counts = {str(value): count for value, count in counted.items() if count}
    if not declared and pd.api.types.infer_dtype(counted.index) in _NUMBERS:
        return Column(name)
    if not declared and (reason := objection(counts)):
        raise InputError(
            f"column {name!r} {reason}; convert it to numbers, drop it, or give it a categorical "
            "type if each value is to have an indicator"
        )
    return Column(name, tuple(sorted(counts)))


def encode_frame(frame: Any, columns: Sequence[Column]) -> Array:
    """The features of a pandas frame, whose columns are found by name. Others are ignored."""
    chosen = frame.take(positions(frame, [column.name for column in columns]), axis=1)
    if all(column.levels is None and column.degree == 1 for column in columns):
        return numbers(chosen)
    _require_room(columns, len(frame))
    numeric = iter(numbers(chosen.loc[:, [column.levels is None for column in columns]]).T)

    def block(j: int, column: Column) -> Any:
        if column.levels is not None:
            return _indicators(chosen.iloc[:, j], column.levels)
        if column.degree > 1:
            return polynomial(pd.Series(next(numeric), name=column.name), column.degree)
        return next(numeric)

    return np.column_stack([block(*pair) for pair in enumerate(columns)]).astype(float, copy=False)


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


def _indicators(series: Any, levels: Sequence[str]) -> Any:
    codes, values = pd.factorize(series)
    if (codes < 0).any():
        raise _cell_error(series, codes.argmin(), "a missing value", "drop the row or fill it")
    places = pd.Index(levels).get_indexer([str(value) for value in values])[codes]
    if (places < 0).any():
        level = f"the unseen level {str(values[codes[places.argmin()]])!r}"
        raise _cell_error(series, places.argmin(), level, f"the fit knows {listed(levels)}")
    return places[:, None] == np.arange(len(levels))


def _cell_error(series: Any, row: int, what: str, remedy: str) -> InputError:
    """Rows go by their labels, which stay right in a chunk of a larger table."""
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
    places = {str(label): j for j, label in enumerate(frame.columns)}
    if absent := [name for name in names if name not in places]:
        raise InputError(f"the frame has no column {listed(absent)}; it has {listed(list(places))}")
    return [places[name] for name in names]


def split_frame(frame: Any, target: Any, weights: Any) -> tuple[Any, Any, Any]:
    """X, y and the weights, where y and perhaps the weights are columns of the frame."""
    frame = as_pandas(frame)
    if not pd.api.types.is_scalar(target):
        raise InputError(f"target must be a column's name, not a {type(target).__name__}")
    names = [str(target), weights] if isinstance(weights, str) else [str(target)]
    labels = list(frame.columns[positions(frame, names)])
    in_memory = isinstance(frame, pd.DataFrame)
    y, *named = (numbers(frame[[label]])[:, 0] if in_memory else frame[label] for label in labels)
    return frame.drop(columns=labels), y, named[0] if named else weights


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


def require_distinct(names: Iterable[str], what: str = "columns") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} {what} are called {name!r}; give each its own name")


def listed(names: Sequence[str], most: int = 25) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
