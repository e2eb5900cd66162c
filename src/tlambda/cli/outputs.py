"""Results on standard output or in files, notes on standard error, and the exit status."""

import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tlambda
from tlambda.errors import InputError
from tlambda.files.model import to_json
from tlambda.report.tables import export, writer_for
from tlambda.results.display import Summary, cell
from tlambda.util.output import require_writable

MAX_ROWS = 300
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]


class Status(IntEnum):
    DONE = 0
    DIFFERENT = 1
    BAD_INPUT = 2
    UNTRUSTWORTHY = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


@dataclass(frozen=True)
class Outputs:
    """The options that say where a result goes."""

    json: Json = False
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write the table as .csv, .md or .tex."),
    ] = None
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the result as .png, .pdf or .svg.")
    ] = None

    def check(self, inputs: Iterable[Path], *others: Path | None) -> None:
        """Refuse, before any work is done, a destination that could not or must not be written."""
        require_separate(inputs, [self.output, self.plot, *others])
        if self.output:
            writer_for(self.output)
        if self.plot:
            tlambda.plot.canvas.format_of(self.plot)

    def deliver(
        self, summary: Summary, record: dict[str, Any], table: Any, draw: Callable[[Any], Any]
    ) -> None:
        """Write the table and the plot to any files asked for, and then print the result.

        Files come first, so that a closed pipe does not lose them.
        """
        if self.output:
            export(table, self.output)
        if self.plot:
            tlambda.plot.save(draw(tlambda.plot.offscreen()), self.plot)
        write(to_json(record) if self.json else _as_text(summary))


def require_separate(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """Refuse an output that is unwritable, or is an input or another output, even by a link."""
    existing, taken = [path for path in inputs if path.exists()], set()
    for output in filter(None, outputs):
        target = require_writable(output)
        if target.exists() and any(map(target.samefile, existing)):
            raise InputError(f"cannot write {output}: it is an input; choose another name")
        if target in taken:
            raise InputError(f"cannot write {output} twice; give each output its own name")
        taken.add(target)


def note(message: str, kind: str = "note") -> None:
    print(f"{kind}: {' '.join(map(cell, message.splitlines()))}", file=sys.stderr)


def write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def is_watched() -> bool:
    """Whether standard error is a terminal, on which a progress bar would be seen."""
    return sys.stderr.isatty()


def _as_text(summary: Summary) -> str:
    shown = replace(summary, rows=summary.rows[:MAX_ROWS])
    rest = len(summary.rows) - MAX_ROWS
    more = f"and {rest} more rows, which --json and --output give\n" if rest > 0 else ""
    return f"{shown.text(shutil.get_terminal_size().columns)}\n{more}"
