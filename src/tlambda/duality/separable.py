"""Multipliers for a separable g within bounds, where `model.piecewise` is known.

The KKT conditions are then one interval for each coefficient: −∇L(b)ⱼ ∈ λ·∂fⱼ(bⱼ).
"""

from collections.abc import Sequence

import numpy as np

from tlambda.duality.datafit import datafit
from tlambda.model import Model
from tlambda.penalties.piecewise import Univariate
from tlambda.results.solution import Solution


@np.errstate(all="ignore")
def multipliers(model: Model, g: Univariate, fit: Solution) -> tuple[float, float] | None:
    """The least and the greatest λ at which `fit` is optimal; None if the loss has kinks.

    The least is inf for a minimizer of g that no λ reaches.
    """
    if (slopes := datafit(model, fit._replace(slope=None)).slopes) is None:
        return None
    v, (left, right) = -slopes.gradients[0], g.subdifferential(fit.coef)
    v[np.abs(v) <= 2 * slopes.noise * model.design.matrix.norms] = 0.0
    lowest = np.max(np.abs(v / np.where(v > 0, right, left)), where=v != 0, initial=0.0)
    nearest = np.clip(0.0, left, right)
    return float(lowest), float(np.min(v / nearest, where=nearest != 0, initial=np.inf))


@np.errstate(invalid="ignore")
def with_duals(model: Model, solutions: Sequence[Solution]) -> Sequence[Solution]:
    """The solutions, with the least multipliers of the bounds where their solver gave none."""
    g = model.penalty.piecewise if model.box and not all(s.duals for s in solutions) else None
    if g is None or (slopes := (fit := datafit(model, *solutions)).slopes) is None:
        return solutions
    assert model.box and model.bounds is not None
    lams = [s.lam if s.lam < np.inf or s.lam_max is None else s.lam_max for s in solutions]
    is_upper, columns = np.nonzero(np.isfinite(model.bounds))
    bounds = model.bounds[is_upper, columns]
    outward = np.choose(is_upper, g[columns].subdifferential(bounds))
    excess = slopes.gradients[:, columns] + np.where(outward, np.outer(lams, outward), 0.0)
    excess *= (1 - 2 * is_upper) * model.design.transform.units[columns]
    duals = model.box.duals(np.where((fit.coefs[:, columns] == bounds) & (excess > 0), excess, 0.0))
    return [s._replace(duals=s.duals or own) for s, own in zip(solutions, duals, strict=True)]
