"""Are the constrained form at t and the penalized form at λ the same fit?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tlambda.duality.levels import checked_level
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.studies.verification import Verdict, Verification
from tlambda.studies.witnesses import Court, Witness
from tlambda.util.arrays import as_number

RESOLUTION = 1e-6
"""Fits this close are the same, however small their gaps."""


def verify(
    problem: Problem,
    t: float | None = None,
    lam: float | None = None,
    solver: str = "auto",
    rtol: float = 1e-6,
) -> Verification:
    """Solve both forms through cvxpy, unpolished, and judge whether they agree.

    Args:
        problem: the data and the penalty.
        t: the budget. Alone, its λ is found by root-finding.
        lam: the multiplier. Alone, its t is g at its solution. With `t`, it is a claimed pair.
        solver: the cvxpy solver; "auto" is Clarabel, then ECOS for any answer that fails.
        rtol: how finely a claimed pair was rounded; 5e-3 suits three printed digits.
    """
    require_instance(problem, Problem, "problem")
    if t is None and lam is None:
        raise InputError("give t, or lam, or both to test a claimed pair; neither was given")
    if not 0 <= as_number(rtol, "rtol") < 1:
        raise InputError(f"rtol={rtol:g} must be at least 0 and below 1")
    court = Court(problem, solver)
    lam = None if lam is None else float(checked_level("penalized", lam)[0])
    t = problem.budget(lam or 0.0) if t is None else float(checked_level("constrained", t)[0])

    budgets = list(court.budget_witnesses(t))
    root = court.root(t, guess=next((w.fit.lam for w in budgets if w.fit), None))
    interval = _multipliers(problem, t)
    belongs = lam is None or interval is None or _belongs(problem, t, lam, interval, rtol)
    used = root if lam is None else lam
    if lam is not None and interval and belongs:
        used = float(np.clip(lam, *interval))  # right to its printed digits, so test the exact λ
    penalized = [] if used is None else [court.witness("penalized", used)]
    trial = _Trial(problem, (*budgets, *penalized, *court.native_witnesses(t)))

    first = trial.first("constrained")
    secants = court.secants(first) if first else None
    if first is None or trial.first("penalized") is None or interval is None:
        verdict, reason = trial.too_few()
    elif not belongs:
        verdict, reason = "different", _mismatch(t, lam, interval)
    else:
        verdict, reason = (
            trial.disagreement() or _lam_dispute(root, interval, secants) or trial.agreement()
        )
    return Verification(
        penalty=problem._setting.penalty,
        t=t,
        lam=used if lam is None else lam,
        verdict=verdict,
        reason=reason,
        lam_dual=first.lam if first else None,
        lam_root=root,
        lam_slope=_slope(*secants[:2]) if secants else None,
        multipliers=interval,
        unique=trial.unique,
        witnesses=trial.witnesses,
        distances=tuple(trial.distance(w.fit) if w.fit else None for w in trial.witnesses),
    )


@dataclass(frozen=True)
class _Trial:
    problem: Problem
    witnesses: tuple[Witness, ...]

    def first(self, form: str) -> Fit | None:
        """The first certified answer to a form from cvxpy, not from a native engine."""
        by_cvxpy = (w for w in self.witnesses if w.form == "penalized" or w.encoding is not None)
        return next((w.fit for w in by_cvxpy if w.form == form and w.passed), None)

    @cached_property
    def _lead(self) -> Fit:
        return self.first("constrained") or next(w.fit for w in self.witnesses if w.fit)

    @cached_property
    def _size(self) -> float:
        """The RSS that gaps are relative to, or a little more."""
        design = self.problem.design.reduced
        fitted = design.matrix.dot(self._lead.scaled_coef)
        return (
            float(np.max([design.target @ design.target, fitted @ fitted, 1e-24 * design.tss]))
            or 1.0
        )

    def distance(self, fit: Fit) -> float:
        moved = self.problem.design.reduced.matrix.dot(fit.scaled_coef - self._lead.scaled_coef)
        return float(np.sqrt(moved @ moved / self._size))

    def _difference(self, fit: Fit) -> str | None:
        """What differs by more than the two certificates allow: a gap bounds ‖A(b − b*)‖²."""
        lead = self._lead
        gaps = [f.certificate.gap if f.certificate.passed else 1e-6 for f in (lead, fit)]
        allowed = RESOLUTION + 2 * np.sqrt(gaps).sum()
        if self.distance(fit) > allowed:
            return "fitted values"
        if abs(fit.rss - lead.rss) > 4 * allowed * self._size + 1e-12 * lead.rss:
            return "RSS"
        slack = 4 * allowed * self._size / lead.lam if lead.lam > 0 else 0.0
        span = max(abs(lead.t), abs(lead.t - self.problem.t_min)) or 1.0
        excess = 0.0 if fit.t == lead.t else abs(fit.t - lead.t) - slack - 1e-4 * span
        # Where g is 0 by cancellation, its own value is no measure of a solver's noise.
        differs = excess > 0 and excess > RESOLUTION * self.problem._ends.variation(
            lead.scaled_coef
        )
        return "g" if differs else None

    def disagreement(self) -> tuple[Verdict, str] | None:
        lead, penalty = self._lead, self.problem._model.penalty
        for witness in self.witnesses:
            # An uncertified answer is the solver's fault, unless a user's encoding is far off.
            suspect = not penalty.trusted and witness.encoding in penalty.encodings
            if witness.fit is None or not (witness.passed or suspect):
                continue
            what = self._difference(witness.fit)
            if not witness.passed and not np.isclose(witness.fit.lam, lead.lam, 1e-2, 0):
                what = what or "λ"
            if what:
                return "different", f"{witness.label} by {witness.solver} differs in {what}"
        return None

    @cached_property
    def unique(self) -> bool:
        norms = self.problem.design.matrix.norms
        fits = [w.fit for w in self.witnesses if w.fit and w.passed]
        for fit in fits:
            step = np.abs(norms * (fit.scaled_coef - self._lead.scaled_coef)).max()
            moved = step > max(1e-3, 1e3 * self.distance(fit)) * np.sqrt(self._size)
            if moved and not self.problem.design.has_full_rank:
                return False
        return True

    def agreement(self) -> tuple[Verdict, str]:
        reason = "the two forms give the same fit"
        if not self.unique:
            reason += "; its coefficients are not unique"
        if failed := [w for w in self.witnesses if not w.passed]:
            reason += f"; set aside as inaccurate: {_names(failed)}"
        return "equivalent", reason

    def too_few(self) -> tuple[Verdict, str]:
        failed = _names([w for w in self.witnesses if not w.passed]) or "the search for λ"
        return "inconclusive", f"a solver was inaccurate or failed: {failed}"


def _names(witnesses: list[Witness]) -> str:
    return "; ".join(f"{w.label} by {w.solver}" for w in witnesses)


def _multipliers(problem: Problem, t: float) -> tuple[float, float] | None:
    try:
        return problem.multipliers(t)
    except SolverError:
        return None


def _belongs(
    problem: Problem, t: float, lam: float, interval: tuple[float, float], rtol: float
) -> bool:
    """Whether λ is a multiplier of t, when either may have been rounded by rtol."""

    def within(low: float, high: float) -> bool:
        return low * (1 - rtol) <= lam <= high * (1 + rtol)

    if within(*interval) or t == np.inf:
        return within(*interval)
    looser, tighter = t + rtol * abs(t), max(t - rtol * abs(t), (t + problem.t_min) / 2)
    return within(problem.multipliers(looser)[0], problem.multipliers(tighter)[1])


def _mismatch(t: float, lam: float | None, interval: tuple[float, float]) -> str:
    low, high = interval
    right = f"lam={low:.7g}" if low == high else f"lam from {low:.7g} to {high:.7g}"
    return f"t={t:.7g} goes with {right}, not with lam={lam:.7g}"


def _slope(right: float, left: float) -> float:
    """The central difference, unless a kink or an end makes the two sides differ."""
    return (right + left) / 2 if left <= 1.01 * right else right


def _lam_dispute(
    root: float | None, interval: tuple[float, float], secants: tuple[float, float, float] | None
) -> tuple[Verdict, str] | None:
    """The certificates have checked the dual; the root and the slope must agree with it too."""
    if root is None or secants is None:
        return "inconclusive", "a solver was inaccurate in finding λ as a root or as a slope"
    right, left, noise = secants
    low, high = interval
    if not min(right, low) * (1 - 1e-3) - noise <= root <= max(left, high) * (1 + 1e-3) + noise:
        return "inconclusive", "a solver was inaccurate: the root is not a multiplier of t"
    if not right * (1 - 1e-3) - noise <= low <= left * (1 + 1e-3) + noise:
        return "inconclusive", "a solver was inaccurate: −dRSS/dt is not a multiplier of t"
    return None
