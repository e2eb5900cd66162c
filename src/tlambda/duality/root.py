"""λ*(t) by root-finding on the active constraint.

Problem: g(b(λ)) = t, or L(b(λ)) = s, where b(λ) solves the penalized form.
Method: a Newton step on the face of the first solve, and then secant steps, which along a path of
    levels start close. Where they falter, a geometric search for a bracket, then Brent's (1973)
    method.
Stopping rule: the level is met to the solver's noise, or the bracket has no digits left.
"""

from collections.abc import Callable

import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use

from tlambda.duality.face import face_of
from tlambda.duality.solver import Solver
from tlambda.errors import SolverError
from tlambda.results.solution import Solution
from tlambda.util.arrays import EPS
from tlambda.util.tolerances import KKT_TOL

BRACKET_STEPS = 100
"""The most steps in the search for a bracket. Each moves λ by up to a factor of 10."""

NEWTON_STEPS = 6


class RootFinder:
    """Solves measure(b(λ)) = level, for a measure that never rises with λ: g, or −L.

    It remembers every solve, so that later roots start from a tight bracket.
    """

    def __init__(self, solver: Solver, measure: Callable[[Solution], float], power: int) -> None:
        """The measure's derivative is λ·dt/dλ over λ to this `power`."""
        self._solver, self._measure, self._power = solver, measure, power
        self._solved: dict[float, tuple[Solution, float]] = {}
        self._latest: list[float] = []

    def remember(self, solution: Solution) -> None:
        self._solved[solution.lam] = solution, self._measure(solution)

    def root(
        self, level: float, guess: float, is_close: bool, is_slack: Callable[[float], bool]
    ) -> Solution | None:
        """The solution at the root, or None if `is_slack(λ)` says so as the search nears λ = 0.

        The search widens from `guess`, by small steps at first if that `is_close`.
        """
        noise = max(self._solver.noise, 4 * EPS) * abs(level)

        def excess(lam: float) -> float:
            if lam not in self._solved:
                self.remember(self._solver.penalized(lam))
                self._latest = [*self._latest[-1:], lam]
            over = self._solved[lam][1] - level
            return over if abs(over) > noise else 0.0

        if is_close or not self._solved:
            excess(guess)
        if not self._solver.noise and (near := self._by_newton(level, excess)):
            return near
        factor = 1.001 if is_close else 2.0
        for _ in range(BRACKET_STEPS):
            low, high = self._bracket(excess)
            if high < np.inf and excess(high) == 0:
                return self._solved[high][0]
            if low > 0 and high <= 16 * low:
                break
            if low == 0 and is_slack(high):
                return None
            nearest = min(low, high, key=lambda lam: abs(np.log(lam / guess)) if lam else np.inf)
            excess(low * factor if nearest == low else high / factor)
            factor = min(factor**4 if is_close else factor**1.5, 10.0)
        else:
            raise SolverError(f"no λ between {low:g} and {high:g} brackets the constraint")
        rtol = 1e-8 if self._solver.noise else 1e-11
        found = scipy.optimize.brentq(excess, low, high, xtol=1e-300, rtol=rtol, disp=False)
        return self._solved[found][0] if excess(found) == 0 else self._between(excess)

    def _by_newton(self, level: float, excess: Callable[[float], float]) -> Solution | None:
        """The root, if a few short steps from the latest solve reach it."""
        for _ in range(NEWTON_STEPS if self._latest else 0):
            before, last = self._latest[0], self._latest[-1]
            fit = self._solved[last][0]
            if abs(excess(last)) <= KKT_TOL * abs(level):
                return fit
            if before != last:  # a secant costs nothing, and a face about as much as a solve
                slope = (excess(last) - excess(before)) / (last - before)
            else:
                response = (face := face_of(self._solver.model, fit)) and face.response
                slope = -response[1] / last**self._power if response else 0.0
            lam = last - excess(last) / slope if slope < 0 else 0.0
            if not last / 2 < lam < 2 * last or lam in self._solved:
                break
            excess(lam)
        return None

    def _bracket(self, excess: Callable[[float], float]) -> tuple[float, float]:
        """The nearest solved λ on each side of the root; 0 or inf where there is none."""
        high = min((lam for lam in self._solved if excess(lam) <= 0), default=np.inf)
        return max((lam for lam in self._solved if lam < high), default=0.0), high

    def _between(self, excess: Callable[[float], float]) -> Solution:
        """Interpolate the bracket's two fits to meet the level, where λ cannot be refined."""
        low, high = self._bracket(excess)
        share = excess(high) / (excess(high) - excess(low))
        outer, inner = self._solved[low][0], self._solved[high][0]
        coef = inner.coef + share * (outer.coef - inner.coef)
        t = None if inner.t is None or outer.t is None else inner.t + share * (outer.t - inner.t)
        lam, shift = high + share * (low - high), inner.shift + share * (outer.shift - inner.shift)
        exact = outer.exact_zeros and inner.exact_zeros
        return outer._replace(coef=coef, lam=lam, t=t, dual=None, shift=shift, exact_zeros=exact)
