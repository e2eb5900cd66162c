"""The map between t and λ, as a curve and as the slope of the loss."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.plot.contours import contours
from tlambda.problem import Problem
from tlambda.results.path import Path
from tlambda.studies.grids import crossed_grid
from tlambda.studies.trace import curve, fit_at, knots_of, loss_curve, marked, trace

MAX_KNOT_MARKERS = 60


def lambda_curve(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    ax: Axes | None = None,
    *,
    path: Path | None = None,
    **look: Any,
) -> Axes:
    """Plot λ*(t), with the fit at `t` or `lam` marked. Pass `path` to reuse a solved path.

    Where `lam_max` is infinite, as for ridge, λ is on a logarithmic axis, which has no 0.
    """
    problem._require_one("lambda_curve", "use plot.tradeoff")
    point = None if t is None and lam is None else marked(problem, t, lam)
    path = path or trace(problem)
    ts, lams, _ = curve(path, point)
    ax, finite = axes(ax), np.isfinite(lams)
    if problem.lam_max == np.inf and (lams[finite] > 0).any() and (point is None or point[1].lam):
        ax.set_yscale("log")
        finite &= lams > 0
    marker = "o" if finite.sum() == 1 else ""
    colour = style.curve(ax, ts[finite], lams[finite], look, marker=marker).get_color()
    if 0 < (knots := knots_of(path)).size <= MAX_KNOT_MARKERS:
        label = "_knots" if "label" in look else "knots"
        ax.plot(path.ts[knots], path.lams[knots], ".", color=colour, label=label)
    if point is not None:
        t, lam = point[0], point[1].lam
        label = f"t = {style.number(t)}, λ = {style.number(lam)}"
        if lam < np.inf:
            ax.plot(t, lam, label=label, color=colour, **style.POINT)
        else:
            ax.axvline(t, color=colour, linestyle="--", label=label)
    style.legend(ax, loc="upper right")
    ax.set(xlabel="budget t", ylabel="multiplier λ*(t)")
    return ax


def tradeoff(
    problem: Problem,
    t: Any = None,
    lam: Any = None,
    ax: Axes | None = None,
    *,
    path: Path | None = None,
    **look: Any,
) -> Axes:
    """Plot the least loss against t, with its tangent of slope −λ at `t` or `lam`, or halfway.

    For two penalties it is a contour plot against both budgets.
    """
    name = "RSS" if problem._setting.is_squared else "loss"
    if problem._setting.several:
        budgets, path = crossed_grid(problem, "t") if path is None else (path.ts, path)
        contours(ax := axes(ax), path.setting, "t", budgets, path.losses, {"label": name} | look)
        if t is not None or lam is not None:
            fit = fit_at(problem, t, lam)
            label = f"t = {style.number(fit.t)}, λ = {style.number(fit.lam)}"
            ax.plot(*fit.t, label=label, color=style.RED, **style.POINT)
            style.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1))
        return ax
    t, fit = point = marked(problem, t, lam)
    ts, rss = loss_curve(path or trace(problem), point)
    ax = axes(ax)
    colour = style.curve(ax, ts, rss, look, label=f"least {name} within the budget").get_color()
    dashed: dict[str, Any] = {"color": colour, "linestyle": "--", "linewidth": 0.9}
    label = f"tangent of slope −λ = {style.number(-fit.lam)}"
    if fit.lam == np.inf:
        ax.axvline(t, label=label, **dashed)
    else:
        ends = ts[[0, -1]]
        if fit.lam:  # within the curve's range of t, and only a little past its range of RSS
            heights = np.array([rss.max(), rss.min() - 0.08 * np.ptp(rss)])
            ends = np.clip(t + (fit.loss - heights) / fit.lam, *ends)
        ax.plot(ends, fit.loss - fit.lam * (ends - t), label=label, **dashed)
    ax.plot(t, fit.loss, label=f"t = {style.number(t)}", color=colour, **style.POINT)
    style.legend(ax, loc="upper right")
    ax.set(xlabel="budget t", ylabel=name)
    return ax
