"""Contour plots of a function of two budgets, or of two multipliers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.ticker import FuncFormatter
from matplotlib.tri import Triangulation

from tlambda.errors import InputError, users_code
from tlambda.plot import style
from tlambda.results.fit import Setting
from tlambda.util.arrays import Array


def contours(
    ax: Axes, setting: Setting, kind: str, points: Array, values: Array, look: dict[str, Any]
) -> None:
    """Draw filled contours of `values` at `points`, pairs of levels that need not form a grid.

    `look["label"]` is the title of the colour bar.
    """
    if points.shape[1] != 2:
        raise InputError(f"a contour plot needs two penalties, not {points.shape[1]}")
    shown = np.isfinite(points).all(axis=1) & np.isfinite(values)
    points, values = points[shown], values[shown]
    for which, levels, name in zip("xy", points.T, setting.several, strict=True):
        style.level_axis(ax, kind, levels, which, name)
    page = ax.transScale.transform(points)  # triangles join the points that are neighbours here
    try:
        triangles = Triangulation(*(page / (np.ptp(page, 0) + 1e-300)).T).triangles
    except (RuntimeError, ValueError):
        raise InputError("the points lie on one line; vary both levels for contours") from None
    # Quantiles put most of the colours near the minimum, where the values crowd.
    steps = np.unique(np.quantile(values, np.linspace(0, 1, 11) ** 1.5))
    steps = np.append(
        steps[:-1] if steps.size > 1 else steps, steps[-1] + 1e-9 * (abs(steps[-1]) or 1)
    )
    own: dict[str, Any] = {"levels": steps, "norm": BoundaryNorm(steps, 256)}
    look = {"cmap": "cividis_r", **({} if "levels" in look else own), **look}
    label, (x, y) = look.pop("label"), points.T
    with users_code("cannot draw the contours", "pass keywords of Matplotlib's tricontourf"):
        filled = ax.tricontourf(Triangulation(x, y, triangles), values, **look)
    ax.figure.colorbar(
        filled, ax=ax, label=label, format=FuncFormatter(lambda v, _: style.number(v))
    )
