"""The levels t, λ and s at which to solve: checked if given, chosen if not."""

from numbers import Integral
from typing import Any

import numpy as np

from tlambda.duality.ends import Ends
from tlambda.errors import InputError
from tlambda.results.solution import LEVEL_NAMES, Form
from tlambda.util.arrays import Array, as_floats, as_number

MAX_POINTS = 1_000_000


def one_of(t: Any, lam: Any, names: tuple[str, str] = ("t", "lam")) -> tuple[Form, Any]:
    """The form that exactly one of a budget and a multiplier asks for, and that argument."""
    if (t is None) == (lam is None):
        given = "neither was" if t is None else "both were"
        raise InputError(f"give exactly one of {names[0]} and {names[1]}; {given} given")
    return ("constrained", t) if lam is None else ("penalized", lam)


def checked_level(form: Form, level: Any, several: int = 0) -> Array:
    """One level as a list of one. For `several` penalties it has a number for each."""
    name = LEVEL_NAMES[form]
    if several and (shape := as_floats(level, name).shape) != (several,):
        raise InputError(
            f"{name} must hold {several} numbers, one a penalty, but has shape {shape}"
        )
    return checked_levels(form, [level if several else as_number(level, name)], several)


def checked_levels(form: Form, levels: Any, several: int = 0) -> Array:
    name = LEVEL_NAMES[form]
    array = as_floats(levels, f"{name}s")
    if not (array.ndim and array.size and array.shape[1:] == ((several,) if several else ())):
        items = f"rows of {several} numbers, one a penalty" if several else "numbers"
        raise InputError(f"{name}s must be a non-empty list of {items}, not of shape {array.shape}")
    if np.isnan(array).any():
        raise InputError(f"{name}s contains NaN; pass numbers")
    if form == "penalized" and array.min() < 0:
        raise InputError(f"lam={array.min():g} is negative, which rewards g; use lam >= 0")
    return array


def budget_at(fraction: Any, t_min: Any, t_max: Any) -> Any:
    """The budget that lies a fraction of the way from t_min to t_max."""
    shares = as_floats(fraction, "fraction")
    if shares.shape not in ((), np.shape(t_min)) or not ((shares >= 0) & (shares <= 1)).all():
        raise InputError(f"fraction={fraction!r} must be a number from 0 to 1")
    if np.any(t_max == np.inf):
        raise InputError("t_max is inf, so no budget is a fraction of it; give t")
    return np.where(shares == 1, t_max, t_min + shares * (t_max - t_min))[()]


def default_grid(ends: Ends, points: int = 100, ratio: float | None = None) -> tuple[Form, Array]:
    """Geometric in λ down from lam_max; or even in t, from t_min to t_max, where that is inf."""
    if not isinstance(points, Integral) or not 1 <= points <= MAX_POINTS:
        raise InputError(f"points={points!r} must be a whole number from 1 to {MAX_POINTS:,}")
    design = ends.model.design
    if ratio is None:
        ratio = 1e-4 if design.n > design.p else 1e-2
    if not 0 < as_number(ratio, "ratio") < 1:
        raise InputError(f"ratio={ratio:g} must be between 0 and 1")
    if ends.lam_max == 0:
        return "penalized", np.zeros(1)
    if ends.lam_max < np.inf:
        return "penalized", ends.lam_max * ratio ** np.linspace(0, 1, points)
    if ends.t_max == np.inf and design.sample:
        # Separated data. At this λ about 1/1000 of the loss is removed, if g is a ridge.
        reach = design.matrix.norms.max() ** 2
        return "penalized", np.geomspace(1e3 * reach, 1e-1 * ratio * reach, points)
    if ends.t_max == np.inf:
        raise InputError(
            "both lam_max and t_max are infinite, so there is no default grid; pass lams or ts"
        )
    skipped = int(not ends.floor.attained)
    return "constrained", np.linspace(ends.floor.t_min, ends.t_max, points + skipped)[skipped:]
