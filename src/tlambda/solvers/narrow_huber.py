"""The lasso under Huber loss with so small an m that almost every row is an outlier.

Method: the loss is then nearly 2m·|r|, so the simplex method gives a start that has about the right
    rows within ±m. Newton's method on the support, with an exact line search, goes on from there
    (Madsen and Nielsen, 1990). A coefficient leaves when it reaches 0, and one enters at a time.
Stopping rule: the KKT conditions hold to rounding error.
"""

from dataclasses import replace

import numpy as np

from tlambda.duality.solver import Request
from tlambda.errors import SolverError
from tlambda.losses import Huber, Quantile
from tlambda.model import Model
from tlambda.results.solution import Form, Solution
from tlambda.solvers.base import Planned
from tlambda.solvers.quantile import QuantileLasso
from tlambda.util.arrays import Array, reciprocal
from tlambda.util.threads import cached_property, one_pool
from tlambda.util.tolerances import KKT_TOL, ROUNDING

NARROW = 0.04
"""It pays where the rows near the median are fewer than this share, and than the features."""

MAX_STEPS = 500


class NarrowHuber(Planned):
    name, is_exact, may_stop_short = "narrow huber", True, True

    @classmethod
    def accepts(cls, model: Model) -> bool:
        is_huber = type(model.loss) is Huber and model.design.source is None
        return is_huber and QuantileLasso.accepts(model)

    @classmethod
    def pays(cls, model: Model, form: Form | None, request: Request, points: int) -> bool:
        z = model.sample.y - model.sample.offset
        within = model.loss.parameters["m"] / (2 * np.median(np.abs(z - np.median(z))) or np.nan)
        return form != "residual" and bool(within < min(NARROW, model.design.p / z.size))

    @cached_property
    def _median(self) -> QuantileLasso:
        design = replace(self.model.design, sample=replace(self.model.sample, loss=Quantile()))
        return QuantileLasso(self.ends.on(design), self.request)

    def null_fit(self) -> Solution:
        return self.penalized(np.inf)

    def penalized(self, lam: float) -> Solution:
        return self._finished(
            self._median.penalized(lam / 4 / self.model.loss.parameters["m"]), lam
        )

    def constrained(self, t: float) -> Solution:
        return self._finished(self._median.constrained(t), None)

    @one_pool
    def _finished(self, start: Solution, lam: float | None) -> Solution:
        """The solution at λ; or for None, at the budget that `start` spends."""
        sample, simplex, m = (
            self.model.sample,
            self._median.simplex,
            self.model.loss.parameters["m"],
        )
        weights, units, is_budget = sample.weights, reciprocal(simplex.norms), lam is None
        # θ holds the coefficients and the level of η, each times the norm of its column.
        theta = np.append(start.coef, start.shift - sample.origin @ start.coef) * simplex.norms
        signs, l1, used = np.sign(theta), simplex.l1 * units, np.zeros(0, np.intp)
        lam = 4 * m * start.lam if lam is None else lam
        for step in range(MAX_STEPS):
            wanted = np.flatnonzero((signs != 0) | ((l1 == 0) & (units > 0)))
            if not (step and np.array_equal(wanted, used)):
                used, Z = wanted, simplex.dense(wanted) * units[wanted, None]
            r, normal = simplex.z - theta[used] @ Z, (l1 * signs)[used]
            inner, slopes = np.flatnonzero(np.abs(r) <= m), -2 * weights * r.clip(-m, m)
            gradient = Z @ slopes + (lam * normal if normal.any() else 0.0)
            sizes = np.abs(simplex.z[inner]) + np.abs(theta[used]) @ np.abs(Z[:, inner])
            noise = ROUNDING * np.sqrt(weights[inner] @ sizes**2 + weights.sum() * m**2)
            if (np.abs(gradient) <= noise).all():
                whole = np.append(slopes @ sample.X, 0.0) * units
                excess = np.abs(whole) - np.multiply(lam, l1, out=0 * l1, where=l1 > 0)
                if excess[j := np.argmax(excess * (signs == 0))] <= 2 * noise or signs[j]:
                    coef, level = np.split(theta * units, [-1])
                    shift = level.item() + sample.origin @ coef
                    return Solution(coef, lam, shift=shift, solver=self.name)
                signs[j] = -np.sign(whole[j])
                continue
            hessian = 2 * (Z[:, inner] * weights[inner]) @ Z[:, inner].T
            hessian.flat[:: used.size + 1] += KKT_TOL  # a flat direction gets a very long step
            if is_budget:
                bordered = np.block([[hessian, normal[:, None]], [normal, 0.0]])
                move, rise = np.split(np.linalg.solve(bordered, np.append(-gradient, 0.0)), [-1])
                lam, gradient = lam + rise.item(), gradient + rise * normal
            else:
                move = np.linalg.solve(hessian, -gradient)
            reach = np.divide(-theta[used], move, out=np.inf + 0 * move, where=move * normal < 0)
            length = _line_search(r, move @ Z, weights, m, gradient @ move, min(reach.min(), 1))
            theta[used] += length * move
            theta[used[reach <= length]] = signs[used[reach <= length]] = 0.0
        raise SolverError(f"Newton's method did not finish in {MAX_STEPS} steps")


def _line_search(r: Array, v: Array, weights: Array, m: float, slope: float, most: float) -> float:
    """The best length up to `most` of a step that takes v off r, given the slope at length 0."""
    near = np.flatnonzero((np.abs(r) - m < most * np.abs(v)) & (v != 0))
    middle, half, bends = r[near] / v[near], m / np.abs(v[near]), 2 * weights[near] * v[near] ** 2
    knots = np.r_[middle - half, middle + half, 0.0, most].clip(0, most)
    knots, curvatures = knots[order := knots.argsort()], np.r_[bends, -bends, 0, 0][order].cumsum()
    slopes = slope + np.append(0.0, np.cumsum(curvatures[:-1] * np.diff(knots)))
    return float(np.interp(0.0, slopes, knots))
