"""The fits that a picture of a whole problem is drawn from."""

from contextlib import suppress

import numpy as np

from tlambda.duality.levels import checked_level, default_grid, one_of
from tlambda.duality.solve import Request
from tlambda.errors import SolverError
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.util.arrays import Indices

POINTS = 80
KNOTS_LIMIT = 300
"""Past this many rows and columns, knots are too many to see, and cost more than a grid."""


def trace(problem: Problem) -> Path:
    """From t_min towards least squares: the lasso's knots, or else a grid fine enough to draw."""
    design = problem.design
    if problem._model.is_lasso and min(design.transform.n, design.p) <= KNOTS_LIMIT:
        with suppress(SolverError):
            return problem.knots()
    to_zero = design.has_full_rank  # otherwise small λ cost more than all the rest
    form, levels = default_grid(problem._ends, POINTS, 1e-6 if to_zero else None)
    if form == "constrained":  # the fit moves fastest near t_min, so crowd the budgets there
        levels = levels[0] + (levels[-1] - levels[0]) * np.linspace(0, 1, POINTS) ** 2
    elif to_zero and levels[-1] > 0:
        levels = np.append(levels, 0.0)
    return problem._solve(form, levels, Request())


def marked(problem: Problem, t: float | None, lam: float | None) -> tuple[float, Fit]:
    """The budget and the fit to point out; by default halfway from t_min to t_max."""
    if t is None and lam is None:
        t = (problem.t_min + problem.t_max) / 2
    form, level = one_of(t, lam)
    fit = problem._solve(form, checked_level(form, level), Request())[0]
    return (float(level) if form == "constrained" and level < np.inf else fit.t), fit


def knots_of(path: Path) -> Indices:
    """Where features enter or leave, provided that the path is linear between its points.

    dRSS/dt = −λ, so the trapezoid rule is exact on just those steps where λ is linear in t.
    """
    has_zeros = all(point.exact_zeros for point in path.provenance)
    falls = np.isfinite(path.lams).all() and (np.diff(path.lams) <= 0).all()
    if not (has_zeros and falls and len(path) > 1):
        return np.arange(0)
    drops = (path.lams[1:] + path.lams[:-1]) / 2 * np.diff(path.ts)
    if not np.allclose(drops, -np.diff(path.rss), rtol=1e-7, atol=1e-11 * path.setting.tss):
        return np.arange(0)
    signs = np.sign(path.scaled_coefs)
    on_step = np.sign(signs[1:] + signs[:-1])
    return np.flatnonzero((np.diff(on_step, axis=0, prepend=signs[:1]) != 0).any(axis=1))
