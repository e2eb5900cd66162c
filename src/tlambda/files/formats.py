"""CSV, xlsx and Parquet files, each opened as a Table."""

import csv
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from tlambda.data.frames import listed
from tlambda.errors import InputError
from tlambda.files.grid import Grid, Row, find_header
from tlambda.files.spelling import GROUPED_BY_POINTS
from tlambda.files.table import BLOCK_CELLS, Block, DataFile, Table

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")

_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    # Each further thread would hold a row group, and a heap, of its own.
    "threads": 1,
    **({} if duckdb.__version__.startswith("1.") else {"async_threads": 0}),
}
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


def open_table(file: DataFile, wanted: Collection[str]) -> Table:
    """By the file's suffix. The `wanted` column names tell the header from a title."""
    path = file.path
    if not path.is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise InputError(f"cannot read {path}: {reason}")
    if path.suffix.lower() in WORKBOOKS:
        return _workbook(path, wanted, file.sheet, file.decimal or ".")
    if file.sheet is not None:
        raise InputError(f"--sheet is for workbooks, and {path} is not one")
    return _parquet(path) if path.suffix.lower() in PARQUET else _text(path, wanted, file.delimiter)


def _text(path: Path, wanted: Collection[str], delimiter: str | None) -> Table:
    """DuckDB finds the delimiter. `csv` reads, since it shows every row as it is, with its line."""
    with _reading(path), path.open(encoding="utf-8-sig") as file:
        start = file.read(BLOCK_CELLS)
    if not start.strip():
        raise InputError(f"{path} is empty")
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter or _sniff(path)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter {delimiter!r} must be one character, such as ';', or 'tab'")
    rows = path.stat().st_size * (1 + start.count("\n")) // len(start)
    return Grid(partial(_lines, path, delimiter), "line").table(wanted, rows, delimiter == ",")


def _sniff(path: Path) -> str:
    query = """SELECT Delimiter FROM sniff_csv(?, all_varchar=true, quote='"', escape='"',
        comment='', ignore_errors=true, strict_mode=false, sample_size=200)"""
    with _reading(path), duckdb.connect(config=_OFFLINE) as database:
        try:
            return str(database.execute(query, [_literally(path)]).fetchall()[0][0])
        except duckdb.InvalidInputException:
            raise InputError(
                f"cannot tell what separates the cells of {path}; look for a stray quotation "
                "mark, or pass --delimiter"
            ) from None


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
                f"line {line} of {path} has a stray quotation mark ({error})"
            ) from None


def _workbook(path: Path, wanted: Collection[str], sheet: str | None, decimal: str) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    with _reading(path, also=CalamineError), CalamineWorkbook.from_path(path) as book:
        if sheet not in (None, *book.sheet_names):
            raise InputError(f"--sheet {sheet!r} is not among {listed(book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in ([sheet] if sheet else book.sheet_names)
        }
    grids = {
        name: Grid(partial(_sheet_rows, rows, decimal), "row") for name, rows in sheets.items()
    }
    heads = {name: head for name, grid in grids.items() if (head := grid.head())[1:]}
    if not heads:
        raise InputError(f"{path} has no rows of data")
    found = {name: find_header(head, wanted)[1] for name, head in heads.items()}
    name, *rivals = (name for name in found if found[name] == max(found.values()))
    if rivals and found[name]:
        raise InputError(f"sheets {listed([name, *rivals])} all fit; choose one with --sheet")
    texts = (cell for row in sheets[name] for cell in row if isinstance(cell, str))
    plain_points = not any(map(GROUPED_BY_POINTS.fullmatch, texts))
    return grids[name].table(wanted, len(sheets[name]), plain_points)


def _sheet_rows(rows: list[list[Any]], decimal: str) -> Iterator[Row]:
    """True numbers are written with the mark by which numbers stored as text will be read."""

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return str(cell)

    return ((number, list(map(text, row))) for number, row in enumerate(rows, 1))


def _parquet(path: Path) -> Table:
    source, name = "read_parquet(?, hive_partitioning=false)", [_literally(path)]
    with _reading(path), duckdb.connect(config=_OFFLINE) as database:
        schema = database.execute(f"DESCRIBE FROM {source}", name).fetchall()
        rows = database.execute(f"SELECT count(*) FROM {source}", name).fetchall()[0][0]
    names = [column[0] for column in schema]
    casts = [
        f"#{j}::DOUBLE" if _NUMERIC.fullmatch(column[1]) else f"coalesce(#{j}::VARCHAR, '')"
        for j, column in enumerate(schema, 1)
    ]

    def blocks(positions: Sequence[int]) -> Iterator[Block]:
        vectors = 1 + BLOCK_CELLS // (duckdb.__standard_vector_size__ * len(positions))
        with _reading(path), duckdb.connect(config=_OFFLINE) as database:
            database.execute("SET enable_progress_bar=false; SET enable_external_file_cache=false")
            database.execute(f"SELECT {', '.join(casts[j] for j in positions)} FROM {source}", name)
            row = 1
            while len(frame := database.fetch_df_chunk(vectors)):
                columns = [series.to_numpy() for _, series in frame.items()]
                yield Block(pd.RangeIndex(row, row := row + len(frame)), columns)

    labels = [j for j, name in enumerate(names) if name.startswith("__index_level_")]
    return Table(names, rows, blocks, ignored=labels, typed=True)


def _literally(path: Path) -> str:
    """The path in a form that DuckDB takes for neither a pattern nor an address."""
    return glob.escape(str(path.resolve()))


@contextmanager
def _reading(path: Path, also: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as 'CSV UTF-8', .xlsx or .parquet"
        ) from None
    except (OSError, duckdb.Error, also) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot read {path}: {reason}") from error
