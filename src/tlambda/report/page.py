"""One self-contained HTML page about a fit."""

from importlib import metadata
from platform import python_version

import numpy as np

from tlambda.duality.levels import checked_level, one_of
from tlambda.duality.solve import Request
from tlambda.errors import TlambdaError
from tlambda.problem import Problem
from tlambda.results.display import Summary, cell
from tlambda.results.fit import Fit
from tlambda.solvers.conic.backend import TESTED, installed
from tlambda.studies.cross_validate import cross_validate
from tlambda.studies.verify import verify

FOLDS = 10
MAX_FEATURES = 500
"""Past this many, the page lists only the largest coefficients."""


def html_report(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    title: str = "Regularized least squares",
    solver: str = "auto",
) -> str:
    """The fit, its verification, the plots and the versions used, in a page that loads nothing.

    With neither `t` nor `lam`, λ is chosen by cross-validation, and the page says so.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from tlambda.report.figures import figures

    request, cv, folds = Request(solver), None, min(FOLDS, problem.design.transform.n)
    if t is None and lam is None:
        cv = cross_validate(problem, folds=folds)
        lam = cv.best.lam
    form, level = one_of(t, lam)
    fit = problem._solve(form, checked_level(form, level), request)[0]
    try:
        verification, obstacle = verify(problem, t=t, lam=lam), None
    except TlambdaError as error:  # such as data too large for cvxpy: the fit still stands
        verification, obstacle = None, str(error)

    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["cell"] = cell
    return templates.get_template("page.html").render(
        title=title,
        problem=problem.summary(),
        fit=fit,
        form=form,
        level=level,
        folds=folds if cv else None,
        at_edge=cv and cv.at_edge,
        coefficients=_coefficients(fit),
        verification=verification,
        obstacle=obstacle,
        figures=figures(problem, fit, t, cv),
        versions=_versions(),
    )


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
