"""Two coefficients: the contours of RSS, and the ball of the penalty that one of them touches."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from tlambda.errors import InputError
from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.problem import Problem
from tlambda.studies.outline import contour, outline
from tlambda.studies.trace import marked
from tlambda.util.arrays import Array

EXTENT = 5
"""The ball is traced this many times as far as the fit, least squares and 0 lie apart."""


def geometry(
    problem: Problem, t: float | None = None, lam: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the contours of RSS meeting {g(b) <= t}, in the scaled coefficients of two features.

    Give `t` or `lam`; by default t is halfway from `t_min` to `t_max`.
    """
    problem.design.require_squared("geometry")
    problem._require_one("geometry", "use plot.tradeoff")
    design = problem.design.reduced
    if design.transform.shape != (2,):
        raise InputError(
            f"geometry needs one response and two features, but the problem has {design.p} "
            "coefficients; pose it on two columns of X"
        )
    t, fit = marked(problem, t, lam)
    best, centre = fit.scaled_coef, design.ordinary_solution
    seen = np.array([best, centre, np.zeros(2)])
    span = float(np.ptp(seen, axis=0).max()) or 1.0
    ball = outline(Problem.from_design(design, problem._built), t, best, EXTENT * span)
    if np.abs(ball - best).max() < 0.99 * EXTENT * span:  # bounded, and small enough to show whole
        seen = np.vstack([seen, ball])

    ax = axes(ax)
    for draw_axis in (ax.axhline, ax.axvline):
        draw_axis(0, color=style.FAINT, linewidth=0.6, zorder=0)
    _fill(ax, ball, 0.18, f"g(b) ≤ {style.number(t)}")
    if problem.subject_to is not None:
        _fill(ax, outline(problem, t, best, EXTENT * span), 0.55, "with the side constraints")
    ellipse, touches = contour(design, best - centre, span)
    if ellipse.any():
        for size in (1 / 3, 2 / 3, 4 / 3):
            ax.plot(*(centre + size * ellipse).T, color=style.GREY, linewidth=0.6, alpha=0.7)
        colour, width = (style.RED, 1.4) if touches else (style.GREY, 0.6)
        ax.plot(*(centre + ellipse).T, color=colour, linewidth=width, label="contour of RSS")
    ax.plot(*centre, "+", color="black", markersize=8, zorder=5, label="least squares")
    ax.plot(*best, label=f"fit, λ = {style.number(fit.lam)}", color=style.RED, **style.POINT)

    middle, half = (seen.max(0) + seen.min(0)) / 2, 0.7 * (np.ptp(seen, axis=0).max() or span)
    ax.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] - half, middle[1] + half))
    ax.set_aspect("equal")
    what = style.coefficient_label(fit.setting)
    for axis, name in zip((ax.xaxis, ax.yaxis), fit.feature_names, strict=True):
        axis.set_label_text(f"{what} of {style.short(name)}", **style.literal("medium"))
    style.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _fill(ax: Axes, corners: Array, opacity: float, label: str) -> None:
    ax.fill(*corners.T, fc=to_rgba(style.BLUE, opacity), ec=style.BLUE, lw=1.4, label=label)
