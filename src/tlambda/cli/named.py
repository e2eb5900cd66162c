"""Penalties and losses by name: built in, or from the user's own file; and their parameters."""

import inspect
import json
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import InputError
from tlambda.losses import LOSSES, Loss
from tlambda.losses.function import loss
from tlambda.penalties import CATALOGUE, Penalty, penalty
from tlambda.util.arrays import Array

_LISTS = ("weights", "groups")


class Kind(NamedTuple):
    """The options, catalogue and base class by which the command line finds a penalty or a loss."""

    option: str
    parameter: str
    catalogue: Mapping[str, type]
    base: type
    wrap: Callable[..., Any]
    arguments: tuple[str, ...]
    """The arguments of a plain function that `wrap` turns into a penalty or a loss."""


PENALTY = Kind("--penalty", "--param", CATALOGUE, Penalty, penalty, ("b",))
LOSS = Kind("--loss", "--loss-param", LOSSES, Loss, loss, ("eta", "y"))


def make_all(kind: Kind, specs: Sequence[str], settings: Sequence[str]) -> list[Any]:
    """The penalties or losses that `specs` name, built with the parameters in `settings`.

    NAME=VALUE goes to each that takes it; 2.NAME=VALUE or SPEC.NAME=VALUE, only to that one.
    """
    makers = [_maker(kind, spec) for spec in specs]
    given: list[dict[str, Any]] = [{} for _ in specs]
    for setting in settings:
        key, value = _parameter(setting, kind.parameter)
        owner, _, name = key.rpartition(".")
        meant = [i for i, s in enumerate(specs) if _plainly(owner) in ("", str(i + 1), _plainly(s))]
        if not meant:
            raise InputError(f"{kind.parameter} {setting}: there is no {kind.option} {owner!r}")
        takers = [i for i in meant if name in makers[i][1].parameters]
        for i in takers or meant:  # if none takes it, the first will say what it does take
            given[i][name] = value
    for spec, (_, signature), parameters in zip(specs, makers, given, strict=True):
        try:
            signature.bind_partial(**parameters)  # an unknown name is worth more than a missing one
            signature.bind(**parameters)
        except TypeError as error:
            known = ", ".join(f"{kind.parameter} {name}=..." for name in signature.parameters)
            takes = known or f"no {kind.parameter}"
            raise InputError(f"{kind.option} {spec}: {error}; it takes {takes}") from None
    return [make(**parameters) for (make, _), parameters in zip(makers, given, strict=True)]


def _maker(kind: Kind, spec: str) -> tuple[Callable[..., Any], inspect.Signature]:
    """A function that builds what `spec` names from its parameters, and its signature."""
    file = user_file(spec)
    found = _from_file(file, spec.rpartition(":")[2]) if file else _built_in(kind, spec)
    if isinstance(found, type) and issubclass(found, kind.base):
        return found, inspect.signature(found)
    if isinstance(found, kind.base):
        own = getattr(found, "parameters", {})
        keyword = inspect.Parameter.KEYWORD_ONLY
        defaults = [inspect.Parameter(name, keyword, default=own[name]) for name in own]
        return (lambda **new: type(found)(**own | new) if new else found), inspect.Signature(
            defaults
        )
    with suppress(ValueError):  # too few arguments
        if inspect.isfunction(found):
            rest = inspect.signature(partial(found, *kind.arguments))
            return lambda **new: kind.wrap(update_wrapper(partial(found, **new), found)), rest
    name = kind.base.__name__
    raise InputError(
        f"{kind.option} {spec} is of type {type(found).__name__}; name a {name}, a subclass of it, "
        f"or a function from {' and '.join(kind.arguments)} to a cvxpy expression"
    )


def _plainly(name: str) -> str:
    return name.lower().replace("-", "_")


def split(specs: Sequence[str]) -> list[str]:
    """Each name in some comma-separated lists. A file's own name may hold a comma."""
    lists = ([s] if (file := user_file(s)) and file.is_file() else s.split(",") for s in specs)
    return [spec.strip() for each in lists for spec in each]


def user_file(spec: str) -> Path | None:
    """The file in FILE.py:NAME; None for a built-in name."""
    return Path(spec.rpartition(":")[0]) if ":" in spec else None


def blame_user_file(error: BaseException, specs: Sequence[str]) -> str | None:
    """A message for an error that arose in one of the user's files; None for any other."""
    files = set(map(str, filter(None, map(user_file, specs))))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in files:
            return f"{frame.filename}, line {frame.lineno}: {type(error).__name__}: {error}"
    return None


def _built_in(kind: Kind, spec: str) -> type:
    for name, each in kind.catalogue.items():
        if _plainly(spec).replace("_", "") in (name.replace("_", ""), each.__name__.lower()):
            return each
    known = ", ".join(kind.catalogue)
    raise InputError(f"{kind.option} {spec!r} is unknown; use one of {known}, or FILE.py:NAME")


def _from_file(file: Path, name: str) -> Any:
    if not file.is_file():
        raise InputError(f"cannot read the file {file}: there is no such file")
    sys.path.append(str(file.resolve().parent))  # so that it can import its neighbours
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the result alone
            defined = runpy.run_path(str(file))
    except (Exception, SystemExit) as error:
        message = f"{file}: {type(error).__name__}: {error}"
        raise InputError(blame_user_file(error, [f"{file}:"]) or message) from error
    if name not in defined:
        penalties = [key for key, value in defined.items() if isinstance(value, Penalty)]
        raise InputError(
            f"{file} defines no {name!r}; its penalties: {', '.join(penalties) or 'none'}"
        )
    return defined[name]


def _parameter(setting: str, option: str) -> tuple[str, Any]:
    """The name and value in NAME=VALUE: a number, text, a list, JSON, or a matrix from @FILE."""
    name, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"{option} {setting!r} must be NAME=VALUE, such as l1_ratio=0.5")
    name = name.strip().replace("-", "_")
    is_list = name.rpartition(".")[2] in _LISTS
    try:
        if text.startswith("@"):
            matrix = _read_matrix(Path(text[1:]))
            return name, matrix.ravel() if is_list and 1 in matrix.shape else matrix
        if text.startswith(("[", "{")):
            return name, json.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"{option} {setting}: {error}") from error
    items = [_scalar(item.strip()) for item in text.split(",")]
    return name, items if len(items) > 1 or is_list else items[0]


def _read_matrix(path: Path) -> Array:
    # Only "# " begins a comment, or a spreadsheet's #DIV/0! would silently take a row away.
    lines = [line.partition("# ")[0] for line in path.read_text("utf-8-sig").splitlines()]
    rows = [row for line in lines if (row := line.rstrip(",; \t"))]
    if not rows:
        raise ValueError("the file is empty")
    delimiter = ";" if ";" in rows[0] else "," if "," in rows[0] else "\t"
    try:
        matrix = np.loadtxt(rows, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
        if len(matrix) > 1 and rows[0] == ",".join(map(str, range(max(matrix.shape[1], 3)))):
            raise ValueError("its first row is the header that pandas writes")
        return matrix
    except ValueError as error:
        advice = "give rows of equal length with no header, and numbers like -1234.5"
        raise ValueError(f"{str(error).partition('; use')[0].rstrip('.')}; {advice}") from None


def _scalar(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
