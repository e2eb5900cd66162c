"""Coefficients: along a path, and of one fit."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import isotonic_regression

from tlambda.errors import InputError, require_instance, users_code
from tlambda.plot import style
from tlambda.plot.canvas import axes
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.trace import between_knots, knots_of, levels_along, trace
from tlambda.util.arrays import Array, Indices

MAX_LINES = 14
MAX_BARS = 25
MAX_KNOT_LINES = 40
MAX_VECTOR_LINES = 300


def path(
    path: Path | Problem,
    against: str = "t",
    ax: Axes | None = None,
    *,
    mark: Fit | None = None,
    **look: Any,
) -> Axes:
    """Plot the scaled coefficients along a path, the largest by name, least regularized last.

    Args:
        path: a `Path`, or a `Problem` for its whole path. Knots are marked where it has them all.
            Of a matrix of coefficients, each feature's line is the length of its row.
        against: "t", "lam", "df" or "fraction", which is t/t_max. For a list of penalties, "t2" or
            "lam2" is the second one's level, and "t" or "lam" the first one's.
        mark: a fit to point out with a dashed line.
        look: keywords for the lines. With a `label` they all take the Axes' next colour, so that
            paths can be overlaid.
    """
    given = path  # fractions need the problem to live on
    path = trace(given) if isinstance(given, Problem) else given
    require_instance(path, Path, "path")
    x, coefs = levels_along(path, against).reshape(len(path), -1)[:, 0], path.scaled_coefs
    coefs = np.linalg.norm(coefs, axis=2) if coefs.ndim == 3 else coefs
    if path.setting.several:
        shown = np.argsort(-x if against.startswith("lam") else x)
    else:
        shown = np.lexsort((path.ts, -path.lams))
    shown = shown[np.isfinite(x[shown])]
    knots, used = x[knots_of(path)], _used(coefs, MAX_LINES)
    level = np.inf if mark is None else _level_of(mark, path, against)
    x, coefs = x[shown], coefs[np.ix_(shown, used)]

    ax = axes(ax)
    style.level_axis(ax, against, x)
    if against == "lam" and knots.size:
        x, coefs = between_knots(path, coefs)
    ax.margins(x=0)
    if "label" in look:
        _draw_as_one(ax, x, coefs, look)
    else:
        _draw_knots(ax, knots)
        _draw_lines(ax, x, coefs, [path.feature_names[j] for j in used], look)
    if np.isfinite(level):
        ax.axvline(level, color="black", linestyle="--", lw=0.9, label="marked fit", gid="mark")
    if "label" in look:
        style.legend(ax)
    elif marks := [each for each in ax.get_children() if each.get_gid() in ("knots", "mark")]:
        style.legend(ax, handles=marks)  # the features are named in the margin
    what = style.coefficient_label(path.setting)
    ax.set_ylabel(f"length of the row of {what}s" if path.setting.transform.responses else what)
    return ax


def _level_of(fit: Fit, path: Path, against: str) -> Any:
    """A fit's position on the path's horizontal axis; infinity if it has none."""
    if against == "df":
        return np.inf if fit.df is None else fit.df
    with suppress(InputError):  # its level is infinite
        alone = replace(path, ts=np.array([fit.t]), lams=np.array([fit.lam]))
        return levels_along(alone, against).flat[0]
    return np.inf


def coefficients(
    fit: Fit | Mapping[str, Fit],
    ax: Axes | None = None,
    *,
    kind: Literal["auto", "bars", "profile"] = "auto",
    **look: Any,
) -> Axes:
    """Plot the scaled coefficients of a fit. Named fits, or K responses, go side by side.

    "bars" shows the largest by name. "profile" shows them all, as a line, and is the default for
    many features in an order, such as a spectrum's.
    """
    if kind not in ("auto", "bars", "profile"):
        raise InputError(f"kind={kind!r} is unknown; use 'auto', 'bars' or 'profile'")
    fits = dict(fit) if isinstance(fit, Mapping) else {"": fit}
    for each in fits.values():
        require_instance(each, Fit, "fit")
    if len({each.feature_names for each in fits.values()}) != 1:
        raise InputError("fit must hold one or more fits, all with the same features")
    first = next(iter(fits.values()))
    coefs = np.vstack([each.scaled_coef.T for each in fits.values()])
    labels = [label for name, f in fits.items() for label in f.setting.by_response(name)]
    labels = [label.removeprefix(": ") for label in map(str, labels)]
    looks = [({"label": style.as_label(label)} if label else {}) | look for label in labels]
    names, what, ax = first.feature_names, style.coefficient_label(first.setting), axes(ax)
    if kind == "profile" or (kind == "auto" and any(map(_is_ordered, fits.values()))):
        numbers = _as_numbers(names)
        ax.axhline(0, color=style.FAINT, linewidth=0.6, zorder=0)
        for values, its_look in zip(coefs, looks, strict=True):
            x = np.arange(float(len(names))) if numbers is None else numbers
            style.curve(ax, x, values, its_look, linewidth=1.2)
        span = f"feature, from {style.short(names[0])} to {style.short(names[-1])}"
        ax.set_xlabel(span if numbers is None else "feature", **style.literal("medium"))
        ax.set_ylabel(what)
    else:
        ax.set_xlabel(what + _draw_bars(ax, coefs, names, looks))
    style.legend(ax)
    return ax


def _is_ordered(fit: Fit) -> bool:
    """Whether there are too many features for bars, and their names or the penalty order them."""
    names = fit.feature_names
    if len(names) <= MAX_BARS:
        return False
    if _as_numbers(names) is not None or re.search("FusedLasso|TrendFilter", fit.setting.penalty):
        return True
    # Names like x0, x1, … may be mere labels, so a few nonzeros are still worth naming.
    numbered = _as_numbers([re.sub(r"^\D+|\D+$", "", name) for name in names]) is not None
    return numbered and np.unique(fit.coef.nonzero()[0]).size > MAX_BARS


def _as_numbers(names: Sequence[str]) -> Array | None:
    """The names as numbers, such as wavelengths; None unless they are numbers in order."""
    with suppress(ValueError):
        numbers = np.array(names, dtype=float)
        return numbers if abs(np.sign(np.diff(numbers)).sum()) == numbers.size - 1 else None
    return None


def _draw_bars(ax: Axes, coefs: Array, names: Sequence[str], looks: list[dict[str, Any]]) -> str:
    """Draw a bar for each row of `coefs` at each feature, and return a note on which are shown."""
    used = _used(coefs, MAX_BARS)
    shown, height = used[_largest(coefs[:, used], MAX_BARS)], 0.8 / len(coefs)
    for i, (values, look) in enumerate(zip(coefs[:, shown], looks, strict=True)):
        by_sign: dict[str, Any] = {"color": [style.RED if v < 0 else style.BLUE for v in values]}
        places = np.arange(shown.size) - 0.4 + (i + 0.5) * height
        with users_code(f"cannot draw bars with {look}", "pass keywords of Matplotlib's barh"):
            ax.barh(places, values, **{"height": height, **(look or by_sign)})
    for between in np.arange(0.5, shown.size - 1) if len(coefs) > 1 else ():
        ax.axhline(between, color=style.FAINT, linewidth=0.5)
    ax.axvline(0, color="black", linewidth=0.8)
    style.name_rows(ax, [style.short(names[j]) for j in shown])
    ax.spines["left"].set_visible(False)
    which = "nonzero" if shown.size == used.size else "largest"
    return f" (the {shown.size} {which} of {len(names)})" if shown.size < len(names) else ""


def _used(coefs: Array, room: int) -> Indices:
    """The indices of all features if there is `room` for them, or else of those not always 0."""
    return np.flatnonzero(coefs.any(axis=0) | (coefs.shape[1] <= room))


def _largest(coefs: Array, count: int) -> Indices:
    """The indices, in order, of the `count` columns with the largest entries."""
    return np.sort(np.argsort(-np.abs(coefs).max(axis=0), kind="stable")[:count])


def _draw_knots(ax: Axes, knots: Array) -> None:
    """Mark the knots with vertical lines, or with ticks if lines would hide the picture."""
    if knots.size:
        height, across = 1 if knots.size <= MAX_KNOT_LINES else 0.02, ax.get_xaxis_transform()
        ax.vlines(
            knots, 0, height, style.FAINT, transform=across, lw=0.6, gid="knots", label="knots"
        )


def _draw_as_one(ax: Axes, x: Array, coefs: Array, look: dict[str, Any]) -> None:
    """Draw all the features' paths as one line with gaps, so that they share a legend entry."""
    xs, ys = np.append(x, np.nan), np.vstack([coefs, np.full(coefs.shape[1], np.nan)])
    style.curve(ax, np.tile(xs, coefs.shape[1]), ys.T.ravel(), look, linewidth=1.0)


def _draw_lines(ax: Axes, x: Array, coefs: Array, names: list[str], look: dict[str, Any]) -> None:
    """Draw each feature's path: the largest in colour and by name, and the others in grey."""
    named = _largest(coefs, min(MAX_LINES, style.rows_that_fit(ax)))
    others = np.delete(coefs, named, axis=1).T
    if others.size:
        segments = [np.column_stack([x, line]) for line in others]
        many = len(segments) > MAX_VECTOR_LINES
        ax.add_collection(LineCollection(segments, colors="#BBBBBB", lw=0.6, rasterized=many))
    marker = "o" if x.min() == x.max() else ""
    colours = []
    for i, j in enumerate(named):
        own = {"marker": marker, "label": style.as_label(names[j]), "linewidth": 1.4}
        colours.append(
            style.curve(ax, x, coefs[:, j], look, **own | style.line_style(i)).get_color()
        )
    if named.size:
        _name_lines(ax, x[-1], coefs[-1, named], [style.short(names[j]) for j in named], colours)


def _name_lines(ax: Axes, x: float, ends: Array, names: list[str], colours: list[Any]) -> None:
    """Write the names in the right margin, each as near its line's end as the others allow."""
    low, high = ax.get_ylim()
    order, spacing = np.argsort(ends), 1 / style.rows_that_fit(ax)
    # Less the room taken by those below, the heights must merely not decrease.
    below = spacing * np.arange(order.size)
    free = isotonic_regression((ends[order] - low) / (high - low) - below).x
    heights, literal = np.clip(free, 0, 1 - below[-1]) + below, style.literal()
    for i, height in zip(order, heights, strict=True):
        colour = colours[i]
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
