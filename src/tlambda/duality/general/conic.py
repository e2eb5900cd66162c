"""A loss that is only an expression, or has kinks: everything comes from the joint cone program."""

from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from tlambda.duality.general.base import LossMap
from tlambda.errors import InputError, SolverError
from tlambda.model import Model
from tlambda.results.solution import Certified, Deferred, Form
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.solvers.conic.joint import Answer, Joint
from tlambda.util.tolerances import KKT_TOL, NEARLY_EXACT, RIGOROUS_TOL


class ConicMap(LossMap):
    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        joint = start and start.solution.start  # with its compiled loss, and a warm start
        if not (isinstance(joint, Joint) and joint.model is self.model):
            joint = Joint(self.model)
        if form == "constrained":
            answer = joint.constrained(level, self.floor.t_min)
            lam = answer.solution.lam and joint.multiplier(answer, 1, answer.solution.lam)
            fit, bound = answer.solution._replace(lam=lam), answer.bound + lam * level
        elif level == inf:
            answer = joint.null_fit()
            fit, bound = answer.solution._replace(lam_max=self._lam_max(answer)), answer.bound
            fit = fit._replace(duals=self._duals(fit.lam_max) if self.model.subject_to else ())
        else:
            answer = joint.penalized(level) if level else joint.unpenalized()
            fit, bound = answer.solution, answer.bound
        df = Deferred(partial(_df, self.model, fit.lam))
        fit = fit._replace(df=df, start=joint if 0 < level < inf else None)
        return self.certified(fit, bound, form, level)

    def _exact(self, form: Form, level: float, start: Certified | None = None) -> Certified:
        """lam_max costs several fits here, so it is found only where λ may be past it.

        Subclasses skip this, as their quick methods give lam_max.
        """
        is_dear = type(self) is ConicMap and not self.has_found("_at_t_min")
        if is_dear and form == "penalized" and 0 < level < inf:
            with suppress(SolverError):
                point = self._optimum(form, level, start)
                if level * (point.t - self.floor.t_min) > RIGOROUS_TOL * self.model.sample.size:
                    return point
        return super()._exact(form, level, start)

    def _duals(self, lam_max: Any) -> tuple[Any, ...]:
        """Those of the side constraints at t_min. Where lam_max is inf none exist, and 0 stands."""
        if lam_max == inf:
            return Evaluator(self.model).slack_duals()
        return (Joint(self.model).penalized(lam_max) if lam_max else self._at_t_max).solution.duals

    def _lam_max(self, null_fit: Answer) -> float:
        try:
            return Joint(self.model).lam_max(null_fit)
        except SolverError:  # 1/λ has no greatest value if the null fit has the least loss
            excess = null_fit.bound - self._at_t_max.loss
            if excess > KKT_TOL * self.model.sample.size:
                raise
            return 0.0

    def _budget_near(self, bound: float) -> float | None:
        with suppress(SolverError):  # as at or below the least loss
            return max(self.g(Joint(self.model).residual(bound).solution.coef), self.floor.t_min)
        return None

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        joint, typical = Joint(self.model), self.model.sample.size / (t - self.floor.t_min)
        return joint.multiplier(
            joint.constrained(t, self.floor.t_min), -1, point.solution.lam or typical
        )

    def _budgets(self, point: Certified) -> tuple[float, float]:
        answer = (joint := Joint(self.model)).penalized(point.solution.lam)
        ends = [joint.extreme_solution(answer, sign) for sign in (1, -1)]
        low, high = (self.g(end.solution.coef) for end in ends)
        # A lone solution on curved cones is a set with no interior, and is found less exactly.
        error = max(end.point.error for end in ends)
        if high - low <= max(RIGOROUS_TOL, 10 * error) * abs(high):
            return point.t, point.t
        if error > NEARLY_EXACT:
            raise SolverError(f"the budgets of this lam were found only to {error:.0e}")
        return max(low, self.floor.t_min), high

    def _require_native(self) -> None:
        raise InputError(f"no native engine takes {self.model.sample.loss}; use solver='auto'")


def _df(model: Model, lam: float) -> float | None:
    with suppress(SolverError):
        return Joint(model).df(lam)
    return None
