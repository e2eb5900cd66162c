"""All three forms from one engine, with the ends exact."""

from collections.abc import Callable, Sequence

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality import separable
from tlambda.duality.conditioning import require_accurate_lam
from tlambda.duality.ends import Ends
from tlambda.duality.root import RootFinder
from tlambda.errors import InfeasibleError, SolverError
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.cone import ConeEngine
from tlambda.solvers.cvxpy_route import CvxpyRoute
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, NEAR_SLACK, RIGOROUS_TOL, ROUNDING

LARGE = 1e3
"""Above this multiple of its natural size, λ may be past lam_max, so that is worth finding."""


class DualityMap:
    """The map between t, λ and the loss, through one engine.

    An end can cost more than a fit, so it is found only when a level may have reached it.
    """

    def __init__(
        self, engine: Engine, ends: Ends, guess: float | None = None, needs_lam: bool = True
    ) -> None:
        """`guess` is a λ near which any root-finding begins."""
        self.engine, self.ends, self.guess, self.needs_lam = engine, ends, guess, needs_lam
        self.model, self.evaluator = engine.model, Evaluator(engine.model)

    def solve(self, form: Form, levels: Sequence[float]) -> list[Solution]:
        """Solutions at levels that run from the most regularized to the least."""
        if form == "residual":
            return list(map(self._residual, levels))
        ends = [self.end_at(form, level) for level in levels]
        inner = [level for level, end in zip(levels, ends, strict=True) if end is None]
        if form == "penalized":
            solved = iter(self.engine.penalized_path(inner) if inner else [])
        else:
            solved = map(self._constrained, inner, self.engine.constrained_path(inner))
        return [end or next(solved) for end in ends]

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
        _ = ends.floor  # refuses a g that is unbounded below, and contradictory constraints
        if lam == 0:
            return self._unpenalized(np.inf)
        if lam < np.inf:
            is_known = ends.has_closed_form or ends.has_found("lowest")
            is_worth_testing = is_known or lam > LARGE * self._natural_lam
            if not (is_worth_testing and lam >= ends.lam_max * (1 - KKT_TOL)):  # its own rounding
                return None
        lowest = ends.lowest._replace(lam=lam)
        if self.model.subject_to is None or self.model.piecewise or lam in (ends.lam_max, np.inf):
            return lowest
        # The fit stops changing at lam_max, but the duals of the side constraints do not.
        return lowest._replace(duals=self.engine.penalized(lam).duals)

    def _unpenalized(self, t: float) -> Solution:
        """The fit at a slack budget t, which only `UnpolishedMap` needs to know."""
        return self.ends.unpenalized

    def _constrained(self, t: float, solution: Solution | None) -> Solution:
        """`solution` is the engine's, if it found one along the path."""
        ends = self.ends
        if solution is None and (end := self.end_at("constrained", t)):  # t_max may now be known
            return end

        def is_slack(lam: float) -> bool:
            return lam <= NEAR_SLACK * self._natural_lam and ends.is_slack(t)

        try:
            solution = solution or self.engine.constrained(t)
        except SolverError:  # a slack budget has no λ > 0, which a cone solver may fail to tell
            if not (isinstance(self.engine, ConeEngine | CvxpyRoute) and ends.is_slack(t)):
                raise
            return self._unpenalized(t)
        # None means that the engine has no budget solve, or from `ConeEngine` that t seems slack.
        if solution is None and not (isinstance(self.engine, ConeEngine) and ends.is_slack(t)):
            solution = self._with_lowest_lam(self._root(self._g_roots, t, is_slack), t)
        if solution is None or is_slack(solution.lam):
            return self._unpenalized(t)
        if self.needs_lam and not isinstance(self.engine, ConeEngine | CvxpyRoute):
            require_accurate_lam(self.engine, solution)
        return solution

    def _residual(self, loss: float) -> Solution:
        ends, design = self.ends, self.model.design
        null_fit = ends.null_fit
        if loss == np.inf or (null_fit and loss >= self._loss(null_fit.coef) * (1 - ROUNDING)):
            return ends.lowest

        def is_tightest(lam: float = 0.0) -> bool:
            """Whether the bound is the least loss. One below that is refused."""
            if lam > NEAR_SLACK * self._natural_lam:
                return False
            coef = ends.unpenalized.coef
            least = self._loss(coef)
            noise = 2 * design.rounding(coef)
            margin = noise * (2 * np.sqrt(least) + noise)
            if loss < least - margin:
                raise InfeasibleError(
                    f"rss={loss:.10g} is below {least:.10g}, the least that any coefficients "
                    f"reach; use rss >= {least:.10g}"
                )
            # Capped, since nearly dependent columns make `coef`, and so the margin, vast.
            return bool(loss <= least + min(margin, RIGOROUS_TOL * design.tss))

        is_cheap = design.n > design.p or isinstance(self.engine, CvxpyRoute)
        if (loss <= 0 or is_cheap) and is_tightest():
            return ends.unpenalized
        solution = self.engine.residual(loss)
        if solution is None:
            solution = self._with_lowest_lam(self._root(self._loss_roots, -loss, is_tightest))
        return ends.unpenalized if solution is None or is_tightest(solution.lam) else solution

    def _with_lowest_lam(self, root: Solution | None, t: float | None = None) -> Solution | None:
        """Where a budget has an interval of λ (a kink), move a root to its lower end."""
        if root is None or not (self.model.may_have_kinks or isinstance(self.engine, ConeEngine)):
            return root
        t = self.evaluator.value(root.coef) if t is None else t
        if root.highest_lam is not None or self.ends.is_lowest(t):
            return root
        if (g := self.model.piecewise) and not isinstance(self.engine, ConeEngine):
            return separable.with_lowest_lam(self.model, g, root)
        self._exact.start_from(root)
        if (found := self._exact.constrained(t)) is None:
            if self.ends.is_slack(t):
                return None
            if self._exact is self.engine and not root.exact_zeros:
                raise SolverError("the penalized fits that bracket λ could not be finished")
            return root
        if self._exact is self.engine or not np.isclose(root.lam, found.lam, RIGOROUS_TOL, 0):
            return found
        return root._replace(dual=found.dual, df=found.df, highest_lam=found.highest_lam)

    @cached_property
    def _exact(self) -> ConeEngine:
        return self.engine if isinstance(self.engine, ConeEngine) else ConeEngine(self.model)

    def _loss(self, coef: Array) -> float:
        return float(self.model.losses(coef))

    @cached_property
    def _natural_lam(self) -> float:
        """A λ at which L and g weigh about equally."""
        if self.ends.has_closed_form and 0 < self.ends.lam_max < np.inf:
            return self.ends.lam_max
        design, norms = self.model.design, self.model.design.matrix.norms
        univariate = np.divide(
            design.correlations, norms**2, out=np.zeros_like(norms), where=norms > 0
        )
        t = self.evaluator.value(univariate)
        t = t if t < np.inf else self.evaluator.value(np.abs(univariate))
        lam = design.tss / (abs(t - self.ends.floor.t_min) or 1.0)
        return lam if 0 < lam < np.inf else 1.0

    @cached_property
    def _g_roots(self) -> RootFinder:
        return RootFinder(
            self.engine, lambda s: self.evaluator.value(s.coef) if s.t is None else s.t
        )

    @cached_property
    def _loss_roots(self) -> RootFinder:
        return RootFinder(self.engine, lambda solution: -self._loss(solution.coef))

    def _root(
        self, finder: RootFinder, level: float, is_slack: Callable[[float], bool]
    ) -> Solution | None:
        if self.ends.has_closed_form and self.ends.lam_max < np.inf:
            finder.remember(self.ends.lowest._replace(lam_max=None))
        is_close = self.guess is not None and 0 < self.guess < np.inf
        start = self.guess if self.guess and is_close else self._natural_lam
        return finder.root(level, start, is_close, is_slack)


class UnpolishedMap(DualityMap):
    """A cvxpy solver gives its own answer wherever it can, even where an end is known."""

    engine: CvxpyRoute

    def _penalized_end(self, lam: float) -> Solution | None:
        _ = self.ends.floor
        return super()._penalized_end(lam) if lam in (0, np.inf) else None

    def _unpenalized(self, t: float) -> Solution:
        # Any slack budget is the same problem, and a vast one would only strain the solver.
        ends, is_budget = self.ends, t < np.inf
        if ends.floor.at_zero and not self.model.design.correlations.any():
            return ends.unpenalized  # b = 0, beside which no error is small
        if is_budget and not ends.is_lowest(t := min(t, 2 * ends.t_max - ends.floor.t_min)):
            return self.engine.least_squares(self.engine.constrained(t))
        return self.engine.least_squares()

    def _with_lowest_lam(self, root: Solution | None, t: float | None = None) -> Solution | None:
        return root
