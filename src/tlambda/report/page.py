"""One self-contained HTML page about a fit."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from platform import python_version
from typing import Any

import numpy as np

from tlambda.errors import TlambdaError
from tlambda.problem import Problem
from tlambda.results.display import Summary, cell
from tlambda.results.fit import Fit
from tlambda.solvers.conic.backend import TESTED, installed
from tlambda.studies.cross_validate import CrossValidation, cross_validate
from tlambda.studies.ridge_svd import is_ridge
from tlambda.studies.trace import fit_at, trace
from tlambda.studies.verify import verify

FOLDS = 10
MAX_FEATURES = 500
"""Past this many, the page lists only the largest coefficients."""


def html_report(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    title: str | None = None,
    solver: str = "auto",
) -> str:
    """The fit, its verification, the plots and the versions used, in a page that loads nothing.

    With neither `t` nor `lam`, λ is chosen by cross-validation, and the page says so.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    cv, folds = None, min(FOLDS, problem.design.transform.n)
    if t is None and lam is None:
        if problem._setting.classes is not None:  # stratified folds share out the larger class
            folds = min(folds, int(np.unique(problem._model.sample.y, return_counts=True)[1].max()))
        cv = cross_validate(problem, folds=folds)
        lam = cv.best.lam
    fit = fit_at(problem, t, lam, solver=solver)
    try:
        verification, obstacle = verify(problem, t=t, lam=lam), None
    except TlambdaError as error:  # such as data too large for cvxpy: the fit still stands
        verification, obstacle = None, str(error)

    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["cell"] = cell
    return templates.get_template("page.html").render(
        title=title or f"Regularized {'least squares' if fit.setting.is_squared else 'regression'}",
        loss="RSS" if fit.setting.is_squared else f"loss {fit.setting.loss}",
        problem=problem.summary(),
        fit=fit,
        form=fit.form,
        level=lam if t is None else t,
        folds=folds if cv else None,
        at_edge=cv and cv.at_edge,
        coefficients=_coefficients(fit),
        verification=verification,
        obstacle=obstacle,
        figures=_figures(problem, fit, t, cv),
        versions=_versions(),
    )


def _figures(
    problem: Problem, fit: Fit, t: float | None, cv: CrossValidation | None
) -> Iterator[tuple[str, str | None]]:
    """A caption and a data URL for each picture that applies; or why it could not be drawn."""
    from tlambda import plot

    path, at = cache(lambda: trace(problem)), (problem, t, fit.lam if t is None else None)
    loss = "RSS" if fit.setting.is_squared else "loss"
    drawings: dict[str, Callable[[Any], Any]] = {
        "The coefficients of this fit.": lambda ax: plot.coefficients(fit, ax),
        "The coefficients as the budget t grows; the dashed line is this fit.": lambda ax: (
            plot.path(path(), "t", ax, mark=fit)
        ),
        "The multiplier λ that matches each budget t.": lambda ax: plot.lambda_curve(
            *at, ax, path=path()
        ),
        f"The least {loss} within each budget. Its slope at this fit is −λ.": lambda ax: (
            plot.tradeoff(*at, ax, path=path())
        ),
    }
    if cv is not None:
        caption = "Cross-validated error, with one standard error either side."
        drawings[caption] = lambda ax: plot.cross_validation(cv, ax)
    if problem.design.p == 2 and fit.setting.is_squared:
        caption = "The fit is where a contour of RSS first meets the budget."
        drawings[caption] = lambda ax: plot.geometry(*at, ax)
    if is_ridge(problem):
        caption = "The share of each principal component that ridge keeps."
        drawings[caption] = lambda ax: plot.shrinkage(problem, fit.lam, ax)
    for caption, draw in drawings.items():
        try:
            image = plot.canvas.render(draw(plot.offscreen()), "svg")
            yield caption, "data:image/svg+xml;base64," + b64encode(image).decode()
        except TlambdaError as error:
            yield f"{caption} Not drawn: {error}", None


def _coefficients(fit: Fit) -> Summary:
    summary, p = fit.summary(), fit.coef.size
    if p <= MAX_FEATURES:
        return Summary("", (), summary.header, summary.rows)
    largest = np.argsort(-np.abs(fit.scaled_coef), kind="stable")[:MAX_FEATURES]
    rows = [summary.rows[j] for j in largest if fit.coef[j]]
    rest = "are 0" if len(rows) == np.count_nonzero(fit.coef) else "are not listed"
    return Summary(f"The {len(rows)} largest of {p}; the rest {rest}.", (), summary.header, rows)


def _versions() -> dict[str, str]:
    solvers = [name for name in TESTED if name in installed()]
    packages = ["tlambda", "cvxpy", *solvers, "numpy", "scipy", "numba", "matplotlib"]
    return {"Python": python_version()} | {name: metadata.version(name) for name in packages}
