"""Rows of text, from a CSV file or a sheet, as a Table: where its header is, and its columns."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from tlambda.data.columns import NUMERAL
from tlambda.errors import InputError
from tlambda.files.table import BLOCK_CELLS, Block, Table, loosely

HEAD_ROWS = 50
"""The header, and what the columns without a name are, is judged from this many rows."""

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""

_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R call an unnamed index once they have read it."""


@dataclass(frozen=True)
class Grid:
    """`read` gives every row afresh; `unit` is what their numbers count, 'line' or 'row'."""

    read: Callable[[], Iterable[Row]]
    unit: str

    def filled_rows(self) -> Iterator[Row]:
        return (row for row in self.read() if any(map(str.strip, row[1])))

    def head(self) -> list[list[str]]:
        rows = islice(self.filled_rows(), HEAD_ROWS)
        return [[cell.strip() for cell in cells] for _, cells in rows]

    def table(self, wanted: Collection[str], rows: int, plain_points: bool) -> Table:
        """The table under the header that best matches the `wanted` names."""
        head = self.head()
        if not head:
            raise InputError("the file is empty")
        at, _ = find_header(head, wanted)
        top = next(islice(self.filled_rows(), at, None))[0]
        header = _header(head[at], head[at + 1 :])
        names = [name or f"column{j + 1}" for j, name in enumerate(header)]
        empty, labels, unnamed = _sort_unnamed(header, head[at + 1 :])
        notes = [f"the header is {self.unit} {top}; what is above it was skipped"] if at else []
        notes += [f"column {j + 1} labels the rows, so it is not a feature" for j in labels]

        def where(row: int) -> str:
            return f"row {row - top} (line {row})" if self.unit == "line" else f"row {row}"

        def blocks(positions: Sequence[int]) -> Iterator[Block]:
            body = islice(self.filled_rows(), at + 1, None)
            while batch := list(islice(body, 1 + BLOCK_CELLS // len(names))):
                cells = [_fitted(row, len(names), where) for row in batch]
                numbers = pd.Index([number for number, _ in batch], name=self.unit)
                yield Block(numbers, list(np.array(cells, dtype=object).T[list(positions)]))

        return Table(
            names, rows, blocks, where, empty + labels, unnamed, notes, False, plain_points
        )


def find_header(head: Sequence[list[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Which row is the header, and how many of the wanted names it holds.

    A title or a note is narrower than the table. Of the wide rows only the first may hold
    numbers and still be the header, so that no row of data is taken for one.
    """
    widths = [sum(map(bool, cells)) for cells in head]
    first, *rest = (i for i, width in enumerate(widths) if 2 * width > max(widths))
    keys = set(map(loosely, wanted))
    candidates = [first, *(i for i in rest if not any(map(NUMERAL.fullmatch, head[i])))]
    found = {i: len(keys.intersection(map(loosely, head[i]))) for i in candidates}
    best = max(found, key=found.__getitem__)
    return best, found[best]


def _header(cells: list[str], body: Sequence[list[str]]) -> list[str]:
    """The names up to the last one, each on one line."""
    if all(len(row) == len(cells) + 1 for row in body) and any(row[-1] for row in body):
        cells = ["", *cells]  # R's write.table gives the row names no cell in the header
    last = max(j for j, name in enumerate(cells) if name)
    return [" ".join(name.split()) for name in cells[: last + 1]]


def _sort_unnamed(
    header: Sequence[str], body: Sequence[list[str]]
) -> tuple[list[int], list[int], list[int]]:
    """The columns without a name of their own: empty ones, the rows' labels, and the others."""
    empty: list[int] = []
    labels = [j for j, name in enumerate(header) if _WRITTEN_INDEX.fullmatch(name)]
    others = []
    for j in (j for j, name in enumerate(header) if not name):
        cells = [row[j] for row in body if j < len(row)]
        measured = any(NUMERAL.fullmatch(cell) and not cell.isdigit() for cell in cells)
        if not any(cells):
            empty.append(j)
        elif j == len(empty) and len(set(cells)) == len(cells) and not measured:
            labels.append(j)
        else:
            others.append(j)
    return empty, labels, others


def _fitted(row: Row, width: int, where: Callable[[int], str]) -> list[str]:
    """A row's cells. With too few or too many, there is no telling which column each is in."""
    number, cells = row
    if len(cells) == width:
        return cells
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"{where(number)} has {len(cells)} cells, but the header names {width} columns; mend "
            "or delete the row, or name every column"
        )
    return cells[:width]
