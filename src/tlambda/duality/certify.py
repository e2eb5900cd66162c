"""Certificates for the solutions of any form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tlambda.duality import bounds
from tlambda.duality.estimates import Estimator
from tlambda.model import Model
from tlambda.results.certificate import Certificate
from tlambda.results.solution import Form, Solution
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.solvers.conic.scaling import Zoom, whitening_choices
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.tolerances import ESTIMATED_TOL, RIGOROUS_TOL

ROUNDING = 16 * EPS
SOLVER_NOISE = 1e-10


@dataclass(frozen=True, eq=False)
class Measures:
    """Several solutions, a row or an entry each. Sizes are in units of RSS."""

    coefs: Array
    residuals: Array
    ts: Array
    rss: Array
    lams: Array
    """The λ at which each is certified."""
    removable: Array
    """A lower bound on the RSS that least squares can remove."""
    noise: Array
    """The rounding in the length of each residual."""
    floors: Array
    """The rounding in each gap."""
    slack: Array
    """What missing the budget or the residual bound adds to each gap."""
    infeasibility: Array

    def point(self, i: int) -> tuple[Array, float, float, Array]:
        return self.coefs[i], float(self.lams[i]), float(self.ts[i]), self.residuals[i]


class Judge:
    """Holds cvxpy objects, so it lives for one public call."""

    def __init__(self, model: Model, tol: float | None) -> None:
        self.model, self.design, self.tol = model, model.design, tol
        self._evaluator = Evaluator(model)
        self._estimator = Estimator(model, self._evaluator)

    def certify(
        self, form: Form, levels: Array, solutions: Sequence[Solution], may_solve: bool
    ) -> tuple[Measures, list[Certificate]]:
        """`may_solve` lets an estimate from one more cvxpy solve stand in for a loose bound."""
        with np.errstate(all="ignore"):  # a wild answer gets a gap of inf, and fails
            m = self._measure(form, levels, solutions)
            gaps, rigorous = np.full(len(solutions), np.inf), bounds.has_dual_point(self.model)
            if rigorous:
                norms = np.array([solution.dual_norm for solution in solutions], dtype=float)
                gaps = bounds.duality_gaps(self.model, m.coefs, m.lams, m.ts, m.residuals, 0, norms)
            certificates = self._certificates(m, slice(None), gaps, rigorous)
            for i, solution in enumerate(solutions):
                if not certificates[i].passed:
                    for other in self._second_looks(m, i, solution, may_solve):
                        certificates[i] = min(certificates[i], other, key=lambda c: c.miss)
                        if other.passed:
                            break
                if self._is_doubtful(certificates[i], solution):
                    certificates[i] = self._refutation(m, i, may_solve) or certificates[i]
        return m, certificates

    def _is_doubtful(self, certificate: Certificate, solution: Solution) -> bool:
        """Whether it passed only by its rounding floor, which on collinear data can be vast."""
        worst = max(certificate.gap, certificate.infeasibility)
        return (
            self._asked(certificate.rigorous) < worst <= certificate.tol
            and 0 < solution.lam < np.inf
            and solution.lam_max is None
            and not self.model.has_exact_engine
            and any(whitening_choices(self.design))  # otherwise cvxpy could do no better
        )

    def _refutation(self, m: Measures, i: int, may_solve: bool) -> Certificate | None:
        """An estimate, whose floor is far lower, if it shows that there is a better answer."""
        gain = min(self._estimator.by_minorant(*m.point(i)), key=abs)
        estimate = self._by_minorant(m, i, gain, self._asked(rigorous=not may_solve))
        return None if gain == np.inf or estimate.passed else estimate

    def _asked(self, rigorous: bool) -> float:
        return self.tol or (RIGOROUS_TOL if rigorous else ESTIMATED_TOL)

    def _second_looks(
        self, m: Measures, i: int, solution: Solution, may_solve: bool
    ) -> Iterator[Certificate]:
        model, at = self.model, slice(i, i + 1)
        point = m.point(i)
        for gap, rounding in bounds.tighter_gaps(model, *point, float(m.noise[i])):
            # Past this cap the bound would prove nothing, and an estimate says more.
            yield from self._certificates(
                m, at, gap, True, min(rounding, ESTIMATED_TOL * float(m.removable[i]))
            )
        if m.lams[i] == np.inf:
            if model.null_space is None:
                yield from self._certificates(m, at, solution.drift or 0.0, False)
            else:
                fitted = m.residuals[i] - model.unexplained(m.residuals[i])
                yield from self._certificates(m, at, squared_norms(fitted), True)
            return
        if model.offers("prox") and not bounds.has_dual_point(model):
            yield from self._certificates(m, at, self._estimator.by_prox(*point), False)
        if may_solve:
            for gain in self._estimator.by_minorant(*point):
                yield self._by_minorant(m, i, abs(gain), self._asked(rigorous=False))

    def _by_minorant(self, m: Measures, i: int, gain: float, asked: float) -> Certificate:
        """It compares two objectives, so its rounding scales with the residual, not with b."""
        _, lam, t, residual = m.point(i)
        size = squared_norms(self.design.target - residual) + (abs(lam * t) if lam else 0.0)
        floor = m.noise[i] * (m.noise[i] + 4 * np.linalg.norm(residual)) + SOLVER_NOISE * size
        return _held_to(asked, m, slice(i, i + 1), gain, False, floor)[0]

    def _certificates(
        self, m: Measures, at: slice, gaps: Array | float, rigorous: bool, rounding: float = 0.0
    ) -> list[Certificate]:
        return _held_to(self._asked(rigorous), m, at, gaps, rigorous, m.floors[at] + rounding)

    def _measure(self, form: Form, levels: Array, solutions: Sequence[Solution]) -> Measures:
        design, norms = self.design, self.design.matrix.norms
        coefs = np.array([solution.coef for solution in solutions])
        lams = np.array([s.lam if s.lam_max is None else s.lam_max for s in solutions])
        lowest = np.array([s.lam_max is not None for s in solutions])
        ts, residuals = self._evaluator.values(coefs), design.residuals(coefs)
        exact = np.array([solution.t for solution in solutions], dtype=float)
        known = self.model.structure
        if np.isfinite(exact).any() and known and (term := known.generalized_lasso):
            ts = np.where(np.abs(exact - ts) <= term.rounding(coefs), exact, ts)
        if self.model.null_space is not None:
            ts[lowest] = 0.0  # rather than the rounding in a basis of the null space
        squares, whole = squared_norms(residuals), design.target @ design.target
        rss = squares + design.offset
        by_one_column = np.max((design.correlations / norms) ** 2, where=norms > 0, initial=0.0)
        # Side constraints, or a g that is least far from 0, can force a fit worse than b = 0.
        gained = whole - squares if self.model.null_space is not None else abs(whole - squares)
        removable = np.fmax(gained, by_one_column)

        spread = np.abs(coefs) @ norms
        noise = design.rounding(spread)
        binding = (lams > 0) & ~lowest
        floors = noise * (noise + 4 * spread) + np.where(binding, ROUNDING * lams * np.abs(ts), 0)
        slack = infeasibility = np.zeros(len(coefs))
        if form == "constrained":
            slack = np.where(binding, lams * np.abs(levels - ts), 0.0)
            infeasibility = self._overspent(coefs, ts, levels)
        elif form == "residual":
            rounding = 2 * noise * np.sqrt(rss) + ROUNDING * rss
            slack = np.where(binding, np.maximum(np.abs(levels - rss) - rounding, 0), 0.0)
            infeasibility = np.nan_to_num(
                np.maximum(rss - levels - rounding, 0) / np.maximum(removable, rss)
            )
        if self.model.subject_to is not None:
            infeasibility = np.maximum(infeasibility, list(map(self._evaluator.violation, coefs)))
        if self.model.null_space is None:  # outside g's domain
            infeasibility = np.where(np.isfinite(ts) | (lams == 0), infeasibility, np.inf)
        return Measures(
            coefs, residuals, ts, rss, lams, removable, noise, floors, slack, infeasibility
        )

    def _overspent(self, coefs: Array, ts: Array, budgets: Array) -> Array:
        """g − t, relative to t or, where t may be near 0 by cancellation, to how much g varies."""
        over, sizes = np.fmax(ts - budgets, 0.0), np.abs(budgets)
        if not self.model.penalty.absolute:
            for i in np.flatnonzero(over > RIGOROUS_TOL * sizes):
                uneven = np.random.default_rng(0).uniform(0, 0.5, self.design.p)
                step = uneven * Zoom.around(self.model, coefs[i]).sizes(self.design)
                moved = np.array([coefs[i] + step, coefs[i] - step])
                changes = np.abs(self._evaluator.values(moved) - ts[i])
                sizes[i] = np.max(changes, where=changes < np.inf, initial=sizes[i])
        return np.where(over > 0, over / sizes, 0.0)


def _held_to(
    asked: float, m: Measures, at: slice, gaps: Array | float, rigorous: bool, floors: Array | float
) -> list[Certificate]:
    units = np.maximum(np.maximum(m.removable[at], floors), 1e-300)
    relative = (np.maximum(gaps, 0.0) + m.slack[at]) / units
    relative[np.isnan(relative)] = np.inf
    tols = np.fmax(asked, floors / units)
    rows = zip(relative.tolist(), m.infeasibility[at].tolist(), tols.tolist(), strict=True)
    return [Certificate(gap, infeasibility, rigorous, tol) for gap, infeasibility, tol in rows]
