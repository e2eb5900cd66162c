"""The two ends of the map: the least g (t_min, lam_max) and the least loss (t_max, λ = 0)."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.conic.separation import is_separated
from tlambda.data.design import Design
from tlambda.duality.solver import Least, Method, Request, Solver
from tlambda.errors import InfeasibleError, InputError, SolverError
from tlambda.model import Model
from tlambda.penalties.piecewise import Univariate
from tlambda.results.solution import Form, Solution
from tlambda.util.arrays import EPS
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import BUDGET_ACCURACY, NEARLY_EXACT, ROUNDING

FAR = (1e30, 1e60, 1e90)
"""The distances at which a g that has no minimizer shows its limit, or that it has none."""

P = ParamSpec("P")
T = TypeVar("T")
Plan = Callable[["Ends", Form | None, Request, int], Iterable[Method]]
"""The methods for so many levels of a form, in order; or for None, those for other questions."""


class Floor(NamedTuple):
    """The least value of g."""

    t_min: float
    noise: float = 0.0
    """The error in `t_min`."""
    attained: bool = True
    at_zero: bool = False
    """Whether b = 0 attains it."""


class Ends:
    """A model with its plan, and its ends.

    Each end is found once, when first needed, by a fresh solver: no call affects another.
    """

    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan = model, plan

    def on(self, design: Design) -> "Ends":
        """The ends of the same g and constraints on other data, which share the least g."""
        other = Ends(replace(self.model, design=design), self.plan)
        vars(other)["floor"] = self.floor
        return other

    def has_found(self, name: str) -> bool:
        """Whether a cached property is already computed, and so is free to ask for."""
        return name in vars(self)

    def ask(
        self, question: Callable[Concatenate[Solver, P], T | None], *args: P.args, **named: P.kwargs
    ) -> T:
        """The first answer that a solver of the plan gives, by this method of `Solver`."""
        name, error = question.__name__, None
        for method in self.plan(self, None, Request(), 100):
            try:
                if getattr(method.kind, name) is not question and (
                    method.is_affordable or not error
                ):
                    answer: Any = getattr(method.solver(), name)(*args, **named)
                    if answer is not None:
                        return answer  # type: ignore[no-any-return]
            except SolverError as failure:
                error = failure
        raise error or SolverError(f"no method gave the {name.replace('_', ' ')}")

    # The least g.

    @cached_property
    def floor(self) -> Floor:
        """t_min: by a closed form if there is one, or else by minimizing g."""
        if self.model.null_space is not None:
            return Floor(0.0, at_zero=True)
        if g := self.model.piecewise:
            return self._separable_floor(g)
        evaluator, zero = Evaluator(self.model), np.zeros(self.model.design.p)
        if evaluator.is_nonnegative() and evaluator.allows(zero) and evaluator.value(zero) == 0:
            return Floor(0.0, at_zero=True)
        if (limit := self._limit_along_a_ray(evaluator)) is not None:
            return Floor(limit, attained=False)
        least = self.least
        if least.error > 1e4 * NEARLY_EXACT:
            raise SolverError(f"the least value of {self.model.penalty} could not be found")
        t_min = 0.0 if abs(least.t) <= least.noise else least.t
        return Floor(t_min, least.noise, at_zero=not least.coef.any())

    def _separable_floor(self, g: Univariate) -> Floor:
        if np.isfinite(nearest := np.clip(0.0, *g.minimizers)).all():
            return Floor(t_min := float(g.value(nearest)), ROUNDING * abs(t_min))
        level = g.argmin(0.0, ties=0.0)  # where each slope is 0 to rounding error, if anywhere
        here, *far = (g.value(np.clip(np.clip(level, -m, m), g.lower, g.upper)) for m in (1, *FAR))
        self._require_bounded(*far)
        return Floor(
            0.0 if abs(far[-1]) < 100 * ROUNDING * abs(here) else float(far[-1]), attained=False
        )

    def _require_bounded(self, far: float, farther: float, farthest: float) -> None:
        """Refuse a g whose fall does not die away, given its values at the distances `FAR`."""
        if farther - farthest >= (far - farther) / 2 > 0:
            raise unbounded_error(self.model)

    @cached_property
    def least(self) -> Least:
        return self.ask(Solver.least_penalty)

    def _limit_along_a_ray(self, evaluator: Evaluator) -> float | None:
        """inf g, if g keeps falling as its near-minimizer grows, as exp(b) and −log b do.

        No solver can prove this, since it happens only on curved cones and at infinity.
        """
        if evaluator.solves or not (ray := self.least.coef).any():
            return None
        points = [multiple * ray for multiple in (1, 2, *FAR)]
        g = np.array([evaluator.value(b) if evaluator.allows(b) else np.nan for b in points])
        here, doubled, far, farther, farthest = g
        self._require_bounded(far, farther, farthest)
        if far <= doubled < here and (
            doubled < here - 1e-6 * abs(here) or not self.least.error < EPS
        ):
            return 0.0 if abs(farthest) < EPS * abs(here) else float(farthest)
        return None

    def is_lowest(self, t: float) -> bool:
        """Whether t is t_min. A budget that no coefficients meet is refused."""
        t_min, noise, attained, _ = self.floor
        noise += BUDGET_ACCURACY / 10 * abs(t_min)
        if t < t_min - noise or (t <= t_min and not attained):
            raise self._infeasible(t, attained)
        return attained and t <= t_min + noise

    def _infeasible(self, t: float, attained: bool) -> InfeasibleError:
        t_min = f"{self.floor.t_min:.15g}"
        if attained:
            return InfeasibleError(
                f"t={t:.15g} is below t_min={t_min}, the smallest budget this penalty allows; "
                f"use t >= {t_min}"
            )
        return InfeasibleError(
            f"no coefficients meet t={t:.10g}: g approaches t_min={t_min} but never attains it; "
            f"use t > {t_min}"
        )

    def require_fits(self) -> None:
        """Refuse a model that has no fit at any level."""
        _ = self.floor  # refuses a g that is unbounded below, and contradictory constraints
        if self._is_separated_for_free:
            raise InputError(
                f"there is no fit at any t or lam: in the directions that {self.model.penalty} "
                f"leaves free, {self.model.loss.separation}; penalize them too, as by adding "
                "tl.Ridge()"
            )

    @cached_property
    def _is_separated_for_free(self) -> bool:
        return is_separated(self.model, holds_g=True)

    @cached_property
    def has_closed_form(self) -> bool:
        """Whether `lowest` takes no iteration, and so is worth finding before any fit."""
        model = self.model
        has_formula = model.offers("dual_norm") or model.offers("lam_max")
        is_known = model.piecewise is not None or (model.null_space is not None and has_formula)
        return is_known and model.loss.is_quadratic

    @cached_property
    def null_fit(self) -> Solution | None:
        """The fit of least loss among the minimizers of g; None if g has no minimizer."""
        self.require_fits()
        return self.ask(Solver.null_fit) if self.floor.attained else None

    @cached_property
    def lowest(self) -> Solution:
        """The fit at t_min, with λ = lam_max."""
        if (fit := self.null_fit) is None:
            raise self._infeasible(self.floor.t_min, attained=False)
        if fit.lam_max is None:
            fit = self.ask(Solver.with_lam_max, fit)
        lam = fit.lam if fit.lam_max is None else fit.lam_max
        return fit._replace(lam=lam, lam_max=lam, t=self.floor.t_min)

    @cached_property
    def lam_max(self) -> float:
        return np.inf if self.null_fit is None else self.lowest.lam

    # The least loss.

    @cached_property
    def has_minimum(self) -> bool:
        """Whether the loss attains its least value, which it does not on separated classes."""
        return not self.model.loss.separation or self.ask(Solver.has_minimum)

    @cached_property
    def unpenalized(self) -> Solution:
        """The fit of least g among those of least loss."""
        self.require_fits()
        if not self.has_minimum:
            raise InputError(
                f"there is no fit at lam=0, and t_max is inf: {self.model.loss.separation}, so the "
                "coefficients grow without bound; use lam > 0 or a finite t"
            )
        return self.ask(Solver.unpenalized)

    @cached_property
    def t_max(self) -> float:
        if not self.has_minimum:
            return np.inf
        fit = self.unpenalized
        t = Evaluator(self.model).checked_value(fit.coef) if fit.t is None else fit.t
        return max(t, self.floor.t_min)

    def is_slack(self, t: float) -> bool:
        """Whether t >= t_max, to within the error in t_max."""
        if t == np.inf or self.t_max == np.inf:
            return t == np.inf
        return t >= self.t_max - BUDGET_ACCURACY / 10 * abs(self.t_max) - self.floor.noise


def unbounded_error(model: Model) -> InputError:
    return InputError(
        f"penalty {model.penalty} is unbounded below, so there is no smallest budget; add a term "
        "or a constraint that bounds it"
    )
