"""The knots of a piecewise linear path, from certified fits alone.

The path is piecewise linear in t if the loss is piecewise quadratic, and g and the side constraints
are polyhedral (Rosset and Zhu, "Piecewise linear regularized solution paths", 2007).
Method: between two fits that no straight piece joins, solve where the tangents of λ*(t) meet, or
else at the slope of the loss's chord (Eisner and Severance, 1976), which finds the jumps of λ*.
Stopping rule: a straight piece joins each fit to the next. The tangents only say where to look.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from tlambda.conic.compiler import compiled
from tlambda.conic.programs import compiled_loss
from tlambda.duality.certify import Certifier, misreading
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.face import face_of
from tlambda.duality.solve import multipliers, solve, solve_at
from tlambda.duality.solver import Request, Solver
from tlambda.errors import InputError, SolverError
from tlambda.results.solution import Certified, Form
from tlambda.util.arrays import Array, with_exact_ties
from tlambda.util.tolerances import KKT_TOL, NEARLY_EXACT

SHARE = (3 - 5**0.5) / 2
"""Where along a chord its loss is tested. It is irrational, so no symmetry can hide a knot."""

Gap = tuple[Certified, Certified]


def knots(ends: Ends, engine: Solver | None, max_fits: float) -> tuple[list[Certified], Array]:
    """Return the fits at both ends and at each knot, and the highest multiplier of each."""
    if engine is None:
        return _Search(ends).knots(max_fits)
    solutions = (ends.lam_max and engine.knots()) or [ends.lowest]
    lams = np.array([solution.lam for solution in solutions])
    points = Certifier(ends, engine).certify("penalized", lams, solutions)
    if misreading(ends.model, solutions[-1].coef):
        return knots(Ends(ends.model.as_written, ends.plan), None, max_fits)
    if not all(point.certificate.passed for point in points):
        return knots(ends, None, max_fits)
    return points, np.append(np.inf, lams[1:])


class _Search:
    def __init__(self, ends: Ends) -> None:
        self.ends, self.model = ends, ends.model.reduced
        self._highest, self._slopes = dict[float, float](), dict[float, Any]()
        g = compiled(self.model).program
        loss = None if self.model.loss.is_quadratic else compiled_loss(self.model)
        if g.g.P.nnz or not g.is_polyhedral or (loss and not loss.is_polyhedral):
            raise InputError(
                f"the path of {self.model.penalty} under loss {self.model.loss} is curved: knots() "
                "needs a piecewise linear penalty, linear side constraints, and a piecewise linear "
                "or quadratic loss; use path()"
            )
        self.is_linear = loss is not None and not loss.g.P.nnz

    def knots(self, max_fits: float) -> tuple[list[Certified], Array]:
        ends = self.ends
        fits = self.solve("constrained", [ends.floor.t_min, np.inf][: 1 + bool(ends.lam_max)])
        gaps = list(pairwise(fits))
        while gaps := [gap for gap in gaps if self.highest_if_straight(*gap) is None]:
            if len(fits) + len(gaps) > max_fits:
                raise InputError(
                    f"this path has too many knots to find with max_fits={max_fits:,.0f}; raise "
                    "that, or use path(), which is as exact at any budgets"
                )
            fits += (inner := self.between(gaps))
            gaps = [g for (a, b), m in zip(gaps, inner, strict=True) for g in ((a, m), (m, b))]
        fits.sort(key=lambda fit: fit.t)
        kept = fits[:1]
        for fit, following in pairwise(fits[1:]):
            if self.highest_if_straight(kept[-1], following) is None:
                kept.append(fit)
        kept += fits[1:][-1:]
        highest = [np.inf, *(self.highest_if_straight(*gap) for gap in pairwise(kept))]
        return list(map(self.with_exact_zeros, kept)), np.array(highest)

    def with_exact_zeros(self, point: Certified) -> Certified:
        """Return a knot without the trace of an entering term that rounding its budget leaves."""
        fit, norms = point.solution, self.model.design.matrix.norms
        if not 0 < fit.lam < self.ends.lam_max:
            return point
        sizes = np.abs(fit.coef) * norms
        is_trace = (sizes > 0) & (sizes < NEARLY_EXACT * sizes.max())
        coef = with_exact_ties(np.where(is_trace, 0.0, fit.coef), NEARLY_EXACT)
        face = self.model.has_gradient and face_of(self.model, fit._replace(coef=coef, face=None))
        fit = fit._replace(face=face, df=None) if face else fit
        return point._replace(solution=fit._replace(coef=coef))

    def solve(self, form: Form, levels: Any) -> list[Certified]:
        return solve(self.ends, form, np.array(levels), Request()) if len(levels) else []

    def between(self, gaps: list[Gap]) -> list[Certified]:
        """Return a constrained fit inside each gap."""
        ts = np.array([self.where_tangents_meet(*gap) for gap in gaps])
        low, high, fall = np.array([(a.t, b.t, a.loss - b.loss) for a, b in gaps]).T
        found: dict[int, Certified] = {}
        if self.model.may_have_kinks:  # only the penalized form lands on a kink exactly
            with suppress(SolverError):  # it is ill-posed where λ* is all but level
                at = np.flatnonzero(np.isnan(ts)).tolist()
                fits = self.solve("penalized", (fall / (high - low))[at])
                for i, fit in zip(at, fits, strict=True):
                    if low[i] < fit.t < high[i]:
                        request = Request(near=fit.solution)
                        found[i] = solve_at(self.ends, "constrained", fit.t, request)
        rest = [i for i in range(len(gaps)) if i not in found]
        ts = np.where(np.isnan(ts), (low + high) / 2, ts)
        found |= zip(rest, self.solve("constrained", ts[rest]), strict=True)
        return [found[i] for i in range(len(gaps))]

    @np.errstate(all="ignore")
    def where_tangents_meet(self, a: Certified, b: Certified) -> float:
        """Return the budget at which the tangents of λ*(t) meet; NaN unless it is in the gap."""
        if self.is_linear:
            return np.nan
        left, right = map(self.slope, (a, b))
        share = ((b.solution.lam - a.solution.lam) / (b.t - a.t) - right) / (left - right)
        return a.t + share * (b.t - a.t) if 1e-9 < share < 1 - 1e-9 else np.nan

    def slope(self, fit: Certified) -> Any:
        """Return dλ/dt, from a straight piece that the fit is known to be on, or from its face."""
        if fit.t in self._slopes:
            return self._slopes[fit.t]
        face, lam = fit.solution.face, fit.solution.lam
        response = face and 0 < lam < self.ends.lam_max and face.response
        return np.divide(-lam, response[1] if response else np.nan)

    def highest_if_straight(self, a: Certified, b: Certified) -> float | None:
        """Return λ*(t) just before b, if the chord from a to b is part of the path.

        dL/dt = −λ, so it is if the loss along it falls as a λ that is linear in t would make it.
        """
        first, last, shares = a.solution, b.solution, np.array([0, SHARE, 1])
        chord = [
            first._replace(
                coef=(1 - s) * first.coef + s * last.coef,
                shift=(1 - s) * first.shift + s * last.shift,
                slope=None,
            )
            for s in shares
        ]
        loss, width = datafit(self.model, *chord), b.t - a.t
        error = 2 * loss.loss_rounding.max()
        error += first.lam * (NEARLY_EXACT * width + KKT_TOL * max(abs(a.t), abs(b.t)))

        for lam in self.multipliers_before(a, b):
            falls = width * shares * (first.lam + shares * (lam - first.lam) / 2)
            if np.abs(loss.losses - loss.losses[0] + falls).max() <= error:
                for t in a.t, b.t:
                    self._slopes.setdefault(t, np.divide(lam - first.lam, width or np.nan))
                return lam
        return None

    def multipliers_before(self, a: Certified, b: Certified) -> Iterator[float]:
        """Yield what λ* could be just before b on a straight piece from a, the cheapest first."""
        yield from (b.solution.lam, a.solution.lam)
        if not self.is_linear:
            if b.t not in self._highest:
                self._highest[b.t] = multipliers(self.ends, b.t, b.solution)[1]
            yield self._highest[b.t]
