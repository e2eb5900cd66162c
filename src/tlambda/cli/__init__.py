"""The `tlambda` command. It reads options, calls the library and prints: no mathematics."""

import atexit
import gc
import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tlambda.cli import fitting, studying
from tlambda.cli.compiling import announce_compiling
from tlambda.cli.options import with_option_groups
from tlambda.cli.status import guarded

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

for command in (
    fitting.fit,
    studying.verify,
    fitting.path,
    studying.compare,
    studying.cv,
    studying.report,
    fitting.predict,
):
    app.command()(guarded(with_option_groups(command)))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tlambda {version('tlambda')}")
        raise typer.Exit


@app.callback()
def tlambda(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Regularized least squares under a budget t or a multiplier lambda, with a certificate.

    \b
    Examples:
      tlambda verify examples/diabetes.csv --target y --t 50 --scale standard
      tlambda cv examples/diabetes.csv --target y --save model.json
      tlambda predict model.json examples/diabetes.csv

    \b
    Exit status:
      0 done, 1 the forms differ, 2 bad input, 3 no trustworthy answer
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show every name
        sys.stdout.reconfigure(errors="backslashreplace")
    # Where PyArrow is installed pandas loads it, and its own allocator reserves a gigabyte.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # A short command spends a fifth of its time searching imported modules for garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    announce_compiling()
    app(prog_name="tlambda")
