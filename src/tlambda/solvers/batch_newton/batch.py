"""Proximal Newton steps for several λ on one working set.

They share one Hessian, which each λ scales by its own mean curvature, and Anderson extrapolation
makes up for the rest of the difference. On sparse columns, which need only the rows' curvatures,
each λ has its own. Only changes in η and in the gradient are computed in single precision, so that
their error shrinks with the steps, as in iterative refinement.
"""

from typing import Any

import numpy as np

from tlambda.data.sample import Sample
from tlambda.losses.base import CoupledLoss
from tlambda.solvers.batch_newton.steps import ColumnSteps, steps_for
from tlambda.solvers.batch_newton.working_set import WorkingSet
from tlambda.solvers.blockwise.anderson import Anderson
from tlambda.solvers.blockwise.descent import entry_margins
from tlambda.solvers.blockwise.grouping import Grouping
from tlambda.util.arrays import Array, Indices, Mask, squared_norms
from tlambda.util.tolerances import KKT_TOL, ROUNDING

LEAST_CURVATURE = 1e-3
"""A row's least curvature, relative to its gradient. Huber's outliers have none of their own."""

LONGEST_STEP = 5.0
"""How far one entry's step may move any η, in units of the loss's `step_scale`.

A rare column may see only rows with almost no curvature, so that Newton's step in it has no bound.
A least curvature in proportion to the KKT residual gives it one, and vanishes at the solution.
"""

STALE = 0.2
"""Sparse columns get new curvatures once some η has moved this far, in the same units."""

SHORT_STEP = 2.0
"""The trapezoid rule is trusted for a step that changes no difference in η by more than this."""

FALL, PROBE = 4.0, 1e-2
"""How far a budget's λ may fall on one working set; and a step in log λ that gives a slope."""


class Batch:
    """Iterates for several λ: θ has a row for each, and `lams` is a column."""

    def __init__(
        self,
        sample: Sample,
        quick: WorkingSet,
        g: Grouping,
        norms: Array,
        theta: Array,
        lams: Array,
        budgets: Array | None = None,
        peaks: Array | float = 0.0,
        effort: int = 1,
    ) -> None:
        """Start at θ and form the Hessian there.

        With `budgets`, `lams` are only guesses. `peaks` are as in `WorkingSet`, and `effort` as in
        `steps_for`.
        """
        self.quick, self.g, self.norms, self.theta, self.lams = quick, g, norms, theta, lams.copy()
        self.loss, self.weights = sample.smooth, sample.weights[:, None]
        self.y, self.base = sample.columns_of_y, sample.base.reshape(len(self.weights), -1)
        self.budgets, self.least, self.rates = budgets, lams[:, 0] / FALL, np.zeros(lams.size)
        self.anderson = Anderson(lams.size, np.append(norms, 0.0), np.append(g.l1 > 0, False))
        self.peaks, self.effort = peaks, effort
        self.refresh(quick)
        self._form_hessian()

    def _form_hessian(self) -> None:
        """Set up the steps, and the sizes of errors, from the curvatures at θ."""
        loss, weights, norms = self.loss, self.weights, self.norms
        eta, sizes = self.eta, np.abs(self.slopes)
        step_scale = loss.step_scale(eta, self.y)
        floor = LEAST_CURVATURE * sizes / step_scale
        curvatures = np.maximum(weights * loss.hessian(eta, self.y), floor) + 1e-300
        diagonals = loss.diagonal(curvatures)
        self.gradient_bound = self.length(sizes) * norms
        self.rounding = ROUNDING * self.length(sizes + diagonals * np.abs(eta)) * norms
        self.sensitivity = self.length(diagonals) * norms / len(weights)
        scales = diagonals.sum(axis=(1, 2))[:, None]
        self.scales = scales / scales.mean()
        curvature = curvatures / self.scales[:, :, None]
        lam = float((self.lams / self.scales).mean())
        damping = np.abs(self.residual) / self.scales * self.peaks
        damping /= LONGEST_STEP * np.mean(step_scale)
        self.step = steps_for(
            self.quick, self.g, loss, eta, curvature, norms, self.theta, lam, damping, self.effort
        )
        is_cheap = self.quick.is_sparse and isinstance(self.step, ColumnSteps)
        self.fresh = (eta.copy("K"), STALE * step_scale) if is_cheap else None

    def length(self, slopes: Array) -> Array:
        """The largest gradient that these slopes could give a column of norm 1."""
        return np.sqrt(squared_norms(slopes) @ (1 / self.weights))

    @property
    def drift(self) -> Array:
        """The error that η leaves in the gradient, per unit of rounding in single precision."""
        return self.travel[:, None] * self.sensitivity

    def _travel(self, columns: WorkingSet, moved: Array) -> Array:
        """The size of the terms of the product with each row, if that is in single precision."""
        return np.sqrt(squared_norms(moved * self.norms)) * (columns.X.dtype == np.float32)  # type: ignore[no-any-return]

    def refresh(self, columns: WorkingSet) -> None:
        """Recompute η, the weighted slopes ℓ′ and the gradient from θ."""
        self.anderson.interrupt()
        self.eta, self.travel = columns.product(self.theta), self._travel(columns, self.theta)
        self.eta += self.base
        self.slopes = self.weights * self.loss.gradient(self.eta, self.y)
        self.gradient = columns.gradient(self.slopes)
        self.residual = self.g.kkt_residual(self.theta, self.gradient, self.lams)

    def allowed(self, precision: Any) -> Array:
        """The KKT residual that each entry may keep.

        It is a share of the entry's weight in λ·g, or of the gradient's size, plus rounding error.
        """
        largest = np.abs(self.gradient).max(axis=1, keepdims=True)
        sizes = np.where(self.g.slopes > 0, self.lams * self.g.slopes, largest)
        return precision * np.minimum(sizes, self.gradient_bound) + self.rounding + 1e-300  # type: ignore[no-any-return]

    def errors(self, precision: Any) -> Array:
        """Each row's greatest KKT residual, as a multiple of what is allowed."""
        errors: Array = np.max(np.abs(self.residual) / self.allowed(precision), axis=1)
        if self.budgets is None:
            return errors
        misses = np.abs(self.g.value(self.theta) - self.budgets)
        units = np.minimum(self.budgets, 100 * np.abs(self.rates))  # λ must be right too
        return np.fmax(errors, misses / units / np.ravel(precision / 30 + KKT_TOL))  # type: ignore[no-any-return]

    def converge(self, precision: Any, steps: int, enough: float = 0.0) -> None:
        """Advance the rows that miss `precision`, `steps` times or until all meet `enough`."""
        for _ in range(steps):
            rows = np.flatnonzero(self.errors(precision) > 0.5)
            if not rows.size or (enough and self.errors(enough).max() <= 1):
                return
            self._advance(rows)

    def _advance(self, rows: Indices) -> None:
        """Take an accelerated step. Where the objective would rise, backtrack on the plain one."""
        if self.fresh and (np.abs(self.eta - self.fresh[0]) > self.fresh[1]).any():
            self._form_hessian()
            self.anderson.interrupt()
        old, lams = np.hstack([self.theta[rows], self.lams[rows]]), self.lams[rows]
        target = self._target(rows, lams)
        if self.budgets is not None:
            target, lams = self._towards_budgets(rows, target, self.budgets[rows])
        trial, length = self.anderson(rows, old, np.hstack([target, lams])), 1.0
        self.lams[rows], trial = trial[:, -1:], trial[:, :-1]
        trial = np.where(self.g.is_inside(trial) & self.g.is_inside(target), trial, target)
        while (rises := ~self._accept(rows, trial)).any() and length > 1e-9:
            rows, target, lams, length = rows[rises], target[rises], lams[rises], length / 2
            self.anderson.forget(rows)
            self.lams[rows], trial = lams, self.theta[rows] + length * (target - self.theta[rows])
        self.residual = self.g.kkt_residual(self.theta, self.gradient, self.lams)

    def _target(self, rows: Indices, lams: Array) -> Array:
        """Where the proximal Newton step takes these rows, at these λ."""
        scales, theta, gradient = self.scales[rows], self.theta[rows], self.gradient[rows]
        margins = entry_margins(
            theta, gradient, self.residual[rows], self.norms, self.rounding[rows]
        )
        target = self.step(theta, gradient / scales, margins / scales, lams / scales, rows)
        if self.loss.is_shift_invariant:  # g alone decides this, however small it is beside L
            self.g.centre(target, self.quick.full_rows)
        return target

    def _towards_budgets(self, rows: Indices, target: Array, budgets: Array) -> tuple[Array, Array]:
        """A new target and its λ, by a secant step in log λ towards each budget."""
        t, lams, rates = self.g.value(target), self.lams[rows], self.rates[rows]
        if not rates.all():
            rates = (self.g.value(self._target(rows, lams * np.exp(-PROBE))) - t) / PROBE
        falls = np.where(rates > 0, (budgets - t) / rates, np.sign(budgets - t) * 0.2)
        falls = falls.clip(-0.5, np.log(lams[:, 0] / self.least[rows]))
        target = self._target(rows, lams := lams * np.exp(-falls)[:, None])
        secants = (self.g.value(target) - t) / falls
        self.rates[rows] = np.where(np.abs(falls) > PROBE, secants, rates)
        return target, lams

    def _accept(self, rows: Indices, trial: Array) -> Mask:
        """Move the rows whose objective falls, by the trapezoid rule, and return which they are."""
        moved, lams = trial - self.theta[rows], self.lams[rows]
        eta = self.quick.product(moved)
        eta += self.eta[rows]
        slopes = self.weights * self.loss.gradient(eta, self.y)
        change = self.quick.gradient(slopes - self.slopes[rows])
        before, after = lams * self.g.terms(self.theta[rows]), lams * self.g.terms(trial)
        rise = after - before + moved * (self.gradient[rows] + change / 2)
        noise = ROUNDING * before + np.abs(moved) * self.rounding[rows]
        falls: Mask = rise.sum(axis=1) <= noise.sum(axis=1)
        if isinstance(self.loss, CoupledLoss):  # whose slope may turn sharply within a long step
            far = np.flatnonzero(falls & (np.ptp(eta - self.eta[rows], axis=(1, 2)) > SHORT_STEP))
            gain = self.loss.terms(self.eta[rows[far]], self.y) - self.loss.terms(eta[far], self.y)
            falls[far] = (gain * self.weights).sum(axis=(1, 2)) >= (after - before)[far].sum(axis=1)
        self.travel[rows] += falls * self._travel(self.quick, moved)
        for i, row in zip(np.flatnonzero(falls), rows[falls], strict=True):
            self.theta[row], self.eta[row], self.slopes[row] = trial[i], eta[i], slopes[i]
            self.gradient[row] += change[i]
        return falls
