"""A table's columns: their names, levels and powers, and the marks that they were read with."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlambda.errors import InputError
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property

NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")
"""What pandas infers for a column of objects that are all numbers."""


@dataclass(frozen=True)
class Column:
    """A column of the input: numbers, perhaps with their powers, or one indicator per level.

    No level is left out as a baseline, since a penalized fit would depend on which.
    """

    name: str
    levels: tuple[str, ...] | None = None
    degree: int = 1
    unused: tuple[str, ...] = ()
    """Levels that were declared but did not occur. They add nothing to a prediction."""

    @classmethod
    def of_counts(cls, name: str, counts: Mapping[str, int]) -> "Column":
        """A categorical column, from the number of rows at each level."""
        levels = sorted(counts)
        used, unused = filter(counts.get, levels), (v for v in levels if not counts[v])
        return cls(name, tuple(used), unused=tuple(unused))

    @property
    def feature_names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels]
        return [self.name, *(f"{self.name}^{k}" for k in range(2, self.degree + 1))]


@dataclass(frozen=True)
class Marks:
    """The --missing, --decimal and --offset with which a file was read; None if not given."""

    missing: tuple[str, ...] | None = None
    decimal: str | None = None
    offset: str | None = None
    is_exposure: bool = False
    """Whether the offset is the log of that column, as with --exposure."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} must be '.' or ','")

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The marks for a missing value that are numbers, such as -999, as floats."""
        numbers = []
        for mark in self.missing or ():
            with suppress(ValueError):
                numbers.append(float(mark.replace(self.decimal or ",", ".")))
        return numbers


def as_label(value: Any) -> str:
    """The value as text in Unicode's form NFC, so that an accent has one spelling."""
    return unicodedata.normalize("NFC", str(value))


def require_distinct(names: Iterable[str], what: str = "columns") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} {what} are called {name!r}; give each its own name")


def powers(name: str, values: Array, degree: int) -> dict[str, Array]:
    """A column's powers from 1 to `degree`, by feature name. Refuses an overflow."""
    with np.errstate(over="ignore"):
        raised = [values**k for k in range(1, degree + 1)]
    if (np.isinf(raised[-1]) & np.isfinite(values)).any():
        raise InputError(f"{name}^{degree} overflows; lower the degree or change {name}'s units")
    return dict(zip(Column(name, degree=degree).feature_names, raised, strict=True))
