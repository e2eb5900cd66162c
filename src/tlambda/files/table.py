"""A CSV, workbook or Parquet file as a Table: named columns, read a block of rows at a time."""

import csv
import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tlambda.data.frames import listed
from tlambda.data.misreads import NUMERAL
from tlambda.errors import InputError
from tlambda.files.cells import GROUPED_BY_POINTS

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
DELIMITERS = ",;\t|"
BLOCK_CELLS = 1_000_000
HEAD_ROWS = 50
"""The header, and what the columns without a name are, is judged from this many rows."""

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
Block = tuple[Any, Any, Any]
"""A pandas Index of the rows' numbers; the cells of the numeric columns; those of the others."""

_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R call an unnamed index once they have read it."""
_SQL_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


@dataclass(frozen=True)
class Table:
    """What every format offers.

    Attributes:
        names: one for each column; one without a name is 'column' and its number.
        rows: about how many rows there are.
        blocks: reads from the top, given the positions of the numeric and the text columns.
        where: a row's number in words.
        ignored: columns that are no features unless asked for: empty, or the rows' labels.
        unnamed: other columns without a name.
        notes: what was passed over, for the user to see.
        text: the columns that hold text, where the format has types.
        plain_points: whether 1.234 can be taken for a fraction without other evidence.
        hint: what else to try if a column is not found.
    """

    names: Sequence[str]
    rows: int
    blocks: Callable[[Sequence[int], Sequence[int]], Iterator[Block]]
    where: Callable[[int], str] = "row {}".format
    ignored: Sequence[int] = ()
    unnamed: Sequence[int] = ()
    notes: Sequence[str] = ()
    text: Collection[int] | None = None
    plain_points: bool = True
    hint: str = ""

    def find(self, name: str, role: str) -> int:
        """The column of this name; failing that, of this name in another case or spacing."""
        found = self._matches(name)
        if not found:
            known = listed(self.names) + self.hint
            raise InputError(f"{role} {name!r} is not a column; there are {known}")
        if len(found) > 1:
            numbers = " and ".join(str(j + 1) for j in found)
            raise InputError(f"{role} {name!r} names columns {numbers}; give each its own name")
        return found[0]

    def find_all(self, lists: Sequence[str] | None, role: str) -> list[int]:
        """The columns in comma-separated lists of names. A name may itself hold a comma."""
        split = ([text] if self._matches(text) else text.split(",") for text in lists or ())
        return list(dict.fromkeys(self.find(name, role) for names in split for name in names))

    def _matches(self, name: str) -> list[int]:
        alike = self._positions.get(_loosely(name), [])
        return [j for j in alike if self.names[j] == name] or alike

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for j, name in enumerate(self.names):
            positions[_loosely(name)].append(j)
        return positions


def _loosely(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).replace("_", "").split()).casefold()


def open_table(
    path: Path, wanted: Collection[str], delimiter: str | None, sheet: str | None, decimal: str
) -> Table:
    """By the file's suffix. The `wanted` column names identify the header, sheet and delimiter."""
    if not path.is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise InputError(f"cannot read {path}: {reason}")
    if path.suffix.lower() in WORKBOOKS:
        return _workbook(path, wanted, sheet, decimal)
    if sheet is not None:
        raise InputError(f"--sheet is for workbooks, and {path} is not one")
    if path.suffix.lower() in PARQUET:
        return _parquet(path, decimal)
    return _delimited(path, wanted, "\t" if delimiter in ("tab", r"\t") else delimiter)


class _Grid:
    """Rows of text, which `read` gives afresh, and the header among the first of them.

    A title or a note is narrower than the table. Of the wide rows, the header is the one with the
    most `wanted` names. Only the first may hold numbers, so that no row of data is taken for it.
    """

    def __init__(self, read: Callable[[], Iterable[Row]], wanted: Collection[str]) -> None:
        self.read, self.head = read, list[list[str]]()
        with suppress(InputError):  # a delimiter may be wrong; if not, the error comes again
            for _, cells in islice(self.filled_rows(), HEAD_ROWS):
                self.head.append([cell.strip() for cell in cells])
                if sum(map(len, self.head)) > BLOCK_CELLS / 2:
                    break
        widths = [sum(map(bool, cells)) for cells in self.head]
        wide = [i for i, width in enumerate(widths) if 2 * width > max(widths)]
        keys = set(map(_loosely, wanted))
        found = {
            i: len(keys.intersection(map(_loosely, self.head[i])))
            for i in wide
            if i == wide[0] or not any(map(NUMERAL.fullmatch, self.head[i]))
        }
        self.at = max(found, key=found.__getitem__, default=0)
        self.found, self.width = (found[self.at], widths[self.at]) if found else (0, 0)
        # A name may also occur in a title or a cell, but then no table follows it.
        self.is_table = min(map(len, self.head[self.at + 1 :]), default=0) >= self.width

    def filled_rows(self) -> Iterator[Row]:
        return (row for row in self.read() if any(map(str.strip, row[1])))

    def table(self, unit: str, rows: int) -> Table:
        """`unit` is what the rows' numbers count: 'line' or 'row'."""
        top, cells = next(islice(self.filled_rows(), self.at, None), (0, list[str]()))
        if not cells:
            raise InputError("the file is empty")
        body = self.head[self.at + 1 :]
        if all(len(row) == len(cells) + 1 for row in body) and any(row[-1] for row in body):
            cells = ["", *cells]  # R's write.table gives the row names no cell in the header
        header = [" ".join(name.split()) for name in cells]
        while not header[-1]:
            header.pop()
        names = [name or f"column{j + 1}" for j, name in enumerate(header)]
        empty, labels, unnamed = _sort_unnamed(header, body)
        notes = [f"the header is {unit} {top}; what is above it was skipped"] if self.at else []
        notes += [f"column {j + 1} labels the rows, so it is not a feature" for j in labels]

        def where(row: int) -> str:
            return f"row {row - top} (line {row})" if unit == "line" else f"row {row}"

        def trimmed(row: int, cells: list[str]) -> list[str]:
            if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
                raise InputError(
                    f"{where(row)} has {len(cells)} cells, but the header names {len(names)} "
                    "columns; mend or delete the row, or name every column"
                )
            return cells[: len(names)]

        def blocks(numeric: Sequence[int], text: Sequence[int]) -> Iterator[Block]:
            rest = islice(self.filled_rows(), self.at + 1, None)
            while batch := list(islice(rest, 1 + BLOCK_CELLS // len(names))):
                cells = np.array(
                    [c if len(c) == len(names) else trimmed(i, c) for i, c in batch], dtype=object
                )
                index = pd.Index([number for number, _ in batch], name=unit)
                yield index, cells.take(numeric, axis=1), cells.take(text, axis=1)

        return Table(names, rows, blocks, where, empty + labels, unnamed, notes)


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


def _best(grids: dict[str, _Grid], what: str) -> str:
    """The table that has the most of the wanted names; if none has any, the widest."""
    scores = {key: (grid.found, grid.is_table) for key, grid in grids.items()}
    best = max(grids, key=lambda key: (scores[key], grids[key].width))
    fitting = [key for key in grids if grids[key].found and scores[key] == scores[best]]
    if len(fitting) > 1:
        raise InputError(f"{what}s {listed(fitting)} all fit; choose one with --{what}")
    return best


def _delimited(path: Path, wanted: Collection[str], delimiter: str | None) -> Table:
    if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter {delimiter!r} must be one character, such as ';', or 'tab'")
    grids = {mark: _Grid(partial(_lines, path, mark), wanted) for mark in delimiter or DELIMITERS}
    most = max(grid.found for grid in grids.values())
    split = {mark: grid for mark, grid in grids.items() if grid.found == most and grid.width > 1}
    # A single column needs no delimiter, and a comma in it may be a decimal one.
    mark = _best(split, "delimiter") if split else delimiter or (";" if most else ",")
    with _reading(path), path.open("rb") as file:
        start = file.read(4 * BLOCK_CELLS)
    rows = path.stat().st_size * (1 + start.count(b"\n")) // (1 + len(start))
    hint = f" (if the cells are not separated by {mark!r}, pass --delimiter)"
    plain_points = mark == "," or not (split or delimiter)
    return replace(grids[mark].table("line", rows), plain_points=plain_points, hint=hint)


def _lines(path: Path, delimiter: str) -> Iterator[Row]:
    with _reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"line {line} of {path} cannot be split at {delimiter!r} ({error}); pass "
                "--delimiter if something else separates its cells, or mend a stray quotation mark"
            ) from None


def _workbook(path: Path, wanted: Collection[str], sheet: str | None, decimal: str) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    with _reading(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        if sheet not in (None, *book.sheet_names):
            raise InputError(f"--sheet {sheet!r} is not among {listed(book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in ([sheet] if sheet else book.sheet_names)
        }

    def text(cell: Any) -> str:
        """True numbers are written with the mark by which numbers stored as text will be read."""
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return str(cell)

    def rows(name: str) -> Iterator[Row]:
        return ((number, list(map(text, row))) for number, row in enumerate(sheets[name], 1))

    grids = {name: g for name in sheets if (g := _Grid(partial(rows, name), wanted)).head[1:]}
    if not grids:
        raise InputError(f"{path} has no rows of data")
    name = _best(grids, "sheet")
    texts = (cell for row in sheets[name] for cell in row if isinstance(cell, str))
    plain_points = not any(map(GROUPED_BY_POINTS.fullmatch, texts))
    return replace(grids[name].table("row", len(sheets[name])), plain_points=plain_points)


def _parquet(path: Path, decimal: str) -> Table:
    import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        # Each further thread would hold a row group, and a heap, of its own.
        "threads": 1,
        **({} if duckdb.__version__.startswith("1.") else {"async_threads": 0}),
    }
    source = "read_parquet(?, hive_partitioning=false)"
    file = [glob.escape(str(path.resolve()))]  # so that it is neither a pattern nor an address
    with _reading(path, duckdb.Error), duckdb.connect(config=config) as database:
        types = [row[1] for row in database.execute(f"DESCRIBE FROM {source}", file).fetchall()]
        rows = database.execute(f"SELECT count(*) FROM {source}", file).fetchall()[0][0]
        # SQL ignores case, so DESCRIBE renames PRICE beside price. The schema has the true names.
        schema = database.execute("SELECT name, num_children FROM parquet_schema(?)", file)
        names, nested = [], 0
        for name, children in schema.fetchall()[1:]:
            if not nested:
                names.append(name)
            nested = max(nested - 1, 0) + (children or 0)
    strings = {j for j, kind in enumerate(types) if not _SQL_NUMBER.fullmatch(kind)}

    def as_text(j: int) -> str:
        number = rf"regexp_replace(#{j + 1}::DOUBLE::VARCHAR, '\.0$|^-?nan$', '')"
        cell = f"#{j + 1}::VARCHAR" if j in strings else f"replace({number}, '.', '{decimal}')"
        return f"coalesce({cell}, '')"

    def blocks(numeric: Sequence[int], text: Sequence[int]) -> Iterator[Block]:
        as_number = (lambda j: f"#{j + 1}::DOUBLE") if strings.isdisjoint(numeric) else as_text
        casts = [*map(as_number, numeric), *map(as_text, text)]
        vectors = 1 + BLOCK_CELLS // (duckdb.__standard_vector_size__ * len(casts))
        with _reading(path, duckdb.Error), duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar=false; SET enable_external_file_cache=false")
            database.execute(f"SELECT {', '.join(casts)} FROM {source}", file)
            row = 1
            while len(frame := database.fetch_df_chunk(vectors)):
                parts = frame.iloc[:, : len(numeric)], frame.iloc[:, len(numeric) :]
                index = pd.RangeIndex(row, row := row + len(frame))
                yield index, parts[0].to_numpy(), parts[1].to_numpy()

    labels = [j for j, name in enumerate(names) if name.startswith("__index_level_")]
    return Table(names, rows, blocks, ignored=labels, text=strings)


@contextmanager
def _reading(path: Path, also: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as 'CSV UTF-8', .xlsx or .parquet"
        ) from None
    except (OSError, also) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason}") from error
