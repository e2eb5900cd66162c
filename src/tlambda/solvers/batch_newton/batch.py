"""Proximal Newton steps for several λ on one working set, all with one Hessian.

Each λ scales that Hessian by its own mean curvature, and Anderson extrapolation makes up for the
rest of the difference. Only changes in η and in the gradient are computed in single precision, so
that their error shrinks with the steps, as in iterative refinement.
"""

import numpy as np

from tlambda.data.sample import Sample
from tlambda.solvers.batch_newton.anderson import Anderson
from tlambda.solvers.batch_newton.blocks import Blocks
from tlambda.solvers.batch_newton.steps import steps_for
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.util.arrays import Array, Indices, Mask, squared_norms
from tlambda.util.tolerances import ROUNDING

DAMPING = 1e-3
"""A row's least curvature, beside its gradient. Huber's outliers have none of their own."""


class Batch:
    """θ has a row for each λ, and `lams` is a column."""

    def __init__(
        self, sample: Sample, quick: WorkingSet, g: Blocks, norms: Array, theta: Array, lams: Array
    ) -> None:
        self.quick, self.g, self.norms, self.theta, self.lams = quick, g, norms, theta, lams
        self.loss, self.weights = loss, weights = sample.smooth, sample.weights[:, None]
        self.y, self.base = (each.reshape(len(weights), -1) for each in (sample.y, sample.base))
        self.anderson = Anderson(theta.shape, norms)
        self.evaluate(quick)
        self.gradient = quick.gradient(self.slopes)
        eta, sizes = self.eta, np.abs(self.slopes) / weights
        floor = DAMPING * sizes / loss.step_scale(eta, self.y)
        curvatures = weights * np.maximum(loss.hessian(eta, self.y), floor) + 1e-300
        diagonals = loss.diagonal(curvatures)
        self.reach = self._length(sizes)
        self.rounding = ROUNDING * self._length(sizes + diagonals / weights * np.abs(eta))
        scales = diagonals.sum(axis=(1, 2))[:, None]
        self.scales = scales / scales.mean()
        curvature = (curvatures / self.scales[:, :, None]).mean(axis=0)
        lam = float((lams / self.scales).mean())
        self.step = steps_for(quick, g, loss, curvature, norms, theta, lam)

    def _length(self, slopes: Array) -> Array:
        """The largest gradient in each entry that slopes of these sizes could give."""
        lengths = np.sqrt(squared_norms(slopes) @ self.weights)
        return lengths * self.norms

    def evaluate(self, columns: WorkingSet) -> None:
        """η and the slopes afresh."""
        self.anderson.interrupt()
        self.eta = columns.product(self.theta)
        self.eta += self.base
        self.slopes = self.weights * self.loss.gradient(self.eta, self.y)

    def errors(self, precision: Array | float) -> Array:
        """Each row's greatest KKT residual, as a multiple of what is allowed."""
        g, gradient = self.g, self.gradient
        pull = np.where(g.slopes > 0, self.lams * g.slopes, abs(gradient).max(1, keepdims=True))
        allowed = precision * np.minimum(pull, self.reach) + self.rounding + 1e-300
        return np.max(abs(g.kkt_residual(self.theta, gradient, self.lams)) / allowed, axis=1)  # type: ignore[no-any-return]

    def converge(self, precision: Array | float, steps: int, enough: float = 0.0) -> None:
        """Advance the rows that are short of `precision`, until all are at least near `enough`."""
        for _ in range(steps):
            rows = np.flatnonzero(self.errors(precision) > 0.5)
            if not rows.size or (enough and self.errors(enough).max() <= 1):
                return
            self._advance(rows)

    def _advance(self, rows: Indices) -> None:
        """Where the extrapolated step would raise the objective, the plain one is cut in halves."""
        theta, scales = self.theta, self.scales[rows]
        target = self.step(theta[rows], self.gradient[rows] / scales, self.lams[rows] / scales)
        trial, length = self.anderson(rows, theta[rows], target), 1.0
        while (rises := ~self._accept(rows, trial)).any() and length > 1e-9:
            rows, target, length = rows[rises], target[rises], length / 2
            self.anderson.forget(rows)
            trial = theta[rows] + length * (target - theta[rows])

    def _accept(self, rows: Indices, trial: Array) -> Mask:
        """Move the rows whose objective falls, by the trapezoid rule, and say which."""
        moved, lams = trial - self.theta[rows], self.lams[rows]
        eta = self.quick.product(moved)
        eta += self.eta[rows]
        slopes = self.weights * self.loss.gradient(eta, self.y)
        change = self.quick.gradient(slopes - self.slopes[rows])
        before, after = lams * self.g.terms(self.theta[rows]), lams * self.g.terms(trial)
        rise = after - before + moved * (self.gradient[rows] + change / 2)
        noise = ROUNDING * before + np.abs(moved) * self.rounding[rows]
        falls: Mask = rise.sum(axis=1) <= noise.sum(axis=1)
        for i in np.flatnonzero(falls):
            self.theta[rows[i]], self.eta[rows[i]], self.slopes[rows[i]] = (
                trial[i],
                eta[i],
                slopes[i],
            )
            self.gradient[rows[i]] += change[i]
        return falls
