"""Which coefficients a penalty leaves alone, found from its structure or its values."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import expression_parts
from tlambda.penalties.bound import Bound
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import exclusive

SEARCH_LIMIT = 2000
"""The most features for which one value of g each is affordable."""

FAR = 1e30


@exclusive
def unpenalized_features(penalty: Bound, candidates: Mask) -> Mask:
    """A convex g that is constant along one whole axis is so along every parallel line."""
    if penalty.structure is not None:
        return penalty.structure.unpenalized
    p, found = candidates.size, np.zeros_like(candidates)
    g = _value_function(penalty, p) if 0 < candidates.sum() <= SEARCH_LIMIT else None
    if g is not None and np.isfinite(at_zero := g(np.zeros(p))):
        for j in np.flatnonzero(candidates):
            found[j] = all(g(far * (np.arange(p) == j)) == at_zero for far in (FAR, -FAR))
    return found


def _value_function(penalty: Bound, p: int) -> Callable[[Array], float] | None:
    """g, and inf outside its domain; None where each value would take a solve."""
    b: Any = cp.Variable(p)
    g, auxiliary = expression_parts(penalty, b)
    domain = [constraint for constraint in [*g.domain, *auxiliary] if constraint.variables()]
    if any(variable is not b for part in [g, *domain] for variable in part.variables()):
        return None

    def value(coef: Array) -> float:
        b.save_value(coef)
        return float(np.sum(g.value)) if all(c.value() for c in domain) else np.inf

    return value
