"""Grids of λ, of t, or of the fraction of the way from t_min to t_max, and the default's search.

Whatever a default grid holds, it names the same fits: those of a geometric grid of λ.
That grows until no part of the path that it leaves out could hold a clearly lower error.
An estimate of prediction error seldom lies below the training loss, and seldom falls by more than
that loss does, so the losses along the path say where to look.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, Literal

import numpy as np

from tlambda.data.design import Design
from tlambda.duality.levels import budget_at, checked_levels, default_grid, useful_lams
from tlambda.duality.solver import Request
from tlambda.errors import InfeasibleError, InputError, SolverError, blaming
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.results.solution import Form
from tlambda.util.arrays import Array, Indices

Over = Literal["lam", "t", "fraction"]

EDGE_NOTE = ("warning", "the minimum is at an end of the grid, and may lie beyond it")

POINTS = 100
DECADE = np.logspace(0, 1, 26)[1:]
MAX_ROUNDS = 40
EDGE_ROUNDS = 4


# These are shares of the least error found so far.
ENDED = 1e-5
"""The path has ended where it can change the loss by no more than this."""
NEGLIGIBLE = 2e-3
"""A stretch of the path that changes the loss by less cannot hide a better minimum."""
OVERFITTED = 0.25
"""Nor can the stretch on which the loss itself is less than this, and falls steadily towards 0."""


def checked_grid(problem: Problem, over: Over, grid: Any) -> Any:
    """The grid as an array of levels, unless it is None, or "search" for a list of penalties."""
    if isinstance(grid, str) and not (grid == "search" and problem._setting.several):
        raise InputError(f"grid={grid!r} must be levels, or 'search' for a list of penalties")
    if grid is None or isinstance(grid, str):
        return grid
    form: Form = "penalized" if over == "lam" else "constrained"
    with blaming("in grid"):
        levels = checked_levels(form, grid, len(problem._setting.several)).copy()
    if over == "fraction" and not 0 <= levels.min() <= levels.max() <= 1:
        raise InputError("with over='fraction', grid must hold numbers in [0, 1]")
    return levels


def crossed_grid(problem: Problem, over: Over, **options: Any) -> tuple[Array, Path]:
    """For a list of penalties: each of some levels for one with each of some for the others.

    Budgets are even, from near t_min to t_max. Each λ runs over its own penalty's path, and to 0,
    which leaves that penalty out.
    """
    points = max(round(POINTS ** (1 / len(problem.penalty))), 3)
    # Under side constraints two budgets may not hold together; those that some λ give always do.
    is_even = over == "t" and problem.subject_to is None and np.isfinite(problem._t_max).all()
    if is_even or over == "fraction":
        grid = np.array(list(product(np.linspace(0.01, 1, points), repeat=len(problem.penalty))))
        grid = _budgets(problem, grid) if is_even else grid
        return grid, solve_grid(problem, over, grid, **options)
    alone = (Problem.from_design(problem.design, g, problem.subject_to) for g in problem._built)
    axes = [np.union1d(_first_path(each, points, **options).lams, 0)[::-1] for each in alone]
    rows = list(product(*axes))
    path = problem.path(lams=rows[:-1] or rows, **options)  # the last has no penalty at all
    return levels_of(over, path), path


def solve_grid(problem: Problem, over: Over, grid: Array, **options: Any) -> Path:
    """At checked levels. The options are those of a `Request`."""
    form: Form = "penalized" if over == "lam" else "constrained"
    levels = _budgets(problem, grid) if over == "fraction" else grid
    return problem._solve(form, levels, Request(**options))


def solve_fold(
    train: Design,
    penalty: Any,
    subject_to: Any,
    over: Over,
    grid: Array,
    weight: float,
    **options: Any,
) -> tuple[Problem, Path]:
    """Return the problem on some of the rows, and its path on a grid meant for this `weight`."""
    problem, growth = Problem.from_design(train, penalty, subject_to), train.loss.growth
    if over == "lam":
        grid = grid / weight**growth * train.transform.total_weight**growth
    elif over == "t":  # under side constraints, a fold's own scaling moves t_min
        grid = np.maximum(grid, problem.t_min)
    return problem, solve_grid(problem, over, grid, **{"needs_lam": False} | options)


def levels_of(over: Over, path: Path) -> Array:
    return path.fractions if over == "fraction" else path.lams if over == "lam" else path.ts


def strength(over: Over, grid: Array) -> Array:
    """Larger where the fit is more regularized."""
    return grid if over == "lam" else -grid


def least(errors: Any, strengths: Array) -> int:
    """The position of the least error; among ties, the most regularized."""
    return int(np.lexsort((-strengths, errors))[0])


def is_at_edge(problem: Problem, path: Path, errors: Array, strengths: Array) -> bool:
    """Whether the least error is at an end of the grid beyond which the path goes on."""
    best = least(errors, strengths if strengths.ndim == 1 else path.losses)
    fit, level = path[best], strengths[best]
    is_last, is_first = level == strengths.min(axis=0), level == strengths.max(axis=0)
    goes_on = np.where(is_last, fit.lam > 0, ~_is_at_t_min(problem, fit))
    return bool(np.any(goes_on & (is_last != is_first)))  # one level is no choice


def search(
    problem: Problem,
    over: Over,
    score: Callable[[Array, Path], Array],
    errors: Callable[[Array], Array],
    resolution: float | None = np.inf,
    **options: Any,
) -> tuple[Array, Path, Array]:
    """The default grid, from the most regularized fit to the least, with its path and scores.

    Args:
        score: from some levels and their fits, a column of numbers for each.
        errors: from all the columns, a row for each curve to minimize, in the units of the loss.
        resolution: a change in the loss that is never negligible; None if the loss says nothing
            about the errors.
    """
    path, least_loss = _first_path(problem, POINTS, **options), cache(partial(_least_loss, problem))
    first = path.lams
    if over == "t" and problem.design.n <= problem.design.p and problem.lam_max < np.inf:
        # At the last budgets a fold would interpolate its fewer rows: slow, and seldom best.
        path = path[: 1 + 3 * len(path) // 4]
    scores = score(levels_of(over, path), path)
    with suppress(SolverError):  # the grid then ends there, and `is_at_edge` tells if that matters
        for _ in range(EDGE_ROUNDS if resolution is None else MAX_ROUNDS):
            wanted = [_more_lams(problem, least_loss, resolution, path, e) for e in errors(scores)]
            if not (more := np.setdiff1d(np.concatenate(wanted), path.lams)).size:
                break
            if len(path) < first.size and more[0] < path.lams[-1]:
                more = first[len(path) :]
            new = problem.path(lams=more, **options)
            scores = np.hstack([scores, score(levels_of(over, new), new)])
            path, order = merged(path, new)
            scores = scores[:, order]
    return levels_of(over, path), path, scores


def merged(path: Path, more: Path) -> tuple[Path, Indices]:
    """The points of both by falling λ, and the order that put them so."""
    arrays: dict[str, Any] = {
        name: np.concatenate([value, getattr(more, name)])
        for name, value in vars(path).items()
        if isinstance(value, np.ndarray)
    }
    both = replace(path, **arrays, provenance=path.provenance + more.provenance)
    order = np.lexsort((both.ts, -both.lams))
    return both[order], order


def _first_path(problem: Problem, points: int, **options: Any) -> Path:
    return problem.path(lams=first_lams(problem, points), **options)


def first_lams(problem: Problem, points: int) -> Array:
    """A geometric grid over the useful range of λ; for a list of penalties, that of their sum."""
    if problem._ends.lam_max < np.inf:
        return default_grid(problem._ends, points)[1]
    return np.geomspace(*useful_lams(problem._ends)[:2], points)


def _more_lams(
    problem: Problem,
    least_loss: Callable[[], float],
    resolution: float | None,
    path: Path,
    errors: Array,
) -> Array:
    """The next stretch of λ, upward or downward; 0 where the path ends at its minimum; or none."""
    best, error, lams, loss = int(errors.argmin()), errors.min(), path.lams, path.losses[-1]
    if best == 0 and not _is_at_t_min(problem, path[0]):
        return np.asarray(lams[0] * DECADE**3)  # the fits there are all near that at t_min
    is_inside, design = best < lams.size - 1, problem.design
    earlier = path.losses[np.count_nonzero(lams[1:] >= 2 * lams[-1])]
    if resolution is None:
        if is_inside or lams[-1] == 0:
            return np.zeros(0)
        has_ended = earlier - loss <= ENDED * (path.losses[0] - loss) and problem._t_max < np.inf
        return np.zeros(1) if has_ended else np.asarray(lams[-1] / DECADE)
    is_falling = earlier >= 1.5 * loss
    if lams[-1] == 0 or (is_inside and is_falling and loss <= OVERFITTED * error):
        return np.zeros(0)
    # With exact data the error falls with the loss, down to rounding.
    small = max(min((NEGLIGIBLE if is_inside else ENDED) * error, resolution), 1e-24 * design.tss)
    bound = design.reduced.offset if design.is_dense else 0.0  # below the least loss, and free
    if loss - bound > small and loss - least_loss() > small:
        return np.asarray(lams[-1] / DECADE)
    return np.zeros(0 if is_inside else 1)


def _is_at_t_min(problem: Problem, fit: Fit) -> Any:
    """λ·(t − t_min) is about the loss that the fit has removed."""
    spent = np.asarray(fit.t - problem.t_min)
    removed = np.where(spent > 0, fit.lam, 0) * spent
    return (spent <= 0) | ((removed > 0) & (removed <= ENDED * abs(fit.loss)))


def _least_loss(problem: Problem) -> float:
    """λ = 0 also asks for the rank and the least g, which can cost more than the path."""
    design = problem.design
    if problem.subject_to is None and not design.is_dense:
        return float(design.rss(design.iterate_least_squares(design.target)))
    if problem.subject_to is None and not design.has_full_rank:
        return float(design.rss(design.ordinary_solution))
    return problem.penalized(0.0).loss


def loss_at_t_min(problem: Problem) -> float | None:
    """None where g approaches t_min but never attains it."""
    with suppress(InfeasibleError):
        return problem.penalized(np.inf).loss
    return None


def _budgets(problem: Problem, fractions: Array) -> Array:
    t_min, t_max = problem.t_min, problem._t_max
    if np.isinf(t_max).any():
        raise InputError("t_max is inf, so no budget is a fraction of it; use over='lam' or 't'")
    return np.array([budget_at(fraction, t_min, t_max) for fraction in fractions])


def even_fractions(problem: Problem, points: int) -> Array:
    """From 0 to 1, but without 0 where no coefficients attain t_min."""
    skipped = int(loss_at_t_min(problem) is None)
    return np.linspace(0, 1, points + skipped)[skipped:]
