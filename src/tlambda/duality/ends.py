"""The two ends of the map: the least g (t_min, lam_max) and the least loss (t_max, λ = 0)."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality import interpolation, separable
from tlambda.errors import InfeasibleError, SolverError
from tlambda.model import Model
from tlambda.penalties.piecewise import Univariate
from tlambda.results.solution import Solution
from tlambda.solvers.cone import ConeEngine, Least, unbounded_error
from tlambda.solvers.plan import native_engine
from tlambda.util.arrays import EPS, Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import (
    BUDGET_ACCURACY,
    NEARLY_EXACT,
    RIGOROUS_TOL,
    ROUNDING,
    residual_rounding,
)

FAR = (1e30, 1e60, 1e90)
"""The distances at which a g that has no minimizer shows its limit, or that it has none."""


class Floor(NamedTuple):
    """The least value of g."""

    t_min: float
    noise: float = 0.0
    """The error in `t_min`."""
    attained: bool = True
    at_zero: bool = False
    """Whether b = 0 attains it."""


class Ends:
    """Each end is found once, when first needed, by a fresh engine: no call affects another."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def has_found(self, name: str) -> bool:
        """Whether a cached property is already computed, and so is free to ask for."""
        return name in vars(self)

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
        least = self._least
        if least.point.error > 1e4 * NEARLY_EXACT:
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
        """Given g at the distances `FAR`, its fall must die away."""
        if farther - farthest >= (far - farther) / 2 > 0:
            raise unbounded_error(self.model)

    @cached_property
    def _least(self) -> Least:
        return ConeEngine(self.model).least_penalty()

    def _limit_along_a_ray(self, evaluator: Evaluator) -> float | None:
        """inf g, if g keeps falling as its near-minimizer grows, as exp(b) and −log b do.

        No solver can prove this, since it happens only on curved cones and at infinity.
        """
        if evaluator.solves or not (ray := self._least.coef).any():
            return None
        points = [multiple * ray for multiple in (1, 2, *FAR)]
        g = np.array([evaluator.value(b) if evaluator.allows(b) else np.nan for b in points])
        here, doubled, far, farther, farthest = g
        self._require_bounded(far, farther, farthest)
        if far <= doubled < here and (
            doubled < here - 1e-6 * abs(here) or not self._least.point.error < EPS
        ):
            return 0.0 if abs(farthest) < EPS * abs(here) else float(farthest)
        return None

    @cached_property
    def unpenalized(self) -> Solution:
        """Among the fits of least loss, that of least g."""
        model = self.model
        if self.floor.at_zero and not self._gradient.any():
            duals = Evaluator(model).slack_duals() if model.subject_to else ()
            return self._free_fit(0.0)._replace(duals=duals, lam_max=0.0)
        if model.piecewise and self.lam_max == 0:
            return self.lowest
        if model.trusted and (engine := native_engine(model, RIGOROUS_TOL, 100)):
            with suppress(SolverError):
                if solution := engine.least_squares():
                    return solution._replace(solver=solution.solver or engine.name)
                if model.subject_to is None and (
                    solution := interpolation.least_penalty_fit(model, self.floor.t_min)
                ):
                    return solution
        return ConeEngine(model).least_squares()

    @cached_property
    def t_max(self) -> float:
        fit = self.unpenalized
        t = Evaluator(self.model).checked_value(fit.coef) if fit.t is None else fit.t
        return max(t, self.floor.t_min)

    def is_slack(self, t: float) -> bool:
        """Whether t >= t_max, to within the error of the method that found t_max."""
        if t == np.inf or self.t_max == np.inf:
            return t == np.inf
        is_native = self.unpenalized.solver not in ("newton", "least squares", interpolation.NAME)
        noise = (ROUNDING if is_native else BUDGET_ACCURACY / 10) * abs(self.t_max)
        return t >= self.t_max - noise - self.floor.noise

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

    @cached_property
    def has_closed_form(self) -> bool:
        """Whether `lowest` needs no cone program."""
        model = self.model
        has_formula = model.offers("dual_norm") or model.offers("lam_max")
        return model.piecewise is not None or (model.null_space is not None and has_formula)

    @cached_property
    def null_fit(self) -> Solution | None:
        """The least loss among the minimizers of g, without its λ; None if g has no minimizer."""
        if self.model.null_space is not None:
            return self._free_fit(np.inf)
        if not self.floor.attained:
            return None
        if g := self.model.piecewise:
            with suppress(SolverError):
                return separable.null_fit(self.model, g)
        return self._cone_null_fit

    @cached_property
    def _cone_null_fit(self) -> Solution:
        return ConeEngine(self.model).null_fit(self._least)

    @cached_property
    def lowest(self) -> Solution:
        """The fit at t_min, with λ = lam_max."""
        model = self.model
        if (fit := self.null_fit) is None:
            raise self._infeasible(self.floor.t_min, attained=False)
        if self.floor.at_zero and not self._gradient.any():
            return self.unpenalized
        if not self.has_closed_form:
            try:
                fit = ConeEngine(model).with_lam_max(self._cone_null_fit)
            except SolverError:  # 1/λ has no greatest value if the constraints alone hold the fit
                if not self.is_slack(self.floor.t_min):
                    raise
                fit = self.unpenalized
        elif g := model.piecewise:
            fit = fit._replace(lam=separable.multipliers(model, g, fit.coef)[0])
        elif model.offers("lam_max"):
            fit = fit._replace(lam=model.penalty.lam_max(-self._gradient))
        else:
            fit = fit._replace(lam=float(model.penalty.dual_norm(-self._gradient)))
        return fit._replace(lam_max=fit.lam, t=self.floor.t_min)

    @cached_property
    def lam_max(self) -> float:
        return np.inf if self.null_fit is None else self.lowest.lam

    def _free_fit(self, lam: float) -> Solution:
        """The least-squares fit within g's null space."""
        df = self.model.free_space.rank if self.model.free_space else 0
        return Solution(self.model.free_fit, lam, df, solver="closed form")

    @cached_property
    def _gradient(self) -> Array:
        """∇L at the free fit; exactly 0 where that has the least loss to rounding error."""
        model, design, norms = self.model, self.model.design, self.model.design.matrix.norms
        if model.free_space is None:
            gradient = -2 * design.correlations
        else:
            w = model.loss.gradient(design.matrix.dot(model.free_fit), design.target)
            gradient = design.matrix.tdot(model.unexplained(w))
        noise = residual_rounding(np.linalg.norm(design.target), np.abs(model.free_fit) @ norms)
        return 0 * gradient if (np.abs(gradient) <= 2 * noise * norms).all() else gradient
