"""All three forms from one solver, with the ends exact."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.conditioning import require_accurate_lam
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.levels import level_name, natural_lam
from tlambda.duality.root import RootFinder
from tlambda.duality.solver import Solver
from tlambda.errors import InfeasibleError, SolverError
from tlambda.results.solution import Form, Solution
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, NEAR_SLACK, RIGOROUS_TOL, ROUNDING

LARGE = 1e3
"""Above this multiple of its natural size, λ may be past lam_max, so that is worth finding."""


class DualityMap:
    """The map between t, λ and the loss, through one solver.

    An end can cost more than a fit, so it is found only when a level may have reached it.
    """

    def __init__(
        self, solver: Solver, ends: Ends, guess: float | None = None, needs_lam: bool = True
    ) -> None:
        """`guess` is a λ near which any root-finding begins."""
        self.solver, self.ends, self.guess, self.needs_lam = solver, ends, guess, needs_lam
        self.model, self.evaluator = solver.model, Evaluator(solver.model)

    def solve(self, form: Form, levels: Sequence[float]) -> Iterator[Solution | SolverError]:
        """A solution, or why there is none, at each level from the most regularized on."""
        ends = [self.end_at(form, level) for level in levels]
        inner = [level for level, end in zip(levels, ends, strict=True) if end is None]
        along = self._along_path(form, inner)
        for level, end in zip(levels, ends, strict=True):
            try:
                yield end or self._between_ends(form, level, next(along))
            except SolverError as error:
                yield error
            except StopIteration:
                yield SolverError("stopped short of it")

    def at(self, form: Form, level: float) -> Solution:
        """The solution at one level."""
        if isinstance(found := next(self.solve(form, [level])), SolverError):
            raise found
        return found

    def _along_path(self, form: Form, levels: list[float]) -> Iterator[Solution | None]:
        if form == "residual":
            yield from [None] * len(levels)
        else:
            solver = self.solver
            yield from (solver.penalized_path if form == "penalized" else solver.constrained_path)(
                levels
            )

    def _between_ends(self, form: Form, level: float, found: Solution | None) -> Solution:
        """Solve a level not known to be an end, from the path's answer `found` if there is one."""
        if form == "penalized":
            return found or self.solver.penalized(level)
        return self._constrained(level, found) if form == "constrained" else self._residual(level)

    def end_at(self, form: Form, level: float) -> Solution | None:
        """The fit, if the level is at an end that is known or cheap to test for."""
        if form != "constrained":
            return self._penalized_end(level) if form == "penalized" else None
        ends = self.ends
        if ends.is_lowest(level) or (ends.has_closed_form and ends.lam_max == 0):
            return ends.lowest
        is_known = level == np.inf or ends.has_found("t_max")
        return self._unpenalized(level) if is_known and ends.is_slack(level) else None

    def _penalized_end(self, lam: float) -> Solution | None:
        ends = self.ends
        if lam == 0:
            return self._unpenalized(np.inf)
        if lam < np.inf:
            if self.solver.is_foreign:  # it gives its own answer wherever it can
                return None
            is_known = ends.has_closed_form or ends.has_found("lowest")
            is_worth_testing = is_known or lam > LARGE * self._natural_lam
            if not (is_worth_testing and lam >= ends.lam_max * (1 - KKT_TOL)):  # its own rounding
                return None
        lowest = ends.lowest._replace(lam=lam)
        has_duals = self.model.subject_to and (lowest.duals or not self.model.piecewise)
        if not has_duals or lam in (ends.lam_max, np.inf):
            return lowest
        # The fit stops changing at lam_max, but the duals of the side constraints do not.
        return lowest._replace(duals=self.solver.penalized(lam).duals)

    def _unpenalized(self, t: float) -> Solution:
        """The fit at a slack budget t."""
        exact, t_min = self.ends.unpenalized, self.ends.floor.t_min
        if not self.solver.is_foreign or (exact.lam_max == 0 and not exact.coef.any()):
            return exact  # beside b = 0, no solver's error is small
        # Any slack budget is the same problem, and a vast one would only strain the solver.
        if t < np.inf and not self.ends.is_lowest(t := min(t, 2 * self.ends.t_max - t_min)):
            return self.solver.unpenalized(self.solver.constrained(t)) or exact
        return self.solver.unpenalized() or exact

    def _constrained(self, t: float, solution: Solution | None) -> Solution:
        ends = self.ends
        if solution is None and (end := self.end_at("constrained", t)):  # t_max may now be known
            return end

        def is_slack(lam: float) -> bool:
            return lam <= NEAR_SLACK * self._natural_lam and ends.is_slack(t)

        try:
            solution = solution or self.solver.constrained(t)
        except SolverError:  # a slack budget has no λ > 0, which a solver may fail to tell
            if not ends.is_slack(t):
                raise
            return self._unpenalized(t)
        solution = solution or self._with_lowest_lam(self._root(self._g_roots, t, is_slack), t)
        if solution is None or is_slack(solution.lam):
            return self._unpenalized(t)
        if solution.lam == 0 and not ends.has_minimum:
            raise SolverError("the budget binds, but its λ is too small for double precision")
        if self.needs_lam and not self.solver.is_foreign:
            require_accurate_lam(self.solver, solution, t)
        return solution

    def _residual(self, bound: float) -> Solution:
        ends, design, null_fit = self.ends, self.model.design, self.ends.null_fit
        if bound == np.inf or (null_fit and bound >= self._loss(null_fit) - ROUNDING * abs(bound)):
            return ends.lowest

        def is_tightest(lam: float = 0.0) -> bool:
            return lam <= NEAR_SLACK * self._natural_lam and self._is_least_loss(bound)

        is_cheap = design.n > design.p and self.model.loss.is_quadratic
        if (bound <= design.least_loss or is_cheap or self.solver.is_foreign) and is_tightest():
            return ends.unpenalized
        try:
            solution = self.solver.residual(bound)
        except SolverError:  # as at or below the least loss
            if not is_tightest():
                raise
            return ends.unpenalized
        solution = solution or self._with_lowest_lam(
            self._root(self._loss_roots, -bound, is_tightest)
        )
        return ends.unpenalized if solution is None or is_tightest(solution.lam) else solution

    def _is_least_loss(self, bound: float) -> bool:
        """Whether a bound on the loss is its least value. One below that is refused."""
        name, design = level_name(self.model, "residual"), self.model.design
        if not self.ends.has_minimum:
            if bound <= design.least_loss:
                raise InfeasibleError(f"no coefficients reach {name}={bound:.10g}; raise the bound")
            return False
        best = datafit(self.model, self.ends.unpenalized)
        least, margin = best.losses[0], best.loss_rounding[0]
        if bound < least - margin:
            raise InfeasibleError(
                f"{name}={bound:.10g} is below {least:.10g}, the least that any coefficients "
                f"reach; use {name} >= {least:.10g}"
            )
        # Nearly dependent columns make the coefficients, and so the margin, vast.
        return bool(bound <= least + min(margin, RIGOROUS_TOL * design.loss_size))

    def _with_lowest_lam(self, root: Solution | None, t: float | None = None) -> Solution | None:
        """The root, moved to the lower end of its interval of λ if its budget is at a kink."""
        if root is None or root.highest_lam is not None or self.solver.is_foreign:
            return root
        if self.ends.is_lowest(t := self.evaluator.value(root.coef) if t is None else t):
            return root
        if found := self.solver.with_lowest_lam(root, t):
            return found
        return self.ends.ask(Solver.with_lowest_lam, root, t) if self.model.may_have_kinks else root

    def _loss(self, solution: Solution) -> float:
        return float(datafit(self.model, solution).losses[0])

    @cached_property
    def _natural_lam(self) -> float:
        return natural_lam(self.ends)

    @cached_property
    def _g_roots(self) -> RootFinder:
        return RootFinder(
            self.solver, lambda s: self.evaluator.value(s.coef) if s.t is None else s.t, 1
        )

    @cached_property
    def _loss_roots(self) -> RootFinder:
        return RootFinder(self.solver, lambda solution: -self._loss(solution), 0)

    def _root(
        self, finder: RootFinder, level: float, is_slack: Callable[[float], bool]
    ) -> Solution | None:
        start, design = self._natural_lam, self.model.design
        if self.ends.has_closed_form and self.ends.lam_max < np.inf:
            finder.remember(self.ends.lowest._replace(lam_max=None))
        else:  # a first solve is far slower below the root than above, most of all on wide data
            start *= max(4 * design.p / design.n, 1)
        is_close = self.guess is not None and 0 < self.guess < np.inf
        start = self.guess if self.guess and is_close else start
        return finder.root(level, start, is_close, is_slack)
