"""Every error that tlambda raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class TlambdaError(Exception):
    """The base of every tlambda error."""


class InputError(TlambdaError, ValueError):
    """An argument, a penalty or the data cannot be used as given."""


class InfeasibleError(InputError):
    """No coefficients satisfy the budget, the residual bound or the side constraints."""


class PositionError(InputError, IndexError):
    """A path has no such point."""


class UsersCodeError(InputError):
    """A function that the user wrote raised an exception, which is kept as the cause."""


class SolverError(TlambdaError):
    """No answer passed its certificate. The message says what was tried."""


def require_whole_number(value: object, name: str, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name}={value!r} must be a whole number, {least} or more")


def require_instance(value: object, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")


@contextmanager
def users_code(symptom: str, remedy: str) -> Iterator[None]:
    """A user's own function may raise anything; say whose it was, and keep it as the cause."""
    try:
        yield
    except TlambdaError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise UsersCodeError(f"{symptom} ({cause}); {remedy}") from error


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Begin the message of any of our errors with where it arose."""
    try:
        yield
    except TlambdaError as error:
        raise type(error)(f"{where}, {error}") from error
