"""The levels t, λ and s at which to solve: checked if given, chosen if not."""

from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.solver import Request
from tlambda.errors import InputError, SolverError
from tlambda.model import Model
from tlambda.results.solution import LEVEL_NAMES, Form
from tlambda.util.arrays import Array, as_floats, as_number, reciprocal

MAX_POINTS = 1_000_000

NEAR_END = 1e-3
"""How near its ends, in t or in the loss, a path is followed where `lam_max` is infinite."""

DECADES = 40
"""How far from its natural size λ is followed, each way."""


def level_name(model: Model, form: Form) -> str:
    """What messages call a form's level."""
    return "loss" if form == "residual" and not model.loss.is_quadratic else LEVEL_NAMES[form]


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
        raise InputError(f"lam={array.min():g} is negative; use lam >= 0")
    return array


def budget_at(fraction: Any, t_min: Any, t_max: Any) -> Any:
    """The budget that lies a fraction of the way from t_min to t_max."""
    shares = as_floats(fraction, "fraction")
    if shares.shape not in ((), np.shape(t_min)) or not ((shares >= 0) & (shares <= 1)).all():
        raise InputError(f"fraction={fraction!r} must be a number from 0 to 1")
    if np.any(t_max == np.inf):
        raise InputError(
            "fractions need an unpenalized fit, and there is none (t_max is inf); give t"
        )
    return np.where(shares == 1, t_max, t_min + shares * (t_max - t_min))[()]


def default_grid(ends: Ends, points: int = 100, ratio: float | None = None) -> tuple[Form, Array]:
    """Geometric in λ down from lam_max; or even in t, from t_min to t_max, where that is inf.

    If an even grid would pass over nearly the whole path in its first step, as on an ill-posed
    problem, it is geometric over the `useful_lams`.
    """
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
    high, low, is_even = useful_lams(ends)
    if not is_even:
        return "penalized", np.geomspace(high, low, points)
    skipped = int(not ends.floor.attained)
    return "constrained", np.linspace(ends.floor.t_min, ends.t_max, points + skipped)[skipped:]


def natural_lam(ends: Ends) -> float:
    """A λ at which L and g weigh about equally."""
    if ends.has_closed_form and 0 < ends.lam_max < np.inf:
        return ends.lam_max
    design, evaluator = ends.model.design, Evaluator(ends.model)
    univariate = design.correlations * reciprocal(design.matrix.norms**2)
    t = evaluator.value(univariate)
    t = t if t < np.inf else evaluator.value(np.abs(univariate))
    lam = design.loss_size / (abs(t - ends.floor.t_min) or 1.0)
    return lam if 0 < lam < np.inf else 1.0


def useful_lams(ends: Ends) -> tuple[float, float, bool]:
    """Where lam_max is inf: the λ of nearly no fit, and of nearly all that rounding lets be told.

    Last comes whether a grid that is even in t would cover that range. λ falls by decades until t
    nears t_max; or until the terms of X·b cancel, as they do when noise is fitted; or, where the
    loss has no minimum, until it has nearly stopped falling.
    """
    solver = next(iter(ends.plan(ends, "penalized", Request(needs_lam=False), 100))).solver()
    model, t_min, lam = solver.model, ends.floor.t_min, natural_lam(ends)
    seen: dict[float, tuple[float, float]] = {}

    def solve_at(lam: float) -> tuple[float, float, bool]:
        fit = datafit(model, solution := solver.penalized(lam))
        seen[lam] = Evaluator(model).value(solution.coef) - t_min, float(fit.losses[0])
        return *seen[lam], fit.cancels

    is_whole, (spent, loss, _) = False, solve_at(lam)
    with suppress(SolverError):  # the range then ends there
        for low in lam * 0.1 ** np.arange(1, DECADES):
            before, (spent, loss, cancels) = (spent, loss), solve_at(low)
            if spent - before[0] <= 10 * NEAR_END * spent and ends.has_minimum:
                is_whole = spent >= (1 - NEAR_END) * (ends.t_max - t_min)
            has_settled = before[1] - loss <= NEAR_END * (seen[lam][1] - loss) and not is_whole
            if is_whole or cancels or (has_settled and not ends.has_minimum):
                break
    most = float(datafit(model, ends.null_fit).losses[0]) if ends.null_fit else np.inf
    for high in lam * 10.0 ** np.arange(1, DECADES):
        near, lost, _ = solve_at(high)
        if most - lost <= 10 * NEAR_END * (most - loss) < np.inf or (
            most == np.inf and near <= NEAR_END * spent
        ):
            break
    ts, losses = np.array([seen[lam] for lam in sorted(seen, reverse=True)]).T
    after_one_step = np.interp(np.log(spent / 100 or 1), np.log(ts.clip(1e-300)), losses)
    is_even = is_whole and after_one_step - loss >= 0.02 * (losses[0] - loss)
    return high, min(seen), bool(is_even)
