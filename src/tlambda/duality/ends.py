"""The two ends of the map: least g (t_min, lam_max) and least squares (t_max, λ = 0)."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from tlambda.duality import limits
from tlambda.duality.limits import Floor
from tlambda.errors import InfeasibleError, SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine, GeneralEngine
from tlambda.solvers.conic.evaluate import Evaluator
from tlambda.util.arrays import EPS, Array


class Ends:
    """Each end is found once, when first needed, by a fresh engine: no call affects another."""

    def __init__(
        self,
        model: Model,
        native: Callable[[], Engine | None],
        general: Callable[[], GeneralEngine],
    ) -> None:
        self.model, self._native, self._general = model, native, general

    @cached_property
    def floor(self) -> Floor:
        if self.model.null_space is None:
            return limits.least_value(self._general())
        return Floor(0.0, at_zero=True)

    @cached_property
    def least_squares(self) -> Solution:
        """The least-squares solution of least g."""
        model = self.model
        if self.floor.at_zero and not self._pull.any():
            duals = Evaluator(model).slack_duals() if model.subject_to else ()
            return Solution(model.free_fit, 0.0, self._free_df, duals=duals, lam_max=0.0)
        engine = self._native()
        if engine is not None:
            with suppress(SolverError):
                if solution := engine.least_squares():
                    return solution
        return self._general().least_squares()

    @cached_property
    def t_max(self) -> float:
        return max(Evaluator(self.model).value(self.least_squares.coef), self.floor.t_min)

    def is_slack(self, t: float) -> bool:
        return t >= self.t_max - self._t_max_noise - self.floor.noise

    @cached_property
    def _t_max_noise(self) -> float:
        fit, size = self.least_squares, abs(self.t_max) if self.t_max < np.inf else 0.0
        if fit.exact_zeros:
            return 8 * EPS * size
        return limits.ACCURACY / 10 * max(size, self.variation(fit.coef) / 100)

    def variation(self, coef: Array) -> float:
        """How much g changes as the coefficients move by their own size."""
        return self._general().scales_at(coef)[1]

    def is_lowest(self, t: float) -> bool:
        """Whether t is t_min. A budget that no coefficients meet is refused."""
        t_min, noise, attained, _ = self.floor
        if t < t_min - noise or (t <= t_min and not attained):
            raise self._infeasible(t, attained)
        return t <= t_min + noise

    def _infeasible(self, t: float, attained: bool) -> InfeasibleError:
        t_min = f"{self.floor.t_min:.10g}"
        if attained:
            return InfeasibleError(
                f"t={t:.10g} is below t_min={t_min}, the smallest budget this penalty allows; "
                f"use t >= {t_min}"
            )
        return InfeasibleError(
            f"no coefficients meet t={t:.10g}: g approaches t_min={t_min} but never attains it; "
            f"use t > {t_min}"
        )

    @property
    def has_closed_form(self) -> bool:
        """Whether `lowest` costs no solve."""
        offers = self.model.offers
        return self.model.null_space is not None and (offers("dual_norm") or offers("lam_max"))

    @cached_property
    def anchor(self) -> Solution | None:
        """The least RSS among the minimizers of g, without its λ; None if g has no minimizer."""
        model = self.model
        if model.null_space is not None:
            return Solution(model.free_fit, np.inf, self._free_df)
        if not self.floor.attained:
            return None
        if self.is_slack(self.floor.t_min):
            return self.least_squares
        return limits.limit_fit(self._general(), self.floor, self.least_squares)

    @cached_property
    def lowest(self) -> Solution:
        """The fit at t_min, with λ = lam_max."""
        anchor = self.anchor
        if anchor is None:
            raise self._infeasible(self.floor.t_min, attained=False)
        if self.model.null_space is not None:
            lam = self._lam_max_by_formula()
            if lam is not None:
                return anchor._replace(lam=lam, lam_max=lam)
        if self.is_slack(self.floor.t_min):
            return self.least_squares._replace(lam_max=0.0)
        engine = self._general()
        span = self.t_max - self.floor.t_min
        span = span if span < np.inf else self.variation(anchor.coef)
        near = limits.limit_multiplier(engine, self.floor, anchor.coef, span)
        return anchor._replace(lam=near.lam, lam_max=near.lam, duals=near.duals)

    @property
    def lam_max(self) -> float:
        return np.inf if self.anchor is None else self.lowest.lam

    @property
    def _free_df(self) -> int:
        return self.model.free_space.rank if self.model.free_space else 0

    @cached_property
    def _pull(self) -> Array:
        """−∇RSS at the free fit; exactly 0 where that is least squares to rounding."""
        model, design, norms = self.model, self.model.design, self.model.design.matrix.norms
        if model.free_space is None:
            pull = design.correlations
        else:
            pull = design.matrix.tdot(model.unexplained(design.residuals(model.free_fit)))
        size = np.linalg.norm(design.target) + np.abs(model.free_fit) @ norms
        return 0 * pull if (np.abs(pull) <= 8 * EPS * size * norms).all() else 2 * pull

    def _lam_max_by_formula(self) -> float | None:
        model = self.model
        if not self._pull.any():
            return 0.0
        if model.offers("lam_max"):
            return model.penalty.lam_max(self._pull)
        return float(model.penalty.dual_norm(self._pull)) if model.offers("dual_norm") else None
