"""A CSV, workbook or Parquet file as a Table: named columns, read a block of rows at a time."""

import csv
import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, starmap
from pathlib import Path
from string import whitespace
from typing import Any

import numpy as np
import pandas as pd

from tlambda.data.frames import listed
from tlambda.data.misreads import NUMERAL
from tlambda.errors import InputError
from tlambda.files.cells import GROUPED_BY_POINTS, Spelling
from tlambda.util.threads import cached_property

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
DELIMITERS = ",;\t|"
BLOCK_CELLS = 1_000_000
HEAD_ROWS = 50
"""How many rows are read to find the header, and to judge the columns without a name."""

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
Block = tuple[Any, Any, Any]
"""A pandas Index of the rows' numbers; the cells of the numeric columns; those of the others."""

_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R call an unnamed index once they have read it."""
_SQL_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


@dataclass(frozen=True)
class Table:
    """A file's named columns and a way to read its rows, whatever its format.

    Attributes:
        names: one for each column; one without a name is 'column' and its number.
        rows: about how many rows there are.
        blocks: reads from the top, given the positions of the numeric and the text columns, and
            how numbers are written as far as that is known.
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
    blocks: Callable[[Sequence[int], Sequence[int], Spelling], Iterator[Block]]
    where: Callable[[int], str] = "row {}".format
    ignored: Sequence[int] = ()
    unnamed: Sequence[int] = ()
    notes: Sequence[str] = ()
    text: Collection[int] | None = None
    plain_points: bool = True
    hint: str = ""

    def find(self, name: str, role: str) -> int:
        """The position of the column with this name, or else with it in another case or spacing."""
        found = self._matches(name)
        if not found:
            known = listed(self.names) + self.hint
            raise InputError(f"{role} {name!r} is not a column; there are {known}")
        if len(found) > 1:
            numbers = " and ".join(str(j + 1) for j in found)
            raise InputError(f"{role} {name!r} names columns {numbers}; give each its own name")
        return found[0]

    def find_all(self, lists: Sequence[str] | None, role: str) -> list[int]:
        """The positions of the columns in comma-separated lists of names, which may hold commas."""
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
    """A name without its case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).replace("_", "").split()).casefold()


def open_table(
    path: Path, wanted: Collection[str], delimiter: str | None, sheet: str | None, decimal: str
) -> Table:
    """The table in a file, whose suffix gives the format.

    The header, the sheet and the delimiter are those that have the `wanted` column names.
    """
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
    """Rows of text cells, with a header that is found among the first of them.

    A title or a note is narrower than the table. Of the wide rows, the header is the one with the
    most `wanted` names. Only the first may hold numbers, so that no row of data is taken for it.
    `unit` is what the rows' numbers count: "line" or "row".
    """

    def __init__(self, rows: Iterable[Row], wanted: Collection[str], unit: str) -> None:
        numbers, head = list[int](), list[list[str]]()
        self.unit, self.fault = unit, InputError("the file is empty")
        try:
            for number, cells in islice(_filled(rows), HEAD_ROWS):
                numbers.append(number)
                head.append(list(map(str.strip, cells)))
                if sum(map(len, head)) > BLOCK_CELLS / 4 and len(head) > 2:
                    break
        except InputError as error:  # a delimiter may be wrong; if not, the error comes again
            self.fault = error
        widths = [sum(map(bool, cells)) for cells in head]
        wide = [i for i, width in enumerate(widths) if 2 * width > max(widths)]
        keys = set(map(_loosely, wanted))
        found = {
            i: len(keys.intersection(map(_loosely, head[i])))
            for i in wide
            if i == wide[0] or not any(map(NUMERAL.fullmatch, head[i]))
        }
        at = max(found, key=found.__getitem__, default=0)
        self.found, self.width, self.top = (
            (found[at], widths[at], numbers[at]) if found else (0,) * 3
        )
        self.has_title, self.body = at > 0, head[at + 1 :]
        # A name may also occur in a title or a cell, but then no table follows it.
        self.is_table = min(map(len, self.body), default=0) >= self.width
        self.header = [" ".join(name.split()) for name in head[at]] if head else []
        if {*map(len, self.body)} == {len(self.header) + 1} and any(row[-1] for row in self.body):
            self.header.insert(0, "")  # R's write.table gives the row names no cell in the header
        while self.header and not self.header[-1]:
            self.header.pop()

    def table(self, rows: int, blocks: Callable[..., Iterator[Block]], **others: Any) -> Table:
        """The Table under this header, whose cells `blocks` reads."""
        if not self.header:
            raise self.fault
        names = [name or f"column{j + 1}" for j, name in enumerate(self.header)]
        empty, labels, unnamed = _sort_unnamed(self.header, self.body)
        notes = [
            f"the header is {self.unit} {self.top}; what is above it was skipped"
        ] * self.has_title
        notes += [f"column {j + 1} labels the rows, so it is not a feature" for j in labels]
        return Table(names, rows, blocks, self.where, empty + labels, unnamed, notes, **others)

    def where(self, row: int) -> str:
        """A row's number in words, for a message."""
        return f"row {row - self.top} (line {row})" if self.unit == "line" else f"row {row}"

    def blocks(
        self, rows: Iterable[Row], numeric: Sequence[int], text: Sequence[int]
    ) -> Iterator[Block]:
        """The cells, as text, of those rows that are below the header."""
        body = (row for row in _filled(rows) if row[0] > self.top)
        while batch := list(islice(body, 1 + BLOCK_CELLS // len(self.header))):
            cells = np.array(list(starmap(self._trimmed, batch)), object)
            index = pd.Index([i for i, _ in batch], name=self.unit)
            yield index, cells.take(numeric, axis=1), cells.take(text, axis=1)

    def _trimmed(self, row: int, cells: list[str]) -> list[str]:
        """The cells under the header's names. Refuses a row with fewer, or with further values."""
        width = len(self.header)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{self.where(row)} has {len(cells)} cells, but the header names {width} "
                "columns; correct or delete the row, or name every column"
            )
        return cells[:width]


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def _sort_unnamed(
    header: Sequence[str], body: Sequence[list[str]]
) -> tuple[list[int], list[int], list[int]]:
    """The positions of the unnamed columns: the empty ones, the rows' labels, and the others."""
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
    """The key of the grid with the most wanted names, or else of the widest. Refuses a tie."""
    scores = {key: (grid.found, grid.is_table) for key, grid in grids.items()}
    best = max(grids, key=lambda key: (scores[key], grids[key].width))
    fitting = [key for key in grids if grids[key].found and scores[key] == scores[best]]
    if len(fitting) > 1:
        raise InputError(f"{what}s {listed(fitting)} all fit; choose one with --{what}")
    return best


def _delimited(path: Path, wanted: Collection[str], delimiter: str | None) -> Table:
    """The table in a text file, split at `delimiter` or else at the usual one that fits best."""
    if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter {delimiter!r} must be one character, such as ';', or 'tab'")
    grids = {}
    for mark in delimiter or DELIMITERS:
        with _opened(path) as lines:
            grids[mark] = _Grid(_split(lines, mark), wanted, "line")
    most = max(grid.found for grid in grids.values())
    split = {mark: grid for mark, grid in grids.items() if grid.found == most and grid.width > 1}
    # A single column needs no delimiter, and a comma in it may be a decimal one.
    mark = _best(split, "delimiter") if split else delimiter or (";" if most else ",")
    with _reading(path), path.open("rb") as file:
        start = file.read(4 * BLOCK_CELLS)
    rows = path.stat().st_size * (1 + start.count(b"\n")) // (1 + len(start))
    hint = f" (if the cells are not separated by {mark!r}, pass --delimiter)"
    plain_points = mark == "," or not (split or delimiter)
    blocks = partial(_delimited_blocks, path, mark, grids[mark])
    return grids[mark].table(rows, blocks, plain_points=plain_points, hint=hint)


def _delimited_blocks(
    path: Path,
    delimiter: str,
    grid: _Grid,
    numeric: Sequence[int],
    text: Sequence[int],
    spelling: Spelling,
) -> Iterator[Block]:
    """The blocks of a text file. In a large one, DuckDB parses the lines of plain numbers."""
    width, is_large = len(grid.header), path.stat().st_size > BLOCK_CELLS
    with _opened(path) as file, _database() if is_large else nullcontext() as database:
        numbered = enumerate(file, 1)
        next(_split((line for i, line in numbered if i >= grid.top), delimiter))  # the header
        while batch := list(islice(numbered, 1 + BLOCK_CELLS // width)):
            numbers, lines = zip(*batch, strict=True)
            if database and (plain := _unquoted(lines, delimiter, width)):
                values: Any = np.empty((len(plain), 0))
                if numeric:
                    values = spelling.parse_lines(plain, delimiter, database)
                if values is not None and np.isfinite(values := values.take(numeric, 1)).all():
                    cells = (line.split(delimiter, max(text, default=-1) + 1) for line in plain)
                    words = np.array([[row[j] for j in text] for row in cells], object)
                    yield pd.Index(numbers, name="line"), values, words
                    continue
            rest = chain(lines, (line for _, line in numbered))  # a quoted cell may run on
            yield from grid.blocks(_split(rest, delimiter, numbers[0], len(batch)), numeric, text)


def _unquoted(lines: Sequence[str], delimiter: str, width: int) -> list[str] | None:
    """The lines without quotation marks, if each is then a filled row of `width` cells."""
    inner = rf"[^{re.escape(delimiter)}\r\n]"
    quoted = re.compile(rf'"(?<!{inner}")([^{re.escape(delimiter)}"]*)"(?!{inner})')
    plain = [quoted.sub(r"\1", line) if '"' in line else line for line in lines]
    is_regular = all(
        '"' not in line
        and line.count(delimiter) == width - 1
        and line.strip(delimiter + whitespace)
        for line in plain
    )
    return plain if is_regular else None


def _split(
    lines: Iterable[str], delimiter: str, start: int = 1, most: float = np.inf
) -> Iterator[Row]:
    """The rows that begin in the first `most` lines, which are numbered from `start`."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        while (done := reader.line_num) < most and (cells := next(reader, None)) is not None:
            yield start + done, cells
    except csv.Error as error:
        raise InputError(
            f"line {start + done} cannot be split at {delimiter!r} ({error}); pass --delimiter if "
            "something else separates its cells, or remove a stray quotation mark"
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[Iterable[str]]:
    with _reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        yield file


def _workbook(path: Path, wanted: Collection[str], sheet: str | None, decimal: str) -> Table:
    """The table on `sheet`, or else on the sheet that has the `wanted` columns."""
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
        """A cell as text. A number gets the decimal mark that all text will be read with."""
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return str(cell)

    def rows(name: str) -> Iterator[Row]:
        return ((number, list(map(text, row))) for number, row in enumerate(sheets[name], 1))

    grids = {name: grid for name in sheets if (grid := _Grid(rows(name), wanted, "row")).body}
    if not grids:
        raise InputError(f"{path} has no rows of data")
    name = _best(grids, "sheet")
    texts = (cell for row in sheets[name] for cell in row if isinstance(cell, str))
    plain_points = not any(map(GROUPED_BY_POINTS.fullmatch, texts))
    return grids[name].table(
        len(sheets[name]),
        lambda numeric, text, _: grids[name].blocks(rows(name), numeric, text),
        plain_points=plain_points,
    )


def _parquet(path: Path, decimal: str) -> Table:
    """The table in a Parquet file, read by DuckDB."""
    import duckdb

    source = "read_parquet(?, hive_partitioning=false)"
    file = [glob.escape(str(path.resolve()))]  # so that it is neither a pattern nor an address
    with _reading(path, duckdb.Error), _database() as database:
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

    def blocks(numeric: Sequence[int], text: Sequence[int], _: Any) -> Iterator[Block]:
        as_number = (lambda j: f"#{j + 1}::DOUBLE") if strings.isdisjoint(numeric) else as_text
        casts = [*map(as_number, numeric), *map(as_text, text)]
        vectors = 1 + BLOCK_CELLS // (duckdb.__standard_vector_size__ * len(casts))
        with _reading(path, duckdb.Error), _database() as database:
            database.execute(f"SELECT {', '.join(casts)} FROM {source}", file)
            row = 1
            while len(frame := database.fetch_df_chunk(vectors)):
                parts = frame.iloc[:, : len(numeric)], frame.iloc[:, len(numeric) :]
                index = pd.RangeIndex(row, row := row + len(frame))
                yield index, parts[0].to_numpy(), parts[1].to_numpy()

    labels = [j for j, name in enumerate(names) if name.startswith("__index_level_")]
    return Table(names, rows, blocks, ignored=labels, text=strings)


def _database() -> Any:
    """A quiet DuckDB connection on one thread, which loads no extension and writes no file."""
    import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        # Each further thread would hold a row group, and a heap, of its own.
        "threads": 1,
        **({} if duckdb.__version__.startswith("1.") else {"async_threads": 0}),
    }
    quiet = "SET enable_progress_bar=false; SET enable_external_file_cache=false"
    return duckdb.connect(config=config).execute(quiet)


@contextmanager
def _reading(path: Path, also: type[Exception] = OSError) -> Iterator[None]:
    """Turn an error in reading the file into an `InputError` that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as 'CSV UTF-8', .xlsx or .parquet"
        ) from None
    except (OSError, also) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason}") from error
