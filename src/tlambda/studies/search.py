"""The levels of several penalties that minimize the held-out error.

Problem: minimize the mean error of the folds over x = log λ, or over the log of t − t_min.
Method: L-BFGS-B, from the best point of a coarse line on which all λ are equal. Each fold's
    gradient comes from its fit's tangent (Bertrand et al., "Implicit differentiation for fast
    hyperparameter selection in non-smooth convex learning", 2022). The error is not convex in x.
Stopping rule: a step lowers the error by less than `PROGRESS` of itself, or finds none lower.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use

from tlambda.duality.solver import Request
from tlambda.errors import InfeasibleError, SolverError
from tlambda.problem import Problem
from tlambda.results.path import Path
from tlambda.studies import grids
from tlambda.studies.grids import Over
from tlambda.studies.tangent import tangents
from tlambda.util.arrays import Array

LINE_POINTS, MAX_POINTS = 12, 130
PROGRESS = 1e-5

REACH = np.log(1e4)
"""How far past the ends of the line each level may go."""

TANGENT_STEP, SECANT_STEP = 1e-5, 0.4
"""The steps in x over which the error's slope is taken: along a tangent, and between refits."""


def descend(
    problem: Problem,
    over: Over,
    held_out: Callable[..., Array],
    curves: Callable[[Array], Array],
    options: dict[str, Any],
) -> tuple[Array, Array, bool]:
    """The rows of levels visited, each fold's error at them, and whether the search was cut short.

    `held_out` gives the folds' errors at some rows, and `curves` their mean.
    """
    line = np.outer(grids.first_lams(problem, LINE_POINTS), np.ones(len(problem.penalty)))
    if over != "lam":
        line = grids.levels_of(over, problem.path(lams=line, **options))
    rows, errors, floor = [*line], [held_out(line)], problem.t_min if over == "t" else 0.0
    means, xs = curves(errors[0])[0], np.log(np.where(line > floor, line - floor, np.nan))
    is_inside = np.isfinite(xs).any(axis=1)
    if not is_inside.any():  # every level gives the same fit
        return line, errors[0], False
    low, high = np.nanmin(xs) - REACH, 0.0 if over == "fraction" else np.nanmax(xs) + REACH
    start = xs[is_inside][means[is_inside].argmin()]
    unit = abs(means.min()) / 30 or 1.0  # so that the first step, along the gradient, is about 1

    def objective(x: Array) -> tuple[float, Array]:
        found = held_out((row := floor + np.exp(x))[None], has_slopes=True)
        rows.append(row)
        errors.append(found[:, :1])
        error, *slopes = curves(found)[0] / unit
        return error, np.array(slopes)

    is_cut_short, limits = True, {"maxfun": MAX_POINTS, "maxls": 6, "ftol": PROGRESS}
    with suppress(SolverError, InfeasibleError):
        bounds, start = scipy.optimize.Bounds(low, high), np.fmax(start, np.nanmin(start) - 1)
        end = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=limits)
        is_cut_short = end.status == 1
    return np.array(rows), np.hstack(errors), is_cut_short


def with_slopes(
    fold: Any, problem: Problem, path: Path, options: dict[str, Any]
) -> tuple[Array, float]:
    """A fold's error at the one fit of a path, followed by its slope in each x; and its weight.

    A scorer, or a loss with kinks, may be flat between jumps. Its slope is then taken between
    refits, as it is where the fit has no tangent.
    """
    fit, step, beside = path[0], SECANT_STEP, None
    floor = 0.0 if fit.form == "penalized" else problem.t_min
    sizes = (fit.lam if fit.form == "penalized" else fit.t) - floor
    signs = np.vstack([0 * sizes, np.eye(sizes.size), -np.eye(sizes.size)])
    if problem._model.has_gradient and getattr(fold, "scorer", None) is None:
        with suppress(SolverError):
            (tangent,) = tangents(problem, path)
            changes = TANGENT_STEP * signs * sizes @ tangent.lam_by_level
            coefs, intercepts = (np.tensordot(changes, each, 1) for each in tangent.coefficients())
            beside = replace(path, coefs=fit.coef + coefs, intercepts=fit.intercept + intercepts)
            step = TANGENT_STEP
    if beside is None:
        levels = floor + sizes * np.exp(step * signs)
        beside = problem._solve(fit.form, levels, Request(needs_lam=False, **options))
    errors, weight = fold.errors(beside)
    if not weight:
        return errors, weight
    here, above, below = np.split(errors, [1, 1 + sizes.size])
    return np.append(here, (above - below) / (2 * step)), weight
