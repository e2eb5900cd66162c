"""`verify` for a list of penalties, where any valid set of multipliers will do."""

from typing import Any

import numpy as np

from tlambda.duality.levels import checked_level
from tlambda.errors import InputError, SolverError
from tlambda.problem import Problem
from tlambda.results.display import cell
from tlambda.results.fit import Fit
from tlambda.studies.runs import Run, as_written, distance, loss_scale, run
from tlambda.studies.verification import (
    SAME_FIT,
    SAME_OBJECTIVE,
    Finding,
    Verification,
    allowance,
    are_unique,
    distances,
)
from tlambda.util.arrays import Array
from tlambda.util.tolerances import AGREEMENT_TOL, ESTIMATED_TOL, ROUNDING, SOLVER_NOISE


def verify_several(problem: Problem, t: Any, lam: Any, solver: str, rtol: float) -> Verification:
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
    witnesses = (*runs, Run("constrained", None, best.solver, "ok", best))
    lead = runs[0].fit or best
    verdict, reason = finding or _judged(problem, lead, lams, witnesses)
    return Verification(
        penalty=problem._setting.title,
        t=ts,
        lam=lams if claimed is None else claimed,
        verdict=verdict,
        reason=reason,
        lam_dual=runs[0].fit and runs[0].fit.lam,
        lam_root=best.lam,
        lam_slope=None,
        multipliers=None,
        unique=are_unique(problem, witnesses, lead),
        witnesses=witnesses,
        distances=distances(problem, witnesses, lead),
        loss_label=problem._setting.loss_label,
    )


def _worth(lams: Array, change: Array) -> float:
    """λ·change, where 0 and inf give no product."""
    counted = (lams > 0) & (lams < np.inf)
    return float(lams[counted] @ change[counted])


def _is_multiplier(problem: Problem, best: Fit, ts: Array, theirs: Fit) -> bool:
    """Whether the budgets' solution also solves the penalized form that gave `theirs`."""
    spans = np.maximum(np.abs(best.t), best.t - problem.t_min)
    is_slack = ts - best.t > AGREEMENT_TOL * spans
    is_above_least = best.t - problem.t_min > AGREEMENT_TOL * spans
    if (is_slack & (theirs.lam > 0)).any() or (is_above_least & (theirs.lam == np.inf)).any():
        return False
    excess = best.loss - theirs.loss + _worth(theirs.lam, best.t - theirs.t)
    allowed = SOLVER_NOISE / 100 * loss_scale(problem, best) + 10 * ROUNDING * abs(best.loss)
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
    reach = rtol * np.abs(ts) + np.abs(nudged - theirs.t).sum(axis=0)
    is_met = np.where(lams > 0, np.abs(theirs.t - ts), theirs.t - ts) <= reach
    # Where λ*(t) is steep enough, the rounding of t would explain any λ.
    return bool((is_met & np.isclose(lams, best.lam, 5 * rtol**0.5, 0)).all())


def _judged(problem: Problem, lead: Fit, lams: Array, witnesses: tuple[Run, ...]) -> Finding:
    if failed := [f"{w.label} by {w.solver}" for w in witnesses if not w.passed]:
        return "inconclusive", f"a solver was inaccurate or failed: {'; '.join(failed)}"
    scale, are_apart = loss_scale(problem, lead), False
    for witness in witnesses:
        fit = witness.fit or lead
        allowed = allowance(fit, lead)
        excess = fit.loss - lead.loss + _worth(lams, fit.t - lead.t)
        is_apart = distance(problem, fit, lead) > allowed * (30 if problem.design.sample else 1)
        if abs(excess) > 4 * ESTIMATED_TOL * scale + 10 * ROUNDING * abs(lead.loss):
            return "different", f"{witness.label} by {witness.solver} differs in L + λ·g"
        if is_apart and not problem.design.sample:
            return "different", f"{witness.label} by {witness.solver} differs in fitted values"
        are_apart |= is_apart
    if are_apart and not problem.loss.is_strictly_convex:
        return "equivalent", SAME_OBJECTIVE
    return "equivalent", SAME_FIT
