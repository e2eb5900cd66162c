"""A point near the solution of a cone program, from no starting point.

Problem: a `ConeProgram` at a given λ, with g(x) <= t, or with L(x) at its bound.
Method: Mehrotra's (1992) predictor-corrector interior-point method, with the scalings of
`barriers.py`. Each cone's share of the central path is its own natural size, so a constraint that
costs little is resolved as early as one that costs much.
Where rounding error would hide a cone's s·z, its share stops falling. The others go on, so entries
of every size are resolved, even where the solution is too degenerate for Newton's method.
Stopping rule: Newton's method can finish a point, which it first tries once each s·z is 1e-8 of
its own size; or s·z is the square of rounding error; or progress has stalled.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tlambda.conic.barriers import distance_outside, scaling
from tlambda.conic.cones import Nonnegative, Rows, Zero
from tlambda.conic.kkt import KKT, LEAST_DAMPING, Constraints, Sizes
from tlambda.conic.program import ConeProgram, Point
from tlambda.errors import SolverError
from tlambda.util.arrays import EPS, Array, row_dots
from tlambda.util.tolerances import SLACK

ITERATIONS, SHORT_STEP = 100, 0.05
FIRST_GOAL, LAST_GOAL = 1e-8, 1e-30

RESTRAINT = 0.3
"""The spring that holds an auxiliary variable back, beside the barrier's push at the start."""

FLOOR = 1e-14
"""The least s·z that is aimed for, as a share of the size of its terms."""


def interior_points(
    program: ConeProgram, start: Point, t: float | None, depth: float = 1.0
) -> Iterator[tuple[Point, bool]]:
    """Points ever nearer the solution, while they are wanted; and whether each is the last.

    `start` is first moved this `depth` into the cones. With a budget, its λ is only a guess.
    """
    iterate, stalls, goal, least = _Iterate(program, start, t, depth), 0, FIRST_GOAL, np.inf
    rounding = 4 * EPS * max((cone.dim for cone, _ in iterate.cones), default=1)
    with suppress(SolverError, np.linalg.LinAlgError):  # Newton's method judges the last point
        for _ in range(ITERATIONS if iterate.cones else 0):
            if not (error := iterate.linearize()) > LAST_GOAL or stalls > 8:
                break
            stalls += 3 * (least / 2 < error < rounding)  # rounding is all that is left
            least = min(least, error)
            if error <= goal:
                yield iterate.point, False
                goal = error / 1e4
            step = iterate.predictor_corrector(max(error**0.5 / 1e3, 4 * EPS))
            if not ((share := min(0.99 * step.room, 1.0)) >= 0 and np.isfinite(step.dz).all()):
                break
            if share > SHORT_STEP:
                iterate.advance(
                    step, share * program.trusted_share(iterate.point.x, share * step.dx)
                )
            else:
                iterate.recentre(step)
                stalls += 1
    yield iterate.point, True


class _Step(NamedTuple):
    dx: Array
    dw: Array
    ds: Array
    dz: Array
    dlam: float
    """The change in λ that a bound on the loss calls for."""
    room: float
    """The longest multiple of it that stays in the cones."""


class _Iterate:
    """Slacks `s` and multipliers `z` inside the cones. A budget is one more of each, last."""

    def __init__(self, program: ConeProgram, start: Point, t: float | None, depth: float) -> None:
        self.program, self.point, self.t, self.m = program, start, t, program.h.size
        self._restraint = RESTRAINT * depth
        self.cones = [(cone, at) for cone, at in program.blocks if not isinstance(cone, Zero)]
        equalities = (at for cone, at in program.blocks if isinstance(cone, Zero))
        self._fixed = np.vstack([np.zeros((0, 1), np.intp), *equalities])
        self.cones += [] if t is None else [(Nonnegative(1), np.array([[self.m]]))]

        # The multipliers must add up to the costs, however little else they have to balance.
        squares = np.maximum((program.abs_Gt**2).sum(axis=1), EPS)
        costs = np.abs(program.slope(start.x, start.lam))
        self.point = start._replace(z=np.maximum(abs(start.z), program.abs_G @ (costs / squares)))
        self._measure()
        self.s = s = self._slacks()
        self.z = z = np.append(start.z, [] if t is None else (1 - depth) * start.lam)
        s[self._fixed] = 0.0
        for cone, at in self.cones:
            inward = distance_outside(cone, s[at]) + 3 * depth * self._primal[at].max(axis=1)
            s[at] += inward[:, None] * cone.axis
            z[at] += depth * self._dual[at].max(axis=1, keepdims=True) * cone.axis
        if program.links.size and depth == 1:
            # With a smaller share than g's cones, the loss's rows could not follow b's moves.
            top = self._products(s, z)[: None if t is None else -1].max(initial=0.0)
            for _, at in self.cones:
                z[at] *= np.clip(top / row_dots(s[at], z[at]), 1, 1e3)[:, None]
        self._weights = self._products(self.s, self.z)
        self.point = start._replace(z=self.z[: self.m])

    def linearize(self) -> float:
        """Find the residuals, and return the error; 0 if there is no point in going on."""
        program, point, sizes = self.program, self.point, self._measure()
        self._gradient, self._misfit = program.stationarity(point), program.misfit(point)
        self._shortfall = self._slacks() - self.s
        residuals = [self._gradient / sizes.stationarity, self._shortfall / self._primal]
        residuals.append(program.bound_error(point.x))
        residual = np.abs(np.concatenate([*residuals, self._misfit / sizes.fit])).max()
        whole = sizes._replace(slack=self._primal, z=self._dual)
        own = [np.multiply(*whole.of_cones(self.z, at)) for _, at in self.cones]
        worst = ((self._products(self.s, self.z) - 4 * self._floors()) / np.concatenate(own)).max()
        is_slack = self.t is not None and self.s[-1] > SLACK * self._primal[-1]
        if self._centrality(self.s, self.z) < (1e-14 if is_slack else LAST_GOAL):
            return 0.0
        return float(max(worst, residual**1.5))

    def predictor_corrector(self, accuracy: float) -> _Step:
        """`accuracy` is that of its linear systems."""
        program, s, z, m = self.program, self.s, self.z, self.m
        scalings = [scaling(cone, s[at], z[at], at) for cone, at in self.cones]
        equalities = Rows(np.ones(self._fixed.shape), self._fixed)
        rows = program.stack([equalities, *(part for w in scalings for part in w.rows)], s.size)
        compliance = np.concatenate([0.0 * self._fixed[:, 0], *(w.compliance for w in scalings)])
        own = rows if self.t is None else rows[:m, :m]
        constraints = Constraints.of(program, own, compliance[:m], self._sizes)
        if self.t is not None:
            constraints = constraints.with_budget(
                program, self.point, self._primal[m], compliance[m]
            )
        # The barrier would push an auxiliary variable out along any ray that costs nothing. A
        # spring that vanishes with it holds the variable back (after Wächter and Biegler, 2006).
        sizes, now = self._sizes, self._centrality(s, z)
        spring = self._restraint * sizes.stationarity * np.minimum(1.0, 100 / sizes.x)
        spring[: program.fitted.stop] = 0.0
        is_rough = accuracy > 1e-6
        system = KKT(program, self.point, constraints, sizes, LEAST_DAMPING, now * spring, is_rough)

        starts = np.cumsum([self._fixed.size, *(w.at.size for w in scalings[:-1])])

        def step_to(goals: list[Array], gradient: Array) -> _Step:
            """The step in which the scaled ds + dz is `goals`."""
            middle, ds, room = self._shortfall.copy(), 0 * s, np.inf
            for w, goal in zip(scalings, goals, strict=True):
                middle[w.at] -= w.times(goal)
            right = np.concatenate([-gradient, rows @ middle, self._misfit])
            step, dlam = system.to_bound(self.point, system.solve(right, accuracy), accuracy)
            dx, dv, dw = system.split(step)
            dz = dv @ rows
            for w, goal, own in zip(scalings, goals, np.split(dv, starts)[1:], strict=True):
                ds[w.at] = w.times(goal) - w.yielding(own)
                room = min(room, w.room(ds[w.at], dz[w.at]))
            return _Step(dx, dw, ds, dz, dlam, room)

        dx, _, ds, dz, _, room = step_to([-w.point for w in scalings], self._gradient)
        share = min(room, 1.0)
        target = now * np.clip(self._centrality(s + share * ds, z + share * dz) / now, 1e-2, 1) ** 3
        self._weights = np.maximum(self._weights, self._floors() / target)
        targets = self._weights * target
        if self.t is not None:  # the budget's own curvature
            self._shortfall[m] -= share**2 * dx @ (program.g.P @ dx) / 2
        parts = np.split(targets, np.cumsum([len(at) for _, at in self.cones])[:-1])
        trust = min(10 * share, 1.0)  # a predictor that is soon blocked says little
        ds, dz, pairs = trust * ds, trust * dz, zip(scalings, parts, strict=True)
        goals = [w.corrector(ds[w.at], dz[w.at], own) for w, own in pairs]
        return step_to(goals, self._gradient + target * spring * self.point.x)

    def advance(self, step: _Step, share: float) -> None:
        self.s, self.z = self.s + share * step.ds, self.z + share * step.dz
        x, _, w, lam, _ = self.point
        lam = lam + share * step.dlam if self.t is None else float(self.z[-1])
        self.point = Point(x + share * step.dx, self.z[: self.m], w + share * step.dw, lam)

    def recentre(self, step: _Step) -> None:
        """Move each cone that blocks the step as far inside as it would have gone outside.

        This is Mehrotra's rule for a start, and mends any size that was expected too small.
        """
        before = self._centrality(self.s, self.z)
        for cone, at in self.cones:
            for values, change in (self.s, step.ds), (self.z, step.dz):
                outside = distance_outside(cone, values[at] + change[at], values is self.z)
                values[at] += 2 * outside[:, None] * cone.axis
        self._weights = np.maximum(self._weights, self._products(self.s, self.z) / before)
        self.advance(step, 0.0)

    def _measure(self) -> Sizes:
        self._sizes = sizes = Sizes.at(self.program, self.point)
        self._primal, self._dual = sizes.slack, sizes.z
        if self.t is not None:
            self._primal = np.append(sizes.slack, self.program.g.terms(sizes.x) + abs(self.t) or 1)
            self._dual = np.append(sizes.z, self.point.lam)
        return sizes

    def _slacks(self) -> Array:
        program, x = self.program, self.point.x
        return np.append(program.slack(x), [] if self.t is None else self.t - program.g(x))

    def _products(self, s: Array, z: Array) -> Array:
        return np.concatenate([[], *((s[at] * z[at]).sum(axis=1) for _, at in self.cones)])

    def _floors(self) -> Array:
        return FLOOR * self._products(np.abs(self.s), np.abs(self.z))

    def _centrality(self, s: Array, z: Array) -> float:
        return float((self._products(s, z) / self._weights).mean())
