"""g(b) and the side constraints at given coefficients."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.forms.formulas import Terms
from tlambda.model import Model
from tlambda.penalties.base import for_each
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.rescaling import Balancer, row_sizes
from tlambda.solvers.conic.scaling import MISMATCH, Zoom
from tlambda.util.arrays import Array
from tlambda.util.threads import exclusive

DUST = 1e-9
"""A solver's answer may miss the edge of g's domain by this share of its size."""


class Evaluator:
    """Holds cvxpy objects, so it lives for one public call."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.model)

    @cached_property
    @exclusive
    def solves(self) -> bool:
        """Whether g has variables of its own, so that evaluating its expression takes a solve."""
        return any(self._has_auxiliary(part) for part in [self._terms.g, *self._terms.auxiliary])

    @exclusive
    def is_nonnegative(self) -> bool:
        """Whether cvxpy can tell that g >= 0."""
        return bool(self._terms.g.is_nonneg())

    def values(self, coefs: Array) -> Array:
        """g of each row; inf outside its domain."""
        if not self.model.penalty.offers("value"):
            return np.array([self.written_value(coef) for coef in coefs])
        with np.errstate(all="ignore"):
            values = for_each(self.model.penalty, "value", coefs)
        for i in np.flatnonzero(~np.isfinite(values)):
            values[i] = self.written_value(coefs[i])
        return values

    def value(self, coef: Array) -> float:
        return float(self.values(coef[None])[0])

    @exclusive
    def written_value(self, coef: Array) -> float:
        """g from the cvxpy expression alone."""
        terms = self._terms
        if self.solves:
            return self._minimum_over_auxiliary(coef)
        if self._violation(coef, self._domain) > 100 * DUST:
            return np.inf
        terms.b.value = coef
        if not np.isfinite(value := np.sum(terms.g.value)):
            dust = DUST * np.maximum(np.abs(coef).max(), self._sizes(coef))
            terms.b.value = np.where(np.abs(coef) > dust, coef, 0.0)
            value = np.sum(terms.g.value)
        return float(value) if np.isfinite(value) else np.inf

    @exclusive
    def violation(self, coef: Array) -> float:
        """The largest relative violation of a side constraint."""
        return self._violation(coef, self._terms.side)

    @exclusive
    def allows(self, coef: Array) -> bool:
        """Whether coef is known to meet the side constraints and to lie in g's domain."""
        side = self._terms.side
        if any(self._has_auxiliary(constraint) for constraint in side):
            return False
        self._terms.b.value = coef
        checkable = [c for c in [*side, *self._domain] if not self._has_auxiliary(c)]
        met = all(np.all(constraint.violation() <= 0) for constraint in checkable)
        return met and bool(np.isfinite(self.value(coef)))

    @exclusive
    def slack_duals(self) -> tuple[Any, ...]:
        """The multipliers of side constraints that do not bind."""
        return tuple(np.zeros(c.shape) if c.shape else 0.0 for c in self._terms.side)

    @cached_property
    def _domain(self) -> list[Any]:
        return [c for c in [*self._terms.g.domain, *self._terms.auxiliary] if c.variables()]

    def _has_auxiliary(self, item: Any) -> bool:
        return any(variable is not self._terms.b for variable in item.variables())

    def _sizes(self, coef: Array) -> Array:
        """What an error in each coefficient is measured against.

        The data's zoom is a floor, or pure dust would be judged by its own size. It also caps
        constant columns, or one vast coefficient that costs nothing would excuse every error.
        """
        data, live = Zoom.of_data(self.model), self.model.design.matrix.norms > 0
        cap = MISMATCH * np.max(np.abs(coef), where=live, initial=data.radii.max())
        return Zoom.around(self.model, np.clip(coef, -cap, cap), data).sizes(self.model.design)

    def _violation(self, coef: Array, constraints: list[Any]) -> float:
        constraints = [c for c in constraints if not self._has_auxiliary(c)]
        if not constraints:
            return 0.0
        b = self._terms.b
        b.value = coef
        balancer = Balancer(b, b, coef, self._sizes(coef))
        worst = 0.0
        for constraint in constraints:
            sides = [balancer.visit(side) for side in constraint.args]
            if isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
                excess = (sides[0].centre - sides[1].centre) / row_sizes(sides)
                excess = abs(excess) if isinstance(constraint, cp.constraints.Equality) else excess
            else:
                excess = constraint.violation() / max(side.size for side in sides)
            worst = max(worst, float(np.nan_to_num(excess, nan=0.0, posinf=np.inf).max()))
        return worst

    def _minimum_over_auxiliary(self, coef: Array) -> float:
        """After a solve, auxiliary variables are optimal for g only if g was what it minimized."""
        terms, x = self._terms, cp.Variable(coef.size)
        radius = float(np.abs(coef).max()) or 1.0
        balancer = Balancer(terms.b, radius * x, np.zeros(coef.size), np.full(coef.size, radius))
        balancer.size_variables(terms.auxiliary)
        g = balancer.visit(terms.g)
        constraints = [balancer.constraint(constraint)[0] for constraint in terms.auxiliary]
        problem = cp.Problem(cp.Minimize(g.expression / g.size), [x == coef / radius, *constraints])
        try:
            backend.solve(problem, "clarabel")
        except NoAnswerError as error:
            if error.status.startswith(("infeasible", "unbounded")):
                return np.inf if error.status.startswith("infeasible") else -np.inf
            raise
        least = float(problem.solution.opt_val)
        return 0.0 if abs(least) < DUST / 10 else least * g.size
