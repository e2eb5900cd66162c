"""The engine for any penalty and any side constraints, which needs only their expressions."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled
from tlambda.conic.evaluate import Evaluator
from tlambda.conic.exact import solve_at, solve_exactly
from tlambda.conic.kkt import Sizes
from tlambda.conic.multipliers import (
    Minimizers,
    extreme_multiplier,
    linear_sizes,
    loss_gradient,
)
from tlambda.conic.newton import Sensitivity, finish
from tlambda.conic.program import ConeProgram, Equilibrated, Point
from tlambda.conic.scaling import Rescaled, Scaling, with_data
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.forms.formulas import Terms, require_room
from tlambda.model import Model
from tlambda.penalties.domain import domain
from tlambda.results.solution import Attempt, DualPoint, Solution
from tlambda.solvers.base import Engine
from tlambda.util.arrays import EPS, Array
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import ESTIMATED_TOL, LAM_ACCURACY, NEARLY_EXACT, ROUNDING

DF_LIMIT = 3e7
"""df takes a solve for each row, so it is left unknown past this many rows × variables."""

_COMPILED: "WeakKeyDictionary[Any, dict[Any, tuple[Compiled, int]]]" = WeakKeyDictionary()


@exclusive
def compiled(model: Model, has_g: bool = True) -> tuple[Compiled, int]:
    """g under the constraints, or only its domain; and how many side constraints come first."""
    known = _COMPILED.setdefault(model.penalty, {})
    if (key := (has_g, model.subject_to is None)) not in known:
        terms = Terms.of(model)
        implied = [] if has_g else [c for c in domain(terms.g) if c.is_dcp()]
        constraints = [*terms.side, *terms.auxiliary, *implied]
        known[key] = Compiled(terms.b, terms.g if has_g else 0, constraints), len(terms.side)
    return known[key]


class ConeEngine(Engine):
    """Each solve starts from the last one, and is finished on its active face."""

    name, is_exact = "newton", True

    def __init__(self, model: Model, tol: float = 0.0, points: int = 1) -> None:
        super().__init__(model, tol, points)
        self._log: list[Attempt] = []
        self._is_near = False

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        """Always, since a certificate reads a `DualPoint` on the reduced design."""
        return True

    @cached_property
    def _main(self) -> Rescaled:
        """The model's own program. Each end of the map is found from a variant of it."""
        require_room(self.design.matrix)
        return Rescaled(self.model, with_data(compiled(self.model)[0].program, self.design))

    def start_from(self, solution: Solution) -> None:
        if np.isfinite(solution.coef).all():
            self._main.rescale(Scaling.around(self.model, solution.coef), solution.start)
            self._is_near = True

    def penalized(self, lam: float) -> Solution:
        point = self._solve(self._main, lam)
        return self._solution(self._main, point, Sensitivity(self._main.program, point))

    def constrained(self, t: float) -> Solution | None:
        """With the budget's lowest multiplier; None if t seems slack, or needs `start_from`."""
        main = self._main
        point = self._solve(main, None, t)
        was_near, self._is_near = self._is_near, False
        if point.lam == 0 or (point.error > NEARLY_EXACT and not was_near):
            return None
        sensitivity = Sensitivity(main.program, point)
        if not sensitivity.determines_lam(self.design.offset):
            cause = "rounding errors in this data"
            if point.error > NEARLY_EXACT:
                cause = f"KKT residuals of {point.error:.0e}, which it could not lower,"
            raise SolverError(f"{cause} move λ by more than {LAM_ACCURACY:g} of itself")
        highest = point.lam
        if sensitivity.may_be_kink:
            gradient = loss_gradient(main.program, point, sensitivity.sizes, self.design.p)
            slope = main.program.slope(point.x)
            lam, z = extreme_multiplier(main.program, point.x, gradient, slope, point.lam, 1)
            highest = np.nan  # left to `highest_multiplier`, if it is asked for
            if lam < point.lam * (1 - LAM_ACCURACY / 10):
                with np.errstate(all="ignore"):
                    point = finish(main.program, point._replace(z=z, lam=lam), None, patience=3)
        return self._solution(main, point, sensitivity)._replace(highest_lam=highest)

    def highest_multiplier(self, solution: Solution) -> float:
        """For an exact solution at a budget above t_min."""
        if solution.dual is None and solution.lam > 0:
            solution = self.penalized(solution.lam)
        if solution.dual is None or not solution.dual.gradient.any():
            return solution.lam
        frame, x, gradient, slope, size = self._kkt_terms(solution)
        return extreme_multiplier(frame.program, x, gradient, slope, solution.lam or size, -1)[0]

    def least_squares(self) -> Solution:
        """First the least loss, then the least g with the same fitted values."""
        design, evaluator = self.design, Evaluator(self.model)
        coef = design.ordinary_solution
        if evaluator.allows(coef):
            space = None if design.has_full_rank else design.row_space
            rank = design.p if design.has_full_rank else space.rank if space else None
            fit = Solution(coef, 0.0, rank, duals=evaluator.slack_duals(), solver="least squares")
        else:
            require_room(design.matrix)
            free = Rescaled(self.model, with_data(compiled(self.model, False)[0].program, design))
            point = self._solve(free, 0.0)
            fit = self._solution(free, point, Sensitivity(free.program, point), has_g=False)
            fit = fit._replace(t=None, start=None)
        if design.has_full_rank or evaluator.value(fit.coef) == np.inf:
            return fit
        same = Rescaled(self.model, interpolating(self._main.natural, self.model, fit.coef))
        point = self._solve(same, 1.0)
        if point.error > NEARLY_EXACT:
            raise SolverError(
                f"the least g among least-squares fits was found only to {point.error:.0e}"
            )
        return fit._replace(
            coef=self._coef(same, point),
            t=same.program.g(point.x),
            solver=self.name,
            attempts=self._pop_log(),
        )

    def least_penalty(self) -> "Least":
        """A minimizer of g under the side constraints."""
        alone = Rescaled(self.model, replace(self._main.natural, A=np.zeros((0, 0)), y=np.zeros(0)))
        try:
            point = self._solve(alone, 1.0)
        except NoAnswerError as error:
            if error.status.startswith("unbounded"):
                raise unbounded_error(self.model) from None
            if error.status.startswith("infeasible"):
                raise InfeasibleError(
                    "the constraints are infeasible: those in subject_to contradict each other or "
                    "the penalty's domain, so no coefficients satisfy them all"
                ) from None
            raise
        program, size = alone.program, alone.program.g_terms(point.x)
        size += float(np.abs(point.z) @ (program.abs_G @ np.abs(point.x) + np.abs(program.h)))
        noise = max(point.error, ROUNDING) * size
        return Least(alone, point, self._coef(alone, point), program.g(point.x), noise)

    def null_fit(self, least: "Least") -> Solution:
        """The least loss among the minimizers of g, which is the fit at λ = inf."""
        minimizers, frame = Minimizers(least.solver.program, least.point), least.solver.frame
        natural = replace(minimizers.natural(frame), A=self._main.natural.A, y=self.design.target)
        scaling = Scaling.of_data(self.model)
        if least.coef.any():
            scaling = Scaling.around(self.model, least.coef, scaling)
        within = Rescaled(self.model, natural, scaling, like=self._main.natural)
        point = self._solve(within, 0.0)
        if point.error > (ESTIMATED_TOL if least.solver.program.is_semidefinite else NEARLY_EXACT):
            raise SolverError(f"the best fit at t_min was found only to {point.error:.0e}")
        z = within.frame.to_natural(point).z[natural.h.size - minimizers.rows.shape[0] :]
        # The multipliers that hold g at its minimum grow with λ.
        is_infinite = np.abs(least.point.z) > 0
        z = np.where(is_infinite, np.copysign(np.inf, least.point.z), z @ minimizers.rows)
        sensitivity = Sensitivity(within.program, point)
        solution = self._solution(within, point, sensitivity, frame.natural_z(z))
        return solution._replace(lam=np.inf, t=least.t, start=None)

    def with_lam_max(self, null_fit: Solution) -> Solution:
        """The greatest τ = 1/λ with τ·∇L + ∇g + Gᵀz = 0. It is 0 if no finite λ reaches t_min."""
        assert null_fit.dual is not None
        if not null_fit.dual.gradient.any():
            return null_fit._replace(lam=0.0)
        frame, x, gradient, slope, size = self._kkt_terms(null_fit)
        tau, z = extreme_multiplier(frame.program, x, slope, gradient, 1 / size, -1)
        if tau == 0:
            return null_fit
        lam = 1 / tau if slope.any() else 0.0  # without a slope of g, every multiple of τ serves
        return null_fit._replace(lam=lam, duals=self._duals(frame.natural_z(z / tau)))

    def _kkt_terms(self, solution: Solution) -> tuple[Equilibrated, Array, Array, Array, float]:
        """The program and x at a fit, ∇L and ∇g there, and a λ at which g outweighs all of ∇L."""
        assert solution.dual is not None
        coef, model = solution.coef, self.model
        sizes = (
            Evaluator(model).sizes(coef)
            if coef.any()
            else Scaling.of_data(model).sizes(self.design)
        )
        frame, (x, *_) = solve_at(compiled(model)[0].program, coef, sizes)
        slope = frame.program.slope(x)
        gradient = np.pad(solution.dual.gradient, (0, x.size - coef.size)) * frame.units
        size = np.max(np.abs(gradient) / linear_sizes(frame.program, x, slope).stationarity)
        return frame, x, gradient, slope, float(size)

    def _solve(self, solver: Rescaled, lam: float | None, t: float | None = None) -> Point:
        def method() -> Point:
            warm = solver.warm_start(lam, t)
            return solve_exactly(solver.program, lam, t, warm, solver.centre, self._log)

        return solver.solve(method)

    def _pop_log(self) -> tuple[Attempt, ...]:
        log, self._log = tuple(dict.fromkeys(self._log)), []
        return log

    def _duals(self, z: Array, has_g: bool = True) -> tuple[Any, ...]:
        """The side constraints' multipliers, from z in natural units."""
        program, count = compiled(self.model, has_g)
        return tuple(program.duals(z)[:count]) if count else ()

    def _coef(self, solver: Rescaled, point: Point) -> Array:
        return with_exact_ties(solver.coef(point))

    def _solution(
        self,
        solver: Rescaled,
        point: Point,
        sensitivity: Sensitivity,
        z: Array | None = None,
        has_g: bool = True,
    ) -> Solution:
        """The point in the model's units. A given `z`, in those, stands in for the point's."""
        program, is_exact = solver.program, point.error <= NEARLY_EXACT
        natural, coef = solver.frame.to_natural(point), self._coef(solver, point)
        df = None
        if is_exact and program.y.size * program.c.size <= DF_LIMIT:
            centring_variables = program.p - self.design.p  # see `with_data`
            df = sensitivity.df() - centring_variables
        return Solution(
            coef,
            point.lam,
            df,
            exact_zeros=is_exact,
            dual=_dual_point(solver, point, sensitivity.sizes, coef),
            duals=self._duals(natural.z if z is None else z, has_g),
            t=program.g(point.x),
            start=natural,
            solver=self.name,
            attempts=self._pop_log(),
        )


def _dual_point(solver: Rescaled, point: Point, sizes: Sizes, coef: Array) -> DualPoint:
    """By weak duality, λ·g(b) >= λ·g(x) − z·s − w·A(b − coef) if the point is stationary."""
    program, p, is_exact = solver.program, coef.size, point.error <= NEARLY_EXACT
    value = point.lam * program.g(point.x) - point.z @ program.slack(point.x)
    if not is_exact:  # only an estimate: what the residual could gain over a step of typical size
        value -= np.abs(program.stationarity(point)) @ sizes.x
    terms = (
        sizes.stationarity @ np.abs(point.x)
        + np.abs(point.z) @ np.abs(program.h)
        + point.lam * abs(program.constant)
    )
    rounding = max(ROUNDING, point.error * is_exact) * terms
    gradient = (loss_gradient(program, point, sizes, p) / solver.frame.units)[:p]
    w = point.w if coef.any() or program.y.any() else 0 * point.w  # no noise where all is 0
    return DualPoint(coef, w, gradient, float(value), float(rounding), is_exact)


class Least(NamedTuple):
    """A minimizer of g."""

    solver: Rescaled
    point: Point
    coef: Array
    t: float
    noise: float
    """The error in t."""


def interpolating(program: ConeProgram, model: Model, coef: Array) -> ConeProgram:
    """The program, with the fitted values held at those of `coef` in place of the loss."""
    if (space := model.design.row_space) is None:
        return replace(program, y=model.design.matrix.dot(coef), interpolates=True)
    rows = space.right * space.units
    return replace(program, A=rows, y=rows @ coef, interpolates=True)


def unbounded_error(model: Model) -> InputError:
    return InputError(
        f"penalty {model.penalty} is unbounded below, so there is no smallest budget; add a term "
        "or a constraint that bounds it"
    )


def with_exact_ties(coef: Array) -> Array:
    """Absolute values that differ only in their last digits are all set to their median."""
    order = np.argsort(np.abs(coef))
    sizes = np.abs(coef[order])
    is_first = np.diff(sizes, prepend=-1.0) > 16 * EPS * sizes
    starts = np.flatnonzero(is_first)
    middles = (starts + np.append(starts[1:], sizes.size) - 1) // 2
    tied = np.empty(coef.size)
    tied[order] = sizes[middles][np.cumsum(is_first) - 1]
    return np.copysign(tied, coef)
