"""The map between t and λ, as a curve and as the slope of RSS."""

import numpy as np
from matplotlib.axes import Axes
from scipy.interpolate import CubicHermiteSpline

from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.plot.trace import knots_of, marked, trace
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.util.arrays import Array

MAX_KNOT_MARKERS = 60


def lambda_curve(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    ax: Axes | None = None,
    *,
    path: Path | None = None,
) -> Axes:
    """λ*(t), with the fit at `t` or `lam` marked. `path` saves solving for the curve again.

    Where `lam_max` is infinite, as for ridge, λ is on a logarithmic axis, which has no 0.
    """
    point = None if t is None and lam is None else marked(problem, t, lam)
    path = path or trace(problem)
    ts, lams, _ = _with_point(path, point)
    ax, finite = axes(ax), np.isfinite(lams)
    if problem.lam_max == np.inf and (lams[finite] > 0).any() and (point is None or point[1].lam):
        ax.set_yscale("log")
        finite &= lams > 0
    ax.plot(ts[finite], lams[finite], color=style.BLUE, marker="o" if finite.sum() == 1 else "")
    if 0 < (knots := knots_of(path)).size <= MAX_KNOT_MARKERS:
        ax.plot(path.ts[knots], path.lams[knots], ".", color=style.BLUE, label="knots")
    if point is not None:
        t, lam = point[0], point[1].lam
        label = f"t = {style.number(t)}, λ = {style.number(lam)}"
        if lam < np.inf:
            ax.plot(t, lam, label=label, **style.POINT)
        else:
            ax.axvline(t, color=style.RED, label=label)
    if ax.get_legend_handles_labels()[0]:
        style.legend(ax, loc="upper right")
    ax.set(xlabel="budget t", ylabel="multiplier λ*(t)")
    return ax


def tradeoff(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    ax: Axes | None = None,
    *,
    path: Path | None = None,
) -> Axes:
    """The least RSS against t, with its tangent of slope −λ at `t` or `lam`, or else halfway."""
    t, fit = point = marked(problem, t, lam)
    path = path or trace(problem)
    ts, lams, rss = _with_point(path, point)
    if knots_of(path).size:  # RSS is quadratic between knots, so values and slopes determine it
        ts, first = np.unique(ts, return_index=True)
        curve = CubicHermiteSpline(ts, rss[first], -lams[first])
        ts = np.union1d(ts, np.linspace(ts[0], ts[-1], 300))
        rss = curve(ts)

    ax = axes(ax)
    ax.plot(ts, rss, color=style.BLUE, label="least RSS within the budget")
    label = f"tangent of slope −λ = {style.number(-fit.lam)}"
    if fit.lam == np.inf:
        ax.axvline(t, color=style.RED, linestyle="--", label=label)
    else:
        ends = _tangent_ends(ts, rss, t, fit)
        ax.plot(ends, fit.rss - fit.lam * (ends - t), "--", color=style.RED, label=label)
    ax.plot(t, fit.rss, label=f"t = {style.number(t)}", **style.POINT)
    style.legend(ax, loc="upper right")
    ax.set(xlabel="budget t", ylabel="RSS")
    return ax


def _with_point(path: Path, point: tuple[float, Fit] | None) -> Array:
    """Rows of t, λ and RSS by rising t. A slack budget carries the curve on, level, past t_max."""
    table = np.array([path.ts, path.lams, path.rss])
    if point is not None:
        t, fit = point
        # Very near a point of the path, rounding would be all that told the two apart.
        extra = [s for s in {t, fit.t} if not np.isclose(path.ts, s, rtol=1e-9, atol=0).any()]
        table = np.column_stack([table, *([s, fit.lam, fit.rss] for s in extra)])
    table = table[:, np.isfinite(table[0])]
    return table[:, np.lexsort((-table[1], table[0]))]


def _tangent_ends(ts: Array, rss: Array, t: float, fit: Fit) -> Array:
    """As far either way as the curve's own range of t, and a little past its range of RSS."""
    if fit.lam == 0:
        return ts[[0, -1]]
    heights = np.array([rss.max(), rss.min() - 0.08 * np.ptp(rss)])
    return np.asarray(np.clip(t + (fit.rss - heights) / fit.lam, ts[0], ts[-1]))
