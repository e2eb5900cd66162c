"""Choose an engine, certify its answers, and retry those that fail, or raise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tlambda.data.matrix import BLOCK_ENTRIES
from tlambda.duality.certify import Judge
from tlambda.duality.ends import Ends
from tlambda.duality.interval import highest_multiplier, with_least_multiplier
from tlambda.duality.map import DualityMap
from tlambda.errors import InputError, SolverError
from tlambda.forms.formulas import encoding_for
from tlambda.model import Model
from tlambda.results.assemble import Point
from tlambda.results.solution import LEVEL_NAMES, Form, Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.engine import Conic
from tlambda.solvers.conic.scaling import whitening_choices
from tlambda.solvers.plan import knots_kind, native_engine
from tlambda.util.arrays import Array, as_number
from tlambda.util.tolerances import RIGOROUS_TOL

FALLBACK_LIMIT = 3_000_000
"""Past this many entries of X, "auto" raises rather than hand a failed fit to cvxpy for hours."""

AMPLE = 1e-11
"""A gap is about the square of the coefficients' error, so a bare pass gives few digits."""


@dataclass(frozen=True)
class Request:
    """How to solve: the keywords of `Problem.constrained` and its kin."""

    solver: str = "auto"
    encoding: str | None = None
    polish: bool = True
    tol: float | None = None
    by_root: bool = False
    """Meet a budget by root-finding on penalized solves, not by the constrained model."""
    guess: float | None = None
    """A λ near which that root-finding begins."""
    accuracy: float | None = None
    """The cvxpy solver's own stopping tolerance, where it should not be the tightest."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", str(self.solver).lower())
        if self.solver not in ("auto", "native", "cvxpy"):
            backend.require_installed(self.solver)
        if self.tol is not None and not 0 < as_number(self.tol, "tol") < 1:
            raise InputError(f"tol={self.tol} must be between 0 and 1")
        if self.solver == "native" and self.encoding is not None:
            raise InputError("an encoding is a cvxpy model; drop it, or use solver='cvxpy'")


class Attempt(NamedTuple):
    """One way to get answers."""

    engine: Engine
    solve: Callable[[Sequence[float]], list[Solution]]
    name: str
    may_estimate: bool
    aim: float = np.inf
    """An answer with a wider gap goes on to the next attempt, though it has passed."""


def find_ends(model: Model) -> Ends:
    return Ends(model, partial(native_engine, model, RIGOROUS_TOL, 100), partial(Conic, model))


def solve(ends: Ends, form: Form, levels: Array, request: Request) -> list[Point]:
    """Certified solutions, in the order of `levels`."""
    order = np.argsort(levels if form == "constrained" else -levels, kind="stable").tolist()
    best: dict[int, Point] = {}
    tried: list[str] = []
    pending = order
    for engine, solve_at, label, may_estimate, aim in _attempts(ends, form, request, len(order)):
        failure = None
        try:
            solutions = solve_at(levels[pending].tolist())
            points = certify(engine, form, levels[pending], solutions, request.tol, may_estimate)
        except (SolverError, backend.UnsupportedError) as error:
            if isinstance(error, InputError) and not tried:
                raise
            failure = str(error)
        else:
            for i, point in zip(pending, points, strict=True):
                if i not in best or point.certificate.miss < best[i].certificate.miss:
                    best[i] = point
        pending = [i for i in pending if i not in best or not _suffices(best[i], aim)]
        if not pending:
            break
        tried.append(f"{label}: {failure or best[pending[0]].certificate}")
    if pending and (request.polish or not best):
        raise SolverError(
            f"no answer at {LEVEL_NAMES[form]}={levels[pending[0]]:.10g} passed its certificate. "
            f"Tried {'; '.join(tried)}. Try scale='standard', another solver, or a looser tol"
        )
    # Dust across the edge of a constraint can put g below t_min, where it would be no budget.
    t_min, points = ends.floor.t_min, [best[i] for i in range(len(order))]
    return [p._replace(t=t_min) if p.t < t_min and p.certificate.passed else p for p in points]


def _suffices(point: Point, aim: float) -> bool:
    return point.certificate.passed and (point.certificate.rigorous or point.certificate.gap <= aim)


def certify(
    engine: Engine,
    form: Form,
    levels: Array,
    solutions: Sequence[Solution],
    tol: float | None,
    may_estimate: bool,
) -> list[Point]:
    """A few at a time, since each solution needs several arrays as long as itself."""
    judge, points = Judge(engine.model, tol), list[Point]()
    step = max(BLOCK_ENTRIES // max(engine.design.matrix.shape), 16)
    for start in range(0, len(solutions), step):
        some = solutions[start : start + step]
        m, certificates = judge.certify(form, levels[start : start + step], some, may_estimate)
        rows = zip(some, m.ts.tolist(), m.rss.tolist(), certificates, strict=True)
        points += [Point(*row, engine.name) for row in rows]
    return points


def multipliers(ends: Ends, t: float, request: Request) -> tuple[float, float]:
    """The interval of λ for which the penalized form has the budget's solution."""
    (point,) = solve(ends, "constrained", np.array([t]), request)
    engine = next(_attempts(ends, "constrained", request, 3)).engine
    duality = DualityMap(engine, ends, request.by_root)
    return point.solution.lam, highest_multiplier(duality, t, point.solution)


def knots(ends: Ends) -> list[Point]:
    """The certified solutions at which the support of a piecewise linear path changes."""
    model = ends.model
    if (kind := knots_kind(model)) is None:
        raise InputError(
            "knots() needs the lasso, or ‖Db‖₁ for a D with independent rows, with no side "
            f"constraints, whose path is piecewise linear; use path() for {model.penalty}"
        )
    engine = kind(model, RIGOROUS_TOL, 100)
    solutions = engine.knots() if ends.lam_max else [ends.lowest]
    if solutions is None:
        raise InputError("knots() does not take a long sparse diagonal X; use path(lams=...)")
    lams = np.array([solution.lam for solution in solutions])
    points = certify(engine, "penalized", lams, solutions, None, may_estimate=False)
    if failed := [point for point in points if not point.certificate.passed]:
        raise SolverError(
            f"the knot at lam={failed[0].solution.lam:.10g} missed its certificate "
            f"({failed[0].certificate}); use path(), which can turn to other engines"
        )
    return points


def _attempts(ends: Ends, form: Form, request: Request, points: int) -> Iterator[Attempt]:
    model, solver = ends.model, request.solver
    encoding = encoding_for(model, form, request.encoding)
    native = partial(native_engine, model, request.tol or RIGOROUS_TOL)

    if solver in ("auto", "native") and request.encoding is None:
        if engine := native(points):
            yield Attempt(
                engine, partial(_unaided, DualityMap(engine, ends), form), engine.name, False
            )
            if solver == "native" or model.design.reduced.matrix.stored > FALLBACK_LIMIT:
                return
        elif solver == "native":
            raise InputError(
                f"no native engine takes {model.penalty}"
                + (" with side constraints" if model.subject_to else ", as it offers no prox")
                + "; use solver='auto' or 'cvxpy'"
            )

    names = [solver]
    if solver in ("auto", "cvxpy"):
        names = [name for name in ("clarabel", "ecos") if name in backend.installed()]
    choices = whitening_choices(model.design)
    for name in names:
        for whiten in choices:
            is_first = not whiten and name == names[0]
            # A solver asked for by name, or for its own answers, gives every one itself.
            follow = is_first and request.polish and solver != name
            eps = request.accuracy or backend.TIGHTEST
            conic = Conic(model, name, encoding, whiten, eps, follow)
            if is_first:
                conic.require_support("penalized" if request.by_root else form)
            duality = DualityMap(conic, ends, request.by_root, not request.polish, request.guess)
            label = f"{name}, whitened" if whiten else name
            if request.polish and (engine := native(points)):
                polish = partial(_polished, duality, DualityMap(engine, ends), form)
                yield Attempt(conic, polish, f"{label}, polished", False)
            solve_with = (
                partial(_unaided, duality, form) if request.polish else partial(duality.solve, form)
            )
            may_refine = is_first and request.polish and not request.tol and any(choices)
            aim = AMPLE if may_refine else np.inf
            # Ridge and the lasso promise a rigorous gap; for the rest an estimate may serve.
            yield Attempt(conic, solve_with, label, not model.has_exact_engine, aim)


def _unaided(duality: DualityMap, form: Form, levels: Sequence[float]) -> list[Solution]:
    solutions = duality.solve(form, levels)
    return (
        solutions if form == "penalized" else [with_least_multiplier(duality, s) for s in solutions]
    )


def _polished(
    rough: DualityMap, fine: DualityMap, form: Form, levels: Sequence[float]
) -> list[Solution]:
    """A solver's answers, each finished by the native engine: exact zeros, and all digits."""

    def finish(level: float, start: Solution) -> Solution:
        if start.stats is None:  # an end, which is exact already
            return start
        fine.engine.start_from(start)
        solution = fine.at(form, level, guess=start.lam)
        solution = solution if form == "penalized" else with_least_multiplier(fine, solution)
        return solution._replace(stats=start.stats)

    return list(map(finish, levels, rough.solve(form, levels)))
