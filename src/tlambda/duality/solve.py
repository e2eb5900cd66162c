"""The one loop: run each method of the plan on the levels still open, and certify its answers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tlambda.conic.backend import UnsupportedError
from tlambda.duality.certify import Certifier, misreading
from tlambda.duality.conditioning import require_accurate_t_max
from tlambda.duality.ends import Ends
from tlambda.duality.levels import level_name
from tlambda.duality.map import DualityMap
from tlambda.duality.solver import Method, Request, Solver
from tlambda.errors import SolverError
from tlambda.results.solution import Attempt, Certified, Form, Solution
from tlambda.util.arrays import Array
from tlambda.util.tolerances import ESTIMATED_TOL, PAST_T_MAX


def solve(ends: Ends, form: Form, levels: Array, request: Request) -> list[Certified]:
    """Certified solutions, in the order of `levels`."""
    # Solvers warm-start from the most regularized level to the least.
    order = np.argsort(levels if form == "constrained" else -levels, kind="stable").tolist()
    methods, pending = list(ends.plan(ends, form, request, len(order))), order
    best: list[Any] = [None] * len(order)
    attempts: list[tuple[Attempt, ...]] = [()] * len(order)
    ends.require_fits()
    for method in methods:
        try:
            answers = _answers(method, ends, form, levels[pending], request)
        except UnsupportedError:  # a cvxpy solver lacks a cone; a fallback that does is skipped
            if method is methods[0]:
                raise
            continue
        unsettled = []
        for i, answer in zip(pending, answers, strict=True):
            if isinstance(answer, SolverError):
                attempts[i] += (Attempt(method.name, str(answer)),)
                unsettled.append(i)
                continue
            solution, outcome = answer.solution, _outcome(answer, method is methods[-1])
            attempts[i] += (*solution.attempts, Attempt(solution.solver, outcome))
            if outcome != "passed":
                unsettled.append(i)
                if best[i] and not answer.certificate.miss < best[i].certificate.miss:
                    continue
            best[i] = answer
        if not (pending := unsettled):
            break
    for i in pending:
        if request.polish or not best[i]:
            raise _failure(ends, form, float(levels[i]), attempts[i])
    # The certificates assume the recognised structure, so that is checked against the expression.
    if misreading(ends.model, (last := best[order[-1]].solution).coef, last.shift):
        return solve(Ends(ends.model.as_written, ends.plan), form, levels, request)
    return [_with_history(*pair) for pair in zip(best, attempts, strict=True)]


def solve_at(ends: Ends, form: Form, level: float, request: Request | None = None) -> Certified:
    """The certified solution at one level."""
    return solve(ends, form, np.array([level]), request or Request())[0]


def _with_history(point: Certified, attempts: tuple[Attempt, ...]) -> Certified:
    fit = point.solution
    return Certified(fit.recorded(fit.face, fit.solver, attempts), *point[1:])


def _outcome(answer: Certified, is_last: bool) -> str:
    """The text for an `Attempt`: "passed", or why the next method should be tried."""
    if not answer.certificate.passed:
        return str(answer.certificate)
    return "passed" if answer.is_sharp or is_last else "passed, but its gap cannot vouch for λ"


def _answers(
    method: Method, ends: Ends, form: Form, levels: Array, request: Request
) -> Sequence[Certified | SolverError]:
    """One method's answer at each level, or the reason that it has none."""
    try:
        solver, near = method.solver(), request.near
        if near:
            solver.start_from(near)
        mapped = DualityMap(solver, ends, near and near.lam, request.needs_lam)
        if method.first is None:
            found = list(mapped.solve(form, levels.tolist()))
        else:
            found = list(_polished(DualityMap(method.first(), ends), mapped, form, levels.tolist()))
        is_solved = [isinstance(each, Solution) for each in found]
        solutions = [each for each in found if isinstance(each, Solution)]
        certifier = Certifier(ends, solver, request.tol, near)
        certified = iter(certifier.certify(form, levels[is_solved], solutions))
    except SolverError as error:
        return [error] * len(levels)
    return [each if isinstance(each, SolverError) else next(certified) for each in found]


def _polished(
    rough: DualityMap, fine: DualityMap, form: Form, levels: Iterable[float]
) -> Iterator[Solution | SolverError]:
    """A cvxpy solver's answers, each the start for one of ours: exact zeros, and all digits."""

    def finish(level: float) -> Solution:
        if end := fine.end_at(form, level):
            return end
        start = rough.at(form, level)
        fine.solver.start_from(start)
        fine.guess = start.lam
        solution = fine.at(form, level)
        attempts = Attempt(rough.solver.name, "gave the start"), *solution.attempts
        return solution._replace(stats=start.stats, attempts=attempts) if start.stats else solution

    for level in levels:
        try:
            yield finish(level)
        except SolverError as error:
            yield error


def t_max_of(ends: Ends, is_reported: bool = False) -> float:
    """t_max, from a certified fit. One that is reported must be accurate too."""
    ends.require_fits()
    if not ends.has_minimum:
        return np.inf
    point = solve_at(ends, "penalized", 0.0)
    if is_reported:
        require_accurate_t_max(ends)
    return float(max(point.t, ends.floor.t_min))


def judged(ends: Ends, form: Form, level: float, fit: Solution, near: Solution) -> Certified:
    """Another program's answer, certified at the λ of `near`, the exact solution at that level."""
    foreign = Solver()
    foreign.name, foreign.model, foreign.is_foreign = fit.solver, ends.model.reduced, True
    certifier = Certifier(ends, foreign, ESTIMATED_TOL, near)
    (point,) = certifier.certify(form, np.array([level]), [fit._replace(lam=near.lam)])
    return point._replace(solution=fit)


def multipliers(ends: Ends, t: float, fit: Solution) -> tuple[float, float]:
    """The lowest and the highest λ at which the exact fit for the budget t is a solution."""
    model, lowest, highest = ends.model, float(fit.lam), fit.highest_lam
    if ends.is_lowest(t):
        return lowest, np.inf
    is_past_t_max = lowest == 0 and t > ends.t_max + PAST_T_MAX * abs(t) + ends.floor.noise
    if is_past_t_max or not model.may_have_kinks:
        return lowest, lowest
    if highest is None or np.isnan(highest):
        highest = ends.ask(Solver.highest_multiplier, fit, t)
    return lowest, float(max(highest, lowest))


def budgets(ends: Ends, point: Certified) -> tuple[float, float]:
    """The least and the greatest g among the solutions at the λ of a penalized one."""
    if (lam := point.solution.lam) == 0:
        return point.t, np.inf
    if lam == np.inf or ends.model.loss.is_strictly_convex:
        return point.t, point.t
    return ends.ask(Solver.budgets, point.solution._replace(t=point.t))


def _failure(ends: Ends, form: Form, level: float, attempts: Sequence[Attempt]) -> SolverError:
    """The error for a level at which no method passed, with the remedies that could apply."""
    tried = "; ".join(f"{a.method}: {a.outcome}" for a in attempts if a.outcome != "gave the start")
    design, name = ends.model.design, level_name(ends.model, form)
    remedy, spreads = "more regularization", design.base.norms[design.base.norms > 0]
    if design.transform.scale == "none" and (spreads < spreads.max(initial=0) / 10).any():
        remedy += ", or scale='standard' if the columns are in different units"
    return SolverError(
        f"no answer at {name}={level:.10g} passed its certificate. Tried {tried}. Try {remedy}"
    )
