"""min ‖z − A·b‖² + λ·g(b) by working sets, for a g that leaves most coefficients at 0.

Solve on a few columns, check the KKT conditions of the others in one product, and add those that
violate them (Tibshirani et al., "Strong rules for discarding predictors in lasso-type problems",
2012). It stops when none does. Earlier solutions give warm starts.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from math import log
from typing import Generic, TypeVar

import numpy as np

from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.subproblem import Convergence, Subproblem
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import one_pool

FEW = 100
"""So many columns cost almost nothing: they are taken at once, and solved to more digits."""

ROUGH, FINE, FINEST = 1e-3, 1e-9, 1e-12
"""KKT residuals, relative to λ."""

BATCH = 8
"""Values of λ that share a working set. Checking them all costs about two single checks."""

CONTINUATION = 4.0 ** np.arange(1, 26)
"""The multiples of a distant λ that may be solved first, as warm starts."""

MARGIN = 0.9
"""Columns that would enter at this share of λ are taken too, which saves rounds."""

Part = TypeVar("Part", bound=Subproblem)


class WorkingSetEngine(Engine, Generic[Part]):
    precision = FINE

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.points = points
        self._known: dict[float, Array] = {}
        self._active: Part | None = None
        self._convergence = Convergence()

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        n, p = model.design.matrix.shape
        return p <= FEW or (points > 1 and n >= 2 * p)

    @abstractmethod
    def restrict(self, chosen: Indices) -> Part:
        """The problem on these columns, and on any that must come with them."""

    @abstractmethod
    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        """For each coefficient at 0, how far it is from optimal; 0 if it should stay there."""

    def is_solved(self, active: Part, coef: Array, gradient: Array, lam: float) -> bool:
        """Whether a solution on `active` solves the whole problem, given that no column enters."""
        return True

    def df(self, active: Part, coef: Array, lam: float) -> float | None:
        """The degrees of freedom, where the penalty alone cannot tell them."""
        return None

    @cached_property
    def takes_all(self) -> bool:
        """Whether a working set would save nothing."""
        n, p = self.design.matrix.shape
        return p <= FEW or (self.points > 1 and self.design.is_dense and p <= n)

    def start_from(self, solution: Solution) -> None:
        self._known = {solution.lam if 0 < solution.lam < np.inf else 1.0: solution.coef}

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    @one_pool
    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        solutions: list[Solution] = []
        while rest := lams[len(solutions) :]:
            batch = [lam for lam in rest[:BATCH] if lam >= rest[0] / 2]
            for lam in self._continuation(batch[0]):
                self._active = self._grow_until_solved(self._first_set(lam), [lam], is_rough=True)
            active = self._first_set(batch[-1])
            if active is not self._active and active.columns.size < self.design.p:
                # A rough solve at the least λ finds nearly every column that the batch needs.
                active = self._grow_until_solved(active, batch[-1:], is_rough=True)
            self._active = active = self._grow_until_solved(active, batch, is_rough=False)
            for lam in batch:
                coef = self._known[lam]
                solutions.append(Solution(coef, lam, self.df(active, coef, lam)))
        return solutions

    def _continuation(self, lam: float) -> list[float]:
        """Values of λ to pass through. On wide data, a long fall in one step loses the support."""
        n, p = self.design.matrix.shape
        if p <= max(n, FEW):
            return []
        levels: list[float] = (lam * CONTINUATION).tolist()
        known = min((k for k in self._known if k >= lam / CONTINUATION[0]), default=np.inf)
        violations = partial(self.violations, np.zeros(p), -2 * self.design.correlations)
        for k, level in enumerate(levels):
            if level >= known or np.count_nonzero(violations(level)) <= n // 10:
                return levels[:k][::-1]
        return []

    def _grow_until_solved(self, active: Part, lams: list[float], is_rough: bool) -> Part:
        while True:
            held = active.columns
            fine = min(FINEST if held.size <= FEW else self.precision, self.tol / 10)
            for lam in lams:
                start, precision = self._warm_start(lam, held), ROUGH if is_rough else fine
                found = active.minimize(start, lam, precision, self._convergence)
                self._known[lam] = active.embed(found)
            if held.size == self.design.p:
                return active
            coefs = np.array([self._known[lam] for lam in lams])
            gradients = self._gradients(coefs)
            violations = reduce(np.maximum, map(self.violations, coefs, gradients, lams))
            if np.delete(violations, held).any():
                nearly = self.violations(coefs[-1], gradients[-1], MARGIN * lams[-1])
                active = self._grown(held, violations + nearly)
            elif is_rough or all(map(partial(self.is_solved, active), coefs, gradients, lams)):
                return active
            else:
                active = self.restrict(np.arange(self.design.p))

    def _first_set(self, lam: float) -> Part:
        if self.takes_all:
            return self._active or self.restrict(np.arange(self.design.p))
        if self._active and any(abs(log(lam / known)) < 0.02 for known in self._known):
            return self._active
        coef = self._warm_start(lam)
        violations = self.violations(coef, self._gradients(coef), MARGIN * lam)
        return self._grown(np.flatnonzero(coef), violations)

    def _gradients(self, coefs: Array) -> Array:
        return self.design.matrix.tdot(-2 * self.design.residuals(coefs))

    def _grown(self, held: Indices, violations: Array) -> Part:
        """The problem on `held` and the worst violators."""
        violations[held] = 0.0
        wanted, taken = np.flatnonzero(violations), np.zeros(self.design.p, dtype=bool)
        entering = wanted[np.argsort(-violations[wanted])[: max(FEW, held.size // 2)]]
        taken[held] = taken[entering] = True
        is_small = 0 < 2 * taken.sum() <= taken.size
        return self.restrict(np.flatnonzero(taken) if is_small else np.arange(taken.size))

    def _warm_start(self, lam: float, columns: Indices | slice = slice(None)) -> Array:
        """Along the line through the two nearest solutions, if λ is not too far along it."""
        if not self._known:
            return np.zeros(self.design.p)[columns]
        known = np.fromiter(self._known, float)
        near, far = known[np.argsort(np.abs(np.log(known / lam)))[:2]][[0, -1]]
        coef = self._known[near][columns]
        if not 0 < abs(lam - near) < 2 * BATCH * abs(far - near):
            return coef
        guess = coef + (lam - near) / (far - near) * (self._known[far][columns] - coef)
        return np.where(guess * coef > 0, guess, 0.0)
