"""Options that several commands share, each written once, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from typer import Argument, Option

from tlambda.cli.named import LOSS, PENALTY, make_all, split, user_file
from tlambda.cli.outputs import is_watched, note
from tlambda.data.design import Design
from tlambda.data.transform import Scale, check_options
from tlambda.errors import InputError
from tlambda.losses import LOSSES
from tlambda.penalties import CATALOGUE
from tlambda.problem import Problem
from tlambda.report.page import unequal_spreads

if TYPE_CHECKING:
    from tlambda.files.dataset import DataFile

T = TypeVar("T")

_Names = list[str] | None
Budget = Annotated[
    _Names, Option("--t", metavar="T", help="The budget: the most that the penalty may be.")
]
Lam = Annotated[
    _Names, Option("--lam", metavar="L", help="The multiplier in loss + lam * penalty.")
]
Solver = Annotated[
    str, Option(metavar="NAME", help="auto, native, cvxpy, clarabel, ecos, osqp or another.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="How the budget is written for cvxpy, such as split or signs."),
]
Polish = Annotated[bool, Option(help="Whether to refine a cvxpy solver's answer to full accuracy.")]
Tol = Annotated[float | None, Option(help="The accuracy, as a relative duality gap.")]
Jobs = Annotated[int | None, Option(help="How many processes work at once; -1 is all cores.")]
Save = Annotated[Path | None, Option(metavar="FILE", help="Write the model, for `predict`.")]


def _names(help: str) -> Any:
    return Option(metavar="A,B", help=help)


@dataclass(frozen=True)
class Reading:
    """The options for reading a file, which are the fields of a `DataFile`."""

    path: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or xlsx file.")]
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out rows with a missing value, and count them.")
    ] = False
    missing: Annotated[
        _Names, Option(metavar="TEXT", help="What stands for a missing value, in place of NA.")
    ] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: '.' or ','.")] = (
        None
    )
    delimiter: Annotated[
        str | None, Option(metavar="MARK", help="What separates the cells, such as ';' or tab.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None

    def file(self) -> "DataFile":
        from tlambda.files.dataset import DataFile

        return DataFile(**vars(self))


@dataclass(frozen=True)
class ModelOptions:
    """The options that pose a problem: its columns, penalty, loss and scaling."""

    target: Annotated[
        list[str], Option(metavar="COLUMN", help="The column to predict, or several: A,B.")
    ]
    penalty: Annotated[
        _Names,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(CATALOGUE)}; or your own, as FILE.py:NAME. The default is "
            "lasso. For two, write A,B here, and give two numbers to --t or --lam.",
        ),
    ] = None
    param: Annotated[
        _Names,
        Option(
            metavar="NAME=VALUE",
            help="A parameter of the penalty: l1_ratio=0.5, groups=a,a,b or D=@matrix.csv. "
            "2.NAME=VALUE is for the second penalty only.",
        ),
    ] = None
    loss: Annotated[str, Option(metavar="NAME", help=f"{', '.join(LOSSES)}; or FILE.py:NAME.")] = (
        "squared"
    )
    loss_param: Annotated[
        _Names, Option(metavar="NAME=VALUE", help="A parameter of the loss: m=2 or tau=0.9.")
    ] = None
    scale: Annotated[
        str, Option(metavar="HOW", help="How to scale the columns: none, standard or minmax.")
    ] = "none"
    intercept: Annotated[bool, Option(help="Whether to fit an intercept.")] = True
    features: Annotated[_Names, _names("Use only these columns, in this order.")] = None
    drop: Annotated[_Names, _names("Leave out these columns.")] = None
    categorical: Annotated[_Names, _names("Treat these columns as categories.")] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="The rows' weights.")] = None
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="A known part of the linear predictor.")
    ] = None
    exposure: Annotated[
        str | None, Option(metavar="COLUMN", help="A column whose log is the offset.")
    ] = None
    strata: Annotated[str | None, Option(metavar="COLUMN", help="The strata of Cox's loss.")] = None
    degree: Annotated[
        int, Option(min=1, max=1000, help="Fit a polynomial of this degree in each column.")
    ] = 1

    def inputs(self, reading: Reading) -> list[Path]:
        """The paths of the files that the command reads, which no output may overwrite."""
        matrices = [
            Path(p.partition("=@")[2])
            for p in [*(self.param or ()), *(self.loss_param or ())]
            if "=@" in p
        ]
        files = map(user_file, [*self.specs, self.loss])
        return [reading.path, *matrices, *filter(None, files)]

    @property
    def specs(self) -> list[str]:
        return split(self.penalty or ["lasso"])

    def level(self, texts: _Names, option: str) -> Any:
        """One number for each penalty; None if the option was not given."""
        if texts is None:
            return None
        if len(values := numbers(texts, option)) != (wanted := len(self.specs)):
            raise InputError(
                f"{option} {','.join(texts)} has {len(values)} values for {wanted} --penalty; give "
                "one for each, with a point as the decimal mark"
            )
        return values if wanted > 1 else values[0]

    def pose(self, reading: Reading) -> Problem:
        """Read the file and return one problem, in which each penalty has its own budget."""
        design, penalties = self._read(reading)
        return Problem.from_design(design, penalties if penalties[1:] else penalties[0])

    def pose_each(self, reading: Reading) -> dict[str, Problem]:
        """Read the file and return a problem for each --penalty, by name.

        A penalty that is given twice is named with its parameters.
        """
        design, penalties = self._read(reading)
        given, problems = self.penalty or ["lasso"], dict[str, Problem]()
        for spec in given:
            own = [penalties.pop(0) for _ in split([spec])]
            name = spec if given.count(spec) == 1 else ", ".join(map(repr, own))
            name += f" ({len(problems) + 1})" * (name in problems)
            problems[name] = Problem.from_design(design, own if own[1:] else own[0])
        return problems

    def _read(self, reading: Reading) -> tuple[Design, list[Any]]:
        from tlambda.files.dataset import Roles, read_dataset  # --help needs no pandas

        check_options(self.intercept, self.scale)
        penalties = make_all(PENALTY, self.specs, self.param or ())
        (loss,) = make_all(LOSS, [self.loss], self.loss_param or ())
        roles = Roles(
            self.target,
            self.features,
            self.drop,
            self.categorical,
            self.weights,
            self.degree,
            self.offset,
            self.exposure,
            self.strata,
        )
        design, notes = read_dataset(
            reading.file(), roles, self.intercept, cast(Scale, self.scale), is_watched(), loss
        )
        for message in filter(None, [*notes, unequal_spreads(design)]):
            note(message)
        return design, penalties


def numbers(texts: list[str], option: str) -> list[float]:
    try:
        return [float(item) for text in texts for item in text.split(",")]
    except ValueError:
        given = ",".join(texts)
        raise InputError(f"{option} {given!r} must be numbers separated by commas") from None


def points(texts: _Names, option: str, penalties: int) -> Any:
    """The levels in a repeated option: a list of numbers, or of rows for several penalties."""
    if texts == ["search"]:
        return "search"
    if texts is None or penalties == 1:
        return texts and numbers(texts, option)
    rows = [numbers([text], option) for text in texts]
    if any(len(row) != penalties for row in rows):
        raise InputError(f"give {option} once for each point, with {penalties} numbers each time")
    return rows


def with_option_groups(command: Callable[..., T]) -> Callable[..., T]:
    """The command with each dataclass parameter replaced by its fields, so that Typer sees them."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(p.annotation).parameters
        for name, p in own.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }

    @wraps(command)
    def run(**options: Any) -> T:
        for name, fields in groups.items():
            options[name] = own[name].annotation(**{key: options.pop(key) for key in fields})
        return command(**options)

    spread = [field for name, p in own.items() for field in groups.get(name, {name: p}).values()]
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [p.replace(kind=p.KEYWORD_ONLY) for p in spread]
    )
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return run
