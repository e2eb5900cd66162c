"""What every loss but the squared one shares: the routes, the ends and the residual form.

A subclass solves the penalized and the constrained form exactly (`_optimum`), and may offer a
quicker method for some models (`_quick`).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality.ends import Ends
from tlambda.duality.general.cvxpy_route import ByCvxpy
from tlambda.duality.solve import PlannedEnds, Route, solve
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.forms.formulas import encoding_for
from tlambda.results.certificate import Certificate
from tlambda.results.solution import Certified, Form, Solution
from tlambda.solvers.plan import Request, native_kind
from tlambda.solvers.separation import is_separated
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import (
    BUDGET_ACCURACY,
    KKT_TOL,
    LEAST_UNIT,
    NEAR_SLACK,
    PAST_T_MAX,
    RIGOROUS_TOL,
    ROUNDING,
)

MAX_STEPS = 200


class Quick(NamedTuple):
    """A method that is quicker than `LossMap._optimum`, but may stop short or miss."""

    name: str
    answers: Callable[[Form, list[float], float], Iterator[Certified]]
    """From the form, its levels and the tolerance. The levels lie between the ends, from the most
    regularized on; or are one end's λ alone."""


class LossMap(PlannedEnds, ABC):
    """Both the `Ends` and the `DualityMap` of a model under another loss.

    The least g does not depend on the loss, so `floor` and `is_lowest` are inherited. The fits at
    the ends are `_at_t_min` and `_at_t_max`; the inherited ones are for squared loss alone.
    """

    @abstractmethod
    def _optimum(self, form: Form, level: float, start: Certified | None) -> Certified:
        """The penalized form at any λ from 0 to inf, or the constrained form above t_min."""

    @abstractmethod
    def _highest_multiplier(self, point: Certified, t: float) -> float:
        """For the solution at a budget above t_min and not above t_max."""

    @abstractmethod
    def _budgets(self, point: Certified) -> tuple[float, float]:
        """The least and the greatest g among the solutions at this point's λ."""

    def _budget_near(self, bound: float) -> float | None:
        """The least g with L <= bound, if there is a direct way to it."""
        return None

    def _quick(self, form: Form, points: int, is_warm: bool = False) -> Quick | None:
        return None

    @cached_property
    def has_minimum(self) -> bool:
        return not is_separated(self.model, holds_g=False)

    @cached_property
    def _has_penalized_minimum(self) -> bool:
        return not is_separated(self.model, holds_g=True)

    def _require_minimum(self, lam: float) -> None:
        """Refuse a λ at which the objective has no minimum."""
        cause = self.model.sample.loss.separation
        if not self._has_penalized_minimum:
            raise InputError(
                f"there is no fit at any t or lam: in the directions that {self.model.penalty} "
                f"leaves free, {cause}; penalize them too, as by adding tl.Ridge()"
            )
        if lam == 0 and not self.has_minimum:
            raise InputError(
                f"there is no fit at lam=0, and t_max is inf: {cause}, so the coefficients grow "
                "without bound; use lam > 0 or a finite t"
            )

    def plan(self, form: Form, request: Request, points: int) -> list[Route]:
        """Any quick method and then the exact one; or cvxpy's solvers."""
        encoding = encoding_for(self.model, form, request.encoding)
        if request.solver == "native":
            self._require_native()
        _ = self.floor  # refuses a g that is unbounded below, and contradictory constraints
        self._require_minimum(np.inf)
        if request.is_ours:
            methods = {"newton": partial(self._in_turn, form, self._exact, request.near)}
            if quick := self._quick(form, points, request.near is not None):
                methods = {quick.name: partial(self._at_once, quick, form, request.tol)} | methods
        else:
            methods = {
                name: partial(self._in_turn, form, ByCvxpy(self, name, request, encoding), None)
                for name in request.cvxpy_solvers
            }
        return [Route(name, partial(self._finished, m, request.tol)) for name, m in methods.items()]

    def _in_turn(
        self,
        form: Form,
        method: Callable[[Form, float, Certified | None], Certified],
        near: Solution | None,
        levels: list[float],
    ) -> Iterator[Certified | SolverError]:
        """Each level starts from the last answer."""
        start = near and self._unproved(near._replace(lam_max=None), np.inf, np.inf)
        for level in levels:
            try:
                yield (start := method(form, level, start))
            except SolverError as error:
                yield error

    def _at_once(
        self, quick: Quick, form: Form, tol: float | None, levels: list[float]
    ) -> Iterator[Certified | SolverError]:
        """The quick method takes all the levels between the ends together."""
        try:
            ends = [self._end_at(form, level) for level in levels]
        except SolverError as error:
            yield from [error] * len(levels)
            return
        inner = [level for level, end in zip(levels, ends, strict=True) if end is None]
        answers = quick.answers(form, inner, tol or RIGOROUS_TOL) if inner else iter(())
        yield from (end or next(answers, SolverError("stopped short of it")) for end in ends)

    def _finished(
        self,
        method: Callable[[list[float]], Iterator[Certified | SolverError]],
        tol: float | None,
        levels: Array,
    ) -> Iterator[Certified | SolverError]:
        """Its answers, held to the tolerance that was asked for."""
        for answer in method(levels.tolist()):
            if isinstance(answer, Certified):
                certificate = replace(answer.certificate, tol=tol or answer.certificate.tol)
                answer = self._with_centred_intercepts(answer._replace(certificate=certificate))
            yield answer

    def _with_centred_intercepts(self, point: Certified) -> Certified:
        """Where the loss ignores their sum, it is 0 in the data's units."""
        fit, transform = point.solution, self.model.design.transform
        if not (self.model.sample.loss.is_shift_invariant and transform.intercept):
            return point
        mean = np.mean(transform.unscale(fit.coef)[1] + fit.shift)
        return point._replace(solution=fit._replace(shift=fit.shift - mean))

    def multipliers(self, t: float, request: Request) -> tuple[float, float]:
        (point,) = solve(self, "constrained", np.array([t]), request)
        lam = point.solution.lam
        if self.is_lowest(t):
            return float(lam), np.inf
        if lam == 0 and t > point.t + PAST_T_MAX * abs(point.t) + self.floor.noise:
            return 0.0, 0.0
        return float(lam), float(max(self._highest_multiplier(point, t), lam))

    def budgets(self, lam: float, request: Request) -> tuple[float, float]:
        (point,) = solve(self, "penalized", np.array([lam]), request)
        if lam == 0:
            return point.t, np.inf
        return (point.t, point.t) if lam == np.inf else self._budgets(point)

    @property
    def lam_max(self) -> float:
        return self._at_t_min.solution.lam if self.floor.attained else np.inf

    @cached_property
    def t_max(self) -> float:
        return max(self._at_t_max.t, self.floor.t_min) if self.has_minimum else np.inf

    def is_slack(self, t: float) -> bool:
        return t + BUDGET_ACCURACY * abs(t) + self.floor.noise >= self.t_max

    @cached_property
    def _at_t_min(self) -> Certified:
        """With λ = lam_max."""
        self.is_lowest(self.floor.t_min)  # refuses a t_min that is never attained
        self._require_minimum(np.inf)
        point = self._end(np.inf)
        assert point.solution.lam_max is not None
        return point._replace(solution=point.solution._replace(lam=point.solution.lam_max))

    @cached_property
    def _at_t_max(self) -> Certified:
        self._require_minimum(0.0)
        return self._end(0.0)

    def _end(self, lam: float) -> Certified:
        quick = self._quick("penalized", 1)
        point = quick and next(quick.answers("penalized", [lam], RIGOROUS_TOL), None)
        if point and point.certificate.passed:
            return point
        return self._optimum("penalized", lam, None)

    def _end_at(self, form: Form, level: float, is_lazy: bool = False) -> Certified | None:
        """The fit, if the level is at an end. A lazy test does not find lam_max to tell."""
        if level == (0 if form == "penalized" else np.inf):
            return self._at_t_max
        if form == "constrained":
            return self._at_t_min if self.is_lowest(level) else None
        # Past lam_max the fit stops changing, but the duals of side constraints do not.
        may_test = self.model.null_space is not None and (
            not is_lazy or self.has_found("_at_t_min")
        )
        if level == np.inf or (may_test and level >= self.lam_max):
            return self._at_t_min._replace(solution=self._at_t_min.solution._replace(lam=level))
        return None

    def _exact(self, form: Form, level: float, start: Certified | None = None) -> Certified:
        """Any form at any level. An end can cost several fits, so it is found only when near."""
        if form == "residual":
            return self._residual(level)
        if end := self._end_at(form, level, is_lazy=True):
            return end
        return (self._penalized if form == "penalized" else self._constrained)(level, start)

    def _penalized(self, lam: float, start: Certified | None) -> Certified:
        try:
            point = self._optimum("penalized", lam, start)
        except SolverError:
            if end := self._end_at("penalized", lam):
                return end
            raise
        if self._is_near_an_end(point):
            with suppress(SolverError):
                return self._end_at("penalized", lam) or point
        return point

    def _constrained(self, t: float, start: Certified | None) -> Certified:
        if start is not None and start.solution.lam == 0 and self.is_slack(t):
            return self._at_t_max
        try:
            point = self._optimum("constrained", t, start)
        except SolverError:
            if not self.is_slack(t):
                raise
            return self._at_t_max
        if self._is_near_an_end(point) and self.is_slack(t):
            return self._at_t_max
        if point.solution.lam == 0 and not self.has_minimum:
            raise SolverError("the budget binds, but its λ is too small for double precision")
        return point

    def _is_near_an_end(self, point: Certified) -> bool:
        """λ's natural size is that at which λ·(t − t_min) is as large as the loss."""
        worth = point.solution.lam * (point.t - self.floor.t_min)
        return bool(worth <= NEAR_SLACK * self.model.sample.size)

    def _residual(self, bound: float) -> Certified:
        """Newton's method on the least loss within a budget, which is convex with slope −λ."""
        sample, t_min = self.model.sample, self.floor.t_min
        noise = KKT_TOL * (abs(bound) + abs(sample.saturated)) + ROUNDING * sample.size
        if bound == np.inf or (self.floor.attained and bound >= self._at_t_min.loss - noise):
            return self._at_t_min
        if bound == -np.inf or (bound <= sample.saturated and not self.has_minimum):
            raise InfeasibleError(f"no coefficients reach loss={bound:.10g}; use a larger bound")
        if (t := self._budget_near(bound)) is not None:
            point = self._within(t, None)
        else:
            point = self._at_t_min if self.lam_max < np.inf else self._exact("penalized", 1.0)
        last_step = np.inf
        for _ in range(MAX_STEPS):
            excess, lam = point.loss - bound, point.solution.lam
            if lam == 0 or (point.t > t_min and self._is_near_an_end(point)):
                least = self._at_t_max.loss if self.has_minimum else -np.inf
                if bound < least - noise:
                    raise InfeasibleError(
                        f"loss={bound:.10g} is below {least:.10g}, the least that any "
                        f"coefficients reach; use loss >= {least:.10g}"
                    )
                if bound <= least + noise:
                    return self._at_t_max
            t = max(point.t + excess / lam if lam else t_min, t_min + (point.t - t_min) / 16)
            step = abs(t - point.t)
            is_noise = last_step / 2 < step <= RIGOROUS_TOL / 10 * abs(t)
            if abs(excess) <= noise or step <= KKT_TOL * abs(t) or is_noise:
                return point
            point, last_step = self._within(t, point.solution), step
        raise SolverError(f"no budget was found whose loss is {bound:.10g}")

    def _within(self, t: float, near: Solution | None) -> Certified:
        point = solve(self, "constrained", np.array([t]), Request(near=near))[0]
        return point._replace(solution=point.solution._replace(attempts=()))

    def certified(self, fit: Solution, bound: float, form: Form, level: float) -> Certified:
        """`bound` is below the least L + λ·g; at t_min, below the least L there."""
        t = self.floor.t_min if fit.lam_max is not None else self.g(fit.coef)
        point = self._unproved(fit, t, self.model.sample.value(fit.coef, fit.shift))
        penalty = fit.lam * t if fit.lam and fit.lam_max is None else 0.0
        return self._with_gap(point, point.loss + penalty - bound, form, level)

    def _unproved(self, fit: Solution, t: float, loss: float) -> Certified:
        t = self.floor.t_min if fit.lam_max is not None else max(float(t), self.floor.t_min)
        return Certified(fit, t, float(loss), Certificate(np.inf, 0, True, 0), True)

    def _with_gap(self, point: Certified, gap: float, form: Form, level: float) -> Certified:
        """From the duality gap of the penalized form at the point's λ."""
        (fit, t, loss, *_), t_min = point, self.floor.t_min
        lam = 0.0 if fit.lam_max is not None else fit.lam
        unit, gap = self.unit(point), max(gap, 0.0)
        infeasibility = Evaluator(self.model).violation(fit.coef) if self.model.subject_to else 0.0
        if form == "constrained":
            gap += lam * abs(level - t) if lam else 0.0
            size = max(abs(level), level - t_min) or 1.0
            infeasibility = max(infeasibility, (t - level) / size if t > level else 0.0)
        elif form == "residual":
            gap, infeasibility = gap + abs(level - loss), max(infeasibility, (loss - level) / unit)
        gap = gap / unit if gap < np.inf else np.inf
        return point._replace(
            certificate=Certificate(float(gap), float(infeasibility), True, RIGOROUS_TOL)
        )

    def unit(self, point: Certified) -> float:
        """What a gap is relative to: the objective that is left, within limits."""
        sample, lam, span = self.model.sample, point.solution.lam, point.t - self.floor.t_min
        left = abs(point.loss - sample.saturated) + (lam * span if lam and span else 0.0)
        rounding = 10 * ROUNDING * abs(point.loss) / RIGOROUS_TOL
        return max(min(left, sample.size), LEAST_UNIT * sample.size, rounding)

    def g(self, coef: np.ndarray) -> float:
        return Evaluator(self.model).checked_value(coef)

    def _require_native(self) -> None:
        if native_kind(self.model) is None:
            raise InputError(
                f"no native engine takes {self.model.penalty} under this loss and these "
                "constraints; use solver='auto'"
            )


def solved(squares: Ends, form: Form, levels: Iterable[float]) -> list[Certified]:
    """Least-squares answers that become another loss's, so their last attempt is still open."""
    points = solve(squares, form, np.fromiter(levels, float), Request())
    return [
        p._replace(solution=p.solution._replace(attempts=p.solution.attempts[:-1])) for p in points
    ]
