"""The fits that a picture of a whole problem is drawn from."""

from contextlib import suppress

import numpy as np

from tlambda.arrays import Indices
from tlambda.dispatch import Request
from tlambda.duality.levels import checked_level, default_grid, one_of
from tlambda.errors import SolverError
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path

POINTS = 80


def trace(problem: Problem) -> Path:
    """From t_min towards least squares: the lasso's knots, or else a grid fine enough to draw."""
    if problem.task.offers("l1_weights"):
        with suppress(SolverError):
            return problem.knots()
    form, levels = default_grid(problem.ends, POINTS)
    if form == "constrained":  # the fit moves fastest near t_min, so crowd the budgets there
        levels = levels[0] + (levels[-1] - levels[0]) * np.linspace(0, 1, POINTS) ** 2
    elif levels[-1] > 0 and problem.design.has_full_rank:  # otherwise λ = 0 can cost the most
        levels = np.append(levels, 0.0)
    return problem.solve(form, levels, Request())


def marked(problem: Problem, t: float | None, lam: float | None) -> tuple[float, Fit]:
    """The budget and the fit to point out; by default halfway from t_min to t_max."""
    if t is None and lam is None:
        t = (problem.t_min + problem.t_max) / 2
    form, level = one_of(t, lam)
    fit = problem.solve(form, checked_level(form, level), Request())[0]
    return (float(level) if form == "constrained" and level < np.inf else fit.t), fit


def knots_of(path: Path) -> Indices:
    """Where a lasso path bends, provided that it holds every bend between its ends.

    dRSS/dt = −λ, so the trapezoid rule is exact on just those steps where λ is linear in t.
    """
    is_lasso = path.setting.penalty_name == "lasso" and not path.setting.has_side_constraints
    falls = np.isfinite(path.lams).all() and (np.diff(path.lams) <= 0).all()
    if not (is_lasso and falls and len(path) > 1):
        return np.arange(0)
    drops = (path.lams[1:] + path.lams[:-1]) / 2 * np.diff(path.ts)
    if not np.allclose(drops, -np.diff(path.rss), rtol=1e-7, atol=1e-11 * path.setting.tss):
        return np.arange(0)
    signs = np.sign(path.scaled_coefs)
    on_step = np.sign(signs[1:] + signs[:-1])
    return np.flatnonzero((np.diff(on_step, axis=0, prepend=signs[:1]) != 0).any(axis=1))
