"""Any table as CSV, Markdown or LaTeX, in which text stays text."""

import csv
import io
import math
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from tlambda.errors import InputError, require_instance, require_whole_number
from tlambda.results.display import cell
from tlambda.results.fit import Fit
from tlambda.studies.cross_validate import named_levels
from tlambda.util.output import write_atomically

Row = list[Any]

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_MARKDOWN = str.maketrans(
    {c: f"\\{c}" for c in "\\`*_[]|"}
    # Not every dialect lets a backslash escape these.
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;"}
)
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    # After the \\ that ends a row, a bare [ or * would be read as its argument.
    | {c: f"{{{c}}}" for c in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"λ": r"$\lambda$", "×": r"$\times$", "−": "$-$"}
)


def to_csv(table: Any) -> str:
    """The table as CSV text, with numbers in full.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. `table` is a data
    frame; a result with `to_frame`, such as a fit or a path; or a dictionary of named fits, which
    are set side by side.
    """
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in _rows(table))
    return text.getvalue()


def to_markdown(table: Any, digits: int = 4) -> str:
    """The table as a Markdown pipe table, with numbers to `digits` significant figures."""
    rows = _rows(table)
    header, *body = _written(rows, digits, str, lambda text: text.translate(_MARKDOWN))
    rule = ["---:" if numeric else ":---" for numeric in _numeric_columns(rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])


def to_latex(table: Any, digits: int = 4) -> str:
    """The table as a LaTeX `tabular` for booktabs, with numbers to `digits` significant figures."""
    rows = _rows(table)
    written = _written(rows, digits, _latex_number, _latex_text)
    header, *body = (" & ".join(row) + r" \\" for row in written)
    columns = "".join("r" if numeric else "l" for numeric in _numeric_columns(rows))
    lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}", ""])


WRITERS: dict[str, Callable[[Any], str]] = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}


def writer_for(path: str | os.PathLike[str]) -> Callable[[Any], str]:
    """The function that writes tables in the format of the path's suffix. Refuses any other."""
    if writer := WRITERS.get(Path(path).suffix.lower()):
        return writer
    raise InputError(f"cannot tell a table format from {path}; end it in {', '.join(WRITERS)}")


def export(table: Any, path: str | os.PathLike[str]) -> None:
    """Write a table to a .csv, .md or .tex file. A failure leaves an existing file as it was."""
    write_atomically(path, writer_for(path)(table))


def _rows(table: Any) -> list[Row]:
    """A table as lists of cells, header first, with None for what is missing and no row numbers."""
    import narwhals
    import pandas as pd

    frame = table
    if not isinstance(table, pd.DataFrame) and hasattr(table, "to_frame"):
        frame = table.to_frame()
    elif isinstance(table, Mapping) and table:
        return _side_by_side(table)
    if narwhals.dependencies.is_polars_dataframe(frame):
        frame = pd.DataFrame(frame.rows(), columns=frame.columns)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"table is a {type(table).__name__}; pass a data frame, a result with to_frame(), "
            "or a dictionary of one or more fits"
        )
    if frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    header = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in frame.columns]
    return [header, *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def _side_by_side(fits: Mapping[Any, Fit]) -> list[Row]:
    """Rows of a table with a column for each fit: its intercept, coefficients, level and loss."""
    for name, fit in fits.items():
        require_instance(fit, Fit, f"table[{name!r}]")
    loss = "rss" if all(fit.setting.is_squared for fit in fits.values()) else "loss"

    def terms(fit: Fit, names: Sequence[str], values: Any) -> dict[str, Any]:
        return dict(zip(fit.setting.by_response(*names), np.ravel(values).tolist(), strict=True))

    # The parts are kept apart, since a feature may be called t.
    parts = (
        [terms(fit, ["intercept"], fit.intercept) for fit in fits.values()],
        [terms(fit, fit.feature_names, fit.coef) for fit in fits.values()],
        [named_levels(fit) for fit in fits.values()],
        [{"df": fit.df, loss: fit.loss} for fit in fits.values()],
    )
    body = [
        [name, *(column.get(name) for column in part)]
        for part in parts
        for name in dict.fromkeys(chain(*part))
    ]
    return [["term", *fits], *body]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _numeric_columns(rows: list[Row]) -> list[bool]:
    columns = zip(*rows, strict=True)
    return [all(v is None or _is_number(v) for v in values) for _, *values in columns]


def _csv_cell(value: Any) -> Any:
    if value is None or _is_number(value):
        return value
    text = str(value)
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def _written(
    rows: list[Row], digits: int, number: Callable[[str], str], text: Callable[[str], str]
) -> list[list[str]]:
    """The rows as text, with rounded numbers passed through `number` and text through `text`."""
    require_whole_number(digits, "digits", 1)

    def write(value: Any) -> str:
        if value is None:
            return ""
        return number(_rounded(value, digits)) if _is_number(value) else text(cell(value))

    return [list(map(write, row)) for row in rows]


def _rounded(value: Any, digits: int) -> str:
    if isinstance(value, Integral):
        return str(value)
    if 10**digits <= abs(value) < 1e7:  # no longer than with an exponent, and easier to read
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def _latex_number(number: str) -> str:
    if math.isinf(float(number)):
        return "$" + number.replace("inf", r"\infty") + "$"
    mantissa, _, exponent = number.partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${number}$"


def _latex_text(text: str) -> str:
    return text.translate(_LATEX).replace("--", "-{}-{}")  # not a dash
