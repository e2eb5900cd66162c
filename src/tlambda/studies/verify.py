"""Are the constrained form at t and the penalized form at λ the same fit?"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tlambda.duality.certify import misreading
from tlambda.duality.levels import checked_level
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.penalties.base import encoding_names
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.studies import runs
from tlambda.studies.runs import Run, Runner, distance, lam_error, loss_scale, run
from tlambda.studies.verification import (
    SAME_FIT,
    SAME_OBJECTIVE,
    Finding,
    Verification,
    allowance,
    are_unique,
    distances,
    has_moved,
)
from tlambda.studies.verify_several import verify_several
from tlambda.util.arrays import as_number
from tlambda.util.tolerances import (
    AGREEMENT_TOL,
    ESTIMATED_TOL,
    RIGOROUS_TOL,
    ROUNDING,
    SOLVER_NOISE,
)

SIGN_ROWS_LIMIT = 12
"""Past this many features the lasso's sign encodings are too slow to run routinely."""

STEP = 1e-4
"""The step of the finite differences in t, as a share of t − t_min."""


def verify(
    problem: Problem,
    t: Any = None,
    lam: Any = None,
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
    if (solver := str(solver).lower()) == "native":
        raise InputError("verify tests the cvxpy models; use solver='auto' or a cvxpy solver")
    solver = "cvxpy" if solver == "auto" else solver
    if problem._several:
        return verify_several(problem, t, lam, solver, rtol)
    runner, is_claim = Runner(problem, solver), t is not None
    lam = None if lam is None else float(checked_level("penalized", lam)[0])
    t = float(checked_level("constrained", runner.budget(lam or 0.0) if t is None else t)[0])

    interval = None
    with suppress(SolverError):
        interval = runner.multipliers(t)
    budgets = list(_budget_runs(runner, t))
    first = next((r.fit for r in budgets if r.passed), None)
    rooted = runner.run("constrained", t, by_root=True)
    root = rooted.fit.lam if rooted.fit and rooted.passed else None

    used, mismatch = root if lam is None else lam, None
    if lam is not None and interval and is_claim:
        mismatch = _mismatch(problem, t, lam, interval, rtol)
        used = lam if mismatch else float(np.clip(lam, *interval))  # λ before it was rounded
    penalized = [] if used is None else [runner.run("penalized", used)]
    native = run(problem, "constrained", t, "native", tol=None)
    witnesses = (*budgets, *penalized, *([] if native.status == "unsupported" else [native]))

    lead = first or next((w.fit for w in witnesses if w.fit), None)
    unique = are_unique(problem, witnesses, lead)
    secants = _secants(runner, first, interval) if first and interval else None
    failed = "; ".join(f"{w.label} by {w.solver}" for w in witnesses if not w.passed)
    if (
        finding := _misread(problem, lead)
        or _encoding_fault(runner.written, t, budgets)
        or mismatch
    ):
        verdict, reason = finding
    elif not (first and interval and any(r.passed for r in penalized)):
        verdict = "inconclusive"
        reason = f"a solver was inaccurate or failed: {failed or 'the search for λ'}"
    elif finding := _disagreement(problem, first, witnesses) or _conflict(root, interval, secants):
        verdict, reason = finding
    else:
        verdict, reason = "equivalent", SAME_FIT
        reason += "" if unique else "; its coefficients are not unique"
        if _has_many_fits(problem, first, witnesses):
            reason = SAME_OBJECTIVE
            unique = False
        reason += f"; set aside as inaccurate: {failed}" if failed else ""
    return Verification(
        penalty=problem._setting.title,
        t=t,
        lam=used if lam is None else lam,
        verdict=verdict,
        reason=reason,
        lam_dual=first.lam if first else None,
        lam_root=root,
        lam_slope=_slope(*secants[:2], interval) if secants and interval else None,
        multipliers=interval,
        unique=unique,
        witnesses=witnesses,
        distances=distances(problem, witnesses, lead),
        loss_label=problem._setting.loss_label,
    )


def _encodings(problem: Problem) -> list[str]:
    """The plain one first, and none that is slow."""
    penalty, is_small = problem._model.penalty, problem.design.p <= SIGN_ROWS_LIMIT
    return [n for n in encoding_names(penalty) if is_small or not runs.is_sign_rows(penalty, n)]


def _budget_runs(runner: Runner, t: float) -> Iterator[Run]:
    """The constrained form in each encoding that the solver takes. It must take the plain one."""
    for i, name in enumerate(_encodings(runner.problem)):
        result = runner.run("constrained", t, encoding=name)
        if result.status != "unsupported":
            yield result
        elif i == 0:
            raise InputError(result.failure)


def _misread(problem: Problem, fit: Fit | None) -> Finding | None:
    fault = misreading(problem._model, fit.scaled_coef.ravel()) if fit else None
    return ("different", fault) if fault else None


def _encoding_fault(problem: Problem, t: float, budgets: list[Run]) -> Finding | None:
    """A user's encoding is never set aside. A sum has none, so its terms are tried alone."""
    is_used = bool(problem._model.penalty.encodings)
    uncertified = [r.encoding for r in budgets if not r.passed]
    for term in runs.users_terms(problem._built):
        posed = problem if is_used else Problem.from_design(problem.design, term)
        for name in filter(term.encodings.__contains__, _encodings(posed)):
            if fault := runs.encoding_fault(posed, name, t if is_used else None):
                return "different", fault
            if name in uncertified and len(uncertified) < len(budgets):
                return "inconclusive", f"encoding {name!r} gave no certified answer at this t"
    return None


def _mismatch(
    problem: Problem, t: float, lam: float, interval: tuple[float, float], rtol: float
) -> Finding | None:
    """Why λ is not a multiplier of t, when either may have been rounded by rtol."""
    if lam_error(lam, interval) <= rtol:
        return None
    low, high = interval
    right = f"lam={low:.7g}" if low == high else f"lam from {low:.7g} to {high:.7g}"
    reason = f"t={t:.7g} goes with {right}, not with lam={lam:.7g}"
    try:
        least, exact, most = problem.path(lams=lam * np.array([1 + rtol, 1, 1 - rtol])).ts
        if t == np.inf or not least - rtol * abs(t) <= t <= most + rtol * abs(t):
            return "different", reason
        # The rounding of t explains it. But where λ*(t) is steep enough, it would explain any λ.
        theirs = problem.multipliers(exact)
        if lam == 0 or lam_error(float(np.clip(theirs[0], low, high)), theirs) <= 5 * rtol**0.5:
            return None
    except SolverError as error:
        return "inconclusive", f"{reason}, but the budget of that λ is unknown: {error}"
    return "inconclusive", f"{reason}, but t to within rtol={rtol:g} does not determine λ"


def _has_many_fits(problem: Problem, lead: Fit, witnesses: tuple[Run, ...]) -> bool:
    """Whether certified answers lie far apart, as they may where the loss is flat or has kinks."""
    return not problem.loss.is_strictly_convex and any(
        distance(problem, w.fit, lead)
        > 30 * (AGREEMENT_TOL + lead.certificate.gap**0.5 + w.fit.certificate.gap**0.5)
        for w in witnesses
        if w.fit and w.passed
    )


def _disagreement(problem: Problem, lead: Fit, witnesses: tuple[Run, ...]) -> Finding | None:
    """The first certified answer that is further from `lead` than their two gaps allow."""
    scale, span = loss_scale(problem, lead), max(abs(lead.t), lead.t - problem.t_min)
    for witness in witnesses:
        if (fit := witness.fit) is None or not witness.passed:
            continue
        allowed = allowance(fit, lead)
        in_loss = 4 * allowed * scale
        in_g = 1e-4 * span + (in_loss / lead.lam if lead.lam else 0.0)
        differs = {
            "fitted values": distance(problem, fit, lead) > allowed,
            "the loss": abs(fit.loss - lead.loss) > in_loss + 1e-12 * abs(lead.loss),
            "g": abs(fit.t - lead.t) > in_g and has_moved(problem, fit, lead),
        }
        if problem.design.sample:  # a gap then bounds the objective, and not the fitted values
            excess = lead.loss - fit.loss + (fit.lam * (lead.t - fit.t) if lead.t != fit.t else 0)
            size = max(scale, 10 * ROUNDING * abs(lead.loss) / RIGOROUS_TOL)
            is_off = differs["the loss"] and problem.loss.is_strictly_convex
            differs = {"the loss": is_off, "L + λ·g": abs(excess) > 4 * ESTIMATED_TOL * size}
        for what in filter(differs.get, differs):
            return "different", f"{witness.label} by {witness.solver} differs in {what}"
    return None


def _secants(
    runner: Runner, fit: Fit, interval: tuple[float, float]
) -> tuple[float, float, float] | None:
    """−ΔL/Δt to the right and to the left of a fit, and their error.

    The least loss is convex in t, so the two enclose every multiplier of the budget.
    """
    problem, at_t_min = runner.problem, interval[1] == np.inf
    if fit.lam in (0, np.inf):
        return fit.lam, np.inf, 0.0
    # At t_min the scale of t is what would remove the whole loss at this slope.
    span = loss_scale(problem, fit) / fit.lam / 100 if at_t_min else fit.t - problem.t_min
    if not (step := STEP * span) > 0:
        return 0.0, np.inf, 0.0
    slopes = [np.inf, np.inf]
    for side, t in enumerate([fit.t + step] if at_t_min else [fit.t + step, fit.t - step]):
        other = runner.run("constrained", t).fit
        if other is None or other.t == fit.t:
            return None
        slopes[side] = (fit.loss - other.loss) / (other.t - fit.t)
    error = (SOLVER_NOISE * loss_scale(problem, fit) + ROUNDING * abs(fit.loss)) / step
    return slopes[0], slopes[1], error


def _slope(right: float, left: float, interval: tuple[float, float]) -> float:
    """The central difference, unless a kink or an end makes the two sides differ."""
    return (right + left) / 2 if interval[0] == interval[1] and left < np.inf else right


def _conflict(
    root: float | None, interval: tuple[float, float], secants: tuple[float, float, float] | None
) -> Finding | None:
    """The certificates have checked the dual; the root and the slope must agree with it too."""
    if root is None or secants is None:
        return "inconclusive", "a solver was inaccurate in finding λ as a root or as a slope"
    (right, left, error), (low, high) = secants, interval
    if not min(right, low) * (1 - 1e-3) - error <= root <= max(left, high) * (1 + 1e-3) + error:
        return "inconclusive", "a solver was inaccurate: the root is not a multiplier of t"
    if high < right * (1 - 1e-3) - error or low > left * (1 + 1e-3) + error:
        return "inconclusive", "a solver was inaccurate: the slope is not a multiplier of t"
    return None
