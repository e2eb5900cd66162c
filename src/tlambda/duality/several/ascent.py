"""The multipliers of several budgets, from penalized solves alone.

Problem: maximize the concave dual D(λ) = min L(b) + Σ λₖ·(gₖ(b) − tₖ) over λ >= 0. Its gradient is
    the excess g(b(λ)) − t.
Method: projected Newton (Bertsekas 1982), with a line search on the slope of D. The Hessian is
    updated by BFGS, and taken afresh by finite differences where a step fails to halve the error.
Stopping rule: each budget is met to `BUDGET_ACCURACY`, or is slack with λₖ = 0; or rounding
    stalls it at a step far below the accuracy promised for λ. Where b(λ) jumps, D has a kink, and
    this raises.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use

from tlambda.errors import SolverError
from tlambda.util.arrays import Array
from tlambda.util.tolerances import BUDGET_ACCURACY, LAM_ACCURACY, RIGOROUS_TOL

MAX_STEPS, MAX_CUTS = 25, 12
NUDGE = 1e-6
"""The step of the finite differences, as a share of Σλ."""


def ascend(excess: Callable[[Array], Array], lam: Array, hessian: Any = None) -> tuple[Array, Any]:
    """The λ >= 0 at which excess(λ) <= 0 and λ·excess(λ) = 0, and the Hessian of −D there.

    Each gₖ is in units that make its budget 1. The start must be of about the right size.
    """
    over, last_error, least = excess(lam), np.inf, lam.sum() / 1e3
    for _ in range(MAX_STEPS):
        error = np.where(lam > 0, np.abs(over), over).max()
        if error <= BUDGET_ACCURACY:
            return lam, hessian
        if not (np.isfinite(over).all() and lam.sum() > least):
            break
        has_stalled, is_rounding = error > last_error / 2, error <= RIGOROUS_TOL / 100
        if hessian is None or (has_stalled and not is_rounding):
            nudges = NUDGE * lam.sum() * np.eye(lam.size)
            hessian = np.array([over - excess(lam + nudge) for nudge in nudges]) / nudges[0, 0]
        target = _newton_point(lam, over, hessian)
        is_short = (np.abs(target - lam) <= LAM_ACCURACY / 100 * lam).all()
        if has_stalled and is_rounding and is_short:
            return lam, hessian
        # At λ = 0 the fit would cost a search for t_max.
        new, there = _line_search(excess, lam, over, target if target.any() else lam / 10)
        step, fall = new - lam, over - there
        if min(step @ fall, step @ (bend := hessian @ step)) > 0:
            hessian = hessian + np.outer(fall, fall) / (step @ fall)
            hessian -= np.outer(bend, bend) / (step @ bend)
        lam, over, last_error = new, there, error
    raise SolverError("Newton's method on the multipliers did not converge")


def _newton_point(lam: Array, gradient: Array, hessian: Array) -> Array:
    """The λ >= 0 that maximizes the quadratic model. Along a flat direction that is at a bound."""
    if not np.isfinite(hessian).all():
        raise SolverError("a penalty is infinite near these multipliers")
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    roots = np.sqrt(np.maximum(values, np.abs(gradient * (lam > 0)).max() / lam.sum() / 100))
    roots = np.maximum(roots, np.sqrt(NUDGE * max(values[-1], 1 / lam.sum())) / 100)
    factor = roots[:, None] * vectors.T
    return np.asarray(scipy.optimize.nnls(factor, factor @ lam + gradient @ vectors / roots)[0])


def _line_search(
    excess: Callable[[Array], Array], lam: Array, over: Array, target: Array
) -> tuple[Array, Array]:
    """The first point on the way back from `target` at which D has not begun to fall steeply."""
    direction, trial, length = target - lam, target, 1.0
    for _ in range(MAX_CUTS):
        there = excess(trial)
        if there @ direction >= -0.5 * (over @ direction):
            return trial, there
        zero_at = over @ direction / ((over - there) @ direction or np.inf)
        length *= float(np.clip(np.nan_to_num(zero_at), 0.1, 0.9))
        trial = lam + length * direction
    raise SolverError("the dual has a kink, where the penalized fit is not unique")
