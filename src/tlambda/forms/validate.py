"""Checks on what a user wrote, so that a mistake is named instead of solved."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.arrays import Array
from tlambda.data.design import Design
from tlambda.errors import InputError, TlambdaError
from tlambda.forms.balance import Balancer
from tlambda.forms.evaluate import Evaluator
from tlambda.forms.formulas import Terms
from tlambda.penalties.base import Penalty
from tlambda.solvers import exclusive
from tlambda.task import Task


def require_penalty(penalty: Any) -> None:
    if not isinstance(penalty, Penalty):
        raise InputError(
            f"penalty={penalty!r} is not a Penalty; pass an instance such as tl.Lasso(), or wrap "
            "a function with tl.penalty(function)"
        )


def checked_task(design: Design, penalty: Penalty, subject_to: Any) -> Task:
    require_penalty(penalty)
    if subject_to is not None and not callable(subject_to):
        raise InputError("subject_to must be a function, such as lambda b: [b >= 0]")
    task = Task(design, penalty.bind(design.transform.features), subject_to)
    if subject_to is not None or not penalty.trusted:
        require_convex(task)
    if not penalty.trusted and any(map(task.penalty.offers, ("value", "prox", "dual_norm"))):
        _spot_check(task)
    return task


@exclusive
def require_convex(task: Task) -> None:
    """g must be one convex scalar, and every constraint convex."""
    try:
        terms = Terms.of(task)
    except TlambdaError:
        raise
    except Exception as error:  # the user's own code, which may raise anything
        whose = f"penalty {task.penalty}" + (" or subject_to" if task.subject_to else "")
        raise InputError(
            f"{whose} failed on a cvxpy variable of length {task.design.p} "
            f"({type(error).__name__}: {str(error).strip()}); write it with cvxpy's functions"
        ) from error
    g, name = terms.g, f"penalty {task.penalty}"
    if not isinstance(g, cp.Expression):
        raise InputError(f"{name} must return a cvxpy expression, not {type(g).__name__}")
    if g.size != 1:
        raise InputError(f"{name} must be a scalar, but has shape {g.shape}; wrap it in cp.sum")
    if not g.is_convex():
        raise InputError(
            f"{name} is not convex by cvxpy's DCP rules (its curvature is {g.curvature.lower()}); "
            "if it is convex, write it with atoms that show it, such as cp.norm or cp.sum_squares"
        )
    _require_constraints(terms.auxiliary, name)
    _require_constraints(terms.side, "subject_to")
    written = cp.Problem(cp.Minimize(g), [*terms.auxiliary, *terms.side])
    if written.is_mixed_integer():
        raise InputError(f"{name} or subject_to has an integer variable, which is not convex")
    if any(parameter.value is None for parameter in written.parameters()):
        raise InputError(f"{name} or subject_to has a cvxpy Parameter with no value")
    ones = np.ones(task.design.p)
    Balancer(terms.b, terms.b, 0 * ones, ones).visit(g)  # refuses what it cannot rescale


def _require_constraints(constraints: list[Any], whose: str) -> None:
    for i, constraint in enumerate(constraints):
        if not isinstance(constraint, cp.Constraint):
            raise InputError(
                f"{whose} must give a list of cvxpy constraints, but item {i} is {constraint!r}"
            )
        if not constraint.is_dcp():
            raise InputError(f"constraint {i} of {whose} is not convex by cvxpy's DCP rules")


def _spot_check(task: Task) -> None:
    """Certificates rest on value, prox and dual_norm, so a slip in one would go unseen."""
    penalty, evaluator = task.penalty, Evaluator(task)
    random = np.random.default_rng(0)

    def refuse(method: str) -> InputError:
        return InputError(
            f"the {method} of penalty {penalty} disagrees with its expression; "
            "tl.check_penalty(penalty) tests it in full"
        )

    for size in (0.3, 3.0):
        v = size * random.normal(size=task.design.p)
        g = evaluator.written_value(v)
        if (
            penalty.offers("value")
            and np.isfinite(g)
            and not np.isclose(penalty.value(v.copy()), g, 1e-5)
        ):
            raise refuse("value")
        if penalty.offers("dual_norm") and v @ v > g * penalty.dual_norm(v.copy()) * (1 + 1e-6):
            raise refuse("dual_norm")
        if penalty.offers("prox") and not _is_prox(evaluator, penalty.prox(v.copy(), 0.3), v, 0.3):
            raise refuse("prox")


def _is_prox(evaluator: Evaluator, x: Array, v: Array, step: float) -> bool:
    """Whether x beats its neighbours toward v and toward 0, and those opposite."""
    if np.shape(x) != v.shape:
        return False
    points = np.array([x, *(x + s * way for way in (v - x, x) for s in (0.02, -0.02))])
    costs = 0.5 * ((points - v) ** 2).sum(axis=1) + step * evaluator.values(points)
    return bool(costs[0] <= costs.min() + 1e-7 * abs(costs.min()))
