"""The quantile lasso, whose least loss within a budget is piecewise linear in t.

Its corners are the vertices that the simplex method finds, and its slopes are the multipliers. The
edge that holds a budget is found as by Eisner and Severance (1976): solve at the slope of the chord
between two vertices, until no vertex lies below that chord.
"""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Planned
from tlambda.solvers.simplex import Simplex, Vertex
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import BUDGET_ACCURACY, KKT_TOL, RIGOROUS_TOL

NUDGE = 10 * BUDGET_ACCURACY
"""A relative change in λ that the simplex method can tell from none."""


class QuantileLasso(Planned):
    name, is_exact = "simplex", True

    @classmethod
    def accepts(cls, model: Model) -> bool:
        return model.is_lasso and model.trusted and model.sample.K == 1

    @cached_property
    def simplex(self) -> Simplex:
        return Simplex(self.model)

    def penalized(self, lam: float) -> Solution:
        return self.simplex.vertex(lam).fit

    def constrained(self, t: float) -> Solution:
        return self._on_edge(t, t * (1 + BUDGET_ACCURACY))

    def residual(self, bound: float) -> Solution:
        def gain(vertex: Vertex) -> float:
            return -self.model.sample.value(vertex.fit.coef, vertex.fit.shift)

        return self._on_edge(-bound, -bound * (1 - BUDGET_ACCURACY), gain)

    def null_fit(self) -> Solution:
        first_edge = self._on_edge(0.0, 0.0)
        return first_edge._replace(lam=np.inf, lam_max=first_edge.lam)

    def unpenalized(self, fit: Solution | None = None) -> Solution:
        simplex = self.simplex
        inner, last = simplex.null, simplex.vertex(0.0)
        while last.t > inner.t * (1 + NUDGE):
            if (lam := simplex.slope(inner, last)) <= KKT_TOL * simplex.top:
                break
            if (new := simplex.vertex(lam / 2)).t <= inner.t:
                raise SolverError("the last edge is too flat to find")
            inner = new
        return inner.fit._replace(lam=0.0, slope=last.fit.slope)

    def highest_multiplier(self, fit: Solution, t: float) -> float:
        return self._on_edge(t, t * (1 - BUDGET_ACCURACY)).lam

    def budgets(self, fit: Solution) -> tuple[float, float]:
        low, high = (self.simplex.vertex(fit.lam * (1 + side)).t for side in (NUDGE, -NUDGE))
        return low, high

    def _on_edge(
        self, level: float, side: float, of: Callable[[Vertex], float] = attrgetter("t")
    ) -> Solution:
        """The fit at a level, on the edge that spans `side`. `of` gives a vertex's level."""
        simplex = self.simplex
        inner = max((v for v in simplex.known if of(v) <= side), key=lambda v: (v.t, -v.fit.lam))
        outer = min((v for v in simplex.known if of(v) > side), key=lambda v: v.t, default=None)
        while True:
            lam = simplex.slope(inner, outer) if outer else min(inner.fit.lam, simplex.top) / 2
            if not lam > RIGOROUS_TOL * simplex.top:
                raise SolverError("λ is too near 0 for the simplex method")
            new = simplex.vertex(lam)
            if outer and not inner.t * (1 + KKT_TOL) < new.t < outer.t * (1 - KKT_TOL):
                break
            inner, outer = (new, outer) if of(new) <= side else (inner, new)
        if outer.t - inner.t < RIGOROUS_TOL * outer.t:
            raise SolverError("the edge is too short to give its slope")
        past = level - of(inner)
        share = past / (of(outer) - of(inner)) if past > BUDGET_ACCURACY * abs(level) else 0.0
        a, b = inner.fit, outer.fit
        coef, shift = a.coef + share * (b.coef - a.coef), a.shift + share * (b.shift - a.shift)
        return a._replace(coef=coef, shift=shift, lam=lam, slope=new.fit.slope)
