"""Accelerated proximal gradient, for any penalty that offers a prox."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tlambda.arrays import EPS, Array, Indices
from tlambda.engines.proximal_point import proximal_point
from tlambda.engines.subproblem import Descent, Subproblem
from tlambda.engines.working_set import WorkingSetEngine

COARSEST = 1e-9
"""Rounding in a large column may blur a small one's optimality by this much, and no more."""

SIGMAS = 10.0 ** np.array([2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10])
"""The steps of the proximal point method, as multiples of the safe gradient step."""


class Proximal(WorkingSetEngine[Subproblem]):
    name = "proximal"

    @property
    def takes_all(self) -> bool:
        # A user's penalty may well be sparse, and trying costs a few rough solves.
        return super().takes_all or (self.penalty.trusted and not self.penalty.absolute)

    def restrict(self, chosen: Indices) -> Subproblem:
        return ProximalSubproblem(self.task, chosen)

    def urgency(self, coef: Array, pull: Array, mu: float) -> Array:
        step = 1 / (self.design.matrix.norms.max() ** 2 or 1.0)
        return np.abs(self.penalty.prox(coef + step * pull, step * mu))

    def is_solved(self, active: Subproblem, coef: Array, pull: Array, mu: float) -> bool:
        """Unless g is absolute, the columns left at 0 may still pull on the others through g."""
        if self.penalty.absolute:
            return True
        unseen = self.urgency(coef, pull, mu) - self.urgency(
            coef, active.embed(pull[active.columns]), mu
        )
        return bool(np.abs(unseen).max() <= 16 * EPS * np.abs(coef).max())


class ProximalSubproblem(Subproblem):
    def value(self, coef: Array) -> float:
        return float(self.penalty.value(self.embed(coef)))

    def leap(self, coef: Array, mu: float) -> Array:
        if self.penalty.offers("face"):
            face = self.penalty.face(self.embed(coef))
            return self.newton_step(coef, mu, replace(face, basis=face.basis[:, self.columns]))
        rows, residual = self.matrix.rows(), self.target - self.matrix.dot(coef)
        for sigma in self._steps[0] * SIGMAS:
            prox = partial(self._prox, step=sigma * mu)
            coef, residual = proximal_point(rows, self.target, prox, sigma, coef, residual)
            if self._error(coef, mu, 0.0) <= 1:
                break
        return coef

    def leap_cost(self, coef: Array) -> float:
        if self.penalty.offers("face"):
            return self.newton_cost(int(self.penalty.df(coef)))
        n, k = self.matrix.shape
        return 20 * n * (1e4 + 2 * self.p + n * (n + k) / 20) if n <= 1000 else np.inf

    def descend(self, coef: Array, mu: float, precision: float) -> Descent:
        shortest = self._steps[0]

        def step(coef: Array) -> Array:
            return self._prox(coef + shortest * self.pull(coef), shortest * mu)

        for iterate in self.accelerate(coef, step, 1.0):
            yield iterate, self._error(iterate, mu, precision)

    def _prox(self, v: Array, step: float) -> Array:
        if v.size == self.p:
            return self.penalty.prox(v, step)
        return self.penalty.prox(self.embed(v), step)[self.columns]

    @cached_property
    def _steps(self) -> list[float]:
        """The safe step, then longer ones until one suits the smallest column."""
        steps = [1 / self.curvature(1.0)]
        while steps[-1] * self.norms.min() ** 2 < 1e-4:
            steps.append(1e3 * steps[-1])
        return steps

    def _error(self, coef: Array, mu: float, precision: float) -> float:
        """The minimum is a fixed point for every step, but a short one rounds small moves away."""
        pull, noise = self.pull(coef), self.noise(coef)
        blur = np.minimum(noise * self.norms.max(), COARSEST * self.length * self.norms)
        allowed = self.allowance(pull, precision) + blur
        for step in self._steps:
            moved = self._prox(coef + step * pull, step * mu) - coef
            error = (np.abs(moved) / (step * allowed + 8 * EPS * np.abs(coef).max())).max()
            if not error <= 1:
                break
        return float(error)
