"""The one loop: run each method of the plan on the levels still open, and certify its answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tlambda.conic.backend import UnsupportedError
from tlambda.data.matrix import BLOCK_ENTRIES
from tlambda.duality import separable
from tlambda.duality.certify import Certifier, misreading
from tlambda.duality.ends import Ends
from tlambda.duality.map import DualityMap, UnpolishedMap
from tlambda.errors import InputError, SolverError
from tlambda.results.solution import LEVEL_NAMES, Attempt, Certified, Form, Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.cone import ConeEngine
from tlambda.solvers.cvxpy_route import CvxpyRoute
from tlambda.solvers.plan import Method, Request, knots_kind, plan
from tlambda.util.arrays import Array
from tlambda.util.tolerances import ESTIMATED_TOL, PAST_T_MAX, RIGOROUS_TOL

CACHED_ENTRIES = 125_000
"""A few arrays of so many numbers stay in the cache."""


class Route(NamedTuple):
    """One way to certified answers: a `Method` of `solvers.plan`, or another loss's own."""

    name: str
    answers: Callable[[Array], Iterable[Certified | SolverError]]
    """One for each of some levels, which run from the most regularized to the least."""


class PlannedEnds(Ends, ABC):
    """The ends of a model that brings its own routes: `LossMap`, which imports this loop."""

    @abstractmethod
    def plan(self, form: Form, request: Request, points: int) -> list[Route]: ...


def solve(ends: Ends, form: Form, levels: Array, request: Request) -> list[Certified]:
    """Certified solutions, in the order of `levels`."""
    # Engines warm-start from the most regularized level to the least.
    order = np.argsort(levels if form == "constrained" else -levels, kind="stable").tolist()
    methods, pending = _routes(ends, form, request, len(order)), order
    best: list[Any] = [None] * len(order)
    attempts: list[tuple[Attempt, ...]] = [()] * len(order)
    for method in methods:
        answers, unsettled, is_last = method.answers(levels[pending]), [], method is methods[-1]
        try:
            for i, answer in zip(pending, answers, strict=True):
                if isinstance(answer, SolverError):
                    attempts[i] += (Attempt(method.name, str(answer)),)
                    unsettled.append(i)
                    continue
                solution, outcome = answer.solution, _outcome(answer, is_last)
                attempts[i] += (*solution.attempts, Attempt(solution.solver, outcome))
                if outcome != "passed":
                    unsettled.append(i)
                    if best[i] and not answer.certificate.miss < best[i].certificate.miss:
                        continue
                best[i] = answer
        except UnsupportedError:  # a cvxpy solver lacks a cone; a fallback that does is skipped
            if method is methods[0]:
                raise
            continue
        if not (pending := unsettled):
            break
    for i in pending:
        if len(order) > 1:  # a path succeeds wherever each of its points does alone
            best[i] = solve(ends, form, levels[i : i + 1], request)[0]
            attempts[i] = best[i].solution.attempts
        elif request.polish or not best[i]:
            raise _failure(ends, form, float(levels[i]), attempts[i])
    # The certificates assume the recognised structure, so that is checked against the expression.
    if misreading(ends.model, best[order[-1]].solution.coef):
        return solve(type(ends)(ends.model.as_written), form, levels, request)
    return list(map(_final, best, attempts, repeat(ends.floor.t_min)))


def _final(point: Certified, attempts: tuple[Attempt, ...], t_min: float) -> Certified:
    solution, t, loss, certificate, is_sharp, ts, lams = point
    # Rounding across the edge of a constraint can put g below t_min, where it is no budget.
    t = t_min if t < t_min and certificate.passed else t
    solution = solution.recorded(solution.solver, attempts)
    return Certified(solution, t, loss, certificate, is_sharp, ts, lams)


def _routes(ends: Ends, form: Form, request: Request, points: int) -> list[Route]:
    if isinstance(ends, PlannedEnds):
        return ends.plan(form, request, points)
    methods = plan(ends.model, form, request, points)
    return [Route(m.name, partial(_answers, m, ends, form, request=request)) for m in methods]


def _outcome(answer: Certified, is_last: bool) -> str:
    """A gap can pass and yet be too large beside λ·g to bound λ. Then any later method is tried."""
    if not answer.certificate.passed:
        return str(answer.certificate)
    return "passed" if answer.is_sharp or is_last else "passed, but its gap cannot vouch for λ"


def _answers(
    method: Method, ends: Ends, form: Form, levels: Array, request: Request
) -> Iterator[Certified | SolverError]:
    """One for each level. After an error the levels are bisected, to isolate the one at fault."""
    try:
        engine, near = method.engine(), request.near
        if near:
            engine.start_from(near)
        if method.first is not None:
            rough = UnpolishedMap(method.first(), ends)
            solutions = _polished(rough, DualityMap(engine, ends), form, levels.tolist())
        else:
            kind = UnpolishedMap if isinstance(engine, CvxpyRoute) else DualityMap
            mapped = kind(engine, ends, near and near.lam, request.needs_lam)
            solutions = mapped.solve(form, levels.tolist())
        answers = certify(engine, ends, form, levels, solutions, request.tol, near)
    except SolverError as error:
        if levels.size == 1:
            yield error
        else:
            for half in np.array_split(levels, 2):
                yield from _answers(method, ends, form, half, request)
    else:
        yield from answers


def _polished(
    rough: UnpolishedMap, fine: DualityMap, form: Form, levels: Sequence[float]
) -> list[Solution]:
    """A solver's answers, each finished by one of our engines: exact zeros, and all digits."""

    def finish(level: float) -> Solution:
        if end := fine.end_at(form, level):
            return end
        (start,) = rough.solve(form, [level])
        fine.engine.start_from(start)
        fine.guess = start.lam
        (solution,) = fine.solve(form, [level])
        attempts = Attempt(rough.engine.name, "gave the start"), *solution.attempts
        return solution._replace(stats=start.stats, attempts=attempts) if start.stats else solution

    return list(map(finish, levels))


def certify(
    engine: Engine,
    ends: Ends,
    form: Form,
    levels: Array,
    solutions: Sequence[Solution],
    tol: float | None,
    near: Solution | None = None,
) -> list[Certified]:
    """Certify in batches, since each solution needs several arrays as long as itself."""
    certifier, certified = Certifier(engine.model, ends.floor.t_min, tol, near), list[Certified]()
    # An exact engine's λ needs no gap to bound it, and an unpolished one is returned as it is.
    keeps_lam = engine.is_exact or isinstance(engine, CvxpyRoute)
    # Without products with all of X to share, a batch is quickest where it stays in the cache.
    has_slopes = solutions and solutions[-1].slope
    entries, fewest = (CACHED_ENTRIES, 1) if has_slopes else (BLOCK_ENTRIES, 16)
    step = max(entries // max(engine.design.matrix.shape), fewest)
    for start in range(0, len(solutions), step):
        some = separable.with_duals(engine.model, solutions[start : start + step])
        certified += certifier.certify(form, levels[start:][:step], some, engine.name, keeps_lam)
    return certified


def judged(ends: Ends, form: Form, level: float, solution: Solution, near: Solution) -> Certified:
    """Certify another solver's answer, at the λ of `near`, the exact solution at that level."""
    levels, at = np.array([level]), solution._replace(lam=near.lam)
    if isinstance(ends, PlannedEnds):
        own: Any = ends
        (best,) = solve(ends, form, levels, Request(near=near))
        lam, proof = best.solution.lam, best.certificate
        bound = best.loss + (lam * best.t if lam else 0.0) - proof.gap * own.unit(best)
        point: Certified = own.certified(at._replace(lam=lam), bound, form, level)
        proof = replace(point.certificate, rigorous=proof.rigorous, tol=ESTIMATED_TOL)
        return point._replace(solution=solution, certificate=proof)
    certifier = Certifier(ends.model.reduced, ends.floor.t_min, ESTIMATED_TOL, near)
    return certifier.certify(form, levels, [at])[0]._replace(solution=solution)


def multipliers(ends: Ends, t: float, request: Request) -> tuple[float, float]:
    """The interval of λ for which the penalized form has the budget's solution."""
    return multipliers_at(ends, t, solve(ends, "constrained", np.array([t]), request)[0].solution)


def multipliers_at(ends: Ends, t: float, solution: Solution) -> tuple[float, float]:
    """The same, given the budget's exact solution."""
    lowest, highest = float(solution.lam), solution.highest_lam
    if ends.is_lowest(t):
        return lowest, np.inf
    is_past_t_max = lowest == 0 and t > ends.t_max + PAST_T_MAX * abs(t) + ends.floor.noise
    if is_past_t_max or not ends.model.may_have_kinks:
        return lowest, lowest
    if highest is None and (g := ends.model.piecewise):
        highest = max(separable.multipliers(ends.model, g, solution.coef)[1], lowest)
    if highest is None or np.isnan(highest):
        highest = max(ConeEngine(ends.model).highest_multiplier(solution), lowest)
    return lowest, float(highest)


def knots(ends: Ends) -> list[Certified]:
    """The certified solutions at which the support of a piecewise linear path changes."""
    model = ends.model
    if (kind := knots_kind(model)) is None:
        raise InputError(
            "knots() needs the lasso with at most signs as side constraints, or ‖Db‖₁ for a D with "
            f"independent rows, whose path is piecewise linear; use path() for {model.penalty}"
        )
    engine = kind(model, RIGOROUS_TOL, 100)
    solutions = engine.knots() if ends.lam_max else [ends.lowest]
    if solutions is None:
        raise InputError("knots() does not take a long sparse diagonal X; use path(lams=...)")
    lams = np.array([solution.lam for solution in solutions])
    points = certify(engine, ends, "penalized", lams, solutions, None)
    if fault := misreading(model, solutions[-1].coef):
        raise SolverError(f"{fault}; use path(), which turns to the expression as written")
    if failed := [point for point in points if not point.certificate.passed]:
        raise SolverError(
            f"the knot at lam={failed[0].solution.lam:.10g} missed its certificate "
            f"({failed[0].certificate}); use path(), which can turn to other engines"
        )
    return points


def _failure(ends: Ends, form: Form, level: float, attempts: Sequence[Attempt]) -> SolverError:
    tried = "; ".join(f"{a.method}: {a.outcome}" for a in attempts if a.outcome != "gave the start")
    design, name = ends.model.design, LEVEL_NAMES[form]
    remedy, spreads = "more regularization", design.base.norms[design.base.norms > 0]
    if design.transform.scale == "none" and (spreads < spreads.max(initial=0) / 10).any():
        remedy += ", or scale='standard' if the columns are in different units"
    if design.sample:
        name = name.replace("rss", "loss")
    return SolverError(
        f"no answer at {name}={level:.10g} passed its certificate. Tried {tried}. Try {remedy}"
    )
