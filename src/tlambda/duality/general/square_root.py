"""√RSS has the solutions of RSS: where that has the multiplier μ, this has λ = μ/(2√RSS)."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tlambda.duality import solve
from tlambda.duality.ends import Ends
from tlambda.duality.general.base import LossMap
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.root import RootFinder
from tlambda.errors import InfeasibleError
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.plan import Request
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL

INTERPOLATES = 1e-6
"""Below this share of its first value, √RSS is near its kink at 0 and left to the cone program."""


class SquareRootMap(ConicMap):
    noise = 1e-13

    @cached_property
    def _squares(self) -> Ends:
        return Ends(replace(self.model, design=replace(self.model.design, sample=None)))

    def _solved(self, form: Form, level: float) -> Certified:
        return solve.solve(self._squares, form, np.array([level]), Request())[0]

    def penalized(self, mu: float) -> Solution:
        return self._solved("penalized", mu).solution

    def _length(self, fit: Solution) -> float:
        return float(np.sqrt(self.model.design.rss(fit.coef)))

    def _interpolates(self, fit: Solution) -> bool:
        return self._length(fit) <= INTERPOLATES * self.model.sample.size

    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        shared = level
        if form == "penalized" and 0 < level < np.inf:
            # A fit that interpolates at some λ does so at every smaller one.
            is_past = start and level <= start.solution.lam and self.model.subject_to is None
            if start and is_past and start.loss <= KKT_TOL * self.model.sample.size:
                return start._replace(solution=start.solution._replace(lam=level))
            length = start.loss if start and 0 < start.loss < np.inf else self.model.sample.size
            root = RootFinder(self, lambda s: -s.lam / (2 * self._length(s) or np.inf)).root(
                -level, 2 * level * length, False, lambda mu: self._interpolates(self.penalized(mu))
            )
            if root is None:
                return super()._optimum(form, level, start)
            shared = root.lam
        point = self._solved(form, shared)
        fit, length = point.solution, self._length(point.solution)
        if self._interpolates(fit) and (fit.duals or (fit.lam > 0 and fit.lam_max != 0)):
            return super()._optimum(form, level, start)
        lam = level if form == "penalized" else fit.lam and fit.lam / (2 * length)
        fit = fit._replace(lam=lam, lam_max=fit.lam_max and fit.lam_max / (2 * length))
        duals = tuple(_divided(dual, 2 * length) for dual in fit.duals)
        return point._replace(solution=fit._replace(duals=duals), loss=length)

    def _budget_near(self, bound: float) -> float | None:
        with suppress(InfeasibleError):
            if bound > INTERPOLATES * self.model.sample.size:
                return self._solved("residual", bound**2).t
        return self.t_max

    def _budgets(self, point: Certified) -> tuple[float, float]:
        """√RSS is linear only along its residual, which only a fit that interpolates follows."""
        if self._interpolates(self._at_t_max.solution):
            return super()._budgets(point)
        return point.t, point.t

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        if self._interpolates(point.solution):
            return super()._highest_multiplier(point, t)
        return solve.multipliers(self._squares, t, Request())[1] / (2 * point.loss)

    def _require_native(self) -> None:
        LossMap._require_native(self)


def _divided(dual: Any, divisor: float) -> Any:
    """A cone's multiplier is a list of arrays."""
    if isinstance(dual, list):
        return [part / divisor for part in dual]
    return None if dual is None else dual / divisor
