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
from tlambda.studies.grids import even_fractions, solve_grid
from tlambda.util.arrays import Array, Indices

POINTS = 80
KNOTS_LIMIT = 300
"""Past this many rows and columns, knots are too many to see, and cost more than a grid."""


def fit_at(problem: Problem, t: Any, lam: Any, **options: Any) -> Fit:
    """The fit at exactly one of t and λ."""
    form, level = one_of(t, lam)
    return (problem.constrained if form == "constrained" else problem.penalized)(level, **options)


def marked(problem: Problem, t: float | None, lam: float | None) -> tuple[float, Fit]:
    """The budget and the fit to point out; by default halfway from t_min to t_max."""
    if t is None and lam is None and problem.design.sample and problem.t_max == np.inf:
        t = problem.path(points=3).ts[1]
    elif t is None and lam is None:
        t = (problem.t_min + problem.t_max) / 2
    fit = fit_at(problem, t, lam)
    return (fit.t if t is None or t == np.inf else float(t)), fit


def trace(problem: Problem) -> Path:
    """From t_min towards least squares: the path's knots, or else a grid fine enough to draw."""
    design = problem.design
    # The lasso has about as many knots as rows; the knots of a trend slide across every column.
    size = min(design.transform.n, design.p) if problem._model.is_lasso else design.p
    if size <= KNOTS_LIMIT:
        with suppress(InputError, SolverError):
            return problem.knots()
    if problem.lam_max == np.inf and problem.t_max < np.inf:
        # The fit moves fastest near t_min, so crowd the budgets there.
        fractions = even_fractions(problem, POINTS) ** 2
        return solve_grid(problem, "fraction", fractions)
    if (
        0 < problem.lam_max < np.inf and design.has_full_rank and problem.t_max < np.inf
    ):  # or small λ would cost the most
        return problem.path(lams=problem.lam_max * np.append(np.geomspace(1, 1e-6, POINTS), 0))
    return problem.path(points=POINTS)


def knots_of(path: Path) -> Indices:
    """Where the path bends, provided that it is linear between its points.

    dL/dt = −λ, so the trapezoid rule is exact on just those steps where λ is linear in t.
    """
    has_zeros = all(fit.support is not None for fit in path)
    falls = np.isfinite(path.lams).all() and (np.diff(path.lams) <= 0).all()
    if not (path.setting.is_squared and has_zeros and falls and len(path) > 1):
        return np.arange(0)
    drops = (path.lams[1:] + path.lams[:-1]) / 2 * np.diff(path.ts)
    if not np.allclose(drops, -np.diff(path.losses), rtol=1e-7, atol=1e-11 * path.setting.tss):
        return np.arange(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes = np.diff(path.ts) / np.diff(path.lams)
    before = np.append(slopes[0] if path.ts[0] else 0.0, slopes[:-1])
    return np.flatnonzero(~np.isclose(slopes, before, rtol=1e-9, atol=0))


def curve(path: Path, point: tuple[float, Fit] | None) -> Array:
    """Rows of t, λ and the loss, by rising t. A slack `point` carries them on past t_max."""
    table = np.array([path.ts, path.lams, path.losses])
    if point is not None:
        t, fit = point
        # Very near a point of the path, rounding would be all that told the two apart.
        extra = [s for s in {t, fit.t} if not np.isclose(path.ts, s, rtol=1e-9, atol=0).any()]
        table = np.column_stack([table, *([s, fit.lam, fit.loss] for s in extra)])
    table = table[:, np.isfinite(table[0])]
    return table[:, np.lexsort((-table[1], table[0]))]


def loss_curve(path: Path, point: tuple[float, Fit]) -> tuple[Array, Array]:
    """t and the loss. Between knots that is quadratic, so its values and slopes determine it."""
    ts, lams, losses = curve(path, point)
    if not knots_of(path).size:
        return ts, losses
    ts, first = np.unique(ts, return_index=True)
    dense = np.union1d(ts, np.linspace(ts[0], ts[-1], 300))
    return dense, scipy.interpolate.CubicHermiteSpline(ts, losses[first], -lams[first])(dense)


def between_knots(lams: Array, coefs: Array) -> tuple[Array, Array]:
    """Coefficients, which are linear in λ there, at enough values for a logarithmic axis."""
    knots, first = np.unique(lams, return_index=True)
    dense = np.union1d(knots, np.geomspace(knots[knots > 0][0] / 10, knots[-1], 300))
    dense = dense[dense >= knots[0]][::-1]
    return dense, scipy.interpolate.make_interp_spline(knots, coefs[first], k=1)(dense)
