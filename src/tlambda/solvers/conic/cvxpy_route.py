"""Each form handed to one of cvxpy's solvers, whose own answer and dual come back."""

from collections.abc import Iterator

from tlambda.data.design import Design
from tlambda.forms.formulas import Budget, Terms, require_room
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.base import Engine
from tlambda.solvers.conic import backend
from tlambda.solvers.conic.backend import NoAnswerError
from tlambda.solvers.conic.compiler import Compiled
from tlambda.solvers.conic.engine import ConeEngine, compiled, interpolating
from tlambda.solvers.conic.posed import Posed
from tlambda.solvers.conic.program import ConeProgram, Point
from tlambda.solvers.conic.scaling import Rescaled, Scaling, with_data
from tlambda.util.threads import cached_property, exclusive

LAZY_ROUNDS = 2000

WHITENING_LIMIT = 1000
"""The most features for which the dense change of variable is affordable."""


def can_whiten(design: Design) -> bool:
    n, p = design.reduced.matrix.shape
    return p <= WHITENING_LIMIT and n <= 2 * WHITENING_LIMIT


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
        require_room(self.design.matrix)
        self.name, self.encoding, self.whiten, self.by_root = solver, encoding, whiten, by_root
        self._posed: Posed | None = None
        if solver == "osqp" or encoding is not None:
            self._require_support(form)

    @cached_property
    def _main(self) -> Rescaled:
        return self._rescaled(compiled(self.model)[0].program)

    @exclusive
    def _require_support(self, form: Form) -> None:
        """Refuse a solver or an encoding that cannot take the form, whatever the level."""
        solver, form = self._main, "penalized" if self.by_root else form
        if form == "constrained" and self.encoding is not None:
            terms = Terms.of(self.model)
            budget = Budget.of(self.model, terms, 1.0, self.encoding)
            solver, form = (
                self._rescaled(Compiled(terms.b, 0, [*terms.side, *budget.constraints]).program),
                "penalized",
            )
        what = f"this form of {self.model.penalty}"
        backend.require_support(self._pose(solver).problem(form), self.name, what)

    def penalized(self, lam: float) -> Solution:
        return self._solve(self._main, "penalized", lam, *compiled(self.model))

    def constrained(self, t: float) -> Solution | None:
        if self.by_root:
            return None
        if self.encoding is None:
            return self._solve(self._main, "constrained", t, *compiled(self.model))
        return self._encoded(t)

    def residual(self, rss: float) -> Solution | None:
        return self._solve(self._main, "residual", rss - self.design.offset, *compiled(self.model))

    def least_squares(self, fit: Solution | None = None) -> Solution:
        """The least g with the fitted values of `fit`, or of the solver's own answer at λ = 0."""
        if fit is None:
            domain, count = compiled(self.model, has_g=False)
            fit = self._solve(self._rescaled(domain.program), "penalized", 0.0, domain, count)
        if self.design.has_full_rank:
            return fit._replace(lam=0.0, start=None)
        same = Rescaled(self.model, interpolating(self._main.natural, self.model, fit.coef))
        best = self._solve(same, "penalized", 1.0, *compiled(self.model))
        return best._replace(lam=0.0, duals=fit.duals, start=None)

    @exclusive
    def _encoded(self, t: float) -> Solution:
        terms, stats, scaling = Terms.of(self.model), None, None
        budget = Budget.of(self.model, terms, t, self.encoding)
        for _ in range(LAZY_ROUNDS):
            written = Compiled(terms.b, 0, [*terms.side, *budget.constraints])
            solver = self._rescaled(written.program, scaling)
            fit = self._solve(
                solver, "penalized", 0.0, written, len(terms.side) + len(budget.constraints)
            )
            assert fit.stats is not None
            stats, scaling = fit.stats.after(stats), solver.scaling
            if not (tighter := budget.tighten and budget.tighten(fit.coef)):
                lam = budget.multiplier(list(fit.duals[len(terms.side) :]))
                return Solution(fit.coef, lam, None, False, fit.duals[: len(terms.side)], stats)
            budget = Budget.written(tighter)
        raise NoAnswerError(f"a violated budget after {LAZY_ROUNDS} rounds")

    def _rescaled(self, program: ConeProgram, scaling: Scaling | None = None) -> Rescaled:
        return Rescaled(self.model, with_data(program, self.design), scaling)

    def _pose(self, solver: Rescaled) -> Posed:
        if self._posed is None or self._posed.program is not solver.program:
            whiten = self.whiten and not solver.program.interpolates
            self._posed = Posed(
                solver.program, solver.centre, solver.scaling.reach, self.name, whiten
            )
        return self._posed

    def _solve(
        self, solver: Rescaled, form: Form, level: float, written: Compiled, count: int
    ) -> Solution:
        """`count` is how many of the constraints' duals are wanted."""
        stats: SolverStats | None = None

        def method() -> Point:
            nonlocal stats
            try:
                point, latest = self._pose(solver).solve(form, level, self.tol)
            except NoAnswerError:
                if stats is None:
                    raise
                assert solver.point is not None
                return solver.point  # the answer that asked for these units
            stats = latest.after(stats)
            return point

        for scaling in self._scalings():
            if scaling:
                solver.rescale(scaling)
            try:
                point = solver.solve(method)
                break
            except NoAnswerError as error:
                failure = error
        else:
            raise failure
        natural = solver.frame.to_natural(point)
        duals = tuple(written.duals(natural.z)[:count]) if count else ()
        return Solution(solver.coef(point), point.lam, None, False, duals, stats, start=natural)

    def _scalings(self) -> Iterator[Scaling | None]:
        """The units in use; where the solver finds no answer in those, those of either end."""
        yield None
        yield Scaling.around(self.model, ConeEngine(self.model).least_penalty().coef)
        yield Scaling.around(self.model, self.design.ordinary_solution)
