"""Signs that a table would be misread: text that is no set of categories, and a row of totals."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import InputError
from tlambda.util.arrays import Array

MAX_LEVELS = 100
"""A text column with more levels must be declared categorical."""
MAX_NUMBERED_LEVELS = 12
"""More different values like '12 acres' are measurements; fewer may be classes like '1st'."""

NUMERAL = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_NUMBERED = re.compile(r"\W{0,3}\d[\d\s.,'’]*\D{0,12}")
_CURRENCY = (
    "[A-Z]{0,3}[$¢£¤¥֏฿₠-⃀﷼]|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK"
    "|HUF|RUB|TRY|BRL|MXN|ZAR|KRW|(?:R[sp]|RM|S?Fr|[Kk]r|zł)[.]?"
)
_UNIT = r"[kKM]|bn|[kmμ]?[glms]|cm|ft|lbs?|oz|h|min|°[CF]?|[^\W\d!-~]{1,3}|zł|Kč|Ft|\s[^\W\d]{1,3}"
_AMOUNT = re.compile(
    rf"[-+−(\s]*(?:{_CURRENCY}|%)?[-+−(\s]*"
    r"(?:\d+(?:,\d\d)*(?:[\s.,'’]\d{3})*(?:[.,]\d+)?|[.,]\d+)"
    rf"(?:{_UNIT}|[.,]-)?[-)\s]*(?:{_CURRENCY}|[%‰]|(?i:euros?|dollars?|percent))?[-).\s]*"
)
"""A number with whatever currency, percent sign, short unit or accountant's minus."""
_TOTALS = ("total", "totals", "grandtotal", "subtotal", "sum")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}[-/](0\d|1[0-2]|q\d)$|\d{1,2}:\d\d"
    rf"|(\d{{1,2}}[-. ]+)?{_MONTH}[-, ]+\d",
    re.IGNORECASE,
)


def why_not_categories(counts: Mapping[str, int], target: bool = False) -> str | None:
    """Why text with these counts of each value is no set of categories; None if it is.

    The classes of a `target` may also be numbers written as text, and may be many.
    """
    rows, distinct = sum(counts.values()), len(counts)

    def if_most(test: Callable[[str], Any]) -> list[str]:
        values = list(filter(test, counts))
        return values if 2 * sum(counts[value] for value in values) >= rows else []

    stray = next((value for value in counts if not NUMERAL.fullmatch(value)), None)
    if dates := if_most(_DATE.match):
        return f"holds dates or times, such as {dates[0]!r}"
    numerals = if_most(NUMERAL.fullmatch)
    if numerals and stray is not None:
        return f"holds numbers, but also the text {stray!r}"
    if numerals and (not target or distinct > max(rows / 2, 10)):
        return f"holds numbers written as text, such as {numerals[0]!r}"
    numbered = list(filter(_NUMBERED.fullmatch, counts))
    amounts = [value for value in counts if is_amount(value)]
    is_measured = len(numbered) > MAX_NUMBERED_LEVELS or 2 * len(amounts) > distinct
    if not numerals and (is_measured or if_most(is_amount)):
        example = next((v for v in amounts or numbered if not NUMERAL.fullmatch(v)), stray)
        return f"mixes numbers with text, a currency or a unit, such as {example!r}"
    if distinct > min(rows if target else MAX_LEVELS, max(rows / 2, 10)) or distinct == rows > 5:
        return f"has {distinct} different values in {rows} rows, like an identifier or free text"
    spellings: dict[str, str] = {}
    for value in counts:
        if (other := spellings.setdefault(_letters(value), value)) != value:
            return f"has {other!r} and {value!r}, which differ only in case, spacing or form"
        if counts[value] == 1 and _letters(value).rstrip(":") in _TOTALS:
            return f"has {value!r} in one row, like the label of a row of totals to be deleted"
    return None


def require_classes(classes: Any, codes: Any) -> None:
    """Refuse text labels that fail a text column's checks. `codes` is each row's class."""
    if classes is None or not isinstance(classes[0], str):
        return
    counts = np.bincount(codes.astype(int), minlength=len(classes))
    if reason := why_not_categories(dict(zip(map(str, classes), counts, strict=True)), True):
        raise InputError(
            f"y {reason}; correct it, or give it a categorical type, as pd.Categorical(y) does, if "
            "each value is a class"
        )


def is_categorical(values: Any) -> bool:
    """Whether a pandas, Polars or Dask column has a type that declares it categorical."""
    return str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum"))


def is_amount(text: str) -> bool:
    """Whether text is a number, perhaps with a currency, a percent sign or a short unit."""
    return _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text)) is not None


def _letters(label: str) -> str:
    """A label without its case, width, spaces, invisible characters and final period."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return "".join(filter(str.isprintable, folded)).replace(" ", "").rstrip(".")


class LastRow(NamedTuple):
    """The last row of [X y] so far, with the sums of the rows above it."""

    values: Array
    total: Array
    largest: Array
    """The greatest magnitude above it, in each column."""
    rows: int

    @classmethod
    def of(cls, *blocks: Array) -> "LastRow":
        """The LastRow of blocks of columns that stand side by side. They need at least one row."""
        values = np.hstack([block[-1] for block in blocks])
        total, high, low = (
            np.hstack([reduce(block[:-1], axis=0, initial=0) for block in blocks])
            for reduce in (np.sum, np.max, np.min)
        )
        return cls(values, total, np.maximum(high, -low), len(blocks[0]))

    def then(self, later: "LastRow") -> "LastRow":
        """The LastRow of these rows followed by the `later` ones."""
        largest = np.max([self.largest, abs(self.values), later.largest], axis=0)
        total = self.total + self.values + later.total
        return LastRow(later.values, total, largest, self.rows + later.rows)

    def refuse_totals(self, where: str) -> None:
        """Refuse a last row that totals half the columns, or y in all but a tiny table."""
        size = abs(self.total)
        # Indicators say nothing, nor does a sum that could pass for one of its own terms.
        telling = (size > self.largest) & (self.largest != 1)
        # A total may be of unrounded values. But a series that doubles comes close to its sum too.
        rtol = np.where(size > 2 * self.largest, 5e-3, 1e-12)
        summed = telling & (abs(self.values - self.total) <= rtol * size)
        many = self.rows >= 4 and summed.sum() >= max(2, telling.sum() / 2)
        if many or (self.rows >= 6 and summed[-1]):
            raise InputError(
                f"{where} holds the totals of the rows above it; delete it or, if it is an "
                "observation after all, move it up"
            )
