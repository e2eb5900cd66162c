"""Grids of λ, of t, or of the fraction of the way from t_min to t_max, and the default's search.

A default grid grows until no part of the path that it leaves out could hold a clearly lower error.
An estimate of prediction error seldom lies below the training loss, and seldom falls by more than
that loss does, so the losses along the path say where to look.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from tlambda.duality.levels import checked_levels
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.util.arrays import Array, as_vector

Over = Literal["lam", "t", "fraction"]

EDGE_NOTE = ("warning", "the minimum is at an end of the grid, and may lie beyond it")

POINTS = 100
DECADE = np.logspace(0, 1, 26)[1:]
MAX_ROUNDS = 40
EDGE_ROUNDS = 4

NEAR_END = 1e-3
"""How near the ends of the path, in loss or in t, a grid starts where `lam_max` is infinite."""

# These are shares of the least error found so far.
ENDED = 1e-5
"""The path has ended where it can change the loss by no more than this."""
NEGLIGIBLE = 2e-3
"""A stretch of the path that changes the loss by less cannot hide a better minimum."""
OVERFITTED = 0.25
"""Nor can the stretch on which the loss itself is less than this, and falls steadily towards 0."""
COARSE = 0.1
"""A cell of an even grid that changes the loss by more is divided."""


def checked_grid(over: Over, grid: Any) -> Array:
    if over != "fraction":
        return checked_levels("penalized" if over == "lam" else "constrained", grid).copy()
    fractions = as_vector(grid, "grid", nonnegative=True)
    if fractions.size == 0 or fractions.max() > 1:
        raise InputError("with over='fraction', grid must be a non-empty list of numbers in [0, 1]")
    return fractions


def solve_grid(problem: Problem, over: Over, grid: Array, **options: Any) -> Path:
    if over == "lam":
        return problem.path(lams=grid, **options)
    return problem.path(ts=grid if over == "t" else _budgets(problem, grid), **options)


def strength(over: Over, grid: Array) -> Array:
    """Larger where the fit is more regularized."""
    return grid if over == "lam" else -grid


def least(errors: Any, strengths: Array) -> int:
    """The position of the least error; among ties, the most regularized."""
    return int(np.lexsort((-strengths, errors))[0])


def is_at_edge(problem: Problem, path: Path, errors: Array, strengths: Array) -> bool:
    """Whether the least error is at an end of the grid beyond which the path goes on."""
    best = least(errors, strengths)
    fit, level = path[best], strengths[best]
    is_last, is_first = level == strengths.min(), level == strengths.max()
    return bool((is_last and fit.lam > 0) or (is_first and not _is_at_t_min(problem, fit)))


def search(
    problem: Problem,
    over: Over,
    score: Callable[[Array, Path], Array],
    errors: Callable[[Array], Array],
    resolution: float = np.inf,
    **options: Any,
) -> tuple[Array, Path, Array]:
    """The default grid, from the most regularized fit to the least, with its path and scores.

    Args:
        score: from some levels and their fits, a column of numbers for each.
        errors: from all the columns, a row for each curve to minimize, in the units of the loss.
        resolution: a change in the loss that is never negligible.
    """
    if over == "lam" and problem.lam_max < np.inf:
        path = problem.path(points=POINTS, **options)
        grid = path.lams
    else:
        grid = _geometric_grid(problem) if over == "lam" else even_fractions(problem, POINTS)
        grid = np.unique(_budgets(problem, grid)) if over == "t" else grid
        path = solve_grid(problem, over, grid, **options)
    fits, scores = list(path), score(grid, path)
    extension: Callable[[Array, list[Fit], Array], Array] = _more_budgets
    if over == "lam":
        extension = partial(_more_lams, problem, cache(partial(_least_loss, problem)), resolution)
    with suppress(SolverError):  # the grid then ends there, and `is_at_edge` tells if that matters
        for _ in range(MAX_ROUNDS):
            wanted = [extension(grid, fits, curve) for curve in errors(scores)]
            if not (more := np.setdiff1d(np.concatenate(wanted), grid)).size:
                break
            new = solve_grid(problem, over, more, **options)
            scores, grid = np.hstack([scores, score(more, new)]), np.append(grid, more)
            order, fits = np.argsort(-strength(over, grid)), [*fits, *new]
            grid, scores, fits = grid[order], scores[:, order], [fits[i] for i in order]
    if len(path) < grid.size:
        path = solve_grid(problem, over, grid, **options)
    return grid, path, scores


def extend_at_edge(
    problem: Problem, over: Over, score: Callable[[Array, Path], Array], **options: Any
) -> tuple[Array, Path, Array]:
    """As `search`, for errors that the training loss says nothing about.

    A grid of λ gains a decade while the least mean error is at an end of it.
    """
    if over == "fraction" or (over == "t" and problem.t_max < np.inf):
        grid = even_fractions(problem, POINTS)
        grid = np.unique(_budgets(problem, grid)) if over == "t" else grid
        path = solve_grid(problem, over, grid, **options)
    elif problem.lam_max == np.inf and problem.t_max < np.inf:
        path = problem.path(lams=(grid := _geometric_grid(problem)), **options)
    else:
        path = problem.path(points=POINTS, **options)
        grid = path.lams if over == "lam" else path.ts
    scores = score(grid, path)
    with suppress(SolverError):  # the grid then ends there, and `is_at_edge` says so
        for _ in range(EDGE_ROUNDS if over == "lam" else 0):
            if not is_at_edge(problem, path, errors := scores.mean(axis=0), grid):
                break
            more = grid[-1] / DECADE if least(errors, grid) else grid[0] * DECADE
            order = np.argsort(-(longer := np.append(grid, more)))
            whole = problem.path(lams=longer[order], **options)
            new = score(more, whole[np.argsort(order)[grid.size :]])
            grid, path, scores = longer[order], whole, np.hstack([scores, new])[:, order]
    return grid, path, scores


def _more_lams(
    problem: Problem,
    least_loss: Callable[[], float],
    resolution: float,
    lams: Array,
    fits: list[Fit],
    errors: Array,
) -> Array:
    """The next decade of λ, upward or downward; 0 where the path ends at its minimum; or none."""
    best, error, loss = int(errors.argmin()), errors.min(), fits[-1].loss
    if best == 0 and not _is_at_t_min(problem, fits[0]):
        return np.asarray(lams[0] * DECADE)
    is_inside, design = best < lams.size - 1, problem.design
    is_falling = fits[np.count_nonzero(lams[1:] >= 2 * lams[-1])].loss >= 1.5 * loss
    if lams[-1] == 0 or (is_inside and is_falling and loss <= OVERFITTED * error):
        return np.zeros(0)
    # With exact data the error falls with the loss, down to rounding.
    small = max(min((NEGLIGIBLE if is_inside else ENDED) * error, resolution), 1e-24 * design.tss)
    bound = design.reduced.offset if design.is_dense else 0.0  # below the least loss, and free
    if loss - bound > small and loss - least_loss() > small:
        return np.asarray(lams[-1] / DECADE)
    return np.zeros(0 if is_inside else 1)


def _more_budgets(grid: Array, fits: list[Fit], errors: Array) -> Array:
    """Nine more points in each cell that could hide a lower error."""
    losses, best, error = np.array([fit.loss for fit in fits]), errors.argmin(), errors.min()
    cells = np.arange(grid.size - 1)
    could_be_lower = (losses[1:] < error) | (cells == best) | (cells + 1 == best)
    # On columns of unlike sizes the first cell holds most of the path, however little it gains.
    allowed = np.maximum(np.where(cells, COARSE, NEGLIGIBLE) * error, 1e-20 * losses[0])
    divided = cells[could_be_lower & (-np.diff(losses) > allowed)]
    return np.linspace(grid[divided], grid[divided + 1], 11)[1:-1].ravel()


def _is_at_t_min(problem: Problem, fit: Fit) -> bool:
    """λ·(t − t_min) is about the loss that the fit has removed."""
    return fit.t <= problem.t_min or 0 < fit.lam * (fit.t - problem.t_min) <= ENDED * abs(fit.loss)


def _least_loss(problem: Problem) -> float:
    """λ = 0 also asks for the rank and the least g, which can cost more than the path."""
    design = problem.design
    if problem.subject_to is None and not design.is_dense:
        return float(design.rss(design.iterate_least_squares(design.target)))
    if problem.subject_to is None and not design.has_full_rank:
        return float(design.rss(design.ordinary_solution))
    return problem.penalized(0.0).loss


def _loss_at_t_min(problem: Problem) -> float | None:
    """None where g approaches t_min but never attains it."""
    with suppress(InfeasibleError):
        return problem.penalized(np.inf).loss
    return None


def _budgets(problem: Problem, fractions: Any) -> Any:
    t_min, t_max = problem.t_min, problem.t_max
    if t_max == np.inf:
        raise InputError("t_max is infinite, so it has no fractions; use over='lam', or give t")
    return t_min + fractions * (t_max - t_min)


def even_fractions(problem: Problem, points: int) -> Array:
    """From 0 to 1, but without 0 where no coefficients attain t_min."""
    skipped = int(_loss_at_t_min(problem) is None)
    return np.linspace(0, 1, points + skipped)[skipped:]


def _geometric_grid(problem: Problem) -> Array:
    """From nearly no fit to nearly all of it, where no λ reaches t_min."""
    most, least_loss = _loss_at_t_min(problem), problem.penalized(0.0).loss
    # The loss feels the strongest direction of X, which is fitted first, and g the weakest.
    if most is None:
        highest = problem.constrained(_budgets(problem, NEAR_END))
    else:
        highest = problem.residual(most - 10 * NEAR_END * (most - least_loss))
    if problem.t_max < np.inf:
        lowest = problem.constrained(_budgets(problem, 1 - NEAR_END))
    else:
        lowest = problem.residual(least_loss + NEAR_END**2 * (highest.loss - least_loss))
    low = lowest.lam if 0 < lowest.lam < highest.lam else highest.lam * NEAR_END**2
    return np.geomspace(highest.lam, low, POINTS)
