"""Grids of λ, of t, or of the fraction of the way from t_min to t_max."""

from typing import Any, Literal

import numpy as np

from tlambda.duality.levels import checked_levels, default_grid
from tlambda.duality.solve import Request
from tlambda.errors import InputError
from tlambda.problem import Problem
from tlambda.results.path import Path
from tlambda.util.arrays import Array, as_vector

Over = Literal["lam", "t", "fraction"]

POINTS = 100
NEAR_END = 1e-3


def checked_grid(over: Over, grid: Any) -> Array:
    if over != "fraction":
        return checked_levels("penalized" if over == "lam" else "constrained", grid).copy()
    fractions = as_vector(grid, "grid", nonnegative=True)
    if fractions.size == 0 or fractions.max() > 1:
        raise InputError("with over='fraction', grid must be a non-empty list of numbers in [0, 1]")
    return fractions


def natural_grid(problem: Problem, over: Over) -> Array:
    """From the most regularized fit to the least."""
    if over == "lam":
        return _default_lams(problem)
    skipped = int(not problem._ends.floor.attained)
    fractions = np.linspace(0, 1, POINTS + skipped)[skipped:]
    return fractions if over == "fraction" else np.unique(_budgets(problem, fractions))


def solve_grid(problem: Problem, over: Over, grid: Array, request: Request) -> Path:
    if over == "lam":
        return problem._solve("penalized", grid, request)
    return problem._solve("constrained", grid if over == "t" else _budgets(problem, grid), request)


def _budgets(problem: Problem, fractions: Array) -> Array:
    t_min, t_max = problem.t_min, problem.t_max
    if t_max == np.inf:
        raise InputError("t_max is infinite, so it has no fractions; use over='lam', or give t")
    return t_min + fractions * (t_max - t_min)


def _default_lams(problem: Problem) -> Array:
    """Geometric down from lam_max. Where that is inf, from nearly no fit to nearly all of it."""
    if problem.lam_max < np.inf:
        return default_grid(problem._ends, POINTS)[1]
    anchor, least = problem._ends.anchor, problem.penalized(0.0).rss
    # RSS feels the strongest direction of X, which is fitted first, and g the weakest.
    if anchor is None:
        highest = problem.constrained(float(_budgets(problem, np.array(NEAR_END))))
    else:
        most = float(problem.design.rss(anchor.coef))
        highest = problem.residual(most - 10 * NEAR_END * (most - least))
    if problem.t_max < np.inf:
        lowest = problem.constrained(float(_budgets(problem, np.array(1 - NEAR_END))))
    else:
        lowest = problem.residual(least + NEAR_END**2 * (highest.rss - least))
    return np.geomspace(highest.lam, lowest.lam or highest.lam * NEAR_END**2, POINTS)
