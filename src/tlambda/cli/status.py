"""Exit statuses, and every failure as one of them with a message rather than a traceback."""

import os
import sys
import warnings
from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any

import typer

from tlambda.cli.penalties import blame_user_file
from tlambda.cli.terminal import note
from tlambda.errors import InputError, TlambdaError


class Status(IntEnum):
    DONE = 0
    DIFFERENT = 1
    BAD_INPUT = 2
    UNTRUSTWORTHY = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def guarded(command: Callable[..., Status]) -> Callable[..., None]:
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
            status, message = _explain(error, options.get("penalty", ""))
            note(message, "error")
        raise typer.Exit(int(status))

    return run


def _explain(error: BaseException, penalty: str) -> tuple[Status, str]:
    # DuckDB and Numba report Ctrl-C as an error of their own.
    if any(isinstance(e, KeyboardInterrupt) for e in (error, error.__cause__, error.__context__)):
        return Status.INTERRUPTED, "interrupted"
    if isinstance(error, TlambdaError):
        return Status.BAD_INPUT if isinstance(error, InputError) else Status.UNTRUSTWORTHY, str(
            error
        )
    if message := blame_user_file(error, penalty):
        return Status.BAD_INPUT, message
    if isinstance(error, MemoryError):
        return Status.UNTRUSTWORTHY, "out of memory; use fewer columns, with --features or --drop"
    if isinstance(error, OSError):
        return Status.BAD_INPUT, str(error)
    hint = "this may be a fault in tlambda; PYTHONDEVMODE=1 shows where it arose"
    return Status.UNTRUSTWORTHY, f"{type(error).__name__}: {error} ({hint})"
