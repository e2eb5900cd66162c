"""How a file writes numbers and missing values, and its cells read accordingly."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tlambda.errors import InputError
from tlambda.util.arrays import Array

MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
TRUTH = {"true": 1.0, "false": 0.0}
_FROM_COMMAS = str.maketrans(",.", ".,")
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"


def _grouped(separators: str, fraction: str = "") -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+{fraction}"


GROUPED_BY_POINTS = re.compile(_grouped("."))
_GROUPED = re.compile(_grouped(_SPACES + ".,", r"(?:[.,]\d+)?"))


@dataclass(frozen=True)
class Spelling:
    """`decimal` is '.' or ','. Only if the user named it may the other mark group thousands."""

    missing: frozenset[str]
    decimal: str = "."
    named: bool = False

    def texts(self, cells: Any) -> Any:
        """Trimmed text, and None for a missing value."""
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        words = (
            v.strip() if isinstance(v, str) else repr(v).removesuffix(".0") for v in values.tolist()
        )
        kept = [None if self._is_missing(word) else word for word in words]
        return np.where(pd.isna(cells), None, np.array(kept, dtype=object)[codes])

    def numbers(self, cells: Any) -> Array:
        """Floats: NaN for a missing value, and infinity for whatever is not a finite number."""
        with suppress(ValueError):  # all at once, as long as no cell needs a closer look
            plain = cells
            if cells.dtype == object and self.decimal == ",":
                plain = "\0".join(cells).translate(_FROM_COMMAS).split("\0")
            if len(plain) == len(cells):
                return self._without_codes(np.asarray(plain, dtype=float))
        codes, values = pd.factorize(cells)
        return self._without_codes(np.array([self._number(v.strip()) for v in values])[codes])

    def are_numbers(self, cells: Any) -> bool:
        """Whether most of what is not missing was meant as numbers."""
        values = self.numbers(cells)
        # Python reads 1_2 as 12, but in a table it is a label.
        numerals = cells[np.isfinite(values)]
        text = sum("_" in cell for cell in numerals) if "_" in "".join(numerals) else 0
        text += sum(not _GROUPED.fullmatch(cell.strip()) for cell in cells[np.isinf(values)])
        return bool(2 * text <= np.count_nonzero(~np.isnan(values)))

    def _is_missing(self, text: str) -> bool:
        return not text or text.casefold() in self.missing

    def _number(self, text: str) -> float:
        if self._is_missing(text):
            return np.nan
        if self._thousands.fullmatch(text):
            text = re.sub(rf"[^-\d{self.decimal}]", "", text)
        if self._other not in text:
            with suppress(ValueError):
                return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        return TRUTH.get(text.casefold(), np.inf)

    @cached_property
    def _other(self) -> str:
        return "," if self.decimal == "." else "."

    @cached_property
    def _thousands(self) -> re.Pattern[str]:
        separators = _SPACES + self._other if self.named else _SPACES
        return re.compile(_grouped(separators, rf"(?:[{self.decimal}]\d+)?"))

    @cached_property
    def _codes(self) -> list[float]:
        """Missing values may be written as a number, such as -999."""
        return [float(text) for text in self.missing if re.fullmatch(r"-?\d+(\.\d+)?", text)]

    def _without_codes(self, values: Array) -> Array:
        return np.where(np.isin(values, self._codes), np.nan, values) if self._codes else values


def find_decimal(columns: Sequence[Any], plain_points: bool) -> str | None:
    """The decimal mark that these cells prove, or None if they use none.

    A number like 1,234 proves nothing, and is refused where nothing else does.
    """
    text = "\n".join("\n".join(cells) for cells in columns if cells.dtype == object)
    doubtful: dict[str, str] = {}
    for mark in (mark for mark in ".," if mark in text):
        fractions = rf"^ *([-+]?(?:\d[\d{_SPACES}.,]*)?[{mark}]\d+(?:[eE][-+]?\d+)?) *$"
        grouped = re.compile(_grouped(mark))
        for match in re.finditer(fractions, text, re.MULTILINE):
            if grouped.fullmatch(match[1]):
                doubtful.setdefault(mark, match[1])
            elif match[1].count(mark) == 1:
                return mark
    if "," in doubtful or (doubtful and not plain_points):
        raise InputError(
            f"{doubtful.popitem()[1]!r} may be a fraction or a number in the thousands; name the "
            "decimal mark: --decimal '.' or --decimal ','"
        )
    return "." if doubtful else None
