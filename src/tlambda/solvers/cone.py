"""The solver for any loss, penalty and side constraints, which needs only their expressions."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import compiled
from tlambda.conic.cones import Zero
from tlambda.conic.evaluate import Evaluator
from tlambda.conic.exact import solve_exactly
from tlambda.conic.face import ConeFace
from tlambda.conic.multipliers import Conditions, Minimizers, extreme_multiplier
from tlambda.conic.newton import finish
from tlambda.conic.ordering import SORTED_LIMIT, Side, ordered_as
from tlambda.conic.program import ConeProgram, Point, Quadratic
from tlambda.conic.programs import Programs
from tlambda.conic.scaling import Rescaled, Scaling
from tlambda.conic.separation import is_separated
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends, unbounded_error
from tlambda.duality.solver import Least
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.model import Model
from tlambda.results.solution import Attempt, DualPoint, Solution
from tlambda.solvers.base import Planned
from tlambda.util.arrays import Array, with_exact_ties
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import (
    ESTIMATED_TOL,
    LAM_ACCURACY,
    NEARLY_EXACT,
    RIGOROUS_TOL,
    ROUNDING,
)

UNIQUE_LIMIT = 500_000
"""The most entries of X for which the set of all solutions is searched."""


class ConeSolver(Planned):
    """Each solve starts from the last one, and is finished on its active face."""

    name, is_exact, may_stop_short = "newton", True, True
    _is_near = False

    @cached_property
    def programs(self) -> Programs:
        return Programs.of(self.model)

    @property
    def _g(self) -> ConeProgram:
        return self.programs.subset(compiled(self.model)).program

    @cached_property
    def _main(self) -> Rescaled:
        """The model's own program. Each end of the map is found from a variant of it."""
        return self.programs.rescaled(self._g)

    @cached_property
    def _log(self) -> list[Attempt]:
        return []

    def start_from(self, solution: Solution) -> None:
        if np.isfinite(solution.coef).all():
            main, start = self._main, solution.start
            fits = start and (start.x.size, start.z.size) == main.natural.G.shape[::-1]
            main.rescale(Scaling.around(self.model, solution.coef), start if fits else None)
            self._is_near = True

    # The three forms.

    def penalized(self, lam: float) -> Solution:
        return self._solution(self._main, self._solve(self._main, lam))

    def constrained(self, t: float) -> Solution | None:
        """None if it found no exact answer, which `with_lowest_lam` may then find from a root."""
        was_near, self._is_near = self._is_near, False
        fit = self._within_budget(t)
        if fit.lam and (_is_finished(fit) or was_near):
            return fit
        return self.ends.unpenalized if self.ends.is_slack(t) else None

    def _within_budget(self, t: float) -> Solution:
        """The answer with the budget's lowest multiplier, which is 0 if t seems slack."""
        return self._at_lowest_lam(self._main, self._solve(self._main, None, t), t)

    def residual(self, bound: float) -> Solution | None:
        """None if it found no exact answer."""
        fit = self._within_bound(bound)
        return fit if _is_finished(fit) else None

    def _within_bound(self, bound: float) -> Solution:
        main = self._main
        constant = self.model.design.offset if main.natural.has_squares else 0.0
        natural = replace(main.natural, bound=bound - constant)
        bounded = Rescaled(self.model, natural, main.scaling, None, main.columns)
        if main.point:
            bounded.rescale(main.scaling, main.frame.to_natural(main.point))
        return self._at_lowest_lam(bounded, self._solve(bounded, None), None)

    def _at_lowest_lam(self, rescaled: Rescaled, point: Point, t: float | None) -> Solution:
        """A solved point, with the least λ at which it is a solution. `t` is its budget, if any."""
        fit, program = self._solution(rescaled, point), rescaled.program
        face = fit.face
        assert isinstance(face, ConeFace)
        if not point.lam or face.error_in_t == np.inf or not face.may_be_kink:
            return fit._replace(highest_lam=point.lam)
        x, z, w, lam, _ = point
        whole, gradient, terms = program, face.gradient, 0 * x
        if program.links.size or gradient is None:
            whole, gradient = program.with_links_as_rows(), program.slope(x, 0.0)
            terms = whole.abs_Gt @ np.abs(np.append(z, w))
        lowest, found = extreme_multiplier(whole, x, gradient, program.g.slope(x), lam, 1, terms)
        if lowest < lam * (1 - LAM_ACCURACY / 10):
            point = Point(x, found[: z.size], found[z.size :] if program.links.size else w, lowest)
            with np.errstate(all="ignore"):
                t, free = program.g(x) if t is None else t, replace(program, bound=None)
                # At a kink no equation fixes λ, so a needless step would let rounding move it.
                if (point := finish(free, point, None, -1)).error > NEARLY_EXACT:
                    point = finish(free, point, t if lowest else None, 3)
            # The derivatives at the end of the interval would be those of the next face.
            fit = self._solution(rescaled, point)._replace(face=face, attempts=fit.attempts)
        return fit._replace(highest_lam=np.nan)  # left to `highest_multiplier`, if it is asked for

    # The ends.

    def least_penalty(self) -> Least:
        no_data = replace(self._g, A=np.zeros((0, self.programs.p)))
        alone = Rescaled(self.model, no_data, columns=self.programs.columns)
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
        program, size = alone.program, alone.program.g.terms(point.x)
        size += float(np.abs(point.z) @ (program.abs_G @ np.abs(point.x) + np.abs(program.h)))
        coef, noise = with_exact_ties(alone.coef(point)), max(point.error, ROUNDING) * size
        return Least(coef, program.g(point.x), noise, point.error, (alone, point))

    def null_fit(self) -> Solution:
        least = self.ends.least if self.programs.columns.all() else self.least_penalty()
        (alone, lowest), scaling = least.state, Scaling.of_data(self.model)
        minimizers = Minimizers(alone.program, lowest)
        if least.coef.any():
            scaling = Scaling.around(self.model, least.coef, scaling)
        held = minimizers.natural(alone.frame)
        within = self.programs.rescaled(held, scaling, like=self._main.natural)
        point = self._solve(within, 0.0)
        if point.error > (ESTIMATED_TOL if alone.program.is_semidefinite else NEARLY_EXACT):
            raise SolverError(f"the best fit at t_min was found only to {point.error:.0e}")
        fit = self._solution(within, point, False)
        z = fit.start.z[held.h.size - minimizers.rows.shape[0] : held.h.size] @ minimizers.rows
        # The multipliers that hold g at its minimum grow with λ.
        z = alone.frame.natural_z(np.where(lowest.z, np.copysign(np.inf, lowest.z), z))
        return fit._replace(lam=np.inf, t=least.t, duals=self._duals(z))

    def with_lam_max(self, null_fit: Solution) -> Solution:
        fit = null_fit if self._is_own(null_fit) else ConeSolver.null_fit(self)
        if (conditions := self._conditions(fit)) is None:
            return fit._replace(lam=0.0)
        try:
            lam, z = conditions.lam_max()
        except SolverError:  # 1/λ has no greatest value if the null fit has the least loss
            if not self.ends.is_slack(self.ends.floor.t_min):
                raise
            return self.ends.unpenalized
        if z is None:
            return fit
        return fit._replace(lam=lam, duals=self._duals(z), start=_with_multipliers(fit.start, z))

    def has_minimum(self) -> bool:
        return not is_separated(self.ends.model, holds_g=False)

    def unpenalized(self, fit: Solution | None = None) -> Solution:
        """First the least loss, and then the least g among its minimizers."""
        model, design, evaluator = self.model, self.model.design, Evaluator(self.model)
        domain, g = compiled(model, has_g=False), compiled(model).program
        if model.loss.is_quadratic and evaluator.allows(coef := design.ordinary_solution):
            space = None if design.has_full_rank else design.row_space
            rank = design.p if design.has_full_rank else space.rank if space else None
            fit = Solution(coef, 0.0, rank, duals=evaluator.slack_duals(), solver="least squares")
        else:
            free = self.programs.rescaled(domain.program)
            fit = self._solution(free, point := self._solve(free, 0.0), False)
            fit = fit._replace(t=None, duals=domain.duals(fit.start.z))
        if evaluator.value(fit.coef) == np.inf or (
            model.loss.is_quadratic and design.has_full_rank
        ):
            return fit
        if model.loss.is_quadratic:
            same = self.programs.interpolating(g, fit.coef)
        else:
            best = Minimizers(free.program, point).natural(free.frame)
            same = Rescaled(model, self.programs.with_loss(g, best), free.scaling)
        if (point := self._solve(same, 1.0)).error > NEARLY_EXACT:
            raise SolverError(f"t_max could be found only to {point.error:.0e}")
        least = self._solution(same, point, False)
        start = fit.start and fit.start._replace(x=least.start.x)
        changes = {
            name: getattr(least, name) for name in ("coef", "shift", "t", "solver", "attempts")
        }
        return fit._replace(start=start, **changes)

    # More about a solution.

    def with_lowest_lam(self, fit: Solution, t: float) -> Solution:
        self.start_from(fit)
        if (found := self.constrained(t)) is None:
            if not fit.exact_zeros:
                raise SolverError("the penalized fits that bracket λ could not be finished")
            return fit
        if fit.start or not np.isclose(fit.lam, found.lam, RIGOROUS_TOL, 0):
            return found
        return fit._replace(dual=found.dual, face=found.face, highest_lam=found.highest_lam)

    def highest_multiplier(self, fit: Solution, t: float) -> float:
        if fit.lam == 0 and not self._is_own(fit):
            fit = self.unpenalized()
        return self._with_highest_lam(fit, t).lam

    def _with_highest_lam(self, fit: Solution, t: float) -> Solution:
        if not self._is_own(fit):
            self.start_from(fit)
            fit = ConeSolver._within_budget(self, t)
        if (conditions := self._conditions(fit)) is None:
            return fit
        lam, z = conditions.highest_lam(fit.lam)
        return fit._replace(lam=lam, start=_with_multipliers(fit.start, z))

    def _conditions(self, fit: Solution) -> Conditions | None:
        """The conditions on λ at a fit of this solver's; None if ∇L is 0 there."""
        gradient = fit.face.natural_gradient if isinstance(fit.face, ConeFace) else np.zeros(0)
        is_stationary = gradient is not None and not gradient.any()
        return None if is_stationary else self.programs.conditions(self._g, fit, gradient)

    def budgets(self, fit: Solution) -> tuple[float, float]:
        """The values of g at the solution of least g, and at the solution of least loss."""
        solutions = self._solutions(fit, False)
        main, evaluator, ts, error = self._main, Evaluator(self.model), [], 0.0
        for objective in main.natural.g, main.natural.loss:
            assert isinstance(objective, Quadratic)

            natural = replace(solutions.natural(main.frame), g=objective)
            end = Rescaled(self.model, natural, main.scaling, None, main.columns)
            error = max(error, (point := self._solve(end, 1.0)).error)
            ts.append(evaluator.checked_value(end.coef(point)))
        # A lone solution on curved cones is a set with no interior, and is found less exactly.
        if ts[1] - ts[0] <= max(RIGOROUS_TOL, 10 * error) * abs(ts[1]) and error <= ESTIMATED_TOL:
            return 2 * (float(fit.t or 0.0),)
        if error > NEARLY_EXACT:
            raise SolverError(f"the budgets of this lam were found only to {error:.0e}")
        return max(ts[0], self.ends.floor.t_min), ts[1]

    def is_unique(self, fit: Solution, holds_g: bool) -> bool | None:
        """Whether the solution is unique, by projecting two opposite points onto the solutions."""
        if self.programs.p * self.model.design.matrix.stored > UNIQUE_LIMIT * fit.coef.size:
            return None
        program = self._solutions(fit, holds_g).program
        main, p = self._main, self.programs.p
        assert main.point is not None
        x, size = main.point.x, program.size
        if program.has_squares:
            program = replace(program, y=program.data(x), interpolates=True)
        if holds_g and main.program.loss:  # g is linear among the solutions
            row = sparse.csr_array(main.program.g.slope(x)[None])
            G, h = sparse.vstack([program.G, row], format="csr"), np.append(program.h, row @ x)
            program = replace(program, G=G, h=h, cones=(*program.cones, Zero(1)))
        is_free = np.pad(~self.model.penalty.excluded[self.programs.columns], (0, size - p))
        P, way = (
            sparse.diags_array(1.0 * is_free).tocsr(),
            np.random.default_rng(0).normal(size=size),
        )
        for side in way, -way:
            distance = Quadratic(P, -P @ (x + side))
            nearest = solve_exactly(replace(program, g=distance), 1.0, centre=x)
            if np.abs(P @ (nearest.x - x)).max() > LAM_ACCURACY:
                return False if nearest.error <= NEARLY_EXACT else None
        return True

    def _solutions(self, fit: Solution, holds_g: bool) -> Minimizers:
        """All the solutions at a fit's λ, as constraints. `_main` is left at one of them."""
        self.start_from(fit)
        is_flat = holds_g and not self.model.loss.is_strictly_convex and fit.lam_max is None
        t = Evaluator(self.model).checked_value(fit.coef)
        if not (self._within_budget(t) if is_flat else self.penalized(fit.lam)).exact_zeros:
            raise SolverError("the solution at this λ could not be finished")
        assert self._main.point is not None
        return Minimizers(self._main.program, self._main.point)

    def with_dual_point(self, lam: float, start: Solution) -> Solution:
        model = ordered(self.ends.model, start, "lower")
        solver = (
            self
            if model is self.ends.model
            else ConeSolver(Ends(model, self.ends.plan), self.request)
        )
        if lam == 0:
            return solver.unpenalized()
        solver.start_from(start)
        return solver.penalized(lam) if lam < np.inf else solver.null_fit()

    # Solving one program.

    def _solve(self, rescaled: Rescaled, lam: float | None, t: float | None = None) -> Point:
        def method() -> Point:
            warm = rescaled.warm_start(lam, t)
            return solve_exactly(rescaled.program, lam, t, warm, rescaled.centre, self._log)

        try:
            return rescaled.solve(method)
        except NoAnswerError as error:
            if not (rescaled.natural.loss and error.status.startswith("unbounded")):
                raise
            raise InputError(
                f"loss {self.model.loss} falls without bound at this level, so there is no fit; "
                "use a smaller t or a larger lam, or add a constraint"
            ) from None

    def _is_own(self, fit: Solution) -> bool:
        """Whether a fit has the variables and multipliers of this solver's programs."""
        return isinstance(fit.face, ConeFace) and np.array_equal(
            fit.face.columns, self.programs.columns
        )

    def _duals(self, z: Array) -> tuple[object, ...]:
        return self.programs.duals(compiled(self.model), z)

    def _solution(self, rescaled: Rescaled, point: Point, has_g: bool = True) -> Solution:
        """A point in the model's units, with its face; and, if it has g's rows, their duals."""
        fit = self.programs.solution(rescaled, point, compiled(self.model) if has_g else None)
        coef, face = with_exact_ties(fit.coef), ConeFace(self.programs, rescaled, point)
        attempts = tuple(dict.fromkeys(self._log))
        self._log.clear()
        return fit._replace(
            coef=coef,
            exact_zeros=point.error <= NEARLY_EXACT,
            dual=_dual_point(face, coef),
            t=rescaled.program.g(point.x),
            face=face,
            solver=self.name,
            attempts=attempts,
        )


def _is_finished(fit: Solution) -> bool:
    """Whether a fit is exact, or as near as a degenerate semidefinite program allows."""
    face = fit.face
    is_semidefinite = isinstance(face, ConeFace) and face.program.is_semidefinite
    return fit.exact_zeros or (is_semidefinite and face.point.error <= LAM_ACCURACY / 10)  # type: ignore[union-attr]


def _with_multipliers(point: Point, both: Array) -> Point:
    """The point with another z and w, given one after the other."""
    return point._replace(z=both[: -point.w.size], w=both[-point.w.size :])


def _dual_point(face: ConeFace, coef: Array) -> DualPoint:
    """The bound of weak duality, which is rigorous if the point is stationary."""
    program, point, sizes = face.program, face.point, face.sizes
    is_exact = point.error <= NEARLY_EXACT
    value = point.lam * program.g(point.x) - point.z @ program.slack(point.x)
    if not is_exact:  # only an estimate: what the residual could gain over a step of typical size
        value -= np.abs(program.stationarity(point)) @ sizes.x
    terms = sizes.stationarity @ np.abs(point.x) + np.abs(point.z) @ np.abs(program.h)
    terms += sum(
        weight * abs(term.constant) for weight, term in program.objective(point.x, point.lam)
    )
    dual = DualPoint(coef, float(value), max(ROUNDING, point.error * is_exact) * terms, is_exact)
    if program.loss:
        return dual._replace(loss=program.loss(point.x))

    w = point.w if coef.any() or program.y.any() else 0 * point.w  # no noise where all is 0
    return dual._replace(w=w)


def ordered(model: Model, fit: Solution, bound: Side) -> Model:
    """The model with its sorted sums bounded around an exact fit, if that makes it smaller."""
    slopes = fit.exact_zeros and fit.coef.size > SORTED_LIMIT and datafit(model, fit).slopes
    return ordered_as(model, fit.coef, slopes.gradients[0], bound) if slopes else model
