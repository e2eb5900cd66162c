"""A table in a file: named columns, read a block of rows at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tlambda.data.frames import listed
from tlambda.errors import InputError

BLOCK_CELLS = 1_000_000


@dataclass(frozen=True)
class DataFile:
    """A file, and what its user has said about reading it."""

    path: Path
    drop_missing: bool = False
    missing: Sequence[str] | None = None
    decimal: str | None = None
    delimiter: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} must be '.' or ','")


class Block(NamedTuple):
    rows: Any
    """A pandas Index of the rows' numbers, as the user would look them up."""
    columns: Sequence[Any]
    """An array for each column asked for: of floats where the format types it so, else of text."""


@dataclass(frozen=True)
class Table:
    """What every format offers.

    Attributes:
        names: one for each column; one without a name is 'column' and its number.
        rows: about how many rows there are.
        blocks: reads the columns at the given positions, from the top.
        where: a row's number in words.
        ignored: columns that are no features unless asked for: empty, or the rows' labels.
        unnamed: other columns without a name.
        notes: what was passed over, for the user to see.
        typed: whether the format tells numbers from text, and text from a missing value.
        plain_points: whether 1.234 can be taken for a fraction without other evidence.
    """

    names: Sequence[str]
    rows: int
    blocks: Callable[[Sequence[int]], Iterator[Block]]
    where: Callable[[int], str] = "row {}".format
    ignored: Sequence[int] = ()
    unnamed: Sequence[int] = ()
    notes: Sequence[str] = ()
    typed: bool = False
    plain_points: bool = True

    def find(self, name: str, role: str) -> int:
        """The column of this name; failing that, of this name in another case or spacing."""
        found = self._matches(name)
        if not found:
            raise InputError(f"{role} {name!r} is not a column; there are {listed(self.names)}")
        if len(found) > 1:
            numbers = " and ".join(str(j + 1) for j in found)
            raise InputError(f"{role} {name!r} names columns {numbers}; give each its own name")
        return found[0]

    def find_all(self, lists: Sequence[str], role: str) -> list[int]:
        """The columns in comma-separated lists of names. A name may itself hold a comma."""
        split = ([text] if self._matches(text) else text.split(",") for text in lists)
        return list(dict.fromkeys(self.find(name, role) for names in split for name in names))

    def _matches(self, name: str) -> list[int]:
        if name in self.names:
            return [j for j, known in enumerate(self.names) if known == name]
        return [j for j, known in enumerate(self.names) if loosely(known) == loosely(name)]


def loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()
