"""Accelerated proximal gradient, for any penalty that offers a prox."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tlambda.solvers.quadratic.proximal_point import proximal_point
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES, Descent, Subproblem
from tlambda.solvers.quadratic.working_set import WorkingSetEngine
from tlambda.util.arrays import EPS, Array, Indices

COARSEST = 1e-9
"""Rounding in a large column may blur a small one's optimality by this much, and no more."""

LONGEST = 10
"""The proximal point method takes steps of up to 10 to this power times the safe one."""


class Proximal(WorkingSetEngine[Subproblem]):
    name = "proximal"

    @cached_property
    def takes_all(self) -> bool:
        """Columns can be left out only if the prox tends to leave zeros alone."""
        random, p = np.random.default_rng(0), self.design.p
        v = random.normal(size=p) * (random.random(p) < 0.5)
        spreads = (self.penalty.prox(v.copy(), step)[v == 0].any() for step in (1e-3, 0.1, 1.0))
        return super().takes_all or (not self.penalty.absolute and any(spreads))

    def restrict(self, chosen: Indices) -> Subproblem:
        return ProximalSubproblem(self.model, chosen)

    def urgency(self, coef: Array, pull: Array, mu: float) -> Array:
        step = 1 / (self.design.matrix.norms.max() ** 2 or 1.0)
        return np.abs(self.penalty.prox(coef + step * pull, step * mu))

    def is_solved(self, active: Subproblem, coef: Array, pull: Array, lam: float) -> bool:
        """Unless g is absolute, the columns left at 0 may still pull on the others through g."""
        if self.penalty.absolute:
            return True
        seen = active.embed(pull[active.columns])
        unseen = self.urgency(coef, pull, lam / 2) - self.urgency(coef, seen, lam / 2)
        return bool(np.abs(unseen).max() <= 16 * EPS * np.abs(coef).max())


class ProximalSubproblem(Subproblem):
    def value(self, coef: Array) -> float:
        return float(self.penalty.value(self.embed(coef)))

    def leap(self, coef: Array, mu: float, precision: float) -> Array:
        if not self.penalty.offers("face"):
            return self._proximal_points(coef, mu, precision)
        face = self.penalty.face(self.embed(coef))
        face = replace(face, basis=face.basis[:, self.columns])
        return self.newton_step(coef, mu, face, self._gram_of(face.basis))

    def _gram_of(self, basis: Any) -> Array:
        if self.gram is not None:
            return basis @ (basis @ self.gram).T  # type: ignore[no-any-return]
        images = basis @ self.transpose if self.is_dense else self.matrix.dot(basis.toarray())
        return images @ images.T

    def leap_cost(self, coef: Array) -> float:
        if self.penalty.offers("face"):
            m = int(self.penalty.df(coef))
            return self.newton_cost(m) + m / 8 * (5e4 + m**2)  # it meets many edges
        n, k = self.matrix.shape
        fits = n <= 1000 and n * k <= DENSE_ENTRIES
        return 30 * n * (2e4 + 2 * self.p + n * (n + k) / 20) if fits else np.inf

    def _proximal_points(self, coef: Array, mu: float, precision: float) -> Array:
        """Ever longer steps until rounding shows, then ever shorter ones to remove it."""
        rows, residual = self.matrix.rows(), self.target - self.matrix.dot(coef)
        power, change, error = 2, 1, np.inf
        while power >= 2 and error > 1:
            sigma = self._steps[0] * 10.0**power
            prox = partial(self._prox, step=sigma * mu)
            coef, residual = proximal_point(rows, self.target, prox, sigma, coef, residual)
            last, error = error, self._error(coef, mu, precision)
            if error > 10 * last or power == LONGEST:
                change = -1
            power += change
        return coef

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
