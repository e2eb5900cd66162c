"""Results on standard output and notes on standard error. Text is never read as markup."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tlambda.results.display import Summary, cell

MAX_ROWS = 300


def note(message: str, kind: str = "note") -> None:
    print(f"{kind}: {' '.join(map(cell, message.splitlines()))}", file=sys.stderr)


def write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def is_watched() -> bool:
    """Whether someone would see a progress bar."""
    return sys.stderr.isatty()


def show(summary: Summary) -> None:
    console = Console()
    with console.capture() as captured:
        console.print(Text(cell(summary.title), style="bold"))
        console.print(_facts(summary))
        if summary.rows:
            console.print()
            console.print(_table(summary))
        if (rest := len(summary.rows) - MAX_ROWS) > 0:
            console.print(Text(f"and {rest} more rows, which --json and --output give"))
    write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def _facts(summary: Summary) -> Table:
    grid = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in summary.facts:
        grid.add_row(Text(cell(name)), Text(cell(value)))
    return grid


def _table(summary: Summary) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    rows = summary.rows[:MAX_ROWS]
    for name, *values in zip(summary.header, *rows, strict=True):
        words = all(isinstance(value, str) and not value[:1].isdigit() for value in values)
        table.add_column(Text(cell(name)), justify="left" if words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    return table
