"""One column of a table, and whether its text can be taken for categories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

MAX_LEVELS = 100
"""A text column with more levels must be declared categorical."""
MAX_QUANTITIES = 12
"""More different values like '12 kg' are measurements; fewer may be classes like '1st'."""

NUMERAL = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_QUANTITY = re.compile(r"\W{0,3}\d[\d\s.,'’]*\D{0,12}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/](0\d|1[0-2]|q\d)$|\d{1,2}:\d\d"
    rf"|(\d{{1,2}}[-. ]+)?{_MONTH}[-, ]+\d",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Column:
    """A column of the input: numbers, perhaps with their powers, or one indicator per level.

    No level is left out as a baseline, since a penalized fit would depend on which.
    """

    name: str
    levels: tuple[str, ...] | None = None
    degree: int = 1

    @property
    def feature_names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name, *(f"{self.name}^{k}" for k in range(2, self.degree + 1))]


def objection(counts: Mapping[str, int]) -> str | None:
    """Why text with these counts of each value is no set of categories; None if it is."""
    rows, distinct = sum(counts.values()), len(counts)

    def matching(test: "re.Pattern[str]", whole: bool = True) -> list[str]:
        return list(filter(test.fullmatch if whole else test.match, counts))

    def most(values: list[str]) -> bool:
        return 2 * sum(counts[value] for value in values) >= max(rows, 1)

    if most(dates := matching(_DATE, whole=False)):
        return f"holds dates or times, such as {dates[0]!r}"
    if most(numerals := matching(NUMERAL)):
        stray = next((value for value in counts if not NUMERAL.fullmatch(value)), None)
        if stray is None:
            return f"holds numbers written as text, such as {numerals[0]!r}"
        return f"holds numbers, but also the text {stray!r}"
    if len(quantities := matching(_QUANTITY)) > MAX_QUANTITIES:
        example = next((value for value in counts if not NUMERAL.fullmatch(value)), None)
        return f"mixes {len(quantities)} different numbers with text, such as {example!r}"
    if distinct > min(MAX_LEVELS, max(rows / 2, 10)) or distinct == rows > 5:
        return f"has {distinct} different values in {rows} rows, like an identifier or free text"
    return None
