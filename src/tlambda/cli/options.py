"""Options that several commands share, each written once, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from typer import Argument, Option

from tlambda.cli.outputs import is_watched, note
from tlambda.cli.penalties import make_loss, make_penalty, user_file
from tlambda.data.transform import Scale, check_options
from tlambda.losses import LOSSES
from tlambda.penalties import CATALOGUE
from tlambda.problem import Problem

if TYPE_CHECKING:
    from tlambda.files.dataset import DataFile

T = TypeVar("T")

Budget = Annotated[float | None, Option("--t", help="The budget: g(b) <= t.")]
Lam = Annotated[float | None, Option("--lam", help="The multiplier in loss + lam g(b).")]
Solver = Annotated[
    str, Option(metavar="NAME", help="auto, native, cvxpy, clarabel, ecos, osqp or another.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="How the budget is written for cvxpy, such as split or signs."),
]
Polish = Annotated[bool, Option(help="--no-polish gives a cvxpy solver's own answer and gap.")]
Tol = Annotated[float | None, Option(help="The duality gap to reach.")]
Jobs = Annotated[int | None, Option(help="How many processes work at once; -1 is all cores.")]
Save = Annotated[Path | None, Option(metavar="FILE", help="Write the model, for `predict`.")]
_Names = list[str] | None


def _names(help: str) -> Any:
    return Option(metavar="A,B", help=help)


@dataclass(frozen=True)
class Reading:
    """The fields of a `DataFile`."""

    path: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or xlsx file.")]
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out rows with a missing value, and count them.")
    ] = False
    missing: Annotated[
        _Names, Option(metavar="TEXT", help="What stands for a missing value, in place of NA.")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="'.' or ','; the other may group thousands.")
    ] = None
    delimiter: Annotated[
        str | None, Option(metavar="MARK", help="What separates the cells, such as ';' or tab.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None

    def file(self) -> "DataFile":
        from tlambda.files.dataset import DataFile

        return DataFile(**vars(self))


@dataclass(frozen=True)
class Model:
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
    penalty: Annotated[
        str, Option(metavar="NAME", help=f"{', '.join(CATALOGUE)}; or FILE.py:NAME.")
    ] = "lasso"
    param: Annotated[
        _Names,
        Option(
            metavar="NAME=VALUE",
            help="A parameter of the penalty: l1_ratio=0.5, groups=a,a,b or D=@matrix.csv.",
        ),
    ] = None
    loss: Annotated[str, Option(metavar="NAME", help=f"{', '.join(LOSSES)}; or FILE.py:NAME.")] = (
        "squared"
    )
    loss_param: Annotated[
        _Names, Option(metavar="NAME=VALUE", help="A parameter of the loss: m=2 or tau=0.9.")
    ] = None
    scale: Annotated[
        str, Option(metavar="HOW", help="none, standard or minmax; t and lam refer to the result.")
    ] = "none"
    intercept: Annotated[bool, Option(help="Whether to fit an intercept.")] = True
    features: Annotated[_Names, _names("Use only these columns, in this order.")] = None
    drop: Annotated[_Names, _names("Leave out these columns.")] = None
    categorical: Annotated[_Names, _names("Give each value in these columns an indicator.")] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="The rows' weights.")] = None
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="A known part of the linear predictor.")
    ] = None
    degree: Annotated[
        int, Option(min=1, max=1000, help="Use the powers 1 to this of each numeric column.")
    ] = 1

    def inputs(self, reading: Reading) -> list[Path]:
        """Every file that is read."""
        matrices = [
            Path(p.partition("=@")[2])
            for p in [*(self.param or ()), *(self.loss_param or ())]
            if "=@" in p
        ]
        return [reading.path, *matrices, *filter(None, map(user_file, [self.penalty, self.loss]))]

    def pose(self, reading: Reading) -> Problem:
        from tlambda.files.dataset import Roles, read_dataset  # --help needs no pandas

        check_options(self.intercept, self.scale)
        penalty = make_penalty(self.penalty, self.param or ())
        loss = make_loss(self.loss, self.loss_param or ())
        roles = Roles(
            self.target,
            self.features,
            self.drop,
            self.categorical,
            self.weights,
            self.degree,
            self.offset,
        )
        design, notes = read_dataset(
            reading.file(), roles, self.intercept, cast(Scale, self.scale), is_watched(), loss
        )
        for message in notes:
            note(message)
        return Problem.from_design(design, penalty)


def with_option_groups(command: Callable[..., T]) -> Callable[..., T]:
    """Show Typer each dataclass among a command's parameters as that dataclass's fields."""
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
