"""g(b) and the side constraints at given coefficients, from their cvxpy expressions."""

from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np

from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled
from tlambda.conic.exact import solve_at
from tlambda.conic.scaling import SMALLER, Scaling
from tlambda.forms.formulas import Terms
from tlambda.model import Model
from tlambda.penalties.base import for_each
from tlambda.penalties.domain import domain
from tlambda.util.arrays import Array, with_exact_ties
from tlambda.util.threads import cached_property, exclusive

EDGE = 1e-9
"""A solver's answer may miss the edge of g's domain by this share of its size."""

_WRITTEN: "WeakKeyDictionary[Any, Terms]" = WeakKeyDictionary()
"""A sum of many terms takes cvxpy longer to build than a fit takes."""


class Evaluator:
    """Holds cvxpy objects, so it lives for one public call."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    @exclusive
    def _terms(self) -> Terms:
        if self.model.subject_to is not None:  # these depend on the data's scales
            return Terms.of(self.model)
        if (penalty := self.model.penalty) not in _WRITTEN:
            _WRITTEN[penalty] = Terms.of(self.model)
        return _WRITTEN[penalty]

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
        penalty = self.model.penalty
        pieces = None if penalty.trusted else penalty.piecewise
        if not (pieces or penalty.offers("value")):
            return np.array([self.written_value(coef) for coef in coefs])
        with np.errstate(all="ignore"):
            values: Array = pieces.value(coefs) if pieces else for_each(penalty, "value", coefs)
        for i in np.flatnonzero(~np.isfinite(values)):
            values[i] = self.written_value(coefs[i])
        return values

    def value(self, coef: Array) -> float:
        return float(self.values(coef[None])[0])

    def checked_value(self, coef: Array) -> float:
        """g by the library's own formula, or else by the expression: never by a user's `value`."""
        return self.value(coef) if self.model.trusted else self.written_value(coef)

    @exclusive
    def written_value(self, coef: Array) -> float:
        """g from the cvxpy expression alone."""
        terms = self._terms
        if not np.isfinite(coef).all():
            return np.inf
        if self.solves:
            return self._minimum_over_auxiliary(coef)
        if self._violation(coef, self._domain) > 100 * EDGE:
            return np.inf
        terms.b.value = coef
        if not np.isfinite(value := np.sum(terms.g.value)):
            noise = EDGE * np.maximum(np.abs(coef).max(), self.sizes(coef))
            terms.b.value = np.where(np.abs(coef) > noise, coef, 0.0)
            value = np.sum(terms.g.value)
        return float(value) if np.isfinite(value) else np.inf

    @exclusive
    def violation(self, coef: Array) -> float:
        """The largest relative violation of a side constraint."""
        bounds = self.model.bounds
        is_inside = bounds is not None and ((bounds[0] <= coef) & (coef <= bounds[1])).all()
        return 0.0 if is_inside else self.written_violation(coef)

    @exclusive
    def written_violation(self, coef: Array) -> float:
        return self._violation(coef, self._side)

    @exclusive
    def allows(self, coef: Array) -> bool:
        """Whether coef is known to meet the side constraints and to lie in g's domain."""
        side = self._side
        if any(self._has_auxiliary(constraint) for constraint in side):
            return False
        self._terms.b.value = coef
        checkable = [c for c in [*side, *self._domain] if not self._has_auxiliary(c)]
        met = all(np.all(_excess(constraint) <= 0) for constraint in checkable)
        return met and bool(np.isfinite(self.value(coef)))

    @exclusive
    def slack_duals(self) -> tuple[Any, ...]:
        """The multipliers of side constraints that do not bind."""
        return tuple(np.zeros(c.shape) if c.shape else 0.0 for c in self._terms.side)

    def sizes(self, coef: Array) -> Array:
        """What an error in each coefficient is measured against.

        The data's scaling is a floor, or pure noise would be judged by its own size. It also caps
        constant columns, or one vast coefficient that costs nothing would excuse every error.
        """
        data, live = self._data_scaling, self.model.design.matrix.norms > 0
        cap = SMALLER * np.max(np.abs(coef), where=live, initial=data.radius)
        return Scaling.around(self.model, np.clip(coef, -cap, cap), data).sizes(self.model.design)

    @cached_property
    def _data_scaling(self) -> Scaling:
        return Scaling.of_data(self.model)

    @cached_property
    def _domain(self) -> list[Any]:
        return domain(self._terms.g) + _with_domains(self._terms.auxiliary)

    @cached_property
    def _side(self) -> list[Any]:
        return _with_domains(self._terms.side)

    def _has_auxiliary(self, item: Any) -> bool:
        return any(variable is not self._terms.b for variable in item.variables())

    def _violation(self, coef: Array, constraints: list[Any]) -> float:
        """Each excess, over the size of its constraint's sides here or at a typical point."""
        b, worst = self._terms.b, 0.0
        for constraint in (c for c in constraints if not self._has_auxiliary(c)):
            b.value = coef
            if not (excess := np.nan_to_num(_excess(constraint), posinf=np.inf)).max() > 0:
                continue
            sides = [side.value for side in constraint.args]
            b.value = coef + self.sizes(coef) * np.random.default_rng(0).uniform(0.3, 1, coef.size)
            sides += [side.value for side in constraint.args]
            sides = [np.nan_to_num(np.abs(side), posinf=0.0) for side in sides]
            size = max(side.max() for side in sides) or 1.0
            if _is_elementwise(constraint):
                rows = np.maximum.reduce(np.broadcast_arrays(*sides))
                size = np.where(rows > 0, rows, size)
            worst = max(worst, float(np.max(excess / size)))
        return worst

    @cached_property
    @exclusive
    def _program(self) -> Any:
        return Compiled(self._terms.b, self._terms.g, self._terms.auxiliary).program

    def subgradient(self, coef: Array) -> Array:
        """A subgradient of g, to be used only along the directions in which g is smooth."""
        if piece := self.model.piece(with_exact_ties(coef)):
            return np.asarray(piece.gradient / abs(piece.basis).sum(axis=1) @ piece.basis)
        frame, (x, z, *_) = self._solved_at(coef)
        return np.asarray((frame.program.g.slope(x) + frame.program.Gt @ z) / frame.units)[
            : coef.size
        ]

    def _solved_at(self, coef: Array) -> Any:
        sizes = np.abs(coef) + (np.abs(coef).max() or 1.0) * (coef == 0)
        return solve_at(self._program, coef, np.maximum(sizes, 1e-6 * sizes.max()))

    def _minimum_over_auxiliary(self, coef: Array) -> float:
        try:
            frame, point = self._solved_at(coef)
        except NoAnswerError as error:
            if error.status.startswith(("infeasible", "unbounded")):
                return np.inf if error.status.startswith("infeasible") else -np.inf
            raise
        return float(frame.program.g(point.x))


def _with_domains(constraints: list[Any]) -> list[Any]:
    """By its value alone, inv_pos(b) <= 1 would hold for any negative b."""
    return [each for c in constraints for each in (c, *domain(c))]


def _is_elementwise(constraint: Any) -> bool:
    return isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)


def _excess(constraint: Any) -> Any:
    """By how much a constraint fails. cvxpy's own measure takes a solve for some cones."""
    if isinstance(constraint, cp.ExpCone):
        x, y, z = (np.asarray(side.value, dtype=float) for side in constraint.args)
        inside = np.minimum(
            y * np.exp(x / y) - z, np.hypot(np.maximum(x, 0), y) + np.maximum(-z, 0)
        )
        return np.where(y > 0, inside, np.maximum.reduce([x, -y, -z]))
    if isinstance(constraint, cp.PowCone3D):
        (x, y, z), a = (side.value for side in constraint.args), constraint.alpha.value
        return np.maximum(-np.minimum(x, y), abs(z) - np.abs(x) ** a * np.abs(y) ** (1 - a))
    return np.abs(constraint.residual)
