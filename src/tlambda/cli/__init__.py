"""The `tlambda` command. It reads options, calls the library and prints: no mathematics."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any

import typer

from tlambda.cli import fitting, studying
from tlambda.cli.named import blame_user_file, split
from tlambda.cli.options import with_option_groups
from tlambda.cli.outputs import Status, note
from tlambda.errors import InputError, TlambdaError


def _guarded(command: Callable[..., Status]) -> Callable[..., None]:
    """The command, wrapped so that any failure gives a message and an exit status."""

    @wraps(command)
    def run(**options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(str(message), "warning")
                status = command(**options)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = Status.PIPE_CLOSED
        except (Exception, KeyboardInterrupt) as error:
            if sys.flags.dev_mode:
                raise
            status, message = _explain(error, split(options.get("penalty") or ()))
            note(message, "error")
        raise typer.Exit(int(status))

    return run


def _explain(error: BaseException, penalties: list[str]) -> tuple[Status, str]:
    """The exit status and the message for an error."""
    # DuckDB and Numba report Ctrl-C as an error of their own.
    if any(isinstance(e, KeyboardInterrupt) for e in (error, error.__cause__, error.__context__)):
        return Status.INTERRUPTED, "interrupted"
    if isinstance(error, TlambdaError):
        status = Status.BAD_INPUT if isinstance(error, InputError) else Status.UNTRUSTWORTHY
        return status, str(error)
    if message := blame_user_file(error, penalties):
        return Status.BAD_INPUT, message
    if isinstance(error, MemoryError):
        return Status.UNTRUSTWORTHY, "out of memory; use fewer columns, with --features or --drop"
    if isinstance(error, OSError):
        return Status.BAD_INPUT, str(error)
    hint = "this may be a fault in tlambda; PYTHONDEVMODE=1 shows where it arose"
    return Status.UNTRUSTWORTHY, f"{type(error).__name__}: {error} ({hint})"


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
    app.command()(_guarded(with_option_groups(command)))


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
    """Regularized regression under a budget t or a multiplier lambda, with a certificate.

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
    logging.basicConfig(format="note: %(message)s")
    logging.getLogger("tlambda.util.jit").setLevel(logging.INFO)
    app(prog_name="tlambda")
