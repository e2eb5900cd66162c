"""Solve on a few columns, check the others in one product, and add those that should enter."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from math import log
from typing import Generic, TypeVar

import numpy as np

from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.pace import Pace
from tlambda.solvers.quadratic.subproblem import Subproblem
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import one_pool

FEW = 100
"""So many columns cost almost nothing: they are taken at once, and solved to more digits."""

ROUGH, FINE, FINEST = 1e-3, 1e-9, 1e-12
"""The imbalance left in the optimality conditions, relative to λ."""

BATCH = 8
"""Values of λ that share a working set. Checking them all costs about two single checks."""

RUNG, RUNGS = 4.0, 25
"""The ratio between values of λ on the way down to a distant one, and the most of them."""

MARGIN = 0.9
"""Columns that would enter at this share of λ are taken too, which saves rounds."""


Part = TypeVar("Part", bound=Subproblem)


class WorkingSetEngine(Engine, Generic[Part]):
    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.points = points
        self._known: dict[float, Array] = {}
        self._active: Part | None = None
        self._pace = Pace()

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        n, p = model.design.matrix.shape
        return p <= FEW or (points > 1 and n >= 2 * p)

    @abstractmethod
    def restrict(self, chosen: Indices) -> Part:
        """The problem on these columns, and on any that must come with them."""

    @abstractmethod
    def urgency(self, coef: Array, pull: Array, mu: float) -> Array:
        """For each column at 0, how far it is from optimal; 0 if it should stay there."""

    def is_solved(self, active: Part, coef: Array, pull: Array, lam: float) -> bool:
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
            for rung in self._ladder(batch[0]):
                self._active = self._grow_until_solved(self._first_set(rung), [rung], is_rough=True)
            active = self._solve(batch)
            for lam in batch:
                coef = self._known[lam]
                solutions.append(Solution(coef, lam, self.df(active, coef, lam)))
        return solutions

    def _ladder(self, lam: float) -> list[float]:
        """Values of λ to pass through. On wide data, a long fall in one step loses the support."""
        n, p = self.design.matrix.shape
        if p <= max(n, FEW):
            return []
        rungs = [lam * RUNG**k for k in range(1, RUNGS + 1)]
        known = min((known for known in self._known if known >= lam / RUNG), default=np.inf)
        zeros, pull = np.zeros(p), self.design.correlations
        for k, rung in enumerate(rungs):
            if rung >= known or not self.urgency(zeros, pull, rung / 2).any():
                return rungs[:k][::-1]
        return []

    def _solve(self, lams: list[float]) -> Part:
        """A rough solve at the smallest λ finds nearly every column that the batch needs."""
        active = self._first_set(lams[-1])
        if active.columns.size < self.design.p:
            active = self._grow_until_solved(active, lams[-1:], is_rough=True)
        self._active = self._grow_until_solved(active, lams, is_rough=False)
        return self._active

    def _grow_until_solved(self, active: Part, lams: list[float], is_rough: bool) -> Part:
        while True:
            held = active.columns
            fine = min(FINEST if held.size <= FEW else FINE, self.tol / 10)
            precision = ROUGH if is_rough else fine
            for lam in lams:
                start = self._guess(lam)[held]
                found = active.minimize(start, lam / 2, precision, self._pace)
                self._known[lam] = active.embed(found)
            if held.size == self.design.p:
                return active
            coefs = np.array([self._known[lam] for lam in lams])
            pulls = self.design.matrix.tdot(self.design.residuals(coefs))
            if (urgencies := self._urgencies(coefs, pulls, lams, held)).any():
                urgencies += self._urgencies(coefs[-1:], pulls[-1:], [MARGIN * lams[-1]], held)
                active = self._grown(held, urgencies)
            elif is_rough or all(map(partial(self.is_solved, active), coefs, pulls, lams)):
                return active
            else:
                active = self.restrict(np.arange(self.design.p))

    def _first_set(self, lam: float) -> Part:
        if self.takes_all:
            return self._active or self.restrict(np.arange(self.design.p))
        if self._active and any(abs(log(lam / known)) < 0.02 for known in self._known):
            return self._active
        coefs = self._guess(lam)[None]
        pulls = self.design.matrix.tdot(self.design.residuals(coefs))
        held = np.flatnonzero(coefs[0])
        return self._grown(held, self._urgencies(coefs, pulls, [MARGIN * lam], held))

    def _urgencies(self, coefs: Array, pulls: Array, lams: list[float], held: Indices) -> Array:
        rows = zip(coefs, pulls, lams, strict=True)
        each = np.array([self.urgency(b, pull, lam / 2) for b, pull, lam in rows])
        urgencies: Array = each.max(axis=0)
        urgencies[held] = 0.0
        return urgencies

    def _grown(self, held: Indices, urgencies: Array) -> Part:
        wanted = np.flatnonzero(urgencies)
        entering = wanted[np.argsort(-urgencies[wanted])[: max(FEW, held.size // 2)]]
        chosen = np.union1d(held, entering)
        if not chosen.size or 2 * chosen.size > self.design.p:
            chosen = np.arange(self.design.p)
        return self.restrict(chosen)

    def _guess(self, lam: float) -> Array:
        """Along the line through the two nearest solutions, if λ is not too far along it."""
        if not self._known:
            return np.zeros(self.design.p)
        known = np.fromiter(self._known, float)
        near, far = known[np.argsort(np.abs(np.log(known / lam)))[:2]][[0, -1]]
        coef = self._known[near]
        if not 0 < abs(lam - near) < 2 * BATCH * abs(far - near):
            return coef
        guess = coef + (lam - near) / (far - near) * (self._known[far] - coef)
        return np.where(guess * coef > 0, guess, 0.0)
