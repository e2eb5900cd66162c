"""Plots of the studies: shrinkage factors, cross-validated error, stability, the L-curve, times."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from tlambda.duality.levels import checked_levels
from tlambda.errors import InputError, require_instance
from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.plot.coefs import MAX_LINES, MAX_VECTOR_LINES
from tlambda.plot.contours import contours
from tlambda.problem import Problem
from tlambda.studies.cross_validate import CrossValidation
from tlambda.studies.l_curve import LCurve
from tlambda.studies.ridge_svd import ridge_svd
from tlambda.studies.stability import Stability
from tlambda.studies.trace import levels_along
from tlambda.util.arrays import Array, as_floats

if TYPE_CHECKING:
    import pandas as pd

MAX_MARKERS = 50


def shrinkage(problem: Problem, lam: Any, ax: Axes | None = None, **look: Any) -> Axes:
    """Plot ridge's factor dⱼ²/(dⱼ² + λ) for each principal component, at one λ or at several."""
    lams = checked_levels("penalized", np.atleast_1d(as_floats(lam, "lam")))
    svd, ax = ridge_svd(problem), axes(ax)
    for i, level in enumerate(lams.tolist()):
        factors = svd.shrinkage(level)
        style.curve(
            ax,
            np.arange(1.0, factors.size + 1),
            factors,
            look,
            marker="osD^v"[i % 5] if factors.size <= MAX_MARKERS else "",
            markersize=4.5,
            label=f"λ = {style.number(level)}, df = {svd.df(level):.2f}",
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="principal component, by falling singular value d", ylim=(-0.03, 1.03))
    ax.set_ylabel("shrinkage factor d²/(d² + λ)")
    style.legend(ax)
    return ax


def cross_validation(
    cv: CrossValidation | Mapping[str, CrossValidation],
    ax: Axes | None = None,
    *,
    against: str | None = None,
    **look: Any,
) -> Axes:
    """Plot the mean error ± one standard error, its minimum and the one-standard-error choice.

    Named problems are overlaid, and a problem with two penalties is a contour plot. `against` is
    by default what the grid holds.
    """
    named: dict[str, Any] = dict(cv) if isinstance(cv, Mapping) and cv else {"": cv}
    for each in named.values():
        require_instance(each, CrossValidation, "cv")
    first, ax = next(iter(named.values())), axes(ax)
    kind, what = against or first.over, f"cross-validated {first.measure}"
    if len(named) == 1 and (levels := _levels(first, kind)).ndim > 1:
        contours(ax, first.path.setting, kind, levels, first.mean, {"label": what} | look)
        _mark_choices(ax, first, kind, levels, levels, style.RED)
        style.legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1))
        return ax
    for name, each in named.items():
        label = {"label": style.as_label(name)} if isinstance(cv, Mapping) else {}
        _error_curve(ax, each, kind, label | look)
    if isinstance(cv, Mapping) or "label" in look:  # one key serves the markers of every curve
        for name, marker in _markers(style.GREY).items():
            ax.plot([], [], label=name, **marker)[0].set_clip_on(True)  # or it takes up room
    ax.set_ylabel(what)
    style.legend(ax, loc="upper center")
    return ax


def _levels(cv: CrossValidation, kind: str) -> Array:
    return cv.grid if kind == cv.over else levels_along(cv.path, kind)


def _error_curve(ax: Axes, cv: CrossValidation, kind: str, look: dict[str, Any]) -> None:
    """Draw one cross-validation's mean error, its band and its two choices, against `kind`."""
    levels = _levels(cv, kind)
    if cv.grid.ndim == 1:
        shown = np.argsort(cv.grid)  # the order of the path, along which df may fall back
    else:  # of several penalties: the first one's level, with the others' at their best
        levels = levels.reshape(len(levels), -1)[:, 0]
        order = np.lexsort((cv.mean, levels))
        shown = order[np.unique(levels[order], return_index=True)[1]]
    shown = shown[np.isfinite(levels[shown])]
    x, mean, se = levels[shown], cv.mean[shown], cv.se[shown]
    style.level_axis(ax, kind, x)
    colour = style.curve(ax, x, mean, look, marker="." if x.size <= MAX_MARKERS else "").get_color()
    ax.fill_between(x, mean - se, mean + se, color=colour, alpha=0.15, linewidth=0)
    if x.size == 1:  # such as least squares: a level to compare the curves with
        ax.axhline(mean[0], color=colour, linewidth=0.9, linestyle="--")
    if "label" not in look:
        ax.axhline(cv.mean[cv.best_index] + cv.se[cv.best_index], color=colour, lw=0.7, ls=":")
    _mark_choices(ax, cv, "label" not in look and kind, levels, np.c_[levels, cv.mean], colour)
    ax.margins(x=0.02)


def _mark_choices(
    ax: Axes, cv: CrossValidation, kind: Any, levels: Array, places: Array, colour: Any
) -> None:
    """Mark the least error and the one-standard-error choice; with a `kind`, label them."""
    for (name, marker), i in zip(
        _markers(colour).items(), (cv.best_index, cv.one_se_index), strict=True
    ):
        label = f"{name}: {kind.replace('lam', 'λ')} = {style.number(levels[i])}" if kind else ""
        ax.plot(*places[i], label=label, **marker)


def _markers(colour: Any) -> dict[str, dict[str, Any]]:
    point = style.POINT | {"color": colour, "markeredgewidth": 1.5}
    return {
        "least error": point,
        "within one standard error": point | {"marker": "s", "mfc": "none"},
    }


def stability(
    study: Stability, threshold: float = 0.75, false_positives: float = 1.0, ax: Axes | None = None
) -> Axes:
    """Plot how often each feature is selected. Those of `study.selected` are in colour."""
    require_instance(study, Stability, "study")
    chosen, x = study.selected(threshold, false_positives), study.grid
    is_controlled, names = (
        study.controlled(threshold, false_positives),
        study.setting.transform.features.names,
    )
    style.level_axis(ax := axes(ax), study.over, x)
    chosen = chosen[np.argsort(-study.frequencies[is_controlled][:, chosen].sum(axis=0))]
    for i, j in enumerate(chosen):
        label = style.as_label(names[j]) if i < MAX_LINES else ""
        ax.plot(x, study.frequencies[:, j], label=label, zorder=3, **style.line_style(i))
    others = np.delete(study.frequencies, chosen, axis=1)
    lines = [np.c_[x, line] for line in others.T if line.any()]
    grey: dict[str, Any] = {
        "colors": "#BBBBBB",
        "lw": 0.6,
        "rasterized": len(lines) > MAX_VECTOR_LINES,
    }
    ax.add_collection(LineCollection(lines, label="not selected", **grey))
    ax.axhline(threshold, color="black", ls="--", lw=0.9, label=f"threshold {threshold:g}")
    if is_controlled.any():
        label = (
            f"at most {false_positives:g} false\nselection{'s' * (false_positives != 1)} expected"
        )
        ax.axvspan(*x[is_controlled][[0, -1]], color=style.BLUE, alpha=0.08, lw=0, label=label)
    ax.set(ylabel="share of half-samples that select it", ylim=(-0.02, 1.02), xmargin=0)
    style.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def l_curve(curve: LCurve, ax: Axes | None = None, **look: Any) -> Axes:
    """Plot t against the loss on logarithmic axes, and mark the corner unless there is none."""
    require_instance(curve, LCurve, "curve")
    colour = style.curve(ax := axes(ax), curve.losses, curve.ts, look).get_color()
    if not curve.at_edge:
        i, label = curve.corner_index, f"corner: λ = {style.number(curve.corner.lam)}"
        ax.plot(curve.losses[i], curve.ts[i], label=label, color=colour, **style.POINT)
    name = "RSS" if curve.path.setting.is_squared else "loss above that of a perfect fit"
    ax.set(xscale="log", yscale="log", xlabel=name, ylabel="penalty t = g(b)")
    style.legend(ax)
    return ax


def comparison(frame: "pd.DataFrame", ax: Axes | None = None) -> Axes:
    """Plot the times in a frame from `compare`, beside each row's gap or why it has none."""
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
