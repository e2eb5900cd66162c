"""x, x², …, x^degree as named columns."""

from numbers import Integral
from typing import Any

from tlambda.data.columns import NUMBER_OBJECTS, powers, require_distinct
from tlambda.errors import InputError
from tlambda.util.arrays import as_floats

MAX_ENTRIES = 10**9
MAX_DEGREE = 1000


def polynomial(x: Any, degree: int) -> Any:
    """A frame of the powers 1 to `degree` of each numeric column, named x, x^2, x^3, ….

    There is no constant column, since the intercept is fitted apart, and no product of two
    columns. Text, categorical and boolean columns are kept as they are.

    Args:
        x: a vector, a Series, an array of columns, or a pandas or Polars frame.
        degree: the highest power, from 1 to 1000.

    Returns:
        A Polars frame for Polars input; otherwise a pandas frame.
    """
    import narwhals as nw

    if isinstance(degree, bool) or not isinstance(degree, Integral) or not 0 < degree <= MAX_DEGREE:
        raise InputError(f"degree={degree!r} must be a whole number from 1 to {MAX_DEGREE}")
    frame = _as_frame(x)
    entries = frame.shape[0] * frame.shape[1] * int(degree)
    if entries > MAX_ENTRIES:
        raise InputError(
            f"degree={degree} would make {entries:,} numbers, past the limit of {MAX_ENTRIES:,}; "
            "use a lower degree or fewer columns"
        )
    columns: list[tuple[str, Any]] = []
    for column in frame.iter_columns():
        name = str(column.name)
        if _holds_numbers(column):
            columns += powers(name, as_floats(column.to_numpy(), name), degree).items()
        else:
            columns.append((name, column.to_native()))
    require_distinct((name for name, _ in columns), "columns and powers")
    native = nw.get_native_namespace(frame)
    if frame.implementation.is_pandas():
        return native.DataFrame(dict(columns), index=nw.maybe_get_index(frame))
    return native.DataFrame(dict(columns))


def _as_frame(x: Any) -> Any:
    import narwhals as nw
    import pandas as pd

    if isinstance(x, pd.DataFrame):
        require_distinct(x.columns)
    given = nw.from_native(x, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(given, nw.DataFrame):
        return given
    if isinstance(given, nw.Series):
        return (given.alias("x") if given.name in (None, "") else given).to_frame()
    array = as_floats(x, "x")
    if array.ndim not in (1, 2):
        raise InputError(f"x must be a vector or a table of columns, but has shape {array.shape}")
    names = ["x"] if array.shape[1:] in ((), (1,)) else [f"x{j}" for j in range(array.shape[1])]
    return nw.from_native(pd.DataFrame(array, columns=names))


def _holds_numbers(column: Any) -> bool:
    import narwhals as nw
    from pandas.api.types import infer_dtype

    if column.dtype != nw.Object:
        return bool(column.dtype.is_numeric())
    return infer_dtype(column.to_numpy()) in NUMBER_OBJECTS
