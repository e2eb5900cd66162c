"""The multipliers of a budget form an interval, whose ends are one-sided limits of λ*(t)."""

from typing import Any

import numpy as np

from tlambda.duality.map import DualityMap
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array

NUDGE = 1e-5
"""The limits are extrapolated from steps of this share of t − t_min."""


def with_least_multiplier(duality: DualityMap, solution: Solution) -> Solution:
    """At a kink a solver's dual lies anywhere in the interval; move it to the lower end."""
    if _has_no_kinks(duality.model) or solution.lam == 0 or solution.lam_max is not None:
        return solution
    return _one_sided(duality, solution, +1)


def highest_multiplier(duality: DualityMap, t: float, solution: Solution) -> float:
    ends = duality.ends
    if ends.is_lowest(t):
        return np.inf
    if _has_no_kinks(duality.model):
        return solution.lam
    if solution.lam == 0 and t - ends.t_max > NUDGE**2 * abs(t) + ends.floor.noise:
        return 0.0
    return _one_sided(duality, solution, -1).lam


def _has_no_kinks(model: Model) -> bool:
    return model.offers("dual_norm") or (model.subject_to is None and model.penalty.smooth_rays)


def _is_smooth_along_ray(duality: DualityMap, coef: Array, t: float) -> bool:
    """A free direction in which g has one nonzero slope fixes λ, with no further solve."""
    evaluator, nudged = duality.evaluator, np.outer([1 - NUDGE, 1 + NUDGE], coef)
    if duality.model.subject_to and max(map(evaluator.violation, nudged)) > NUDGE**2:
        return False
    below, above = (evaluator.values(nudged) - t).tolist()
    return bool(abs(above + below) < 5 * NUDGE * abs(above) < np.inf)


def _one_sided(duality: DualityMap, solution: Solution, side: int) -> Solution:
    """The same fit, with the limit of λ*(t) from the right (+1) or from the left (−1)."""
    t, lam = duality.evaluator.value(solution.coef), solution.lam
    step = side * NUDGE * (t - duality.ends.floor.t_min)
    if not 1e-9 * abs(t) < abs(step) < np.inf or _is_smooth_along_ray(duality, solution.coef, t):
        return solution
    near = duality.at("constrained", t + step, guess=lam)
    if abs(near.lam - lam) <= 3 * NUDGE * lam:
        return solution
    far = duality.at("constrained", t + 2 * step, guess=near.lam)
    # Without a kink λ* moves about as much in the first step as in the second. Within two
    # steps of t_max it has no room to show that.
    if side * (lam - near.lam) <= 3 * abs(near.lam - far.lam) or far.lam == 0:
        return solution
    duals = tuple(map(_extrapolated, near.duals, far.duals))
    return solution._replace(lam=max(2 * near.lam - far.lam, 0.0), duals=duals)


def _extrapolated(near: Any, far: Any) -> Any:
    return list(map(_extrapolated, near, far)) if isinstance(near, list) else 2 * near - far
