"""`verify` for a list of penalties, where any valid set of multipliers will do."""

from typing import Any

import numpy as np

from tlambda.duality.levels import checked_level
from tlambda.errors import InputError, SolverError
from tlambda.problem import Problem
from tlambda.results.display import cell
from tlambda.results.fit import Fit
from tlambda.studies.plain import plain_run
from tlambda.studies.runs import Run, as_written, distance, loss_scale, run
from tlambda.studies.verification import Finding, Verification, penalty_term, verification
from tlambda.util.arrays import Array
from tlambda.util.tolerances import AGREEMENT_TOL, ROUNDING, SOLVER_NOISE


def verify_several(problem: Problem, t: Any, lam: Any, solver: str, rtol: float) -> Verification:
    """Judge whether a list of budgets and a list of multipliers give the same fit."""
    count, written = len(problem.penalty), as_written(problem)
    claimed = None if lam is None else checked_level("penalized", lam, count)[0]
    ts = checked_level("constrained", problem.budget(lam) if t is None else t, count)[0]
    best = problem.constrained(ts)
    lams = best.lam
    finding: Finding | None = None
    if claimed is not None:
        theirs = problem.penalized(claimed)
        if _is_multiplier(problem, best, ts, theirs):
            lams = claimed
        elif not _was_rounded(problem, ts, theirs, best, rtol):
            lams = claimed
            reason = f"t={cell(ts)} goes with lam={cell(best.lam)}, not with lam={cell(claimed)}"
            finding = "different", reason

    runs = [run(written, "constrained", ts, solver), run(written, "penalized", lams, solver)]
    if runs[0].status == "unsupported":
        raise InputError(runs[0].failure)
    if not all(each.passed for each in runs):
        finding = finding or ("inconclusive", "a solver was inaccurate or failed on a form")
    runs += [Run("constrained", None, best.solver, "ok", best)]
    runs += [plain_run(problem, *at, solver) for at in (("constrained", ts), ("penalized", lams))]
    return verification(
        problem,
        runs,
        runs[0].fit or best,
        finding,
        t=ts,
        lam=lams if claimed is None else claimed,
        lam_dual=runs[0].fit and runs[0].fit.lam,
        lam_root=best.lam,
    )


def _is_multiplier(problem: Problem, best: Fit, ts: Array, theirs: Fit) -> bool:
    """Whether the budgets' solution also solves the penalized form that gave `theirs`."""
    spans = np.maximum(np.abs(best.t), best.t - problem.t_min)
    is_slack = ts - best.t > AGREEMENT_TOL * spans
    is_above_least = best.t - problem.t_min > AGREEMENT_TOL * spans
    if (is_slack & (theirs.lam > 0)).any() or (is_above_least & (theirs.lam == np.inf)).any():
        return False
    excess = best.loss - theirs.loss + penalty_term(theirs.lam, best.t - theirs.t)
    allowed = SOLVER_NOISE / 100 * loss_scale(problem, best.scaled_coef) + 10 * ROUNDING * abs(
        best.loss
    )
    # Under a strictly convex loss the excess is of second order in an error of λ; the fit is not.
    is_apart = (
        problem.loss.is_strictly_convex and distance(problem, theirs, best) > AGREEMENT_TOL / 100
    )
    return excess <= allowed and not is_apart


def _was_rounded(problem: Problem, ts: Array, theirs: Fit, best: Fit, rtol: float) -> bool:
    """Whether some t and λ, each within rtol of those claimed, are a pair."""
    lams = theirs.lam
    if np.allclose(lams, best.lam, rtol, 0):
        return True
    try:
        nudged = problem.path(lams=lams * (1 + rtol * np.eye(lams.size))).ts
    except SolverError:
        return False
    explained = rtol * np.abs(ts) + np.abs(nudged - theirs.t).sum(axis=0)
    is_met = np.where(lams > 0, np.abs(theirs.t - ts), theirs.t - ts) <= explained
    # Where λ*(t) is steep enough, the rounding of t would explain any λ.
    return bool((is_met & np.isclose(lams, best.lam, 5 * rtol**0.5, 0)).all())
