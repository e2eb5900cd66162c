"""One self-contained HTML page about a fit."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import metadata
from platform import python_version
from typing import Any

import numpy as np

from tlambda.conic.backend import TESTED, installed
from tlambda.data.design import Design
from tlambda.errors import TlambdaError
from tlambda.problem import Problem
from tlambda.results.display import Summary, cell
from tlambda.results.fit import Fit
from tlambda.studies.cross_validate import CrossValidation, cross_validate
from tlambda.studies.ridge_svd import is_ridge
from tlambda.studies.trace import fit_at, trace
from tlambda.studies.verify import verify

FOLDS = 10
SPREAD_RATIO = 100
MAX_FEATURES = 500
"""Past this many, the page lists only the largest coefficients."""


def html_report(
    problem: Problem,
    t: Any = None,
    lam: Any = None,
    title: str | None = None,
    solver: str = "auto",
) -> str:
    """A self-contained HTML page with the fit, its verification, plots and the versions used.

    With neither `t` nor `lam`, λ is chosen by cross-validation, and the page says so.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    cv, design = None, problem.design
    if t is None and lam is None:
        cv = cross_validate(problem, folds=min(FOLDS, design.transform.n))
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
        level=np.asarray(lam if t is None else t, float)[()],
        folds=cv and len(cv.errors),
        note=unequal_spreads(design),
        at_edge=cv and cv.at_edge,
        coefficients=_coefficients(fit),
        verification=verification,
        obstacle=obstacle,
        figures=_figures(problem, fit, t, cv),
        versions=_versions(),
    )


def unequal_spreads(design: Design) -> str | None:
    """A note for the user if unscaled columns differ greatly in spread; otherwise None."""
    spreads, names = design.base.norms, design.transform.features.names
    wide, narrow = spreads.argmax(), np.where(spreads > 0, spreads, np.inf).argmin()
    if design.transform.scale != "none" or spreads[wide] <= SPREAD_RATIO * spreads[narrow]:
        return None
    return (
        f"the spread of {names[wide]!r} is {spreads[wide] / spreads[narrow]:,.0f} times that of "
        f"{names[narrow]!r}, so the penalty weighs the columns unequally; if their units differ, "
        "--scale standard (in Python, scale='standard') puts them on one scale"
    )


def _figures(
    problem: Problem, fit: Fit, t: Any, cv: CrossValidation | None
) -> Iterator[tuple[str, str | None]]:
    """Yield each figure's caption and data URL. If drawing fails, the caption says why."""
    from tlambda import plot

    path, at = cache(lambda: trace(problem)), (problem, t, fit.lam if t is None else None)
    loss = "RSS" if fit.setting.is_squared else "loss"
    several, drawings = len(fit.setting.several), dict[str, Callable[[Any], Any]]()
    drawings["The coefficients of this fit."] = partial(plot.coefficients, fit)
    if not several:
        caption = "The coefficients as the budget t grows; the dashed line is this fit."
        drawings[caption] = lambda ax: plot.path(path(), "t", ax, mark=fit)
        caption = "The multiplier λ that matches each budget t."
        drawings[caption] = lambda ax: plot.lambda_curve(*at, ax, path=path())
    if several in (0, 2):
        caption = f"The least {loss} within each budget. Its slope at this fit is −λ."
        drawings[caption] = lambda ax: plot.tradeoff(*at, ax, path=None if several else path())
    if cv is not None and several in (0, 2):
        caption = "Cross-validated error" + (not several) * ", with one standard error either side"
        drawings[f"{caption}."] = partial(plot.cross_validation, cv)
    if fit.coef.shape == (2,) and fit.setting.is_squared and not several:
        caption = "The fit is where a contour of RSS first meets the budget."
        drawings[caption] = partial(plot.geometry, *at)
    if is_ridge(problem):
        caption = "The share of each principal component that ridge keeps."
        drawings[caption] = partial(plot.shrinkage, problem, fit.lam)
    for caption, draw in drawings.items():
        try:
            image = plot.canvas.render(draw(plot.offscreen()), "svg")
            yield caption, "data:image/svg+xml;base64," + b64encode(image).decode()
        except TlambdaError as error:
            yield f"{caption} Not drawn: {error}", None


def _coefficients(fit: Fit) -> Summary:
    """The table of a fit's coefficients: all, or the `MAX_FEATURES` largest."""
    summary, p = fit.summary(), len(fit.coef)
    if p <= MAX_FEATURES:
        return Summary("", (), summary.header, summary.rows)
    sizes = np.abs(fit.scaled_coef).reshape(p, -1).max(axis=1)
    rows = [summary.rows[j] for j in np.argsort(-sizes, kind="stable")[:MAX_FEATURES] if sizes[j]]
    rest = "are 0" if len(rows) == np.count_nonzero(sizes) else "are not listed"
    return Summary(f"The {len(rows)} largest of {p}; the rest {rest}.", (), summary.header, rows)


def _versions() -> dict[str, str]:
    solvers = [name for name in TESTED if name in installed()]
    packages = ["tlambda", "cvxpy", *solvers, "numpy", "scipy", "numba", "matplotlib"]
    return {"Python": python_version()} | {name: metadata.version(name) for name in packages}
