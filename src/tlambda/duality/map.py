"""All three forms from one engine, with the ends exact."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tlambda.duality.ends import Ends
from tlambda.duality.root import RootFinder
from tlambda.errors import InfeasibleError, SolverError
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Engine, GeneralEngine
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.util.arrays import EPS

NEAR_SLACK = 1e-5
"""Below this share of its natural size, λ may really be 0: least squares is worth finding."""

FAINT = 1e-4
"""Below this share of its natural size, λ is lost in the noise of a solver's dual."""

NEAR_FLOOR, EXACT = 1e-3, 1e-10
"""With λ·(g − t_min) between these shares of the RSS at b = 0, lam_max is worth finding."""

SOLVER_ROUNDINGS = 1000
"""How much less exact than rounding a cvxpy solver's least squares is."""

WIDEST_MARGIN = 1e-8
"""A residual bound further above the least RSS than this share of the RSS at b = 0 binds."""


class DualityMap:
    """One engine's view of the map.

    `by_root` ignores the engine's own constrained solve, and root-finds on `penalized`, from
    `guess` if there is one.
    `untouched` has a cvxpy solver give its own coefficients even where an end is known.
    """

    def __init__(
        self,
        engine: Engine,
        ends: Ends,
        by_root: bool = False,
        untouched: bool = False,
        guess: float | None = None,
    ) -> None:
        self.engine, self.ends, self.by_root, self.untouched = engine, ends, by_root, untouched
        self.model, self.design, self._guess = engine.model, engine.design, guess
        self.evaluator = Evaluator(self.model)

    def solve(self, form: Form, levels: Sequence[float]) -> list[Solution]:
        """Solutions at levels that run from the most regularized to the least."""
        if form != "penalized":
            return [self.at(form, level, self._guess) for level in levels]
        ends = [self._penalized_end(lam) for lam in levels]
        inner = [lam for lam, end in zip(levels, ends, strict=True) if end is None]
        solutions = self.engine.penalized_path(inner) if inner else []
        solved = iter(self._settled(solutions) if self._refines else solutions)
        return [end or next(solved) for end in ends]

    def at(self, form: Form, level: float, guess: float | None = None) -> Solution:
        """One solution. `guess` is a λ believed to be close."""
        if form == "penalized":
            return self._penalized_end(level) or self.engine.penalized(level)
        return (
            self._constrained(level, guess)
            if form == "constrained"
            else self._residual(level, guess)
        )

    def _penalized_end(self, lam: float) -> Solution | None:
        ends = self.ends
        _ = ends.floor  # refuses a g that is unbounded below, and contradictory constraints
        if lam == 0:
            return self._least_squares()
        if self.untouched and lam < np.inf:
            return None
        # With side constraints the fit stops changing at lam_max, but their duals do not.
        worth_asking = ends.has_closed_form or (
            self.model.subject_to is None and self._is_large(lam)
        )
        if lam == np.inf or (worth_asking and lam >= ends.lam_max):
            return ends.lowest._replace(lam=lam)
        return None

    def _settled(self, solutions: list[Solution]) -> list[Solution]:
        """At lam_max itself a solver stops short of t_min, by the square root of its gap."""
        ends, settled = self.ends, list(solutions)
        for i, solution in enumerate(solutions):
            excess = self.evaluator.value(solution.coef) - ends.floor.t_min
            cost = max(solution.lam, self._natural_lam) * excess
            if not cost <= NEAR_FLOOR * self.design.tss:
                break
            with suppress(SolverError):
                if cost > EXACT * self.design.tss and solution.lam >= ends.lam_max:
                    settled[i] = ends.lowest._replace(lam=solution.lam, duals=solution.duals)
        return settled

    def _least_squares(self, budget: float = np.inf) -> Solution:
        engine, ends = self.engine, self.ends
        if not (self.untouched and isinstance(engine, GeneralEngine)):
            return ends.least_squares
        # Any slack budget is the same problem, and a vast one would only strain the solver.
        t = min(budget, 2 * ends.t_max - ends.floor.t_min)
        if budget < np.inf and not self.by_root and not ends.is_lowest(t):
            return engine.least_penalty_like(engine.constrained(t)._replace(lam=0.0))
        return engine.least_penalty_like(engine.least_rss())

    def _is_large(self, lam: float) -> bool:
        """Whether λ is so large that a solver would see only g, and lose RSS in its noise."""
        return isinstance(self.engine, GeneralEngine) and lam > 1e3 * self._natural_lam

    @cached_property
    def _natural_lam(self) -> float:
        """A λ at which RSS and g pull about equally."""
        if self.ends.has_closed_form and 0 < self.ends.lam_max < np.inf:
            return self.ends.lam_max
        norms = self.design.matrix.norms
        alone = np.divide(
            self.design.correlations, norms**2, out=np.zeros_like(norms), where=norms > 0
        )
        lam = self.design.tss / (abs(self.evaluator.value(alone) - self.ends.floor.t_min) or 1.0)
        return lam if 0 < lam < np.inf else 1.0

    def _constrained(self, t: float, guess: float | None) -> Solution:
        ends = self.ends
        if ends.is_lowest(t):
            return ends.lowest
        if (t == np.inf or isinstance(self.engine, GeneralEngine)) and ends.is_slack(t):
            return self._least_squares(budget=t)

        # t_max can cost far more than the fit, so a native engine goes without until λ is small.
        def is_slack(lam: float) -> bool:
            return lam <= NEAR_SLACK * self._natural_lam and ends.is_slack(t)

        if ends.has_closed_form and ends.lam_max == 0:
            return ends.lowest
        solution = None if self.by_root else self.engine.constrained(t)
        if solution is None:
            solution = self._root(self._g_roots, t, guess, is_slack)
        elif self._refines and solution.lam < FAINT * self._natural_lam:
            solution = self._root(self._g_roots, t, solution.lam, is_slack)
        if solution is None or (solution.lam > 0 and is_slack(solution.lam)):
            return ends.least_squares
        return solution

    def _residual(self, rss: float, guess: float | None) -> Solution:
        ends, design = self.ends, self.design
        if ends.anchor is not None and rss >= design.rss(ends.anchor.coef) * (1 - 8 * EPS):
            return ends.lowest
        if rss == np.inf:
            return ends.lowest

        def is_tightest(lam: float = 0.0) -> bool:
            if lam > NEAR_SLACK * self._natural_lam:
                return False
            fit = ends.least_squares
            least = float(design.rss(fit.coef))
            noise = design.rounding(np.abs(fit.coef) @ design.matrix.norms)
            noise *= 1 if fit.exact_zeros else SOLVER_ROUNDINGS
            margin = noise * (2 * np.sqrt(least) + noise)
            if rss < least - margin:
                raise InfeasibleError(
                    f"rss={rss:.10g} is below {least:.10g}, the least that any coefficients "
                    f"reach; use rss >= {least:.10g}"
                )
            # Nearly dependent columns make least squares vast, and its rounding a wide net.
            return bool(rss <= least + min(margin, WIDEST_MARGIN * design.tss))

        is_tall = design.transform.n > design.p
        if (rss <= 0 or is_tall or isinstance(self.engine, GeneralEngine)) and is_tightest():
            return ends.least_squares
        solution = None if self.by_root else self.engine.residual(rss)
        if solution is None or self._refines:
            solution = self._root(
                self._rss_roots, -rss, solution.lam if solution else guess, is_tightest
            )
        return ends.least_squares if solution is None or is_tightest(solution.lam) else solution

    @property
    def _refines(self) -> bool:
        """Whether a solver's weak answers, such as the dual of a faint budget, are improved."""
        return isinstance(self.engine, GeneralEngine) and not self.untouched

    @cached_property
    def _g_roots(self) -> RootFinder:
        return RootFinder(
            self.engine, lambda s: self.evaluator.value(s.coef) if s.t is None else s.t
        )

    @cached_property
    def _rss_roots(self) -> RootFinder:
        return RootFinder(self.engine, lambda s: -float(self.design.rss(s.coef)))

    def _root(
        self,
        finder: RootFinder,
        level: float,
        guess: float | None,
        is_slack: Callable[[float], bool],
    ) -> Solution | None:
        if self.ends.has_closed_form and self.ends.lam_max < np.inf:
            finder.remember(self.ends.lowest._replace(lam_max=None))
        is_close = guess is not None and 0 < guess < np.inf
        return finder.root(
            level, guess if guess and is_close else self._natural_lam, is_close, is_slack
        )
