"""Checks on what a user wrote, so that a mistake is named instead of solved."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.data.design import Design
from tlambda.errors import InputError, users_code
from tlambda.forms.formulas import Terms, require_constraints
from tlambda.model import Model
from tlambda.penalties.base import Penalty
from tlambda.penalties.bound import Bound
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.solvers.conic.rescaling import Balancer
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

STEP = 0.3


def require_penalty(penalty: Any) -> None:
    if not isinstance(penalty, Penalty):
        raise InputError(
            f"penalty={penalty!r} is not a Penalty; pass an instance such as tl.Lasso(), or wrap "
            "a function with tl.penalty(function)"
        )


def checked_model(design: Design, penalty: Penalty, subject_to: Any) -> Model:
    require_penalty(penalty)
    if subject_to is not None and not callable(subject_to):
        raise InputError("subject_to must be a function, such as lambda b: [b >= 0]")
    model = Model(design, Bound(penalty, design.transform.features), subject_to)
    if subject_to is not None or not model.penalty.trusted:
        require_convex(model)
    if not model.penalty.trusted and any(map(model.penalty.offers, _SPOT_CHECKS)):
        _spot_check(model)
    return model


@exclusive
def require_convex(model: Model) -> None:
    """g must be one convex scalar, and every constraint convex."""
    whose = f"penalty {model.penalty}" + (" or subject_to" if model.subject_to else "")
    symptom = f"{whose} failed on a cvxpy variable of length {model.design.p}"
    with users_code(symptom, "write it with cvxpy's functions"):
        terms = Terms.of(model)
    g, name = terms.g, f"penalty {model.penalty}"
    if not isinstance(g, cp.Expression):
        raise InputError(f"{name} must return a cvxpy expression, not {type(g).__name__}")
    if g.size != 1:
        raise InputError(f"{name} must be a scalar, but has shape {g.shape}; wrap it in cp.sum")
    if not g.is_convex():
        raise InputError(
            f"{name} is not convex by cvxpy's DCP rules (its curvature is {g.curvature.lower()}); "
            "if it is convex, write it with atoms that show it, such as cp.norm or cp.sum_squares"
        )
    require_constraints(terms.auxiliary, name)
    require_constraints(terms.side, "subject_to")
    written = cp.Problem(cp.Minimize(g), [*terms.auxiliary, *terms.side])
    if written.is_mixed_integer():
        raise InputError(f"{whose} has an integer variable, which is not convex")
    if any(parameter.value is None for parameter in written.parameters()):
        raise InputError(f"{whose} has a cvxpy Parameter with no value")
    for value in (constant.value for constant in written.constants()):
        if np.isnan(value.data if sparse.issparse(value) else value).any():
            raise InputError(f"{whose} has a constant that is NaN; use inf for an absent bound")
    ones = np.ones(model.design.p)
    Balancer(terms.b, terms.b, 0 * ones, ones).visit(g)  # refuses what it cannot rescale


def _spot_check(model: Model) -> None:
    """Certificates rest on value, prox and dual_norm, so a slip in one would go unseen."""
    evaluator, random = Evaluator(model), np.random.default_rng(0)
    remedy = "tl.check_penalty(penalty) tests it in full"
    for size in (0.3, 3.0):
        v = size * random.normal(size=model.design.p)
        for method, agrees in _SPOT_CHECKS.items():
            what = f"the {method} of penalty {model.penalty}"
            with users_code(f"{what} failed on a NumPy vector", "see help(tl.penalty)"):
                if model.penalty.offers(method) and not agrees(model.penalty, evaluator, v):
                    raise InputError(f"{what} disagrees with its expression; {remedy}")


def _is_value(penalty: Penalty, evaluator: Evaluator, v: Array) -> bool:
    g = evaluator.written_value(v)
    return not np.isfinite(g) or bool(np.isclose(evaluator.value(v), g, 1e-5))


def _is_prox(penalty: Penalty, evaluator: Evaluator, v: Array) -> bool:
    """Whether its answer beats its neighbours toward v and toward 0, and those opposite."""
    x = penalty.prox(v.copy(), STEP)
    if np.shape(x) != v.shape:
        return False
    points = np.array([x, *(x + s * way for way in (v - x, x) for s in (0.02, -0.02))])
    costs = 0.5 * ((points - v) ** 2).sum(axis=1) + STEP * evaluator.values(points)
    return bool(costs[0] <= costs.min() + 1e-7 * abs(costs.min()))


def _is_dual_norm(penalty: Penalty, evaluator: Evaluator, v: Array) -> bool:
    """Hölder's inequality catches one too small; it is 1 at a subgradient, which a prox gives."""
    g, size = evaluator.value(v), penalty.dual_norm(v.copy())
    if v @ v > g * size * (1 + 1e-6):
        return False
    if size == np.inf:  # a seminorm, whose dual norm is not used
        return True
    step = float(v @ v) / (2 * g)  # too short to reach 0
    x = penalty.prox(v.copy(), step) if penalty.offers("prox") else evaluator.written_prox(v, step)
    return bool(penalty.dual_norm((v - x) / step) <= 1 + 1e-3)


_SPOT_CHECKS = {"value": _is_value, "prox": _is_prox, "dual_norm": _is_dual_norm}
