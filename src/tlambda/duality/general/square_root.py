"""√RSS has the solutions of RSS: where that has the multiplier μ, this has λ = μ/(2√RSS)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from tlambda.duality import solve
from tlambda.duality.ends import Ends
from tlambda.duality.general.base import LossMap, Quick, solved
from tlambda.duality.general.conic import ConicMap
from tlambda.duality.general.gaps import duality_gaps
from tlambda.errors import InfeasibleError, SolverError
from tlambda.results.solution import Certified, Form
from tlambda.solvers.plan import Request
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property

INTERPOLATES = 1e-6
"""Below this share of its first value, √RSS is near its kink at 0 and left to the cone program."""

ACCURACY, MAX_ROUNDS = 1e-12, 100
"""The relative error to which a λ is met, and the most paths that this may take."""


class SquareRootMap(ConicMap):
    @cached_property
    def _squares(self) -> Ends:
        return Ends(replace(self.model, design=replace(self.model.design, sample=None)))

    def _solved(self, form: Form, level: float) -> Certified:
        return solved(self._squares, form, [level])[0]

    def _interpolates(self, point: Certified) -> bool:
        return bool(point.loss <= (INTERPOLATES * self.model.sample.size) ** 2)

    def _quick(self, form: Form, points: int, is_warm: bool = False) -> Quick | None:
        return None if form == "residual" else Quick("least squares", self._by_squares)

    def _by_squares(self, form: Form, levels: list[float], tol: float) -> Iterator[Certified]:
        with suppress(SolverError):
            is_inner = form == "penalized" and 0 < levels[0] < np.inf
            points = self._roots(levels) if is_inner else solved(self._squares, form, levels)
            for point, level in zip(points, levels, strict=False):
                fit, length = point.solution, np.sqrt(point.loss)
                if self._interpolates(point) and (fit.duals or (fit.lam > 0 and fit.lam_max != 0)):
                    yield from self._interpolating(point, levels[levels.index(level) :], is_inner)
                    return
                lam = level if form == "penalized" else fit.lam and fit.lam / (2 * length)
                fit = fit._replace(lam=lam, lam_max=fit.lam_max and fit.lam_max / (2 * length))
                duals = tuple(_divided(dual, 2 * length) for dual in fit.duals)
                yield point._replace(solution=fit._replace(duals=duals), loss=length)

    def _roots(self, lams: list[float]) -> list[Certified]:
        """For each λ the least-squares fit with 4·RSS/μ² = 1/λ², or else one that interpolates.

        All advance together by the secant method in 1/μ², which on a straight piece of the lasso's
        path is exact.
        """
        wanted, found = np.array(lams) ** -2.0, dict[int, Certified]()
        points, mus = list[Certified](), 2 * np.array(lams) * self.model.sample.size
        for _ in range(MAX_ROUNDS):
            points += solved(self._squares, "penalized", np.unique(mus))
            points.sort(key=lambda point: -point.solution.lam)
            tried = np.array([point.solution.lam for point in points]) ** -2.0
            reached, guesses = 4 * np.array([point.loss for point in points]) * tried, []
            for i in set(range(len(lams))) - set(found):
                misses = reached / wanted[i] - 1
                low, high = tried[misses < 0].max(initial=0), tried[misses >= 0].min(initial=np.inf)
                if np.abs(misses).min() <= ACCURACY or high <= low * (1 + ACCURACY):
                    found[i] = points[np.abs(misses).argmin()]
                elif high == np.inf and self._interpolates(points[-1]):
                    found[i] = next(filter(self._interpolates, points))
                else:
                    guesses.append(_secant(tried, misses, low, high))
            if not guesses:
                break
            mus = np.array(guesses) ** -0.5
        return [found[i] for i in takewhile(found.__contains__, range(len(lams)))]

    def _interpolating(
        self, near: Certified, lams: list[float], is_inner: bool
    ) -> Iterator[Certified]:
        """The exact fit of least g. The direction of a nearly exact fit's residual proves it."""
        if not is_inner or self.model.subject_to or not self._interpolates(self._least_squares):
            return
        design, exact = self._squares.model.design, self._least_squares
        # That direction is constant on the last piece of the path, with most digits at its start.
        tries = solved(self._squares, "penalized", near.solution.lam * np.geomspace(1e3, 10, 3))
        signs = np.sign(exact.solution.coef)
        near = next((p for p in tries if (np.sign(p.solution.coef) == signs).all()), near)
        residual, way = (design.residuals(point.solution.coef) for point in (exact, near))
        way, length = way / np.linalg.norm(way), float(np.linalg.norm(residual))
        shares = np.minimum(np.array(lams) * 2 * np.sqrt(near.loss) / near.solution.lam, 1.0)
        points = [self._unproved(exact.solution._replace(lam=lam), exact.t, length) for lam in lams]
        w = -shares[:, None] * way
        gaps = duality_gaps(
            self.model, points, w, lambda shrinks: length + shrinks * (w @ residual)
        )
        yield from map(partial(self._with_gap, form="penalized", level=0.0), points, gaps)

    @cached_property
    def _least_squares(self) -> Certified:
        return self._solved("penalized", 0.0)

    def _budget_near(self, bound: float) -> float | None:
        with suppress(InfeasibleError):
            if bound > INTERPOLATES * self.model.sample.size:
                return self._solved("residual", bound**2).t
        return self.t_max

    def _budgets(self, point: Certified) -> tuple[float, float]:
        """√RSS is linear only along its residual, which only a fit that interpolates follows."""
        if self._interpolates(self._least_squares):
            return super()._budgets(point)
        return point.t, point.t

    def _highest_multiplier(self, point: Certified, t: float) -> float:
        if self._interpolates(point._replace(loss=point.loss**2)):
            return super()._highest_multiplier(point, t)
        return solve.multipliers(self._squares, t, Request())[1] / (2 * point.loss)

    def _require_native(self) -> None:
        LossMap._require_native(self)


def _secant(tried: Array, misses: Array, low: float, high: float) -> float:
    """A root through the two least misses, if that is inside the bracket and not far beyond."""
    near, other = np.argsort(np.abs(misses := np.append(misses, -1.0)))[:2]
    a, b = np.append(tried, 0.0)[[near, other]]  # at μ = inf the miss is −1
    limits = low or high / 100, min(high, 100 * low or np.inf)
    guess = a - misses[near] * (b - a) / (misses[other] - misses[near] or np.nan)
    if limits[0] < guess < limits[1]:
        return float(guess)
    return limits[1] if high == np.inf else float(np.sqrt(limits[0] * limits[1]))


def _divided(dual: Any, divisor: float) -> Any:
    """A cone's multiplier is a list of arrays."""
    if isinstance(dual, list):
        return [part / divisor for part in dual]
    return None if dual is None else dual / divisor
