"""Quantile loss. With the lasso the least loss within a budget is piecewise linear in t.

Its corners are the vertices that the simplex method finds, and its slopes are the multipliers. The
edge that holds a budget is found as by Eisner and Severance (1976): solve at the slope of the chord
between two vertices, until no vertex lies below that chord.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tlambda.duality.general.base import Quick
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.general.gaps import duality_gaps
from tlambda.errors import SolverError
from tlambda.results.solution import Certified, Form, Solution
from tlambda.util.arrays import Array
from tlambda.util.tolerances import BUDGET_ACCURACY, KKT_TOL, RIGOROUS_TOL

if TYPE_CHECKING:
    from tlambda.solvers.simplex import Simplex, Vertex

NUDGE = 10 * BUDGET_ACCURACY
"""A relative change in λ that the simplex method can tell from none."""


class QuantileMap(ConicMap):
    def _quick(self, form: Form, points: int, is_warm: bool = False) -> Quick | None:
        model = self.model
        is_linear = model.is_lasso and model.trusted and model.sample.K == 1
        return Quick("simplex", self._by_simplex) if is_linear and form != "residual" else None

    def _simplex(self) -> "Simplex":
        from tlambda.solvers.simplex import Simplex  # loads Numba

        return Simplex(self.model)

    def _by_simplex(self, form: Form, levels: list[float], tol: float) -> Iterator[Certified]:
        with suppress(SolverError):
            simplex = self._simplex()
            for level in levels:
                if form == "constrained":
                    fit, slopes = self._on_edge(simplex, level, level * (1 + BUDGET_ACCURACY))
                elif level == np.inf:
                    fit, _, slopes = simplex.null
                    fit = fit._replace(lam_max=self._on_edge(simplex, 0.0, 0.0)[0].lam)
                else:
                    fit, _, slopes = simplex.vertex(level) if level else self._last_vertex(simplex)
                yield self._certify(fit, slopes, form, level)

    def _on_edge(self, simplex: "Simplex", t: float, side: float) -> tuple[Solution, Array]:
        """The fit at t, and its dual point, on the edge whose budgets span `side`."""
        inner = max((v for v in simplex.known if v.t <= side), key=lambda v: (v.t, -v.fit.lam))
        outer = min((v for v in simplex.known if v.t > side), key=lambda v: v.t, default=None)
        while True:
            lam = simplex.slope(inner, outer) if outer else min(inner.fit.lam, simplex.top) / 2
            if not lam > RIGOROUS_TOL * simplex.top:
                if not side or not self.is_slack(t):
                    raise SolverError("λ is too near 0 for the simplex method")
                return self._at_t_max.solution, simplex.vertex(0.0).slopes
            new = simplex.vertex(lam)
            if outer and not inner.t * (1 + KKT_TOL) < new.t < outer.t * (1 - KKT_TOL):
                break
            inner, outer = (new, outer) if new.t <= side else (inner, new)
        if outer.t - inner.t < RIGOROUS_TOL * outer.t:
            raise SolverError("the edge is too short to give its slope")
        share = (t - inner.t) / (outer.t - inner.t) if t > inner.t * (1 + BUDGET_ACCURACY) else 0.0
        a, b = inner.fit, outer.fit
        coef, shift = a.coef + share * (b.coef - a.coef), a.shift + share * (b.shift - a.shift)
        return a._replace(coef=coef, shift=shift, lam=lam), new.slopes

    def _last_vertex(self, simplex: "Simplex") -> "Vertex":
        """Of those of least loss, that of least g."""
        inner, last = simplex.null, simplex.vertex(0.0)
        while last.t > inner.t * (1 + NUDGE):
            if (lam := simplex.slope(inner, last)) <= KKT_TOL * simplex.top:
                break
            if (new := simplex.vertex(lam / 2)).t <= inner.t:
                raise SolverError("the last edge is too flat to find")
            inner = new
        return last._replace(fit=inner.fit._replace(lam=0.0))

    def _certify(self, fit: Solution, slopes: Array, form: Form, level: float) -> Certified:
        sample, tau = self.model.sample, self.model.sample.loss.parameters["tau"]
        residuals, inside = sample.y - sample.eta(fit.coef, fit.shift), slopes.clip(-tau, 1 - tau)
        terms = np.maximum(tau * residuals, (tau - 1) * residuals)
        point = self._unproved(fit, self.model.penalty.value(fit.coef), sample.total(terms))
        if not np.abs(slopes - inside).mean() <= 1e2 * KKT_TOL:
            return point

        def of_loss(shrinks: Array) -> Array:
            return np.array([sample.total(terms + shrinks * inside * residuals)])

        gaps = duality_gaps(self.model, [point], sample.in_design_rows(slopes[None]), of_loss)
        return self._with_gap(point, gaps[0], form, level)

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        if point.solution.solver == "simplex":
            with suppress(SolverError):
                return self._on_edge(self._simplex(), t, t * (1 - BUDGET_ACCURACY))[0].lam
        return super()._highest_multiplier(point, t)

    def _budgets(self, point: Certified) -> tuple[float, float]:
        if self._quick("penalized", 1):
            with suppress(SolverError):
                simplex, lam = self._simplex(), point.solution.lam
                return simplex.vertex(lam * (1 + NUDGE)).t, simplex.vertex(lam * (1 - NUDGE)).t
        return super()._budgets(point)

    def _require_native(self) -> None:
        if not self._quick("penalized", 1):
            super()._require_native()
