"""The ends and the kinks of a path, where the penalty's closed forms give them from ∇L."""

from typing import Any

import numpy as np

from tlambda.conic.evaluate import Evaluator
from tlambda.duality import separable
from tlambda.duality.datafit import datafit
from tlambda.duality.ends import Ends
from tlambda.duality.solver import Request
from tlambda.results.solution import Solution
from tlambda.solvers.base import Planned
from tlambda.util.tolerances import KKT_TOL


class ClosedForm(Planned):
    """For any loss that has a gradient."""

    name = "closed form"

    def __init__(self, ends: Ends, request: Request) -> None:
        self.ends, self.model = ends, ends.model

    def with_lam_max(self, null_fit: Solution) -> Solution | None:
        model = self.model
        if g := model.piecewise:
            found = separable.multipliers(model, g, null_fit)
            return found and null_fit._replace(lam=found[0])
        if model.null_space is None or (gradient := self._gradient(null_fit)) is None:
            return None
        if not gradient.any():
            return null_fit._replace(lam=0.0)
        formula = next((name for name in ("lam_max", "dual_norm") if model.offers(name)), "")
        return (
            null_fit._replace(lam=float(getattr(model.penalty, formula)(-gradient)))
            if formula
            else None
        )

    def _gradient(self, fit: Solution) -> Any:
        """∇L, which is exactly 0 where the fit has the least loss to rounding error."""
        if (slopes := datafit(self.model, fit).slopes) is None:
            return None
        gradient, norms = slopes.gradients[0], self.model.design.matrix.norms
        return 0 * gradient if (np.abs(gradient) <= slopes.noise * norms).all() else gradient

    def with_lowest_lam(self, fit: Solution, t: float) -> Solution | None:
        """A free coefficient on a slope fixes λ. Without one, the fit holds for an interval."""
        if (g := self.model.piecewise) is None:
            return None
        free, start, stop, slopes, _ = g.face(fit.coef, among=self.model.design.matrix.norms > 0)
        if (sloped := slopes != 0).any():
            # A budget is met only to KKT_TOL, which can leave a coefficient just short of its kink.
            coef, b = fit.coef.copy(), fit.coef[free]
            nearest = np.where(b - start < stop - b, start, stop)[sloped]
            if np.abs(nearest - b[sloped]) @ np.abs(slopes[sloped]) > KKT_TOL * abs(t):
                return fit._replace(highest_lam=fit.lam)
            coef[free[sloped]] = nearest
            fit = fit._replace(coef=coef, t=None, df=None, face=None)
        if (found := separable.multipliers(self.model, g, fit)) is None:
            return None
        return fit._replace(lam=min(found[0], fit.lam), highest_lam=max(found[1], fit.lam))

    def highest_multiplier(self, fit: Solution, t: float) -> float | None:
        found = (g := self.model.piecewise) and separable.multipliers(self.model, g, fit)
        return found[1] if found else None


class SquaresClosedForm(ClosedForm):
    """Under least squares the fit within the null space of g is a closed form too."""

    def null_fit(self) -> Solution | None:
        model = self.model
        if model.null_space is not None:
            return self._free_fit._replace(lam=np.inf)
        if at_zero := self.unpenalized_at_zero():
            return at_zero
        if (g := model.piecewise) is None:
            return None
        lowest, highest = g.minimizers
        if (lowest == highest).all():
            return Solution(lowest, np.inf, 0, solver=self.name)
        from tlambda.solvers.quadratic.separable import least_squares_within  # loads Numba

        return least_squares_within(model, lowest, highest)._replace(lam=np.inf)

    def unpenalized(self, fit: Solution | None = None) -> Solution | None:
        """The fit at t_min, where that has the least loss already."""
        is_lowest = self.model.piecewise and self.ends.lam_max == 0
        return self.unpenalized_at_zero() or (self.ends.lowest if is_lowest else None)

    def unpenalized_at_zero(self) -> Solution | None:
        """The free fit, if it is a minimizer of both L and g."""
        if not self.ends.floor.at_zero or np.any(self._gradient(self._free_fit)):
            return None
        duals = Evaluator(self.model).slack_duals() if self.model.subject_to else ()
        return self._free_fit._replace(duals=duals, lam_max=0.0)

    def highest_multiplier(self, fit: Solution, t: float) -> float | None:
        is_unconstrained_minimum = fit.lam == 0 and fit.dual is None and not self.model.piecewise
        return 0.0 if is_unconstrained_minimum else super().highest_multiplier(fit, t)

    @property
    def _free_fit(self) -> Solution:
        model = self.model
        df = model.free_space.rank if model.free_space else 0
        return Solution(model.free_fit, 0.0, df, solver=self.name)
