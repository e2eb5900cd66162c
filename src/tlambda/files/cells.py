"""How a file writes numbers and missing values, and its cells read accordingly."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tlambda.data.columns import Marks, as_label
from tlambda.errors import InputError
from tlambda.util.arrays import Array, Mask

MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
TRUTH = {"true": 1.0, "false": 0.0}
_FROM_COMMAS = str.maketrans(",.", ".,")
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"


def _grouped(separators: str, fraction: str = "") -> re.Pattern[str]:
    """A pattern for a number whose thousands are grouped by one of the `separators`."""
    return re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+{fraction}")


GROUPED_BY_POINTS = _grouped(".")
_GROUPED = _grouped(_SPACES + ".,", r"(?:[.,]\d+)?")


class Spelling:
    """Reads arrays of cells as numbers or text, by a file's marks.

    The other of "." and "," may group thousands only if the user named the decimal mark.
    A `typed` format, such as Parquet, has its own missing values, and its numbers need no mark.
    """

    def __init__(self, marks: Marks, typed: bool) -> None:
        words = marks.missing or (() if typed else MISSING)
        self.marks, self.missing = marks, {"", *(word.strip().casefold() for word in words)}
        self.settled = typed or marks.decimal is not None
        self._use(marks.decimal or ".")

    def _use(self, decimal: str) -> None:
        """Take `decimal` as the decimal mark from now on."""
        self.decimal, self._other = decimal, "," if decimal == "." else "."
        separators = _SPACES + self._other if self.marks.decimal else _SPACES
        self._thousands = _grouped(separators, rf"(?:[{decimal}]\d+)?")

    def learn_decimal(self, cells: Any, plain_points: bool) -> None:
        """Adopt the decimal mark that these cells show. Refuses a mere 1,234 as ambiguous."""
        if self.settled or cells.dtype != object:
            return
        text, doubtful = "\n".join(cells.ravel().tolist()), dict[str, str]()
        for mark in (mark for mark in ".," if mark in text):
            fractions = rf"^ *([-+]?(?:\d[\d{_SPACES}.,]*)?[{mark}]\d+(?:[eE][-+]?\d+)?) *$"
            grouped = _grouped(mark)
            for match in re.finditer(fractions, text, re.MULTILINE):
                if grouped.fullmatch(match[1]):
                    doubtful.setdefault(mark, match[1])
                elif match[1].count(mark) == 1:
                    self.settled = True
                    self._use(mark)
                    return
        if "," in doubtful or (doubtful and not plain_points):
            raise InputError(
                f"{doubtful.popitem()[1]!r} may be a fraction or a number in the thousands; name "
                "the decimal mark: --decimal '.' or --decimal ','"
            )
        self.settled = bool(doubtful)

    def texts(self, cells: Any) -> Any:
        """The cells as trimmed text, with None for a missing value."""
        codes, values = pd.factorize(cells.ravel())
        kept = [
            None if v.casefold() in self.missing else as_label(v) for v in map(str.strip, values)
        ]
        return np.array(kept, dtype=object)[codes].reshape(cells.shape)

    def numbers(self, cells: Any) -> Array:
        """The cells as floats: NaN for a missing value, and infinity for any other non-number."""
        values: Array = self._floats(cells) if cells.dtype == object else cells
        if codes := self.marks.missing_numbers:
            values = np.where(np.isin(values, codes), np.nan, values)
        return values

    def parse_lines(self, lines: list[str], delimiter: str, database: Any) -> Array | None:
        """The cells of unquoted lines as floats, with infinity for any that is not a plain number.

        None if the decimal mark is needed and still unknown. DuckDB splits each line as a list,
        since its reader of tables is slow on many columns.
        """
        if delimiter in "_x+-" or not (self.settled or all("." not in line for line in lines)):
            return None
        if self.decimal == ",":
            delimiter, *lines = (text.translate(_FROM_COMMAS) for text in (delimiter, *lines))
        # DuckDB would take 1_2 and +-1 for numbers.
        lines = [line.replace("_", "x").replace("+-", "x") for line in lines]
        database.register("lines", pd.DataFrame({"line": lines}, dtype=object))
        cell = "coalesce(TRY_CAST(unnest(string_split(line, ?)) AS DOUBLE), 'inf')"
        values = database.execute(f"SELECT {cell} AS cell FROM lines", [delimiter]).fetchnumpy()
        return np.asarray(values["cell"]).reshape(len(lines), -1)

    def are_text(self, cells: Any) -> Mask:
        """For each column, whether most of its values are not numbers."""
        values = self.numbers(cells)
        text = np.isinf(values)
        text[text] = [not _GROUPED.fullmatch(cell.strip()) for cell in cells[text]]
        return np.asarray(2 * text.sum(axis=0) > (~np.isnan(values)).sum(axis=0))

    def _floats(self, cells: Any) -> Array:
        """Text cells as floats: all at once if they are plain, or else by column or by cell."""
        plain = cells.ravel().tolist()
        if "_" not in (text := "\0".join(plain)):
            if self.decimal == "," and plain:
                plain = text.translate(_FROM_COMMAS).split("\0")
            with suppress(ValueError):
                return np.fromiter(map(float, plain), float, len(plain)).reshape(cells.shape)
        if cells.ndim == 2:
            return np.column_stack([self._floats(column) for column in cells.T])
        codes, values = pd.factorize(cells)
        numbers = [self._number(value.strip()) for value in values]
        return np.asarray(np.take(numbers, codes))

    def _number(self, text: str) -> float:
        """One cell as a float: NaN if it is missing, and infinity if it is not a number."""
        if text.casefold() in self.missing:
            return np.nan
        if self._thousands.fullmatch(text):
            text = re.sub(rf"[^-\d{self.decimal}]", "", text)
        if self._other not in text and "_" not in text:  # Python reads the label 1_2 as 12
            with suppress(ValueError):
                return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        return TRUTH.get(text.casefold(), np.inf)
