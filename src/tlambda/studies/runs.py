"""Unpolished solves and their errors: the runner behind `verify` and `compare`."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from time import perf_counter
from typing import Any

import numpy as np

from tlambda.duality.by_loss import ends_of
from tlambda.duality.certify import engine_near
from tlambda.duality.several import Several
from tlambda.duality.solve import multipliers_at, solve
from tlambda.errors import InputError, SolverError, TlambdaError, UsersCodeError
from tlambda.penalties.base import Penalty
from tlambda.penalties.function import FunctionPenalty
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.solution import Form, Solution
from tlambda.solvers.plan import Request
from tlambda.util.arrays import Array
from tlambda.util.tolerances import AGREEMENT_TOL, ESTIMATED_TOL, RIGOROUS_TOL, SOLVER_NOISE


@dataclass(frozen=True)
class Run:
    """One solver's own answer to one form, or the reason that it has none.

    `status` is "ok" or "inaccurate" where there is a fit, and else "failed" or "unsupported".
    """

    form: Form
    encoding: str | None
    solver: str
    status: str
    fit: Fit | None = None
    failure: str = ""
    seconds: float = field(default=np.nan, compare=False)

    @property
    def passed(self) -> bool:
        return self.status == "ok"

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.form, self.encoding]))


def as_written(problem: Problem) -> Problem:
    """The same problem, with nothing recognised in its expressions, and with its own ends."""
    problem._require_unchanged()
    written = copy(problem)
    if problem._several:
        written._several = Several([ends.model.as_written for ends in problem._several.alone])
        return written
    if (model := problem._model.as_written) is problem._model:
        return problem
    written._model, written._ends = model, ends_of(model)
    return written


def run(
    problem: Problem,
    form: Form,
    level: Any,
    solver: str,
    encoding: str | None = None,
    tol: float | None = ESTIMATED_TOL,
    **options: Any,
) -> Run:
    """Solve with polishing off, since a shared polish would make any two answers agree."""
    started = perf_counter()
    try:
        request = Request(solver, encoding, False, tol, **options)
        fit = problem._solve(form, np.array([level]), request)[0]
    except Exception as error:  # one solver's crash must not cost the other runs
        refused = isinstance(error, InputError) and not isinstance(error, UsersCodeError)
        failure = str(error) if isinstance(error, TlambdaError) else repr(error)
        return Run(form, encoding, solver, "unsupported" if refused else "failed", None, failure)
    status = "ok" if fit.certificate.passed else "inaccurate"
    return Run(form, encoding, fit.solver, status, fit, seconds=perf_counter() - started)


class Runner:
    """A cvxpy solver's runs on a problem as written, each guided by an exact answer.

    That answer gives the units, the columns that matter and a dual point. It may rest on a
    recognition, because a wrong one can only fail the certificate.
    """

    def __init__(self, problem: Problem, solver: str) -> None:
        self.problem, self.written, self.solver = problem, as_written(problem), solver
        self.near: Solution | None = None

    def budget(self, lam: float) -> float | None:
        if self.problem.design.sample:  # it is the lowest of an interval
            return float(self.problem.budget(lam))
        self.near = self.exact("penalized", lam)
        return self.near.t

    def multipliers(self, t: float) -> tuple[float, float]:
        """Those of the budget, whose answer then guides the runs."""
        exact = self.exact("constrained", t)
        self.near = self.with_dual_point(exact)
        if self.problem.design.sample:
            return self.problem.multipliers(t)
        return multipliers_at(self.problem._ends, t, exact)

    def exact(self, form: Form, level: float) -> Solution:
        (point,) = solve(self.problem._ends, form, np.array([level]), Request(near=self.near))
        return point.solution._replace(t=point.t)

    def with_dual_point(self, exact: Solution) -> Solution:
        """A native engine gives none, and a closed form needs none."""
        model = self.written._model
        if not (exact.dual or model.structure or model.design.sample) and 0 < exact.lam < np.inf:
            with suppress(SolverError):
                found = engine_near(model, exact).penalized(exact.lam)
                return exact._replace(dual=found.dual, start=found.start)
        return exact

    def run(self, form: Form, level: float, **options: Any) -> Run:
        """On the columns of `near`, else on those of this level's exact answer, else on all."""
        attempt = partial(run, self.written, form, level, self.solver, **options)
        if (near := self.near) is None:
            return attempt()
        own = near.lam if form == "penalized" else near.t or 0.0
        # A dual point is slow to find again, so one from another level is worth trying.
        may_serve = near.dual or np.isclose(level, own, RIGOROUS_TOL, 0)
        if may_serve and near.lam_max is None and (result := attempt(near=near)).passed:
            return result
        with suppress(SolverError):
            if (result := attempt(near=self.with_dual_point(self.exact(form, level)))).passed:
                return result
        return attempt()


def loss_scale(problem: Problem, fit: Fit) -> float:
    """The loss that gaps are relative to, or a little more."""
    sample = problem.design.sample
    return sample.size if sample else fit_scale(problem, fit)


def fit_scale(problem: Problem, fit: Fit) -> float:
    """The squared length that fitted values are measured against."""
    design = problem.design.reduced
    fitted = design.matrix.dot(fit.scaled_coef.ravel())
    return (
        float(np.max([design.target @ design.target, fitted @ fitted, 1e-24 * design.tss])) or 1.0
    )


def distance(problem: Problem, fit: Fit, reference: Fit) -> float:
    """‖A(b − b*)‖ over the root of `fit_scale`. For RSS its square is at most the relative gap."""
    moved = problem.design.reduced.matrix.dot((fit.scaled_coef - reference.scaled_coef).ravel())
    return float(np.sqrt(moved @ moved / fit_scale(problem, reference)))


def lam_error(lam: float, multipliers: tuple[float, float]) -> float:
    """The relative distance of λ from an interval."""
    nearest = float(np.clip(lam, *multipliers))
    return 0.0 if lam == nearest else abs(lam - nearest) / (nearest or 1.0)


def is_sign_rows(penalty: Penalty, encoding: str | None) -> bool:
    """Whether this is one of the lasso's two encodings whose cost grows as 2^p."""
    return encoding in ("signs", "lazy_signs") and "lazy_signs" in penalty.encodings


def users_terms(penalty: Penalty) -> Iterator[Penalty]:
    """The parts of a penalty that have encodings and are not the library's own."""
    if isinstance(penalty, FunctionPenalty) or not type(penalty).__module__.startswith("tlambda."):
        yield from [penalty] if penalty.encodings else []
    else:
        for part in penalty.parameters.values():
            yield from users_terms(part) if isinstance(part, Penalty) else []


def encoding_fault(problem: Problem, encoding: str, t: float | None) -> str | None:
    """What is wrong with a user's encoding, beyond the errors of a solver on the plain g(b) <= t.

    At an end of the path a wrong encoding can give the right fit, and near one its error is lost
    in the solver's. So it is also tried at the budget that removes half of the removable loss.
    """
    budgets = [] if t is None else [t]
    with suppress(TlambdaError):
        halfway = (problem.penalized(np.inf).loss + problem.penalized(0.0).loss) / 2
        budgets.append(problem.residual(halfway).t)
    for budget in budgets:
        with suppress(SolverError):  # with no reference at this budget, there is no evidence
            if fault := _fault_at(problem, encoding, budget):
                return f"encoding {encoding!r} of {problem.penalty} {fault}"
    return None


def _fault_at(problem: Problem, encoding: str, t: float) -> str | None:
    plain, written = (run(problem, "constrained", t, "cvxpy", name) for name in (None, encoding))
    if plain.fit is None or not plain.passed:
        return None
    if (fit := written.fit) is None:
        return f"has no answer at t={t:.7g}, though g(b) <= t has one: {written.failure}"
    best, multipliers = problem.constrained(t), problem.multipliers(t)
    scale, span = loss_scale(problem, best), best.t - problem.t_min
    # λ·(t − t_min) turns an error in the loss into a relative one in g or λ. It is 0 at the ends.
    worth = best.lam * span / scale if span > 0 else 0.0

    def errors(fit: Fit) -> Array:
        moved = [abs(fit.t - best.t) / (span or 1.0), abs(fit.loss - best.loss) / scale]
        return np.array([*moved, lam_error(fit.lam, multipliers)])

    with np.errstate(divide="ignore"):
        noise = np.array([ESTIMATED_TOL, 0, 4 * (SOLVER_NOISE + distance(problem, fit, best))])
        allowed = AGREEMENT_TOL + 10 * errors(plain.fit) + noise / [worth, 1, worth]
    pairs = [("g", fit.t, best.t), ("loss", fit.loss, best.loss), ("lam", fit.lam, best.lam)]
    for name, found, right in compress(pairs, errors(fit) > allowed):
        return f"is wrong: at t={t:.7g} it gives {name}={found:.7g}, not {right:.7g}"
    return None
