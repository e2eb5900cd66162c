"""--penalty and --param as a Penalty: a built-in one, or one from the user's own file."""

import inspect
import json
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import numpy as np

from tlambda.errors import InputError
from tlambda.losses import LOSSES, Loss
from tlambda.losses.function import loss
from tlambda.penalties import CATALOGUE, Penalty, penalty
from tlambda.util.arrays import Array

_LISTS = ("weights", "groups")


def make_penalty(spec: str, settings: Sequence[str]) -> Penalty:
    parameters = dict(map(_parameter, settings))
    found = (
        _from_file(file, spec.rpartition(":")[2]) if (file := user_file(spec)) else _built_in(spec)
    )
    if isinstance(found, Penalty):
        return found.replace(**parameters) if parameters else found
    if isinstance(found, type) and issubclass(found, Penalty):
        _require_parameters(spec, found, parameters)
        return found(**parameters)
    if inspect.isfunction(found):
        _require_parameters(spec, partial(found, None), parameters)
        return penalty(update_wrapper(partial(found, **parameters), found))  # type: ignore[no-any-return]
    raise InputError(
        f"--penalty {spec} is of type {type(found).__name__}; name a penalty, a subclass of "
        "tl.Penalty, or a function from b to a cvxpy expression"
    )


def make_loss(spec: str, settings: Sequence[str]) -> Loss:
    parameters = dict(_parameter(setting, "--loss-param") for setting in settings)
    if file := user_file(spec):
        found = _from_file(file, spec.rpartition(":")[2])
    elif (found := LOSSES.get(spec.lower())) is None:
        raise InputError(
            f"--loss {spec!r} is unknown; use one of {', '.join(LOSSES)}, or FILE.py:NAME"
        )
    if isinstance(found, Loss) and not parameters:
        return found
    if isinstance(found, type) and issubclass(found, Loss):
        _require_parameters(spec, found, parameters, "--loss", "--loss-param")
        return found(**parameters)
    if inspect.isfunction(found):
        _require_parameters(spec, partial(found, None, None), parameters, "--loss", "--loss-param")
        return loss(partial(found, **parameters), found.__name__)
    raise InputError(
        f"--loss {spec} is of type {type(found).__name__}; name a function from (eta, y) to a "
        "cvxpy expression, or a loss with no --loss-param"
    )


def user_file(spec: str) -> Path | None:
    return Path(spec.rpartition(":")[0]) if ":" in spec else None


def blame_user_file(error: BaseException, spec: str) -> str | None:
    """A message for an error that arose in the user's penalty file; None for any other."""
    file = user_file(spec)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if file and frame.filename == str(file)]
    return f"{file}, line {lines[-1]}: {type(error).__name__}: {error}" if lines else None


def _built_in(name: str) -> type[Penalty]:
    for known, kind in CATALOGUE.items():
        if name.lower().replace("-", "_") in (known, kind.__name__.lower()):
            return kind
    raise InputError(
        f"--penalty {name!r} is unknown; use one of {', '.join(CATALOGUE)}, or FILE.py:NAME"
    )


def _from_file(file: Path, name: str) -> Any:
    if not file.is_file():
        raise InputError(f"cannot read the file {file}: there is no such file")
    sys.path.append(str(file.resolve().parent))  # so that it can import its neighbours
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the result alone
            defined = runpy.run_path(str(file))
    except (Exception, SystemExit) as error:
        message = f"{file}: {type(error).__name__}: {error}"
        raise InputError(blame_user_file(error, f"{file}:") or message) from error
    if name not in defined:
        penalties = [key for key, value in defined.items() if isinstance(value, Penalty)]
        raise InputError(
            f"{file} defines no {name!r}; its penalties: {', '.join(penalties) or 'none'}"
        )
    return defined[name]


def _require_parameters(
    spec: str,
    maker: Callable[..., Any],
    given: dict[str, Any],
    option: str = "--penalty",
    param: str = "--param",
) -> None:
    try:
        signature = inspect.signature(maker)
    except ValueError:
        wanted = "the coefficients as an argument" if option == "--penalty" else "eta and y"
        raise InputError(f"{option} {spec} must take {wanted}") from None
    try:
        signature.bind_partial(**given)
        signature.bind(**given)
    except TypeError as error:
        known = ", ".join(f"{param} {name}=..." for name in signature.parameters)
        raise InputError(f"{option} {spec}: {error}; it takes {known or f'no {param}'}") from None


def _parameter(setting: str, option: str = "--param") -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"{option} {setting!r} must be NAME=VALUE, such as l1_ratio=0.5")
    name = name.strip().replace("-", "_")
    try:
        if text.startswith("@"):
            matrix = _read_matrix(Path(text[1:]))
            return name, matrix.ravel() if name in _LISTS and 1 in matrix.shape else matrix
        if text.startswith(("[", "{")):
            return name, json.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"{option} {setting}: {error}") from error
    items = [_scalar(item.strip()) for item in text.split(",")]
    return name, items if len(items) > 1 or name in _LISTS else items[0]


def _read_matrix(path: Path) -> Array:
    # Only "# " begins a comment, or a spreadsheet's #DIV/0! would silently take a row away.
    lines = [line.partition("# ")[0] for line in path.read_text("utf-8-sig").splitlines()]
    rows = [row for line in lines if (row := line.rstrip(",; \t"))]
    if not rows:
        raise ValueError("the file is empty")
    delimiter = ";" if ";" in rows[0] else "," if "," in rows[0] else "\t"
    try:
        return np.loadtxt(rows, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    except ValueError as error:
        advice = "give rows of equal length with no header, and numbers like -1234.5"
        raise ValueError(f"{str(error).partition('; use')[0].rstrip('.')}; {advice}") from None


def _scalar(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
