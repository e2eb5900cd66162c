"""The pictures of a report, drawn off screen."""

from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from matplotlib.axes import Axes

from tlambda import plot
from tlambda.errors import TlambdaError
from tlambda.plot.canvas import render
from tlambda.plot.trace import trace
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.studies.cross_validate import CrossValidation


class Picture(NamedTuple):
    caption: str
    source: str | None
    """A data URL; None where the picture could not be drawn, and the caption says why."""


def figures(
    problem: Problem, fit: Fit, t: float | None, cv: CrossValidation | None
) -> list[Picture]:
    """Every picture that applies. `t` is the budget asked for, if the fit came from one."""
    path, lam = cache(lambda: trace(problem)), fit.lam if t is None else None
    drawings: dict[str, Callable[[Axes], Axes]] = {
        "The coefficients of this fit.": lambda ax: plot.coefficients(fit, ax),
        "The coefficients as the budget t grows; the dashed line is this fit.": lambda ax: (
            plot.path(path(), "t", ax, mark=fit)
        ),
        "The multiplier λ that matches each budget t.": lambda ax: plot.lambda_curve(
            problem, t, lam, ax, path=path()
        ),
        "The least RSS within each budget. Its slope at this fit is −λ.": lambda ax: plot.tradeoff(
            problem, t, lam, ax, path=path()
        ),
    }
    if cv is not None:
        drawings["Cross-validated error, with one standard error either side."] = lambda ax: (
            plot.cross_validation(cv, ax)
        )
    if problem.design.p == 2:
        drawings["The fit is where a contour of RSS first meets the budget."] = lambda ax: (
            plot.geometry(problem, t, lam, ax)
        )
    if problem._model.is_quadratic:
        drawings["The share of each principal component that ridge keeps."] = lambda ax: (
            plot.shrinkage(problem, fit.lam, ax)
        )
    return [_picture(caption, draw) for caption, draw in drawings.items()]


def _picture(caption: str, draw: Callable[[Axes], Axes]) -> Picture:
    try:
        image = render(draw(plot.offscreen()), "svg")
    except TlambdaError as error:
        return Picture(f"{caption} Not drawn: {error}", None)
    return Picture(caption, "data:image/svg+xml;base64," + b64encode(image).decode())
