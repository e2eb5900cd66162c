"""Each form handed to one of cvxpy's solvers, whose own answer and dual come back."""

from collections.abc import Callable

import numpy as np

from tlambda.conic import backend
from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled
from tlambda.conic.ordering import ordered_as
from tlambda.conic.posed import Posed
from tlambda.conic.program import ConeProgram, Point
from tlambda.conic.scaling import Rescaled, Scaling, with_data
from tlambda.conic.subset import Subset
from tlambda.data.design import Design
from tlambda.forms.formulas import Budget, Terms, require_room
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.base import Engine
from tlambda.solvers.cone import compiled, interpolating
from tlambda.util.arrays import Mask
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import RIGOROUS_TOL

LAZY_ROUNDS = 2000
"""The most times that a lazy encoding may add constraints."""

WHITENING_LIMIT = 1000
"""The most features for which the dense change of variable is affordable."""

WHOLE_LIMIT = 100
"""Up to this many features a solver is given every column, even where the support is known."""


def can_whiten(design: Design) -> bool:
    n, p = design.reduced.matrix.shape
    return p <= WHITENING_LIMIT and n <= 2 * WHITENING_LIMIT


def needed_columns(exact: Solution) -> Mask:
    """Those that a solver is given. There is always one."""
    columns: Mask = (exact.coef != 0) | (exact.coef.size <= WHOLE_LIMIT)
    columns[0] |= not columns.any()
    return columns


@exclusive
def within_budget(
    model: Model, t: float, encoding: str | None, least_loss: Callable[[Compiled, int], Solution]
) -> Solution:
    """The fit under an encoding's constraints; a lazy one adds more in each round.

    `least_loss` solves under compiled constraints, and gives the duals of so many of them.
    """
    terms, stats = Terms.of(model), None
    budget, sides = Budget.of(model, terms, t, encoding), len(terms.side)
    for _ in range(LAZY_ROUNDS):
        constraints = [*terms.side, *budget.constraints]
        fit = least_loss(Compiled(terms.b, 0, constraints), len(constraints))
        assert fit.stats is not None
        stats = fit.stats.after(stats)
        if not (tighter := budget.tighten and budget.tighten(fit.coef)):
            lam = budget.multiplier(list(fit.duals[sides:]))
            return fit._replace(lam=lam, duals=fit.duals[:sides], stats=stats, start=None)
        budget = Budget.written(tighter)
    raise NoAnswerError(f"a violated budget after {LAZY_ROUNDS} rounds")


class CvxpyRoute(Engine):
    noise = 1e-13

    def __init__(
        self,
        model: Model,
        form: Form,
        solver: str,
        encoding: str | None = None,
        whiten: bool = False,
        eps: float = backend.TIGHTEST,
        by_root: bool = False,
    ) -> None:
        """With `by_root` it solves only the penalized form, so budgets are met by root-finding."""
        super().__init__(model, eps, points=1)
        self.name, self.encoding, self.whiten, self.by_root = solver, encoding, whiten, by_root
        self._expected: Solution | None = None
        self._columns = np.ones(self.design.p, bool)
        self._posed: tuple[Subset, Posed] | None = None
        self._require_support("penalized" if by_root else form)

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        """Always, since `ConeEngine` goes on from its points."""
        return True

    def start_from(self, solution: Solution) -> None:
        """An exact answer gives the units and, on wide data, the only columns that are needed.

        The solver still starts cold, and its answer is certified on the whole problem.
        """
        self._expected, self.noise = solution, RIGOROUS_TOL
        self._columns = needed_columns(solution)

    def penalized(self, lam: float) -> Solution:
        return self._solve(self._main, "penalized", lam, *self._compiled)

    def constrained(self, t: float) -> Solution | None:
        if self.by_root:
            return None
        if self.encoding is not None:
            return self._encoded(t)
        return self._solve(self._main, "constrained", t, *self._compiled)

    def residual(self, rss: float) -> Solution | None:
        return self._solve(self._main, "residual", rss - self.design.offset, *self._compiled)

    def least_squares(self, fit: Solution | None = None) -> Solution:
        """The least g with the fitted values of `fit`, or of the solver's own answer at λ = 0."""
        if fit is None:
            domain, count = compiled(self.model, has_g=False)
            fit = self._solve(self._rescaled(domain.program), "penalized", 0.0, domain, count)
        if self.design.has_full_rank:
            return fit._replace(lam=0.0, start=None)
        same = Rescaled(self.model, interpolating(self._main.natural, self.model, fit.coef))
        best = self._solve(same, "penalized", 1.0, *self._compiled)
        return best._replace(lam=0.0, duals=fit.duals, start=None)

    def _encoded(self, t: float) -> Solution:
        scaling = None

        def least_loss(written: Compiled, count: int) -> Solution:
            nonlocal scaling
            rescaled = self._rescaled(written.program, scaling)
            fit = self._solve(rescaled, "penalized", 0.0, written, count)
            scaling = rescaled.scaling
            return fit

        return within_budget(self.model, t, self.encoding, least_loss)

    @exclusive
    def _require_support(self, form: Form) -> None:
        """Refuse an encoding or a solver that cannot take the form, whatever the level."""
        written = None
        if form == "constrained" and self.encoding is not None:
            terms, form = Terms.of(self.model), "penalized"
            budget = Budget.of(self.model, terms, 1.0, self.encoding)
            written = terms.b, 0, [*terms.side, *budget.constraints]
        if self.name == "osqp":
            program = (Compiled(*written) if written else compiled(self.model)[0]).program
            problem = self._pose(self._rescaled(program))[1].problem(form)
            backend.require_quadratic(problem, f"this form of {self.model.penalty}")

    @cached_property
    def _compiled(self) -> tuple[Compiled, int]:
        """g under the side constraints, and how many of those there are."""
        if self._expected is None:
            return compiled(self.model)
        return compiled(ordered_as(self.model, self._expected.coef, "upper"))

    @cached_property
    def _main(self) -> Rescaled:
        return self._rescaled(self._compiled[0].program)

    def _rescaled(self, program: ConeProgram, scaling: Scaling | None = None) -> Rescaled:
        require_room(self.design.matrix, self._columns)
        if scaling is None and self._expected:
            scaling = Scaling.around(self.model, self._expected.coef)
        return Rescaled(self.model, with_data(program, self.design), scaling)

    def _pose(self, rescaled: Rescaled) -> tuple[Subset, Posed]:
        """The last model is kept, so that another level needs no compiling."""
        if self._posed is None or self._posed[0].whole is not rescaled.program:
            centring = np.ones(rescaled.program.p - self.design.p, bool)  # see `with_data`
            subset = Subset(rescaled.program, np.append(self._columns, centring))
            centre, reach = rescaled.centre[subset.variables], rescaled.scaling.reach
            whiten = self.whiten and not subset.program.interpolates
            self._posed = subset, Posed(subset.program, centre, reach, self.name, whiten)
        return self._posed

    def _solve(
        self, rescaled: Rescaled, form: Form, level: float, written: Compiled, count: int
    ) -> Solution:
        """`count` is how many of the constraints' duals are wanted."""
        stats: SolverStats | None = None

        def in_these_units() -> Point:
            nonlocal stats
            subset, posed = self._pose(rescaled)
            try:
                point, latest = posed.solve(form, level, self.tol)
            except NoAnswerError:
                if stats is None or rescaled.point is None:
                    raise
                return rescaled.point  # the answer that asked for these units
            stats = latest.after(stats)
            return subset.lift(point)

        try:
            point = rescaled.solve(in_these_units)
        except NoAnswerError:  # nearly dependent columns make an answer far larger than expected
            rescaled.rescale(Scaling.around(self.model, self.design.ordinary_solution))
            point = rescaled.solve(in_these_units)
        natural = rescaled.frame.to_natural(point)
        duals = tuple(written.duals(natural.z)[:count]) if count else ()
        start = None if self._expected else natural
        return Solution(rescaled.coef(point), point.lam, None, False, duals, stats, start=start)
