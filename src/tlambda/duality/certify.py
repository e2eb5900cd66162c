"""Certificates for the solutions of any form, from their numbers and never a solver's status.

Every form is certified as the penalized form at its λ. The relative gap is

    (duality gap of L + λ·g  +  complementary slackness) / unit,

where the second term is λ·|t − g(b)| for a budget and |level − L(b)| for a bound on the loss.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.conic.ordering import ordered_as
from tlambda.duality import bounds, separable
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.certificate import Certificate
from tlambda.results.solution import Certified, DualPoint, Form, Solution
from tlambda.solvers.cone import ConeEngine
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import (
    ESTIMATED_TOL,
    LAM_ACCURACY,
    LOOSEST_TOL,
    RIGOROUS_TOL,
    ROUNDING,
    residual_rounding,
)

CONE_CHECK_LIMIT = 300_000
"""Up to this many entries of X, an answer from a user's prox is proved by the cone program."""


class _Measured(NamedTuple):
    """The figures of one solution, or of each of a batch, with sizes in units of the loss."""

    solution: Any
    fitted: Array
    lam: Any
    """The λ at which it is certified."""
    t: Any
    loss: Any
    unit: Any
    """What its gap is relative to."""
    noise: Any
    """The rounding error in the length of its residual."""
    gap_rounding: Any
    """The rounding error in a gap that is built on that residual."""
    complementarity: Any
    """What missing the budget or the bound on the loss adds to its gap."""
    infeasibility: Any
    gap: Any
    """Its duality gap in closed form; inf where g's conjugate is unknown."""
    sharp_gap: Any
    """A gap this small beside λ·g bounds the error in λ."""

    def row(self, i: int) -> "_Measured":
        return _Measured(self.solution[i], self.fitted[i], *(float(x[i]) for x in self[2:]))

    def relative(self, gap: Any, rounding: Any, asked: float) -> tuple[Any, Any]:
        """A gap made relative; and its tolerance, which is that asked for or its own rounding."""
        share = (np.maximum(gap, 0.0) + self.complementarity) / self.unit
        tol = np.fmax(asked, np.minimum(rounding / self.unit, LOOSEST_TOL))
        return np.fmin(share, np.inf), tol  # so that NaN fails

    def bounds_lam(self, gap: Any) -> Any:
        return ~(np.maximum(gap, self.gap_rounding) > self.sharp_gap)


class Certifier:
    """Holds cvxpy objects, so it lives for one public call."""

    def __init__(
        self, model: Model, t_min: float, tol: float | None, near: Solution | None = None
    ) -> None:
        """`near` is an exact solution whose dual point may serve these too."""
        self.model, self.design, self.t_min, self.tol = model, model.design, t_min, tol
        self._evaluator = Evaluator(model)
        self._near = near if near and 0 < near.lam < np.inf else None

    @np.errstate(all="ignore")  # a wild answer gets a gap of inf, and fails
    def certify(
        self,
        form: Form,
        levels: Array,
        solutions: Sequence[Solution],
        solver: str = "",
        is_sharp: bool = False,
    ) -> list[Certified]:
        """`solver` names those that have no name. With `is_sharp`, no gap need vouch for λ."""
        batch = self._measured(form, levels, solutions)
        gaps, tols = batch.relative(batch.gap, batch.gap_rounding, self.tol or RIGOROUS_TOL)
        fields = gaps.tolist(), batch.infeasibility.tolist(), repeat(True), tols.tolist()
        figures = batch.t.tolist(), batch.loss.tolist(), batch.bounds_lam(batch.gap).tolist()
        rows, certified = zip(solutions, map(Certificate, *fields), *figures, strict=True), []
        # Mostly the closed form passes, and no solution needs a look of its own.
        is_plain = self.model.trusted and all(s.exact_zeros and not s.dual for s in solutions)
        for i, (solution, certificate, t, loss, bounds_lam) in enumerate(rows):
            if not (is_plain and certificate.passed):
                solution, certificate = self._prove(m := batch.row(i))
                gap = m.gap if m.gap < np.inf else certificate.gap * m.unit
                bounds_lam = solution.dual is not None or bool(m.bounds_lam(gap))
            if not solution.solver:
                solution = solution.recorded(solver, solution.attempts)
            certified.append(Certified(solution, t, loss, certificate, is_sharp or bounds_lam))
        return certified

    def _measured(self, form: Form, levels: Array, solutions: Sequence[Solution]) -> _Measured:
        model, design = self.model, self.design
        coefs = np.array([solution.coef for solution in solutions])
        lams = np.array([s.lam if s.lam_max is None else s.lam_max for s in solutions])
        is_lowest = np.array([s.lam_max is not None for s in solutions])
        between_ends, fitted = (lams > 0) & ~is_lowest, design.matrix.dot(coefs)
        ts = np.where(is_lowest, self.t_min, self._budgets(coefs, solutions))
        squares = model.loss.value(fitted, design.target)
        losses = squares + design.offset
        penalty_terms = np.where(between_ends, lams * (ts - self.t_min), 0.0)

        spread = np.abs(coefs) @ design.matrix.norms
        noise = 2 * residual_rounding(np.sqrt(design.tss), spread)
        penalty_rounding = np.where(between_ends, 2 * ROUNDING * lams * abs(ts), 0)
        gap_rounding = noise * (noise + 4 * spread) + penalty_rounding

        # The gap is relative to the loss that has been removed, or to the objective that is left,
        # whichever is less: neither a large residual nor one dominant feature then hides anything.
        removed = self._removed_loss(squares)
        units = np.where(between_ends, np.fmin(removed, losses + abs(penalty_terms)), removed)
        # Where b = 0 is free, vast coefficients may not excuse any gap by their own rounding.
        cap = np.inf if model.null_space is None else design.tss
        units = np.fmax(units, np.fmax(np.fmin(noise**2 / RIGOROUS_TOL, cap), 1e-300))

        complementarity = infeasibility = np.zeros(len(coefs))
        if form == "constrained":
            complementarity = np.where(between_ends, lams * np.abs(levels - ts), 0.0)
            infeasibility = self._budget_violations(coefs, ts, levels)
        elif form == "residual":
            loss_rounding = 2 * noise * np.sqrt(losses) + 2 * ROUNDING * losses
            distance = np.maximum(np.abs(levels - losses) - loss_rounding, 0)
            complementarity = np.where(between_ends, distance, 0.0)
            excess = np.maximum(losses - levels - loss_rounding, 0)
            infeasibility = np.nan_to_num(excess / np.maximum(removed, losses))
        if model.subject_to is not None:
            infeasibility = np.maximum(infeasibility, list(map(self._evaluator.violation, coefs)))
        infeasibility = np.where(np.isfinite(ts) | (lams == 0), infeasibility, np.inf)

        gaps = self._closed_form_gaps(solutions, coefs, lams, ts, fitted, noise)
        sharp_gaps = np.where(between_ends, LAM_ACCURACY * penalty_terms, np.inf)
        figures = units, noise, gap_rounding, complementarity, infeasibility, gaps, sharp_gaps
        return _Measured(solutions, fitted, lams, ts, losses, *figures)

    def _removed_loss(self, squares: Array) -> Array:
        """L(0) − L(b); or, since that vanishes with b, what the best single column would remove."""
        target = self.design.target
        removed: Array = np.fmax(abs(target @ target - squares), self._removed_by_one_column)
        return removed

    @cached_property
    def _removed_by_one_column(self) -> Any:
        norms = self.design.matrix.norms
        return ((self.design.correlations / norms) ** 2).max(where=norms > 0, initial=0.0)

    def _closed_form_gaps(
        self,
        solutions: Sequence[Solution],
        coefs: Array,
        lams: Array,
        ts: Array,
        fitted: Array,
        noise: Array,
    ) -> Array:
        """The duality gaps at w = ∇L; inf where g's conjugate is unknown."""
        model = self.model
        w = model.loss.gradient(fitted, self.design.target)
        if model.piecewise and not model.lasso:
            return separable.duality_gaps(model, model.piecewise, coefs, lams, fitted, w, noise)
        if not (model.lasso or bounds.has_closed_form(model)):
            return np.full(len(coefs), np.inf)
        gradients, known = None, [solution.dual_norm for solution in solutions]
        if 2 * sum(s.slope is not None for s in solutions) > len(solutions):
            slopes = [
                s.slope or (row, self.design.matrix.tdot(row))
                for s, row in zip(solutions, w, strict=True)
            ]
            w, gradients = map(np.array, zip(*slopes, strict=True))
        return bounds.duality_gaps(model, coefs, lams, ts, fitted, w, gradients, dual_norms=known)

    def _prove(self, m: _Measured) -> tuple[Solution, Certificate]:
        """The first certificate that passes, cheapest first; or else the one that comes nearest."""
        if self._is_from_users_prox(m):  # whose own closed forms cannot be its proof too
            if self.design.reduced.matrix.stored > CONE_CHECK_LIMIT:
                return m.solution, self._by_users_functions(m)
            return self._by_cone_program(m, [])
        failed = []
        for certificate in self._without_solving(m):
            if certificate.passed:
                return m.solution, certificate
            failed.append(certificate)
        if self._has_no_better_dual_point(m.solution):
            return m.solution, self._nearest(m, failed)
        return self._by_cone_program(m, failed)

    def _is_from_users_prox(self, m: _Measured) -> bool:
        s = m.solution
        if self.model.trusted or s.dual is not None:
            return False
        return s.exact_zeros and m.lam != 0 and s.lam_max is None

    def _has_no_better_dual_point(self, solution: Solution) -> bool:
        """Whether it has the cone program's already, or the closed forms have had an exact one."""
        return bool(solution.dual or (self._has_formula and (solution.exact_zeros or self._near)))

    @property
    def _has_formula(self) -> bool:
        return self.model.penalty.trusted and bounds.has_closed_form(self.model)

    def _nearest(self, m: _Measured, tried: list[Certificate]) -> Certificate:
        return min([self._certificate(m, np.inf, 0.0), *tried], key=lambda c: c.miss)

    def _by_cone_program(
        self, m: _Measured, failed: list[Certificate]
    ) -> tuple[Solution, Certificate]:
        """The cone program's dual point at this λ bounds this gap too. It also supplies df."""
        solution, tried = m.solution, list(failed)
        with suppress(SolverError):
            if solution.start is not None:
                self._exact.start_from(solution)
            exact = self._exact.penalized(m.lam) if m.lam else self._exact.least_squares()
            if exact.dual is not None:
                tried.append(self._by_dual_point(m, exact.dual))
            if solution.exact_zeros and solution.df is None:
                solution = solution._replace(df=exact.df)
        return solution, self._nearest(m, tried)

    def _without_solving(self, m: _Measured) -> Iterator[Certificate]:
        """The certificates that need no further solve, cheapest first."""
        model, solution = self.model, m.solution
        if solution.dual is not None:
            yield self._by_dual_point(m, solution.dual)
        if model.trusted:
            yield self._certificate(m, m.gap, m.gap_rounding)
        if self._near and m.lam and not solution.exact_zeros:
            yield self._by_neighbour(m, self._near)
        if solution.lam_max is not None and model.null_space is not None:
            w = model.loss.gradient(m.fitted, self.design.target)
            free_gap = model.loss.fenchel_gap(m.fitted, self.design.target, model.unexplained(w))
            yield self._certificate(m, float(free_gap), m.noise**2)
        for tighter, rounding in bounds.tighter_gaps(
            model, solution.coef, m.lam, m.t, m.fitted, m.noise
        ):
            yield self._certificate(m, tighter, rounding)

    def _by_dual_point(self, m: _Measured, dual: DualPoint) -> Certificate:
        """The gap of `bounds`, with the dual point's lower bound on λ·g in place of g*."""
        design, coef = self.design.reduced, m.solution.coef
        gap = self.model.loss.fenchel_gap(design.matrix.dot(coef), design.target, dual.w)
        gap += dual.w @ design.matrix.dot(coef - dual.coef) - dual.value
        gap += m.lam * m.t if m.lam and m.solution.lam_max is None else 0.0
        return self._certificate(m, float(gap), dual.rounding + m.noise**2, dual.rigorous)

    def _by_neighbour(self, m: _Measured, near: Solution) -> Certificate:
        """A dual point scales with λ, and its gap is of second order in the change of λ."""
        model, design, ratio = self.model, self.design, m.lam / near.lam
        if dual := near.dual:
            return self._by_dual_point(m, dual._replace(w=ratio * dual.w, value=ratio * dual.value))
        if not self._has_formula:
            return self._certificate(m, np.inf, 0.0)
        w = ratio * model.loss.gradient(design.matrix.dot(near.coef), design.target)
        point = m.solution.coef[None], np.array([m.lam]), np.array([m.t]), m.fitted[None], w[None]
        return self._certificate(m, float(bounds.duality_gaps(model, *point)[0]), m.gap_rounding)

    def _by_users_functions(self, m: _Measured) -> Certificate:
        """b is optimal if v = −∇L/λ is a subgradient of g there.

        The user's functions say how nearly it is. They may be wrong, so the expression has a say.
        """
        w = self.model.loss.gradient(m.fitted, self.design.target)
        v, sizes = -self.design.matrix.tdot(w) / m.lam, self._evaluator.sizes(m.solution.coef)
        is_rigorous = m.gap < np.inf
        claimed = m.gap if is_rigorous else self._estimated_gap(m, v, sizes)
        found = max(self._descent(m, v, step) for step in _probes(m.solution.coef, v, sizes))
        return self._certificate(m, max(claimed, found), m.gap_rounding, is_rigorous)

    def _estimated_gap(self, m: _Measured, v: Array, sizes: Array) -> float:
        """The KKT residual that one proximal gradient step shows, times the size of b."""
        coef, step = m.solution.coef, m.lam / (2 * self.design.matrix.norms.max() ** 2)
        moved = self.model.penalty.prox(coef + step * v, step) - coef
        residual = m.lam * (np.abs(moved) + ROUNDING * np.abs(coef)) / step
        return float(np.linalg.norm(residual * sizes))

    def _descent(self, m: _Measured, v: Array, step: Array) -> float:
        """How much some share of a step lowers the objective, by the expression. A gap is more."""
        gain = m.lam * (m.t + v @ step - self._evaluator.written_value(m.solution.coef + step))
        if not gain > m.gap_rounding:
            return 0.0
        # A share s gains at least s·gain − s²·‖A·step‖².
        share = min(1.0, float(gain / (2 * squared_norms(self.design.matrix.dot(step)))))
        return float(share * gain / 2)

    @cached_property
    def _exact(self) -> ConeEngine:
        return engine_near(self.model, self._near) if self._near else ConeEngine(self.model)

    def _certificate(
        self, m: _Measured, gap: float, rounding: float, rigorous: bool = True
    ) -> Certificate:
        is_polished = m.solution.exact_zeros or m.solution.dual is not None
        asked = self.tol or (
            RIGOROUS_TOL
            if rigorous and (is_polished or bounds.has_closed_form(self.model))
            else ESTIMATED_TOL
        )
        relative, tol = m.relative(gap, rounding, asked)
        return Certificate(float(relative), m.infeasibility, rigorous, float(tol))

    def _budgets(self, coefs: Array, solutions: Sequence[Solution]) -> Array:
        """g at each solution, by the expression unless a formula of the library's is known."""
        evaluator, known = self._evaluator, self.model.penalty.structure
        if not self.model.trusted:
            solves, written = evaluator.solves, evaluator.written_value
            return np.array(
                [s.t if s.t is not None and solves else written(s.coef) for s in solutions]
            )
        ts = evaluator.values(coefs)
        finer = [s.t if s.lam_max is None else None for s in solutions]
        if finer.count(None) < len(finer) and known and (term := known.generalized_lasso):
            # The engine's own g has more digits, but is believed only within rounding error.
            own = np.array(finer, dtype=float)
            return np.where(np.abs(own - ts) <= term.rounding(coefs), own, ts)
        return ts

    def _budget_violations(self, coefs: Array, ts: Array, budgets: Array) -> Array:
        """g − t, relative to t or, where t may be near 0 by cancellation, to how much g varies."""
        over, sizes = np.fmax(ts - budgets, 0.0), np.abs(budgets)
        if not self.model.penalty.absolute:
            for i in np.flatnonzero(over > RIGOROUS_TOL * sizes):
                uneven = np.random.default_rng(0).uniform(0, 0.5, self.design.p)
                step = uneven * np.maximum(
                    self._evaluator.sizes(coefs[i]), EPS**0.25 * abs(coefs[i])
                )
                changes = np.abs(self._evaluator.values(coefs[i] + [step, -step]) - ts[i])
                sizes[i] = np.max(changes, where=changes < np.inf, initial=sizes[i])
        return np.where(over > 0, over / sizes, 0.0)


def _probes(coef: Array, v: Array, sizes: Array) -> Array:
    """Short steps from b, there and back, along which a slip in a prox would show."""
    excess = np.abs(v) * (coef == 0)
    ways = [
        coef,  # a wrong scale
        coef * np.random.default_rng(0).uniform(0.5, 1.5) ** (coef > 0),  # for one sign only
        sizes * np.sign(coef),  # a wrong threshold
        sizes * np.sign(v) * (excess == excess.max()),  # a zero that should not be one
        sizes * v / np.abs(v).max(),  # anything else that the gradient sees
    ]
    return np.vstack([sign * 1e-3 * way for sign in (1, -1) for way in ways])


def engine_near(model: Model, near: Solution) -> ConeEngine:
    """An engine for dual points around an exact solution."""
    ordered = ordered_as(model, near.coef, "lower")
    engine = ConeEngine(ordered)
    engine.start_from(near if ordered is model else near._replace(start=None))
    return engine


def misreading(model: Model, coef: Array) -> str | None:
    """How what was recognised in the penalty or the side constraints is wrong, if it is.

    It is tried at a solution, and at a point beside it that has no zeros and no ties.
    """
    if not (model.box or (model.trusted and model.penalty.is_users)):
        return None
    evaluator, size = Evaluator(model), np.abs(coef).max() or 1.0
    beside = coef + size * np.random.default_rng(0).uniform(-1, 1, coef.size)
    points = np.array([coef, beside]) * ~model.penalty.excluded
    if model.box and model.bounds is not None:
        points = np.clip(points, *model.bounds)
        if max(map(evaluator.written_violation, points)) > RIGOROUS_TOL:
            return "subject_to was misread: the bounds recognised in it allow what it forbids"
    if not (model.trusted and model.penalty.is_users):
        return None
    read, written = evaluator.values(points), np.array(list(map(evaluator.written_value, points)))
    if np.allclose(read, written, 0, RIGOROUS_TOL * np.abs(read[np.isfinite(read)]).sum()):
        return None
    i = np.nanargmax(np.abs(read - written))
    return (
        f"penalty {model.penalty} was misread: its expression gives {written[i]:.10g} where the "
        f"structure recognised in it gives {read[i]:.10g}"
    )
