"""min ‖z − A·b‖² + λ·g(b) by working sets, for a g that leaves most coefficients at 0.

Solve on a few columns, check the KKT conditions of the others in one product, and add those that
violate them (Tibshirani et al., "Strong rules for discarding predictors in lasso-type problems",
2012). It stops when none does. Earlier solutions give warm starts, and their gradients tell which
columns are about to enter.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from math import log
from typing import Generic, TypeVar

import numpy as np

from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.subproblem import Convergence, Subproblem
from tlambda.util.arrays import Array, Indices, largest
from tlambda.util.threads import cached_property, one_pool

FEW = 100
"""Up to this many columns, all are taken at once, and are solved to more digits."""

ROUGH, FINE, FINEST = 1e-3, 1e-9, 1e-12
"""KKT residuals, relative to λ."""


BATCH = 8
"""Values of λ that share a working set. Checking them all costs about two single checks."""

CONTINUATION = 4.0 ** np.arange(1, 26)
"""The multiples of a distant λ that may be solved first, as warm starts."""

MARGIN = 0.95
"""Columns that are heading to enter at this share of λ are taken too, which saves rounds."""

Part = TypeVar("Part", bound=Subproblem)


class WorkingSetEngine(Engine, Generic[Part]):
    """An engine that solves subproblems on growing sets of columns."""

    rough = ROUGH

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.points = points
        self._known: dict[float, Array] = {}
        self._gradients: dict[float, Array] = {}
        self._active: Part | None = None
        self._most_used = 0
        self._convergence = Convergence()

    @classmethod
    def prefers_reduced(cls, model: Model, points: int) -> bool:
        is_whole = points > 1 or model.design.p <= FEW
        return is_whole and super().prefers_reduced(model, points)

    @abstractmethod
    def restrict(self, chosen: Indices) -> Part:
        """The problem on these columns, and on any that must come with them."""

    @abstractmethod
    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        """For each coefficient at 0, how far it is from optimal; 0 if it should stay there."""

    def is_solved(self, active: Part, coef: Array, gradient: Array, lam: float) -> bool:
        """Whether a solution on `active` solves the whole problem, given that no column enters."""
        return True

    @cached_property
    def takes_all(self) -> bool:
        """Whether a working set would save nothing."""
        n, p = self.design.matrix.shape
        return p <= FEW or (self.points > 1 and self.design.is_dense and p <= n)

    def start_from(self, solution: Solution) -> None:
        lam = solution.lam if 0 < solution.lam < np.inf else 1.0
        self._known = {lam: (coef := solution.coef * (self.design.matrix.norms > 0))}
        self._gradients = {lam: self.design.matrix.tdot(-2 * self.design.residuals(coef))}

    def penalized(self, lam: float) -> Solution:
        return self.penalized_path([lam])[0]

    @one_pool
    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        solutions: list[Solution] = []
        while rest := lams[len(solutions) :]:
            batch = [lam for lam in rest[:BATCH] if lam >= rest[0] / 2]
            for lam in self._continuation(batch[0]):
                self._solve([lam], is_rough=True)
            if not self.takes_all and not self._is_foreseeable(batch[-1]):
                # A rough solve at the least λ finds nearly every column that the batch needs.
                self._solve(batch[-1:], is_rough=True)
            solutions += self._solve(rest if self.takes_all and self._is_tall else batch)
        return solutions

    def constrained_path(self, ts: Sequence[float]) -> Iterable[Solution | None]:
        """Yield the solution at each budget, from the two before it; or None where that fails."""
        met: list[tuple[float, float]] = []
        while rest := ts[len(met) :]:
            found = self._meet_budgets(met[-2:], np.array(rest)) if met[1:] else []
            yield from found
            met += zip((solution.lam for solution in found), rest, strict=False)
            if not found:
                yield None
                lam = next(reversed(self._known), np.inf)  # the caller's last solve
                met.append((lam, self.penalty.value(self._known[lam]) if lam < np.inf else 0.0))

    @one_pool
    def _meet_budgets(self, before: list[tuple[float, float]], ts: Array) -> list[Solution]:
        """The solutions at as many budgets as one working set gets right.

        `before` holds the λ and t of the last two solutions.
        """
        lams, known_ts = np.array(before).T
        if not (np.inf > lams[0] > lams[1] and known_ts[0] < known_ts[1]):
            return []
        guesses = lams[1] * (lams[1] / lams[0]) ** ((ts - known_ts[1]) / np.ptp(known_ts))
        is_whole = self.takes_all and self._is_tall
        count = len(ts) if is_whole else np.count_nonzero(guesses[:BATCH] >= lams[1] / 3)
        levels, budgets = np.append(lams, guesses[:count]), np.append(known_ts, ts[:count])
        active, solutions = self._first_set(levels[-1]) if count else None, list[Solution]()
        while active and not solutions:
            starts = np.array([self._known[lam][active.columns] for lam in lams])
            coefs = active.meet_budgets(starts, levels, budgets, self._fine(active))
            if not len(coefs):
                break
            found = levels[2 : 2 + len(coefs)].tolist()
            self._known.update(zip(found, map(active.embed, coefs), strict=True))
            solutions, active = self._checked(active, found, coefs)
        return solutions

    @property
    def _is_tall(self) -> bool:
        n, p = self.design.matrix.shape
        return p <= max(n, FEW)

    def _is_foreseeable(self, lam: float) -> bool:
        """Whether known gradients are near enough to λ to predict the columns that it needs."""
        return len(self._gradients) > 1 and any(abs(log(lam / k)) < 0.5 for k in self._gradients)

    def _continuation(self, lam: float) -> list[float]:
        """Larger values of λ to solve first, as warm starts. Only wide data needs them."""
        if self._is_tall:
            return []
        n, p = self.design.matrix.shape
        levels: list[float] = (lam * CONTINUATION).tolist()
        known = min((k for k in self._known if k >= lam / CONTINUATION[0]), default=np.inf)
        violations = partial(self.violations, np.zeros(p), -2 * self.design.correlations)
        for k, level in enumerate(levels):
            if level >= known or np.count_nonzero(violations(level)) <= n // 10:
                return levels[:k][::-1]
        return []

    def _solve(self, lams: Sequence[float], is_rough: bool = False) -> list[Solution]:
        """The solutions at these λ, on a working set that grows until it holds them all."""
        active: Part | None = self._first_set(lams[-1])
        solutions: list[Solution] = []
        while active:
            rest = lams[len(solutions) :]
            coefs = self._minimize(active, rest, is_rough)
            found, active = self._checked(active, rest, coefs, is_rough)
            solutions += found
        return solutions

    def _checked(
        self, active: Part, lams: Sequence[float], coefs: Array, is_rough: bool = False
    ) -> tuple[list[Solution], Part | None]:
        """Check solutions on `active` against all the columns.

        Return the leading ones that pass, and a larger subproblem if any does not.
        """
        self._active, solutions = active, list[Solution]()
        slopes: Sequence[tuple[Array, Array] | None] = [None] * len(lams)
        if active.columns.size < self.design.p:
            w = 2 * (active.matrix.dot(coefs) - self.design.target)
            gradients = self.design.matrix.tdot(w)
            self._gradients.update(zip(lams, gradients, strict=True))
            slopes = list(zip(w, gradients, strict=True))
        for i, (lam, slope) in enumerate(zip(lams, slopes, strict=True)):
            if slope and (larger := self._larger_set(active, lams[i:], is_rough)):
                return solutions, larger
            solutions.append(Solution(self._known[lam], lam, slope=slope))
        return solutions, None

    def _fine(self, active: Part) -> float:
        """The precision of a final answer on this subproblem."""
        return min(FINEST if active.columns.size <= FEW else FINE, self.tol / 10)

    def _minimize(self, active: Part, lams: Sequence[float], is_rough: bool) -> Array:
        """The coefficients on `active` at each λ, a row each. They are kept as warm starts."""
        held = active.columns
        precision = self.rough if is_rough else self._fine(active)
        count = 2 if self.design.is_dense and self._is_tall else BATCH
        guesses = np.array([self._guess(lam, held)[1] for lam in lams[:count]])
        coefs = list(active.follow(guesses, lams, precision))
        whole = np.zeros((len(lams), self.design.p))  # one large array has far fewer page faults
        for i, lam in enumerate(lams):
            if i == len(coefs):
                coef, guess = self._guess(lam, held)
                start = np.where(guess * coef > 0, guess, 0.0)
                coefs.append(active.minimize(start, lam, precision, self._convergence))
            whole[i, held], self._known[lam] = coefs[i], whole[i]
        return np.array(coefs)

    def _larger_set(self, active: Part, lams: Sequence[float], is_rough: bool) -> Part | None:
        """A subproblem with the columns that these λ miss, or None if the first is solved."""
        points = [(self._known[lam], self._gradients[lam], lam) for lam in lams]
        violations = self.violations(*points[0][:2], lams[0] * (1 + 30 * ROUGH * is_rough))
        violations[active.columns] = 0.0
        if violations.any():
            violations += self.violations(*points[-1][:2], MARGIN * lams[-1])
            # Idle columns are dropped only while the support grows, so that the rounds end.
            used, before = np.flatnonzero(points[0][0]), self._most_used
            self._most_used = max(used.size, before)
            may_drop = is_rough and used.size > before
            return self._grown(used if may_drop else active.columns, violations, used.size)
        is_solved = is_rough or self.is_solved(active, *points[0])
        return None if is_solved else self.restrict(np.arange(self.design.p))

    def _first_set(self, lam: float) -> Part:
        """The subproblem to try first at λ, by extrapolating the known gradients."""
        p = self.design.p
        if self.takes_all or (self._active and self._active.columns.size == p):
            return self._active or self.restrict(np.arange(p))
        if not self._known:
            coef, gradient = np.zeros(p), -2 * self.design.correlations
        elif self._active and any(abs(log(lam / known)) < 0.02 for known in self._known):
            return self._active
        else:
            coef, gradient = _along_line(self._known, lam)[0], _along_line(self._gradients, lam)[1]
        used = np.flatnonzero(coef)
        return self._grown(used, self.violations(coef, gradient, MARGIN * lam), used.size // 2)

    def _grown(self, held: Indices, violations: Array, more: int) -> Part:
        """The problem on `held` and at least `more` of the worst violators."""
        violations[held] = 0.0
        taken = np.zeros(self.design.p, dtype=bool)
        count = max(FEW, more) + (self.points > 1) * self.design.p // 50
        taken[held] = taken[largest(violations, count)] = True
        is_small = 0 < taken.sum() <= (0.5 if self.points > 1 else 0.9) * taken.size
        return self.restrict(np.flatnonzero(taken) if is_small else np.arange(taken.size))

    def _guess(self, lam: float, columns: Indices) -> tuple[Array, Array]:
        """The nearest known coefficients of these columns, and their extrapolation to λ."""
        if not self._known:
            return np.zeros(columns.size), np.zeros(columns.size)
        return _along_line(self._known, lam, columns)


def _along_line(
    known: dict[float, Array], lam: float, columns: Indices | slice = slice(None)
) -> tuple[Array, Array]:
    """The known vector at the nearest λ, and the linear extrapolation from the nearest two.

    The nearest stands in for an extrapolation that would go too far.
    """
    lams = np.fromiter(known, float)
    near, far = lams[np.argsort(np.abs(np.log(lams / lam)))[:2]][[0, -1]]
    nearest = known[near][columns]
    if not 0 < abs(lam - near) < 2 * BATCH * abs(far - near):
        return nearest, nearest
    return nearest, nearest + (lam - near) / (far - near) * (known[far][columns] - nearest)
