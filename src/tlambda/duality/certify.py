"""Certificates for the solutions of any form, from their numbers and never a solver's status.

Every form is certified as the penalized form at its λ. The relative gap is

    (duality gap of L + λ·g  +  complementary slackness) / unit,

where the second term is λ·|t − g(b)| for a budget and |level − L(b)| for a bound on the loss.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.data.sample import Sample
from tlambda.duality import bounds, separable
from tlambda.duality.datafit import Datafit, datafit
from tlambda.duality.ends import Ends
from tlambda.duality.face import face_of
from tlambda.duality.solver import Solver
from tlambda.errors import SolverError
from tlambda.losses.reading import ReadLoss
from tlambda.model import Model
from tlambda.results.certificate import Certificate
from tlambda.results.solution import Certified, DualPoint, Form, Solution
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.tolerances import (
    ESTIMATED_TOL,
    LAM_ACCURACY,
    LEAST_UNIT,
    LOOSEST_TOL,
    RIGOROUS_TOL,
    ROUNDING,
)

CONE_CHECK_LIMIT = 300_000
"""Up to this many entries of X, an answer from a user's prox is proved by the cone program."""


class _Measured(NamedTuple):
    """The figures of a batch of solutions, or of its `i`-th, with sizes in units of the loss."""

    fit: Datafit
    i: int
    lam: Any
    """The λ at which it is certified."""
    t: Any
    unit: Any
    """What its gap is relative to."""
    gap_rounding: Any
    """The rounding error in `gap`."""
    complementarity: Any
    """What missing the budget or the bound on the loss adds to its gap."""
    infeasibility: Any
    gap: Any
    """Its duality gap in closed form; inf where a conjugate is unknown."""
    sharp_gap: Any
    """A gap this small beside λ·g bounds the error in λ."""

    @property
    def solution(self) -> Solution:
        return self.fit.solutions[self.i]

    def row(self, i: int) -> "_Measured":
        return _Measured(self.fit, i, *(float(x[i]) for x in self[2:]))

    def relative(self, gap: Any, rounding: Any, asked: float) -> tuple[Any, Any]:
        """A gap made relative; and its tolerance, which is that asked for or its own rounding.

        No true gap is negative, so one that is counts by its size.
        """
        share = (np.abs(gap) + self.complementarity) / self.unit
        tol = np.fmax(asked, np.minimum(rounding / self.unit, LOOSEST_TOL))
        tol = np.where(self.infeasibility <= asked, tol, asked)  # that rounding excuses no breach
        return np.fmin(share, np.inf), tol  # so that NaN fails

    def is_sharp(self, gap: Any) -> Any:
        return ~(np.maximum(gap, self.gap_rounding) > self.sharp_gap)


class Certifier:
    """Certifies one solver's answers. It holds cvxpy objects, so it lives for one public call."""

    def __init__(
        self, ends: Ends, solver: Solver, tol: float | None = None, near: Solution | None = None
    ) -> None:
        """`near` is an exact solution whose dual point may serve these too."""
        self.ends, self.solver, self.t_min, self.tol = ends, solver, ends.floor.t_min, tol
        self.model, self.design = solver.model, solver.model.design
        self._evaluator = Evaluator(self.model)
        self._near = near if near and 0 < near.lam < np.inf else None

    def certify(self, form: Form, levels: Array, solutions: Sequence[Solution]) -> list[Certified]:
        """Each solution with its certificate and its face. They are taken in batches."""
        step = datafit(self.model, solutions[-1]).batch_size if solutions else 1
        batches = (slice(start, start + step) for start in range(0, len(solutions), step))
        return [p for some in batches for p in self._certify(form, levels[some], solutions[some])]

    @np.errstate(all="ignore")  # a wild answer gets a gap of inf, and fails
    def _certify(self, form: Form, levels: Array, solutions: Sequence[Solution]) -> list[Certified]:
        solutions = separable.with_duals(self.model, solutions)
        batch = self._measured(form, levels, solutions)
        gaps, tols = batch.relative(batch.gap, batch.gap_rounding, self.tol or RIGOROUS_TOL)
        fields = gaps.tolist(), batch.infeasibility.tolist(), repeat(True), tols.tolist()
        figures = batch.t, batch.fit.losses, batch.is_sharp(batch.gap), batch.unit
        rows = zip(
            solutions, map(Certificate, *fields), *(x.tolist() for x in figures), strict=True
        )
        # An exact solver's λ needs no gap to bound it, and a foreign one's is returned as it is.
        keeps_lam, certified = self.solver.is_exact or self.solver.is_foreign, []
        for i, (fit, certificate, t, loss, is_sharp, unit) in enumerate(rows):
            # Mostly the closed form passes, and no solution needs a look of its own.
            if not (self.model.trusted and fit.exact_zeros and certificate.passed):
                fit, certificate = self._prove(m := batch.row(i))
                is_sharp = bool(m.is_sharp(m.gap if m.gap < np.inf else certificate.gap * unit))
            is_sharp = keeps_lam or is_sharp or fit.dual is not None
            fit = fit.recorded(
                face_of(self.model, fit), fit.solver or self.solver.name, fit.attempts
            )
            # Rounding across the edge of a constraint can put g below t_min, where it is no budget.
            t = self.t_min if t < self.t_min and certificate.passed else t
            certified.append(Certified(fit, t, loss, certificate, is_sharp, unit))
        return certified

    def _measured(self, form: Form, levels: Array, solutions: Sequence[Solution]) -> _Measured:
        model, fit = self.model, datafit(self.model, *solutions)
        lams = np.array([s.lam if s.lam_max is None else s.lam_max for s in solutions])
        is_lowest = np.array([s.lam_max is not None for s in solutions])
        between_ends, coefs, losses = (lams > 0) & ~is_lowest, fit.coefs, fit.losses
        ts = np.where(is_lowest, self.t_min, self._budgets(coefs, solutions))
        penalty_terms = np.where(between_ends, lams * (ts - self.t_min), np.nan)
        rounding = fit.gap_rounding + np.where(between_ends, 2 * ROUNDING * lams * abs(ts), 0)
        units = fit.units(penalty_terms)
        complementarity = infeasibility = np.zeros(len(coefs))
        if form == "constrained":
            complementarity = np.where(between_ends, lams * np.abs(levels - ts), 0.0)
            infeasibility = self._budget_violations(coefs, ts, levels)
        elif form == "residual":
            distance = np.maximum(np.abs(levels - losses) - fit.loss_rounding, 0)
            complementarity = np.where(between_ends, distance, 0.0)
            excess = np.where(losses > levels, distance, 0.0)
            infeasibility = np.nan_to_num(excess / np.maximum(units, np.abs(losses)))
        if model.subject_to is not None:
            infeasibility = np.maximum(infeasibility, list(map(self._evaluator.violation, coefs)))
        infeasibility = np.where(np.isfinite(ts) | (lams == 0), infeasibility, np.inf)
        gaps, known = np.full(len(coefs), np.inf), [solution.dual_norm for solution in solutions]
        is_proved = all(s.dual and s.dual.rigorous for s in solutions)
        if not is_proved and (model.piecewise or bounds.has_closed_form(model)) and fit.slopes:
            gaps = bounds.duality_gaps(model, coefs, lams, ts, fit.slopes, dual_norms=known)
        sharp_gaps = np.where(between_ends, LAM_ACCURACY * penalty_terms, np.inf)
        figures = units, rounding, complementarity, infeasibility, gaps, sharp_gaps
        return _Measured(fit, 0, lams, ts, *figures)

    def _prove(self, m: _Measured) -> tuple[Solution, Certificate]:
        """The first certificate that passes, cheapest first; or else the one that comes nearest."""
        solution, tried = m.solution, [self._certificate(m, np.inf, 0.0)]
        if not np.isfinite(solution.coef).all():
            return solution, tried[0]
        if self._is_from_users_prox(m):  # whose own closed forms cannot be its proof too
            if self.design.reduced.matrix.stored > CONE_CHECK_LIMIT:
                return solution, self._by_users_functions(m)
        else:
            for certificate in self._without_solving(m):
                if certificate.passed:
                    return solution, certificate
                tried.append(certificate)
            if solution.dual or (solution.exact_zeros and self._has_formula):
                return solution, min(tried, key=lambda certificate: certificate.miss)
        with suppress(SolverError):  # an exact solve at this λ gives a dual point, and a face
            exact = self.ends.ask(Solver.with_dual_point, m.lam, self._near or solution)
            tried += [self._by_dual_point(m, exact.dual)] if exact.dual else []
            if solution.exact_zeros and solution.df is None:
                solution = solution._replace(df=exact.df, face=exact.face, dual=exact.dual)
        return solution, min(tried, key=lambda certificate: certificate.miss)

    def _is_from_users_prox(self, m: _Measured) -> bool:
        s = m.solution
        if self.model.trusted or s.dual is not None:
            return False
        return s.exact_zeros and m.lam != 0 and s.lam_max is None

    @property
    def _has_formula(self) -> bool:
        return self.model.penalty.trusted and bounds.has_closed_form(self.model)

    def _without_solving(self, m: _Measured) -> Iterator[Certificate]:
        """The certificates that need no further solve, cheapest first."""
        solution, near = m.solution, None if m.solution.exact_zeros else self._near
        if solution.dual is not None:
            yield self._by_dual_point(m, solution.dual)
        if self.model.trusted:
            yield self._certificate(m, m.gap, m.gap_rounding)
        if near and near.dual and m.lam:
            yield self._by_dual_point(m, near.dual.scaled(m.lam / near.lam))
        for gap, rounding in m.fit.tighter_gaps(m.i, m.lam, m.t, near):
            yield self._certificate(m, gap, rounding)

    def _by_dual_point(self, m: _Measured, dual: DualPoint) -> Certificate:
        """The certificate from a dual point's lower bound on the objective."""
        gap, rounding = m.fit.loss_gap(m.i, dual)
        gap += m.lam * m.t if m.lam and m.solution.lam_max is None else 0.0
        return self._certificate(m, gap - dual.value, rounding, dual.rigorous)

    def _by_users_functions(self, m: _Measured) -> Certificate:
        """The certificate that v = −∇L/λ is a subgradient of g at b, by the user's functions.

        They may be wrong, so the expression has a say.
        """
        assert m.fit.slopes is not None
        v, sizes = -m.fit.slopes.gradients[m.i] / m.lam, self._evaluator.sizes(m.solution.coef)
        is_rigorous = m.gap < np.inf
        claimed = abs(m.gap) if is_rigorous else self._estimated_gap(m, v, sizes)
        found = max(self._descent(m, v, step) for step in _probes(m.solution.coef, v, sizes))
        return self._certificate(m, max(claimed, found), m.gap_rounding, is_rigorous)

    def _estimated_gap(self, m: _Measured, v: Array, sizes: Array) -> float:
        """The KKT residual that one proximal gradient step shows, times the size of b."""
        coef, step = m.solution.coef, m.lam / (2 * self.design.matrix.norms.max() ** 2)
        moved = self.model.penalty.prox(coef + step * v, step) - coef
        residual = m.lam * (np.abs(moved) + ROUNDING * np.abs(coef)) / step
        return float(np.linalg.norm(residual * sizes))

    def _descent(self, m: _Measured, v: Array, step: Array) -> float:
        """A lower bound on the gap: the objective's fall along `step`, with g as written."""
        gain = m.lam * (m.t + v @ step - self._evaluator.written_value(m.solution.coef + step))
        if not gain > m.gap_rounding:
            return 0.0
        # A share s gains at least s·gain − s²·‖A·step‖².
        share = min(1.0, float(gain / (2 * squared_norms(self.design.matrix.dot(step)))))
        return float(share * gain / 2)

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
            # The solver's own g has more digits, but is believed only within rounding error.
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


def _is_loss_misread(coef: Array, shift: Any, rows: Sample) -> bool:
    loss = rows.loss
    assert isinstance(loss, ReadLoss)
    terms = loss.terms(eta := rows.eta(coef, shift), rows.y)
    with np.errstate(all="ignore"):  # 0·inf in the expression is NaN, which shows nothing
        miss = abs(loss.given.value(eta, rows.y, rows.weights) - rows.total(terms))
    return bool(miss > RIGOROUS_TOL * (rows.total(np.abs(terms)) + LEAST_UNIT * rows.size))


def misreading(model: Model, coef: Array, shift: Any = 0.0) -> str | None:
    """How what was recognised in the loss, the penalty or the side constraints is wrong, if it is.

    It is tried at a solution, and at a point beside it that has no zeros and no ties.
    """
    if model.reads_users_loss and model.sample.scan(partial(_is_loss_misread, coef, shift)):
        return f"loss {model.loss} was misread: what was recognised differs from its expression"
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
