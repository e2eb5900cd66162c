"""Colours, labels and axes that all the pictures share."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D

from tlambda.errors import users_code
from tlambda.results.display import cell
from tlambda.results.fit import Setting
from tlambda.util.arrays import Array

# Okabe and Ito's colours, which the colour-blind can tell apart; their yellow is too faint.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
GREY, FAINT = "#666666", "#CCCCCC"
POINT: dict[str, Any] = {"marker": "o", "ls": "none", "zorder": 4, "clip_on": False}

LEVELS = {
    "t": "budget t",
    "lam": "multiplier λ",
    "fraction": "shrinkage factor s",
    "df": "degrees of freedom",
}
LONGEST_NAME = 28
_OTHER_SCRIPTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Noto Sans Devanagari"),
    *("Noto Sans Thai", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def line_style(i: int) -> dict[str, Any]:
    """The colour and dashes of line i. Once the colours run out, they repeat with dashes."""
    lap, colour = divmod(i, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ("-", "--", ":")[lap % 3]}


def short(name: str) -> str:
    """A name cut to one short line. Its end is kept, since an indicator's level is there."""
    text, half = cell(name), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def literal(size: str | float = "small") -> dict[str, Any]:
    """Text properties under which a user's name is drawn as it is written, never as mathematics."""
    present = set(get_font_names())
    families = [*matplotlib.rcParams["font.family"], *(f for f in _OTHER_SCRIPTS if f in present)]
    return {"parse_math": False, "usetex": False, "fontfamily": families, "fontsize": size}


def number(value: Any) -> str:
    """A number, or a tuple of them, as text with four significant figures."""
    if np.ndim(value):
        return f"({', '.join(map(number, value))})"
    text = f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"
    return text.replace("inf", "∞").replace("-", "−")


def coefficient_label(setting: Setting) -> str:
    return "coefficient" if setting.transform.scale == "none" else "scaled coefficient"


def rows_that_fit(ax: Axes) -> int:
    """How many lines of small text the Axes have room for, one above another."""
    points = ax.get_position().height * ax.figure.bbox.height * 72 / ax.figure.dpi
    return max(int(points / (1.1 * matplotlib.rcParams["font.size"])), 1)


def name_rows(ax: Axes, names: list[str]) -> None:
    """Label y = 0, 1, ... from the top down, in smaller type if they would otherwise collide."""
    shrink = min(1.0, rows_that_fit(ax) / max(len(names), 1))
    size = 0.85 * shrink * matplotlib.rcParams["font.size"]
    ax.set_yticks(range(len(names)), names, **literal(size))
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def level_axis(ax: Axes, kind: str, values: Array, which: str = "x", of: str = "") -> None:
    """Label and scale an axis for a `kind` of level, so that regularization eases along it.

    So λ runs downward, on a logarithmic axis with a short linear stretch if 0 is among the values.
    """
    axis, set_scale = (ax.xaxis, ax.set_xscale) if which == "x" else (ax.yaxis, ax.set_yscale)
    kind, which_penalty = (word := kind.rstrip("0123456789")), kind.removeprefix(word)
    axis.set_label_text(
        LEVELS[kind] + which_penalty + (of and f" of {short(of)}"), **literal("medium")
    )
    if kind != "lam":
        return
    values = np.append(values, axis.get_data_interval())  # with what is already drawn
    positive = values[(values > 0) & np.isfinite(values)]
    if positive.size and (values == 0).any():
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.5)
    elif positive.size:
        set_scale("log")
    axis.set_inverted(True)


def curve(ax: Axes, x: Array, y: Array, look: dict[str, Any], **defaults: Any) -> Line2D:
    """Draw and return a line in the Axes' next colour. The user's `look` overrides the defaults."""
    with users_code(f"cannot draw a line with {look}", "pass keywords of Matplotlib's plot"):
        return ax.plot(x, y, **defaults | normalize_kwargs(look, Line2D))[0]


def as_label(name: Any) -> str:
    """A name escaped for a legend, which would read $…$ as mathematics and skip a leading _."""
    text = short(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def legend(ax: Axes, **options: Any) -> None:
    """Draw a legend, if anything on the Axes has a label."""
    if ax.get_legend_handles_labels()[0]:
        font = {"family": literal()["fontfamily"], "size": "small"}
        ax.legend(**{"prop": font, "edgecolor": FAINT, "fancybox": False} | options)
