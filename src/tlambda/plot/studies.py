"""What the studies found: shrinkage factors, cross-validated error, and a comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tlambda.duality.levels import checked_levels
from tlambda.errors import InputError
from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.problem import Problem
from tlambda.studies.cross_validate import CrossValidation
from tlambda.studies.ridge_svd import ridge_svd
from tlambda.util.arrays import as_floats

if TYPE_CHECKING:
    import pandas as pd

MAX_MARKERS = 50


def shrinkage(problem: Problem, lam: Any, ax: Axes | None = None) -> Axes:
    """Ridge's factor dⱼ²/(dⱼ² + λ) for each principal component, at one λ or at several."""
    lams = checked_levels("penalized", np.atleast_1d(as_floats(lam, "lam")))
    svd, ax = ridge_svd(problem), axes(ax)
    for i, level in enumerate(lams.tolist()):
        factors = svd.shrinkage(level)
        ax.plot(
            np.arange(1, factors.size + 1),
            factors,
            marker="osD^v"[i % 5] if factors.size <= MAX_MARKERS else "",
            markersize=4.5,
            label=f"λ = {style.number(level)}, df = {svd.df(level):.2f}",
            **style.line_style(i),
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="principal component, by falling singular value d", ylim=(-0.03, 1.03))
    ax.set_ylabel("shrinkage factor d²/(d² + λ)")
    style.legend(ax)
    return ax


def cross_validation(cv: CrossValidation, ax: Axes | None = None) -> Axes:
    """The mean error ± one standard error, with the minimum and the one-standard-error choice."""
    shown = np.argsort(cv.grid)
    shown = shown[np.isfinite(cv.grid[shown])]
    x, mean, se = cv.grid[shown], cv.mean[shown], cv.se[shown]
    ax, symbol = axes(ax), {"lam": "λ", "t": "t", "fraction": "fraction"}[cv.over]
    if cv.over == "lam":
        style.lam_axis(ax, x)
    else:
        ax.set_xlabel("budget t" if cv.over == "t" else "fraction of the largest useful budget")
    ax.plot(x, mean, color=style.BLUE, marker="." if x.size <= MAX_MARKERS else "")
    ax.fill_between(x, mean - se, mean + se, color=style.BLUE, alpha=0.18, linewidth=0)
    ax.axhline(cv.mean[cv.best_index] + cv.se[cv.best_index], color=style.GREY, lw=0.7, ls=":")
    for name, i, marker, colour in (
        ("least error", cv.best_index, "o", style.RED),
        ("within one standard error", cv.one_se_index, "s", "black"),
    ):
        look: dict[str, Any] = style.POINT | {"marker": marker, "color": colour, "mfc": "none"}
        label = f"{name}: {symbol} = {style.number(cv.grid[i])}"
        ax.plot(cv.grid[i], cv.mean[i], label=label, markeredgewidth=1.5, **look)
    ax.margins(x=0)
    ax.set_ylabel(f"cross-validated {cv.measure}")
    style.legend(ax, loc="upper center")
    return ax


def comparison(frame: "pd.DataFrame", ax: Axes | None = None) -> Axes:
    """The times in a frame from `compare`, with each row's gap, or why it has none, beside it."""
    needed = ["form", "encoding", "solver", "status", "compile_seconds", "solve_seconds", "gap"]
    if missing := [name for name in needed if name not in getattr(frame, "columns", ())]:
        raise InputError(f"frame has no column {missing[0]!r}; pass the result of tl.compare")
    ax, rows = axes(ax), np.arange(len(frame))
    ax.set_xscale("log")
    for part, marker, colour in (("compile", "s", style.RED), ("solve", "o", style.BLUE)):
        seconds = frame[f"{part}_seconds"].to_numpy(float)
        timed = seconds > 0
        ax.plot(seconds[timed], rows[timed], marker, color=colour, markersize=4.5, label=part)
    names = frame[needed[:3]].fillna("").to_numpy()
    style.name_rows(ax, [", ".join(style.short(part) for part in row if part) for row in names])
    notes = ax.secondary_yaxis("right")
    size = ax.get_yticklabels()[0].get_fontsize() if rows.size else None
    notes.set_ticks(rows, list(map(_note, frame["status"], frame["gap"])), fontsize=size)
    notes.tick_params(length=0)
    notes.spines["right"].set_visible(False)
    ax.grid(axis="y", color=style.FAINT, linewidth=0.4)
    ax.set_xlabel("seconds")
    style.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return ax


def _note(status: str, gap: float) -> str:
    if np.isnan(gap):
        return status
    return f"gap {gap:.0e}".replace("0e+00", "0") + ("" if status == "ok" else f", {status}")
