"""A sorted sum Σ wᵢx₍ᵢ₎ in O(p) variables, given the order that a solution puts its terms in.

For falling w >= 0 and any fixed order of x, the least w·z over falling z is
- an upper bound on the sorted sum, if z >= x;
- a lower bound, if only the partial sums of z are at least those of x, as z = sort(x) is allowed.

Take the order from a solution, with ties broken by the gradient. Then both bounds have that
solution too. The upper one gives feasible answers, and the lower one dual points for g itself.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.forms.atoms import rewritten, sorted_sum
from tlambda.model import Model
from tlambda.penalties.applied import Applied
from tlambda.penalties.base import expression_parts
from tlambda.penalties.function import FunctionPenalty
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

Side = Literal["lower", "upper"]

SORTED_LIMIT = 100
"""Up to this many features a sorted sum is left as it is."""


@exclusive
def ordered_as(model: Model, coef: Array, gradient: Array, bound: Side) -> Model:
    """The model with each `dotsort` bounded around a solution, at which L has this gradient.

    It is the same model if it has no sorted sum.
    """
    matrix = model.design.matrix
    if coef.size <= SORTED_LIMIT or not matrix.norms.any():
        return model

    beyond = coef - gradient / matrix.norms.max() ** 2

    def bounded(b: Any) -> tuple[Any, list[Any]]:
        b.value = beyond
        g, constraints = expression_parts(model.penalty, b)
        return rewritten(g, partial(_in_order, bound, constraints)), constraints

    b = cp.Variable(coef.size, value=beyond)
    if cp.dotsort not in expression_parts(model.penalty, b)[0].atoms():
        return model
    penalty = Applied(FunctionPenalty(bounded, {}, {}), Features(coef.size), recognise=False)
    return replace(model, penalty=penalty)


def _in_order(bound: Side, constraints: list[Any], node: Any) -> Any:
    """Return this bound on a sorted sum, and append its constraints; None for any other node."""
    if not (found := sorted_sum(node)) or found[0].value is None or found[0].size == 1:
        return None
    (x, weights), z = found, cp.Variable(found[0].size)
    constraints.append(x[np.argsort(-x.value)] <= z)
    if bound == "lower":
        z += cp.diff(cp.hstack([0, cp.Variable(x.size - 1, nonneg=True), 0]))
    constraints.append(cp.diff(z) <= 0)
    return weights @ z
