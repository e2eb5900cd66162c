"""Unpolished solves and their errors: the runner behind `verify` and `compare`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from time import perf_counter
from typing import Any

import numpy as np

from tlambda.duality.several import Several
from tlambda.duality.solve import multipliers, solve_at
from tlambda.duality.solver import Request, Solver
from tlambda.errors import InputError, SolverError, TlambdaError, UsersCodeError
from tlambda.penalties.base import Penalty
from tlambda.penalties.function import FunctionPenalty
from tlambda.problem import Problem
from tlambda.results.fit import Fit
from tlambda.results.solution import Form, Solution
from tlambda.solvers.plan import ends_of
from tlambda.util.arrays import Array
from tlambda.util.tolerances import (
    AGREEMENT_TOL,
    ESTIMATED_TOL,
    RIGOROUS_TOL,
    ROUNDING,
    SOLVER_NOISE,
)


@dataclass(frozen=True)
class Run:
    """One solver's own answer to one form, or the reason that it has none.

    Attributes:
        status: "ok" or "inaccurate" where there is a fit, and else "failed" or "unsupported".
        is_plain: whether cvxpy compiled the user's own expressions, as in `Problem.to_cvxpy`.
        columns: how many coefficients a plain model was given, if not all.
        refutation: how a plain answer is better than the library's, if it is.
    """

    form: Form
    encoding: str | None
    solver: str
    status: str
    fit: Fit | None = None
    failure: str = ""
    seconds: float = field(default=np.nan, compare=False)
    is_plain: bool = False
    columns: int | None = None
    refutation: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "ok"

    @property
    def label(self) -> str:
        plain = "plain" + (f" on {self.columns} columns" if self.columns else "")
        return ", ".join(filter(None, [self.form, plain if self.is_plain else self.encoding]))


def as_written(problem: Problem) -> Problem:
    """Return the problem with nothing recognised in its expressions, and with its own ends."""
    problem._require_unchanged()
    written = copy(problem)
    if problem._several:
        written._several = Several(
            [ends.model.as_written for ends in problem._several.alone], ends_of
        )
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
    request = partial(Request, solver, encoding, False, tol, **options)  # the solver may be absent
    return attempted(
        lambda: problem._solve(form, np.array([level]), request())[0], form, encoding, solver
    )


def attempted(find: Callable[[], Fit], form: Form, encoding: str | None, solver: str) -> Run:
    """Call `find`, and record its fit and time, or its failure."""
    started = perf_counter()
    try:
        fit = find()
    except Exception as error:  # one solver's crash must not cost the other runs
        refused = isinstance(error, InputError) and not isinstance(error, UsersCodeError)
        failure = str(error) if isinstance(error, TlambdaError) else repr(error)
        return Run(form, encoding, solver, "unsupported" if refused else "failed", None, failure)
    status = "ok" if fit.certificate.passed else "inaccurate"
    return Run(form, encoding, fit.solver, status, fit, seconds=perf_counter() - started)


class Runner:
    """Runs a cvxpy solver on a problem as written, guided by an exact answer.

    That answer gives the units, the columns that matter and a dual point. It may rest on a
    recognition, because a wrong one can only fail the certificate.
    """

    def __init__(self, problem: Problem, solver: str) -> None:
        self.problem, self.written, self.solver = problem, as_written(problem), solver
        self.near: Solution | None = None

    def aim_at(self, t: float) -> tuple[float, float]:
        """Let the exact answer at this budget guide the runs, and return its interval of λ."""
        self.near = self.with_dual_point(exact := self.exact("constrained", t))
        return multipliers(self.problem._ends, t, exact)

    def exact(self, form: Form, level: float) -> Solution:
        """Return the library's own solution at a level."""
        point = solve_at(self.problem._ends, form, level, Request(near=self.near))
        return point.solution._replace(t=point.t)

    def with_dual_point(self, exact: Solution) -> Solution:
        """Return the solution with a dual point, if certificates need one and it has none."""
        model = self.written._model
        has_formula = model.structure and model.loss.is_quadratic
        if not (exact.dual or has_formula) and 0 < exact.lam < np.inf:
            with suppress(SolverError):
                found = self.written._ends.ask(Solver.with_dual_point, exact.lam, exact)
                return exact._replace(dual=found.dual, start=found.start)
        return exact

    def run(self, form: Form, level: float, **options: Any) -> Run:
        """Solve on the columns of `near`; failing that, on this level's own, and then on all."""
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


def loss_scale(problem: Problem, coef: Array) -> float:
    """Return the loss that gaps at these scaled coefficients are relative to, or a little more."""
    return fit_scale(problem, coef) if problem.loss.is_quadratic else problem._model.sample.size


def objective_tolerance(problem: Problem, coef: Array, loss: float) -> float:
    """Return how far two certified answers near coef may differ in L + λ·g."""
    rounding = 10 * ROUNDING * abs(loss) / RIGOROUS_TOL
    return 4 * ESTIMATED_TOL * max(loss_scale(problem, coef), rounding)


def fit_scale(problem: Problem, coef: Array) -> float:
    """Return the squared length that these scaled coefficients' fitted values are compared with."""
    design = problem.design.reduced
    fitted = design.matrix.dot(coef.ravel())
    return (
        float(np.max([design.target @ design.target, fitted @ fitted, 1e-24 * design.tss])) or 1.0
    )


def distance(problem: Problem, fit: Fit, reference: Fit) -> float:
    """Return the relative distance ‖A(b − b*)‖. For RSS its square is at most the relative gap."""
    moved = problem.design.reduced.matrix.dot((fit.scaled_coef - reference.scaled_coef).ravel())
    return float(np.sqrt(moved @ moved / fit_scale(problem, reference.scaled_coef)))


def lam_error(lam: float, multipliers: tuple[float, float]) -> float:
    """Return the relative distance of λ from an interval."""
    nearest = float(np.clip(lam, *multipliers))
    return 0.0 if lam == nearest else abs(lam - nearest) / (nearest or 1.0)


def is_sign_rows(penalty: Penalty, encoding: str | None) -> bool:
    """Whether this is one of the lasso's two encodings whose cost grows as 2^p."""
    return encoding in ("signs", "lazy_signs") and "lazy_signs" in penalty.encodings


def users_terms(penalty: Penalty) -> Iterator[Penalty]:
    """Yield the parts of a penalty that have encodings and are not the library's own."""
    if isinstance(penalty, FunctionPenalty) or not type(penalty).__module__.startswith("tlambda."):
        yield from [penalty] if penalty.encodings else []
    else:
        for part in penalty.parameters.values():
            yield from users_terms(part) if isinstance(part, Penalty) else []


def encoding_fault(problem: Problem, encoding: str, t: float | None) -> str | None:
    """Return what is wrong with a user's encoding, beyond a solver's errors on g(b) <= t.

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
    """Return how an encoding's answer at one budget differs from the exact one, if it does."""
    plain, written = (run(problem, "constrained", t, "cvxpy", name) for name in (None, encoding))
    if plain.fit is None or not plain.passed:
        return None
    if (fit := written.fit) is None:
        return f"has no answer at t={t:.7g}, though g(b) <= t has one: {written.failure}"
    best, multipliers = problem.constrained(t), problem.multipliers(t)
    scale, span = loss_scale(problem, best.scaled_coef), best.t - problem.t_min
    # λ·(t − t_min) turns an error in the loss into a relative one in g or λ. It is 0 at the ends.
    sensitivity = best.lam * span / scale if span > 0 else 0.0

    def errors(fit: Fit) -> Array:
        moved = [abs(fit.t - best.t) / (span or 1.0), abs(fit.loss - best.loss) / scale]
        return np.array([*moved, lam_error(fit.lam, multipliers)])

    with np.errstate(divide="ignore"):
        noise = np.array([ESTIMATED_TOL, 0, 4 * (SOLVER_NOISE + distance(problem, fit, best))])
        allowed = AGREEMENT_TOL + 10 * errors(plain.fit) + noise / [sensitivity, 1, sensitivity]
    pairs = [("g", fit.t, best.t), ("loss", fit.loss, best.loss), ("lam", fit.lam, best.lam)]
    for name, found, right in compress(pairs, errors(fit) > allowed):
        return f"is wrong: at t={t:.7g} it gives {name}={found:.7g}, not {right:.7g}"
    return None
