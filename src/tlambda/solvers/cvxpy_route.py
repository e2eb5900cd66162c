"""Each form handed to one of cvxpy's solvers, whose own answer and dual come back."""

from tlambda.conic import backend
from tlambda.conic.backend import NoAnswerError
from tlambda.conic.compiler import Compiled, compiled
from tlambda.conic.posed import Posed
from tlambda.conic.program import Point
from tlambda.conic.programs import Programs
from tlambda.conic.scaling import Rescaled, Scaling
from tlambda.duality.solver import Request, Solver
from tlambda.forms.formulas import Budget, Terms
from tlambda.model import Model
from tlambda.results.solution import Form, Solution, SolverStats
from tlambda.solvers.cone import ordered
from tlambda.util.arrays import Mask
from tlambda.util.threads import cached_property, exclusive
from tlambda.util.tolerances import RIGOROUS_TOL

LAZY_ROUNDS = 2000
"""The most times that a lazy encoding may add constraints."""

WHITENING_LIMIT = 1000
"""The most features for which the dense change of variable is affordable."""

WHOLE_LIMIT = 100
"""Up to this many features a solver is given every column, even where the support is known."""


def can_whiten(model: Model) -> bool:
    """Whether the loss is a sum of squares that is small enough to be made well conditioned."""
    if not model.loss.is_quadratic:
        return False
    n, p = model.design.reduced.matrix.shape
    return p <= WHITENING_LIMIT and n <= 2 * WHITENING_LIMIT


def needed_columns(exact: Solution) -> Mask:
    """The columns that a solver is given, when the exact answer is known. There is always one."""
    columns: Mask = (exact.coef != 0) | (exact.coef.size <= WHOLE_LIMIT)
    columns[0] |= not columns.any()
    return columns


class CvxpyRoute(Solver):
    noise, is_foreign = 1e-13, True

    def __init__(
        self,
        model: Model,
        form: Form,
        request: Request,
        name: str,
        encoding: str | None,
        whiten: bool,
    ) -> None:
        """`name` is the cvxpy solver's, and `encoding` the key in the penalty's encodings."""
        self.model, self.request = model.reduced, request
        self.name, self.encoding, self.whiten = name, encoding, whiten
        self._expected: Solution | None = None
        self._programs = Programs.of(self.model, for_cvxpy=True)
        self._posed: Posed | None = None
        self._require_support("penalized" if request.by_root else form)

    def start_from(self, solution: Solution) -> None:
        """Take from an exact answer the units and, on wide data, the only columns that are needed.

        The solver still starts cold, and its answer is certified on the whole problem.
        """
        self._expected, self.noise = solution, RIGOROUS_TOL
        self._programs = Programs.of(self.model, needed_columns(solution), for_cvxpy=True)

    def penalized(self, lam: float) -> Solution:
        return self._solve(self._main, "penalized", lam, self._compiled)

    def constrained(self, t: float) -> Solution | None:
        if self.request.by_root:
            return None
        if self.encoding is not None:
            return self._encoded(t)
        return self._solve(self._main, "constrained", t, self._compiled)

    def residual(self, bound: float) -> Solution:
        constant = self.model.design.offset if self._main.natural.has_squares else 0.0
        return self._solve(self._main, "residual", bound - constant, self._compiled)

    def unpenalized(self, fit: Solution | None = None) -> Solution:
        """The least g with the fitted values of `fit`, or of the solver's own answer at λ = 0."""
        if fit is None:
            domain = compiled(self.model, has_g=False)
            fit = self._solve(self._rescaled(domain), "penalized", 0.0, domain)
        if not self.model.design.has_full_rank:
            g = self._programs.subset(self._compiled).program
            best = self._solve(self._programs.interpolating(g, fit.coef), "penalized", 1.0)
            fit = fit._replace(coef=best.coef, stats=best.stats)
        return fit._replace(lam=0.0, start=None)

    @exclusive
    def _encoded(self, t: float) -> Solution:
        """The fit under an encoding's constraints; a lazy one adds more in each round."""
        terms, stats, scaling = Terms.of(self.model), None, None
        budget, sides = Budget.of(self.model, terms, t, self.encoding), len(terms.side)
        for _ in range(LAZY_ROUNDS):
            constraints = [*terms.side, *budget.constraints]
            written = Compiled(terms.b, 0, constraints, len(constraints))
            fit = self._solve(
                rescaled := self._rescaled(written, scaling), "penalized", 0.0, written
            )
            assert fit.stats is not None
            stats, scaling = fit.stats.after(stats), rescaled.scaling
            if not (tighter := budget.tighten and budget.tighten(fit.coef)):
                lam = budget.multiplier(list(fit.duals[sides:]))
                return fit._replace(lam=lam, duals=fit.duals[:sides], stats=stats, start=None)
            budget = Budget.written(tighter)
        raise NoAnswerError(f"a violated budget after {LAZY_ROUNDS} rounds")

    @exclusive
    def _require_support(self, form: Form) -> None:
        """Refuse an encoding or a solver that cannot take the form, whatever the level."""
        parts = None
        if form == "constrained" and self.encoding is not None:
            terms, form = Terms.of(self.model), "penalized"
            budget = Budget.of(self.model, terms, 1.0, self.encoding)
            parts = terms.b, 0, [*terms.side, *budget.constraints]
        if self.name == "osqp":
            written = Compiled(*parts) if parts else compiled(self.model)
            what = f"this form of {self.model.penalty} under loss {self.model.loss}"
            backend.require_quadratic(self._pose(self._rescaled(written)).problem(form), what)

    @cached_property
    def _compiled(self) -> Compiled:
        """g under the side constraints."""
        expected = self._expected
        return compiled(ordered(self.model, expected, "upper") if expected else self.model)

    @cached_property
    def _main(self) -> Rescaled:
        return self._rescaled(self._compiled)

    def _rescaled(self, written: Compiled, scaling: Scaling | None = None) -> Rescaled:
        if scaling is None and self._expected:
            scaling = Scaling.around(self.model, self._expected.coef)
        return self._programs.rescaled(self._programs.subset(written).program, scaling)

    def _pose(self, rescaled: Rescaled) -> Posed:
        """The program as a cvxpy model. The last is kept, so another level needs no compiling."""
        if self._posed is None or self._posed.program is not rescaled.program:
            program, fit_length = rescaled.program, rescaled.scaling.fit_length
            whiten = self.whiten and not program.interpolates
            self._posed = Posed(program, rescaled.centre, fit_length, self.name, whiten)
        return self._posed

    def _solve(
        self, rescaled: Rescaled, form: Form, level: float, written: Compiled | None = None
    ) -> Solution:
        """The solver's answer, with the duals of the constraints in `written`."""
        stats: SolverStats | None = None

        def in_these_units() -> Point:
            nonlocal stats
            try:
                point, latest = self._pose(rescaled).solve(form, level, self.request.accuracy)
            except NoAnswerError:
                if stats is None or rescaled.point is None:
                    raise
                return rescaled.point  # the answer that asked for these units
            stats = latest.after(stats)
            return point

        try:
            point = rescaled.solve(in_these_units)
        except NoAnswerError:  # nearly dependent columns make an answer far larger than expected
            rescaled.rescale(Scaling.around(self.model, self.model.design.ordinary_solution))
            point = rescaled.solve(in_these_units)
        fit = self._programs.solution(rescaled, point, written)
        return fit._replace(stats=stats, start=None if self._expected else fit.start)
