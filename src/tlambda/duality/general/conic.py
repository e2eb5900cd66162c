"""A loss that is only an expression, or has kinks: everything comes from the joint cone program."""

from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.general.base import LossMap
from tlambda.errors import InputError, SolverError
from tlambda.model import Model
from tlambda.results.solution import Certified, Deferred, Form
from tlambda.solvers.column_generation import ColumnGeneration
from tlambda.solvers.joint import Joint
from tlambda.util.tolerances import KKT_TOL, NEARLY_EXACT, RIGOROUS_TOL


class ConicMap(LossMap):
    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        solver = start and start.solution.start  # with its compiled loss, and a warm start
        if not (isinstance(solver, ColumnGeneration) and solver.model is self.model):
            solver = ColumnGeneration(self.model)
        if form == "constrained":
            answer = solver.constrained(level, self.floor.t_min)
            fit, bound = answer.solution, answer.bound + answer.solution.lam * level
        elif level == inf:
            answer = solver.penalized(inf)
            lam_max = self._lam_max(solver, answer.bound)
            duals = self._duals(lam_max) if self.model.subject_to else ()
            fit, bound = answer.solution._replace(lam_max=lam_max, duals=duals), answer.bound
        else:
            answer = solver.penalized(level) if level else Joint(self.model).unpenalized()
            fit, bound = answer.solution, answer.bound
        df = Deferred(partial(_df, self.model, fit.lam))
        fit = fit._replace(df=df, start=solver if 0 < level < inf else None)
        return self.certified(fit, bound, form, level)

    def _duals(self, lam_max: Any) -> tuple[Any, ...]:
        """Those of the side constraints at t_min. Where lam_max is inf none exist, and 0 stands."""
        if lam_max == inf:
            return Evaluator(self.model).slack_duals()
        return (Joint(self.model).penalized(lam_max) if lam_max else self._at_t_max).solution.duals

    def _lam_max(self, solver: ColumnGeneration, null_loss: float) -> float:
        try:
            return solver.lam_max()
        except SolverError:  # 1/λ has no greatest value if the null fit has the least loss
            if null_loss - self._at_t_max.loss > KKT_TOL * self.model.sample.size:
                raise
            return 0.0

    def _budget_near(self, bound: float) -> float | None:
        with suppress(SolverError):  # as at or below the least loss
            coef = ColumnGeneration(self.model).residual(bound).solution.coef
            return max(self.g(coef), self.floor.t_min)
        return None

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        solver, t_min = ColumnGeneration(self.model), self.floor.t_min
        size = point.solution.lam or self.model.sample.size / (t - t_min)
        return solver.constrained(t, t_min, -1, size).solution.lam

    def _budgets(self, point: Certified) -> tuple[float, float]:
        answer = (solver := ColumnGeneration(self.model)).penalized(point.solution.lam)
        ends = [solver.joint.extreme_solution(answer, sign) for sign in (1, -1)]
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
        solver = ColumnGeneration(model)
        return solver.joint.df(solver.penalized(lam))
    return None
