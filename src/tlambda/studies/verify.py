"""Are the constrained form at t and the penalized form at λ the same fit?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tlambda.duality.certify import misreading
from tlambda.duality.levels import checked_level
from tlambda.duality.solver import Request
from tlambda.errors import InputError, SolverError, require_instance
from tlambda.penalties.base import encoding_names
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.studies import runs
from tlambda.studies.plain import plain_run
from tlambda.studies.runs import Run, Runner, lam_error, loss_scale, run
from tlambda.studies.verification import Finding, Verification, verification
from tlambda.studies.verify_several import verify_several
from tlambda.util.arrays import as_number
from tlambda.util.tolerances import RIGOROUS_TOL, ROUNDING, SOLVER_NOISE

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

    The solves include the two plain models of `Problem.to_cvxpy`, with your own expressions.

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
    t = float(checked_level("constrained", problem.budget(lam) if t is None else t)[0])

    interval = None
    with suppress(SolverError):
        interval = runner.aim_at(t)
    budgets = list(_budget_runs(runner, t))
    first = next((r.fit for r in budgets if r.passed), None)

    used, mismatch = lam, None
    if lam is not None and interval and is_claim:
        mismatch = _mismatch(problem, t, lam, interval, rtol)
        used = lam if mismatch else float(np.clip(lam, *interval))  # λ before it was rounded
    penalized = cache(partial(runner.run, "penalized"))
    root = _root(runner, penalized, t, used, interval)
    used = root if used is None else used
    witnesses = [*budgets, *([] if used is None else [penalized(used)])]
    witnesses += [run(problem, "constrained", t, "native", tol=None)]
    witnesses += [plain_run(problem, "constrained", t, solver, runner.near)]
    if (plain_lam := (interval and interval[0]) if used is None else used) is not None:
        witnesses += [plain_run(problem, "penalized", plain_lam, solver, runner.near)]

    lead = first or next((w.fit for w in witnesses if w.fit), None)
    secants = _secants(runner, first, interval) if first and interval else None
    finding = _misread(problem, lead) or _encoding_fault(runner.written, t, budgets) or mismatch
    if not first:
        finding = finding or ("inconclusive", "a solver was inaccurate or failed on the budget")
    return verification(
        problem,
        witnesses,
        lead,
        finding,
        _conflict(root, interval, secants),
        t=t,
        lam=used if lam is None else lam,
        lam_dual=first and first.lam,
        lam_root=root,
        lam_slope=_slope(*secants[:2], interval) if secants and interval else None,
        multipliers=interval,
    )


def _encodings(problem: Problem) -> list[str]:
    """Return the names of the penalty's encodings that are not slow, the direct one first."""
    penalty, is_small = problem._model.penalty, problem.design.p <= SIGN_ROWS_LIMIT
    return [n for n in encoding_names(penalty) if is_small or not runs.is_sign_rows(penalty, n)]


def _budget_runs(runner: Runner, t: float) -> Iterator[Run]:
    """Solve the budget in each encoding that the solver takes. It must take the direct one."""
    for i, name in enumerate(_encodings(runner.problem)):
        result = runner.run("constrained", t, encoding=name)
        if result.status != "unsupported":
            yield result
        elif i == 0:
            raise InputError(result.failure)


def _root(
    runner: Runner,
    penalized: Callable[[float], Run],
    t: float,
    lam: float | None,
    interval: tuple[float, float] | None,
) -> float | None:
    """Return the λ at which the solver's penalized answer has g = t; None if none is certified.

    The first try is the λ of the penalized witness, so that one solve usually serves for both.
    """
    if interval and 0 < interval[0] == interval[1] < np.inf:
        guess = penalized(interval[0] if lam is None else lam)
        if guess.fit and guess.passed and abs(guess.fit.t - t) <= RIGOROUS_TOL * abs(t):
            return float(guess.fit.lam)
    rooted = runner.run("constrained", t, by_root=True)
    return rooted.fit.lam if rooted.fit and rooted.passed else None


def _misread(problem: Problem, fit: Fit | None) -> Finding | None:
    """Return a finding if a recognised structure and its expression differ near the fit."""
    fault = misreading(problem._model, fit.scaled_coef.ravel()) if fit else None
    return ("different", fault) if fault else None


def _encoding_fault(problem: Problem, t: float, budgets: list[Run]) -> Finding | None:
    """Return a finding if an encoding of the user's is wrong, or gave no certified answer.

    A sum has no encodings, so its terms are tried alone.
    """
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
    """Return a finding if λ is not a multiplier of t, when each may be rounded by rtol."""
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


def _secants(
    runner: Runner, fit: Fit, interval: tuple[float, float]
) -> tuple[float, float, float] | None:
    """Return −ΔL/Δt to the right and to the left of a fit, and their error.

    The least loss is convex in t, so the two enclose every multiplier of the budget. The fits on
    either side are the library's own, since a difference needs every digit.
    """
    problem, at_t_min = runner.problem, interval[1] == np.inf
    if fit.lam in (0, np.inf):
        return fit.lam, np.inf, 0.0
    # At t_min the scale of t is what would remove the whole loss at this slope.
    span = (
        loss_scale(problem, fit.scaled_coef) / fit.lam / 100 if at_t_min else fit.t - problem.t_min
    )
    if not (step := STEP * span) > 0:
        return 0.0, np.inf, 0.0
    slopes = [np.inf, np.inf]
    for side, t in enumerate([fit.t + step] if at_t_min else [fit.t + step, fit.t - step]):
        try:
            other = problem._fit("constrained", t, Request(near=runner.near, needs_lam=False))
        except SolverError:
            return None
        if other.t == fit.t:
            return None
        slopes[side] = (fit.loss - other.loss) / (other.t - fit.t)
    error = (SOLVER_NOISE * loss_scale(problem, fit.scaled_coef) + ROUNDING * abs(fit.loss)) / step
    return slopes[0], slopes[1], error


def _slope(right: float, left: float, interval: tuple[float, float]) -> float:
    """Return −dL/dt by the central difference, or from the right at a kink or an end."""
    return (right + left) / 2 if interval[0] == interval[1] and left < np.inf else right


def _conflict(
    root: float | None,
    interval: tuple[float, float] | None,
    secants: tuple[float, float, float] | None,
) -> Finding | None:
    """Return a finding if λ as a root or as a slope is missing, or is not a multiplier of t."""
    if root is None or interval is None or secants is None:
        return "inconclusive", "a solver was inaccurate in finding λ as a root or as a slope"
    (right, left, error), (low, high) = secants, interval
    if not min(right, low) * (1 - 1e-3) - error <= root <= max(left, high) * (1 + 1e-3) + error:
        return "inconclusive", "a solver was inaccurate: the root is not a multiplier of t"
    if high < right * (1 - 1e-3) - error or low > left * (1 + 1e-3) + error:
        return "inconclusive", "a solver was inaccurate: the slope is not a multiplier of t"
    return None
