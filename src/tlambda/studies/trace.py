"""The fits and curves that a picture of a whole problem is drawn from."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy  # loads scipy.interpolate only on use

from tlambda.duality.levels import one_of
from tlambda.errors import InputError, SolverError
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.grids import even_fractions, merged, solve_grid
from tlambda.util.arrays import Array, Indices
from tlambda.util.tolerances import ROUNDING

AXES = ("t", "lam", "fraction", "df")
POINTS = 80
HALVINGS = 8
VISIBLE = 2e-4
"""A curve drawn within this share of the picture's size looks exact."""
KNOTS_LIMIT = 300
"""Past this many rows and columns, knots are too many to see, and cost more than a grid."""
MAX_FITS = 500
"""A search for knots that would take more fits than this gives way to a grid."""


def fit_at(problem: Problem, t: Any, lam: Any, **options: Any) -> Fit:
    """Return the fit at t or at λ, of which exactly one must be given."""
    form, level = one_of(t, lam)
    return (problem.constrained if form == "constrained" else problem.penalized)(level, **options)


def marked(problem: Problem, t: float | None, lam: float | None) -> tuple[float, Fit]:
    """Return the budget and the fit that a picture marks; by default halfway to t_max."""
    if t is None and lam is None and problem._t_max == np.inf:
        t = problem.path(points=3).ts[1]
    elif t is None and lam is None:
        t = (problem.t_min + problem._t_max) / 2
    fit = fit_at(problem, t, lam)
    return (fit.t if t is None or t == np.inf else float(t)), fit


def trace(problem: Problem) -> Path:
    """Return the path from t_min on, at its knots or else on a grid fine enough to draw."""
    problem._require_one("this picture", "draw a path of your own rows, or plot.tradeoff")
    design = problem.design
    # The lasso has about as many knots as rows; the knots of a trend slide across every column.
    size = min(design.transform.n, design.p) if problem._model.is_lasso else design.p
    size += 0 if design.loss.is_quadratic else design.transform.n  # each row brings its own
    if size <= KNOTS_LIMIT:
        with suppress(InputError, SolverError):
            return problem.knots(MAX_FITS)
    return _with_corners(problem, _on_a_grid(problem))


def _on_a_grid(problem: Problem) -> Path:
    """Return the path on a first grid, of budgets or of λ as its ends allow."""
    if problem.lam_max == np.inf and problem._t_max < np.inf:
        # The fit moves fastest near t_min, so crowd the budgets there.
        return solve_grid(problem, "fraction", even_fractions(problem, POINTS) ** 2)
    # Without full rank, the smallest λ would cost the most.
    if 0 < problem.lam_max < np.inf and problem.design.has_full_rank and problem._t_max < np.inf:
        return problem.path(lams=problem.lam_max * np.append(np.geomspace(1, 1e-6, POINTS), 0))
    return problem.path(points=POINTS)


def _with_corners(problem: Problem, path: Path) -> Path:
    """Halve the steps in λ that cut a corner of λ*(t), then find the ends of its kinks exactly."""
    with suppress(SolverError):  # what is certified so far can still be drawn
        for _ in range(HALVINGS):
            misses = _misses(path, on_log_axis=problem.lam_max == np.inf)
            worst = np.argsort(-misses)[: min(np.count_nonzero(misses > VISIBLE), POINTS // 4)]
            if not worst.size:
                break
            path = merged(path, problem.path(lams=(path.lams[worst] + path.lams[worst + 1]) / 2))[0]
        is_upright = np.diff(path.ts) <= ROUNDING * np.ptp(path.ts)
        kinks = np.flatnonzero(is_upright & ~np.append(False, is_upright[:-1]))
        if problem._model.may_have_kinks and 0 < kinks.size <= POINTS // 4:
            ends = np.ravel([problem.multipliers(t) for t in path.ts[kinks]])
            path = merged(path, problem.path(lams=ends[ends < np.inf]))[0]
    return path


@np.errstate(all="ignore")  # a step to λ = inf or 0, or of no length, counts as straight
def _misses(path: Path, on_log_axis: bool) -> Array:
    """Return how far λ*(t) strays from each chord, as a share of the picture.

    dL/dt = −λ, so the fall in the loss gives the area between the two.
    """
    ts, lams = path.ts, path.lams
    heights = np.log(lams) if on_log_axis else lams
    across, down = (
        np.abs(np.diff(v)) / np.ptp(v[np.isfinite(v)] if np.isfinite(v).any() else 1.0)
        for v in (ts, heights)
    )
    area = (lams[1:] + lams[:-1]) / 2 * np.diff(ts) + np.diff(path.losses)
    share = np.minimum(np.abs(area / np.diff(ts) / np.diff(lams)), 0.5)
    misses = share * across * down / np.hypot(across, down)
    # Areas on either side of a chord can cancel, so no step stays long.
    return np.where(np.isfinite(misses), np.maximum(misses, 20 * VISIBLE * down), 0.0)


def levels_along(path: Path, against: str) -> Array:
    """Return each point's value on a picture's axis. Some may be infinite, but none unknown.

    For a list of penalties, "t" gives a row for each point, and "t2" the second of each row.
    """
    kind = str(against).rstrip("0123456789")
    if kind not in AXES:
        raise InputError(f"against={against!r} is unknown; use {', '.join(map(repr, AXES))}")
    levels: Array = getattr(path, f"{kind}s")
    named = dict(path.setting.named(kind, levels) if levels.ndim > 1 else ()) | {kind: levels}
    if against not in named:
        raise InputError(f"against={against!r} is unknown; use {', '.join(map(repr, named))}")
    levels = named[against]
    if np.isnan(levels).any() or not np.isfinite(levels).any():
        raise InputError(
            f"{against} is unknown or infinite on this path of {path.setting.penalty}; "
            f"use against={'lam' if against == 't' else 't'!r}"
        )
    return levels


def knots_of(path: Path) -> Indices:
    """Return the points at which a path bends; none unless it is a stretch of `knots()`.

    dL/dt = −λ, so the trapezoid rule is exact on just those steps that pass over no knot.
    """
    if (highest := path.highest_lams) is None:
        return np.arange(0)
    falls = (path.lams[:-1] + highest[1:]) / 2 * np.diff(path.ts)
    is_whole = np.allclose(falls, -np.diff(path.losses), 1e-7, 1e-11 * np.abs(path.losses).max())
    return np.flatnonzero(is_whole & (highest > 0) & (len(path) > 1))


def corners(path: Path) -> tuple[Indices, Array]:
    """Return a point's position and λ for each corner of λ*(t). A knot at a jump has two."""
    at, lams = np.arange(len(path)), path.lams
    highest = lams if path.highest_lams is None else path.highest_lams
    jumps = np.flatnonzero((lams < highest) & (highest < np.inf))
    return np.insert(at, jumps, jumps), np.insert(lams, jumps, highest[jumps])


def curve(path: Path, point: tuple[float, Fit] | None) -> Array:
    """Return rows of t, λ and the loss, by rising t. A slack `point` extends them past t_max."""
    at, lams = corners(path)
    table = np.array([path.ts[at], lams, path.losses[at]])
    if point is not None:
        t, fit = point
        # Very near a point of the path, rounding would be all that told the two apart.
        extra = [s for s in {t, fit.t} if not np.isclose(path.ts, s, rtol=1e-9, atol=0).any()]
        table = np.column_stack([table, *([s, fit.lam, fit.loss] for s in extra)])
    table = table[:, np.isfinite(table[0])]
    # Rounding blurs t along a grid's kinks, and λ along the level pieces between knots.
    keys = table[0], -table[1]
    return table[:, np.lexsort(keys if path.highest_lams is None else keys[::-1])]


def loss_curve(path: Path, point: tuple[float, Fit]) -> tuple[Array, Array]:
    """Return budgets and the least loss at each, interpolated exactly between any knots."""
    ts, lams, losses = curve(path, point)
    if not knots_of(path).size:
        return ts, losses
    dense = np.union1d(ts, np.linspace(ts[0], ts[-1], 300))
    last = np.searchsorted(ts, dense, side="right") - 1
    falls = (lams[last] + np.interp(dense, ts, lams)) / 2 * (dense - ts[last])
    return dense, losses[last] - falls


def between_knots(path: Path, coefs: Array) -> tuple[Array, Array]:
    """Return enough λ for a logarithmic axis, and each knot's `coefs` interpolated at them."""
    at, lams = corners(path)
    steps, dense = np.arange(at.size), np.geomspace(lams[0], lams[lams > 0][-1] / 10, 300)
    places = np.union1d(steps, np.interp(-dense, -lams, steps))
    table = scipy.interpolate.make_interp_spline(steps, np.c_[lams, coefs[at]], k=1)(places)
    return table[:, 0], table[:, 1:]
