"""Chosen columns of a table as clean frames, a block at a time. No row is lost in silence."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tlambda.data.columns import NUMERAL
from tlambda.errors import InputError
from tlambda.files.spelling import MISSING, Spelling, find_decimal
from tlambda.files.table import Block, DataFile, Table


class Rows(NamedTuple):
    frame: Any
    """The rows that have no missing value."""
    complete: Any
    """Which of the block's rows those are."""


class Reader:
    """Reads the columns at `positions` under `names`; those in `text` as text, others as numbers.

    After a pass, `dropped` is the number of rows left out and `gaps` their cells by column.
    """

    def __init__(
        self, file: DataFile, table: Table, positions: Sequence[int], names: Sequence[str]
    ) -> None:
        self.file, self.table, self.positions, self.names = file, table, positions, names
        words = file.missing or (() if table.typed else MISSING)
        missing = frozenset(word.strip().casefold() for word in words)
        self._spelling = Spelling(missing, file.decimal or ".", named=file.decimal is not None)
        self._decided = file.decimal is not None or table.typed
        self.dropped, self.gaps = 0, Counter[str]()

    def find_text(self, declared: Collection[str]) -> set[str]:
        """The columns that hold text, judging by the first block, and those `declared` to."""
        block = next(self.table.blocks(self.positions), None)
        if block is None:
            raise InputError(f"{self.file.path} has no rows of data")
        self._decide(block, declared)
        return set(declared) | {
            name
            for name, cells in zip(self.names, block.columns, strict=True)
            if cells.dtype == object and (self.table.typed or not self._spelling.are_numbers(cells))
        }

    def read(self, text: Collection[str]) -> Iterator[Rows]:
        self.dropped, self.gaps = 0, Counter()
        for block in self.table.blocks(self.positions):
            self._decide(block, text)
            columns = {
                name: self._spelling.texts(cells)
                if name in text
                else self._numbers(name, cells, block)
                for name, cells in zip(self.names, block.columns, strict=True)
            }
            complete = self._complete(columns, block)
            frame = pd.DataFrame(columns, index=block.rows)
            yield Rows(frame if complete.all() else frame[complete], complete)

    def _decide(self, block: Block, text: Collection[str]) -> None:
        """Until a number shows which mark is the decimal one, each block is searched for one."""
        if not self._decided:
            columns = [c for n, c in zip(self.names, block.columns, strict=True) if n not in text]
            if mark := find_decimal(columns, self.table.plain_points):
                self._spelling, self._decided = replace(self._spelling, decimal=mark), True

    def _numbers(self, name: str, cells: Any, block: Block) -> Any:
        values = self._spelling.numbers(cells)
        if (strays := np.flatnonzero(np.isinf(values))).size:
            cell, where = str(cells[strays[0]]).strip(), self.table.where(block.rows[strays[0]])
            remedy = f"mend it, or pass --missing {cell!r} if it stands for a missing value"
            if NUMERAL.fullmatch(cell.replace(",", "").replace(".", "")):
                remedy = f"the decimal mark was taken to be {self._spelling.decimal!r}, so mend "
                remedy += "it, or pass --decimal if the other mark groups thousands"
            raise InputError(
                f"column {name!r} has {cell!r} at {where}, which is not a finite number; {remedy}"
            )
        return values

    def _complete(self, columns: dict[str, Any], block: Block) -> Any:
        absent = np.array([pd.isna(values) for values in columns.values()])
        complete = ~absent.any(axis=0)
        if complete.all():
            return complete
        if not self.file.drop_missing:
            row, j = np.argwhere(absent.T)[0].tolist()
            raise InputError(
                f"column {self.names[j]!r} has a missing value at "
                f"{self.table.where(block.rows[row])}; fill it in, or pass --drop-missing to "
                "leave out such rows"
            )
        self.dropped += int(np.count_nonzero(~complete))
        self.gaps += Counter(dict(zip(self.names, absent.sum(axis=1).tolist(), strict=True)))
        return complete

    @property
    def notes(self) -> list[str]:
        """What the last pass left out."""
        if not self.file.drop_missing:
            return list(self.table.notes)
        most = ", ".join(f"{count} in {name!r}" for name, count in self.gaps.most_common(5))
        rows = "1 row" if self.dropped == 1 else f"{self.dropped} rows"
        return [*self.table.notes, f"dropped {rows} with missing values" + (most and f" ({most})")]
