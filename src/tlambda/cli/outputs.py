"""Where a command's results go. Every destination is checked before the work is done."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tlambda
from tlambda.cli.options import Json
from tlambda.cli.terminal import show, write
from tlambda.errors import InputError
from tlambda.files import strict_json
from tlambda.report.tables import export, writer_for
from tlambda.results.display import Summary
from tlambda.util.output import require_writable


@dataclass(frozen=True)
class Outputs:
    json: Json = False
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write the table as .csv, .md or .tex."),
    ] = None
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the result as .png, .pdf or .svg.")
    ] = None

    def check(self, inputs: Iterable[Path], *others: Path | None) -> None:
        require_separate(inputs, [self.output, self.plot, *others])
        if self.output:
            writer_for(self.output)
        if self.plot:
            tlambda.plot.canvas.format_of(self.plot)

    def deliver(
        self, summary: Summary, record: dict[str, Any], table: Any, draw: Callable[[Any], Any]
    ) -> None:
        """Files come first, so that a reader who stops early does not lose them."""
        if self.output:
            export(table, self.output)
        if self.plot:
            tlambda.plot.save(draw(tlambda.plot.offscreen()), self.plot)
        if self.json:
            write(strict_json.dumps(record))
        else:
            show(summary)


def require_separate(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    """Each output can be written, and is neither an input nor another output, even by a link."""
    existing, taken = [path for path in inputs if path.exists()], set()
    for output in filter(None, outputs):
        target = require_writable(output)
        if target.exists() and any(map(target.samefile, existing)):
            raise InputError(f"cannot write {output}: it is an input; choose another name")
        if target in taken:
            raise InputError(f"cannot write {output} twice; give each output its own name")
        taken.add(target)
