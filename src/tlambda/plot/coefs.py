"""Coefficients: along a path, and of one fit."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import isotonic_regression

from tlambda.errors import InputError
from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.trace import between_knots, knots_of, trace
from tlambda.util.arrays import Array, Indices

MAX_LINES = 14
MAX_BARS = 25
MAX_KNOT_LINES = 40
MAX_VECTOR_LINES = 300


def path(
    path: Path | Problem,
    against: Literal["t", "lam", "df"] = "t",
    ax: Axes | None = None,
    *,
    mark: Fit | None = None,
) -> Axes:
    """Scaled coefficients against t, λ or df, the largest by name, with least squares to the right.

    A lasso path from `problem.knots()` has its knots marked, as has a lasso `Problem`, which stands
    for its whole path. `mark` is a fit to point out with a dashed line.
    """
    if against not in ("t", "lam", "df"):
        raise InputError(f"against={against!r} is unknown; use 't', 'lam' or 'df'")
    path = trace(path) if isinstance(path, Problem) else path
    x = {"t": path.ts, "lam": path.lams, "df": path.dfs}[against]
    shown = np.lexsort((path.ts, -path.lams))
    shown = shown[np.isfinite(x[shown])]
    if shown.size == 0 or np.isnan(x).any():
        other = "lam" if against == "t" else "t"
        raise InputError(
            f"{against} is unknown or infinite on this path of {path.setting.penalty}; "
            f"use against={other!r}"
        )
    knots, used = x[knots_of(path)], _used(path.scaled_coefs, MAX_LINES)
    x, coefs = x[shown], path.scaled_coefs[np.ix_(shown, used)]

    ax = axes(ax)
    if against == "lam":
        style.lam_axis(ax, x)
        x, coefs = between_knots(x, coefs) if knots.size else (x, coefs)
    else:
        ax.set_xlabel("budget t" if against == "t" else "degrees of freedom")
    _draw_knots(ax, knots)
    ax.margins(x=0)
    _draw_lines(ax, x, coefs, [path.feature_names[j] for j in used])
    ax.xaxis.set_inverted(against == "lam")
    if (level := getattr(mark, against, None)) not in (None, np.inf):
        ax.axvline(level, color="black", linestyle="--", linewidth=0.9)
    ax.set_ylabel(style.coefficient_label(path.setting))
    return ax


def coefficients(fit: Fit, ax: Axes | None = None) -> Axes:
    """A bar for each scaled coefficient or, where there are many, for the largest."""
    used = _used(fit.scaled_coef[None], MAX_BARS)
    shown, p = np.sort(used[_largest(fit.scaled_coef[None, used], MAX_BARS)]), fit.coef.size
    values = fit.scaled_coef[shown]
    ax = axes(ax)
    ax.barh(range(shown.size), values, color=[style.RED if v < 0 else style.BLUE for v in values])
    ax.axvline(0, color="black", linewidth=0.8)
    style.name_rows(ax, [style.short(fit.feature_names[j]) for j in shown])
    ax.spines["left"].set_visible(False)
    which = "nonzero" if shown.size == used.size else "largest"
    note = f" (the {shown.size} {which} of {p})" if shown.size < p else ""
    ax.set_xlabel(style.coefficient_label(fit.setting) + note)
    return ax


def _used(coefs: Array, room: int) -> Indices:
    """All features if there is room for them, or else those that are not always 0."""
    return np.flatnonzero(coefs.any(axis=0) | (coefs.shape[1] <= room))


def _largest(coefs: Array, count: int) -> Indices:
    return np.sort(np.argsort(-np.abs(coefs).max(axis=0), kind="stable")[:count])


def _draw_knots(ax: Axes, knots: Array) -> None:
    """Lines from top to bottom, or ticks where so many lines would hide the picture."""
    if knots.size:
        height, across = 1 if knots.size <= MAX_KNOT_LINES else 0.02, ax.get_xaxis_transform()
        ax.vlines(knots, 0, height, transform=across, colors=style.FAINT, lw=0.6, gid="knots")


def _draw_lines(ax: Axes, x: Array, coefs: Array, names: list[str]) -> None:
    named = _largest(coefs, min(MAX_LINES, style.rows_that_fit(ax)))
    others = np.delete(coefs, named, axis=1).T
    if others.size:
        segments = [np.column_stack([x, line]) for line in others]
        many = len(segments) > MAX_VECTOR_LINES
        ax.add_collection(LineCollection(segments, colors="#BBBBBB", lw=0.6, rasterized=many))
    marker = "o" if x.min() == x.max() else ""
    for i, j in enumerate(named):
        label = style.short(names[j])
        ax.plot(x, coefs[:, j], marker=marker, label=label, lw=1.4, **style.line_style(i))
    if named.size:
        _name_lines(ax, x[-1], coefs[-1, named], [style.short(names[j]) for j in named])


def _name_lines(ax: Axes, x: float, ends: Array, names: list[str]) -> None:
    """Names in the right margin, each as near its line's end as the others allow."""
    low, high = ax.get_ylim()
    order, spacing = np.argsort(ends), 1 / style.rows_that_fit(ax)
    # Less the room taken by those below, the heights must merely not decrease.
    below = spacing * np.arange(order.size)
    free = isotonic_regression((ends[order] - low) / (high - low) - below).x
    heights, literal = np.clip(free, 0, 1 - below[-1]) + below, style.literal()
    for i, height in zip(order, heights, strict=True):
        colour = style.line_style(i)["color"]
        leader = {"arrowstyle": "-", "color": colour, "lw": 0.6, "relpos": (0, 0.5), "shrinkB": 1}
        ax.annotate(
            names[i],
            (x, ends[i]),
            (1.04, height),
            textcoords="axes fraction",
            va="center",
            arrowprops=leader | {"patchA": None},
            annotation_clip=False,
            **literal,
        )
