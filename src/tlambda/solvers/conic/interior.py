"""A point near the solution of a cone program, from no starting point.

Problem: a `ConeProgram` of linear and second-order cones, at a given λ or with g(x) <= t.
Method: Mehrotra's (1992) predictor-corrector interior-point method, with the scaling of Nesterov
and Todd (1997). Each cone's share of the central path is its own natural size, so a constraint
that costs little is resolved as early as one that costs much.
Stopping rule: Newton's method can finish a point, which it first tries once each s·z is 1e-8 of
its own size; or progress has stalled.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tlambda.errors import SolverError
from tlambda.solvers.conic.cones import Nonnegative, Rows, SecondOrder, Zero, stack
from tlambda.solvers.conic.kkt import KKT, Constraints, Sizes
from tlambda.solvers.conic.program import ConeProgram, Point
from tlambda.util.arrays import EPS, Array, Indices, squared_norms

ITERATIONS = 80
FIRST_GOAL, LAST_GOAL = 1e-8, 1e-17
DAMPING, SHORT_STEP = 1e-10, 0.05


def is_symmetric(program: ConeProgram) -> bool:
    """Whether this method takes all its cones."""
    return all(isinstance(cone, Zero | Nonnegative | SecondOrder) for cone, _ in program.blocks)


def interior_points(
    program: ConeProgram, start: Point, t: float | None, depth: float = 1.0
) -> Iterator[Point]:
    """Points ever nearer the solution, for as long as they are wanted and progress is made.

    `start` is first moved this `depth` into the cones. With a budget, its λ is only a guess.
    """
    iterate, stalls, goal = _Iterate(program, start, t, depth), 0, FIRST_GOAL
    with suppress(SolverError):  # Newton's method judges whatever point was reached
        for _ in range(ITERATIONS if iterate.cones else 0):
            if not (error := iterate.linearize()) > LAST_GOAL or stalls > 8:
                break
            if error <= goal:
                yield iterate.point
                goal = error / 1e3
            step = iterate.predictor_corrector()
            if not ((share := min(0.99 * step.room, 1.0)) > 0 and np.isfinite(step.dz).all()):
                break
            if share > SHORT_STEP:
                iterate.advance(step, share)
            else:
                iterate.recentre(step)
                stalls += 1
    yield iterate.point


class _Step(NamedTuple):
    dx: Array
    dw: Array
    ds: Array
    dz: Array
    room: float
    """The longest multiple of it that stays in the cones."""


class _Iterate:
    """Slacks `s` and multipliers `z` inside the cones. A budget is one more of each, last."""

    def __init__(self, program: ConeProgram, start: Point, t: float | None, depth: float) -> None:
        self.program, self.point, self.t, self.m = program, start, t, program.h.size
        self.cones = [at for cone, at in program.blocks if not isinstance(cone, Zero)]
        equalities = (at for cone, at in program.blocks if isinstance(cone, Zero))
        self._fixed = np.vstack([np.zeros((0, 1), np.intp), *equalities])
        self.cones += [] if t is None else [np.array([[self.m]])]

        # The multipliers must add up to the costs, however little else they have to balance.
        squares = np.maximum(program.abs_Gt.power(2).sum(axis=1), EPS)
        costs = start.lam * np.abs(program.c + program.P @ start.x)
        self.point = start._replace(z=np.maximum(abs(start.z), program.abs_G @ (costs / squares)))
        self._measure()
        self.s = s = self._slacks()
        self.z, s[self._fixed] = (
            np.append(start.z, [] if t is None else (1 - depth) * start.lam),
            0.0,
        )
        for at in self.cones:
            s[at[:, 0]] = np.maximum(s[at[:, 0]], _tail(s[at])) + depth * self._primal[at].max(
                axis=1
            )
            self.z[at[:, 0]] += depth * self._dual[at[:, 0]]
        self._weights = self._products(self.s, self.z)
        self.point = start._replace(z=self.z[: self.m])

    def linearize(self) -> float:
        """Find the residuals, and return the error; 0 if there is no point in going on."""
        program, point, sizes = self.program, self.point, self._measure()
        self._gradient, self._misfit = program.stationarity(point), program.misfit(point)
        self._shortfall = self._slacks() - self.s
        residuals = [self._gradient / sizes.stationarity, self._shortfall / self._primal]
        residual = np.abs(np.concatenate([*residuals, self._misfit / sizes.fit])).max()
        whole = sizes._replace(slack=self._primal, z=self._dual)
        own = [np.multiply(*whole.of_cones(self.z, at)) for at in self.cones]
        worst = (self._products(self.s, self.z) / np.concatenate(own)).max()
        is_slack = self.t is not None and self.s[-1] > 1e-6 * self._primal[-1]
        if self._centrality(self.s, self.z) < (1e-14 if is_slack else 1e-30):
            return 0.0
        return float(max(worst, residual**1.5))

    def predictor_corrector(self) -> _Step:
        program, s, z, m = self.program, self.s, self.z, self.m
        scalings = [_Scaling(s[at], z[at], at) for at in self.cones]
        equalities = Rows(np.ones(self._fixed.shape), self._fixed)
        rows = stack([equalities, *(part for w in scalings for part in w.rows)], s.size)
        compliance = np.concatenate([0.0 * self._fixed[:, 0], *(w.compliance for w in scalings)])
        own = rows if self.t is None else rows[:m, :m]
        constraints = Constraints.of(program, own, compliance[:m], self._sizes)
        if self.t is not None:
            constraints = constraints.with_budget(
                program, self.point, self._primal[m], compliance[m]
            )
        system = KKT(program, self.point.lam, constraints, self._sizes, DAMPING)

        def step_to(goals: list[Array]) -> _Step:
            """The step in which the scaled ds + dz is `goals`."""
            middle, ds, room = self._shortfall.copy(), 0 * s, np.inf
            for w, goal in zip(scalings, goals, strict=True):
                middle[w.at] -= w.times(goal)
            right = np.concatenate([-self._gradient, rows @ middle, self._misfit])
            dx, dv, dw = system.split(system.solve(right, 1e-2))
            dz = dv @ rows
            for w, goal in zip(scalings, goals, strict=True):
                scaled = w.times(dz[w.at])
                ds[w.at] = w.times(goal - scaled)
                room = min(room, w.room(scaled), w.room(goal - scaled))
            return _Step(dx, dw, ds, dz, room)

        dx, _, ds, dz, room = step_to([-w.point for w in scalings])
        now, share = self._centrality(s, z), min(room, 1.0)
        targets = (
            self._weights * now * (self._centrality(s + share * ds, z + share * dz) / now) ** 3
        )
        if self.t is not None:  # the budget's own curvature
            self._shortfall[m] -= share**2 * dx @ (program.P @ dx) / 2
        parts = np.split(targets, np.cumsum([len(at) for at in self.cones])[:-1])
        pairs = zip(scalings, parts, strict=True)
        return step_to([w.corrector(share * dz[w.at], target, share) for w, target in pairs])

    def advance(self, step: _Step, share: float) -> None:
        self.s, self.z = self.s + share * step.ds, self.z + share * step.dz
        x, _, w, lam, _ = self.point
        lam = lam if self.t is None else float(self.z[-1])
        self.point = Point(x + share * step.dx, self.z[: self.m], w + share * step.dw, lam)

    def recentre(self, step: _Step) -> None:
        """Move each cone that blocks the step as far inside as it would have gone outside.

        This is Mehrotra's rule for a start, and mends any size that was expected too small.
        """
        before = self._centrality(self.s, self.z)
        for at in self.cones:
            for values, change in (self.s, step.ds), (self.z, step.dz):
                moved = values[at] + change[at]
                values[at[:, 0]] += 2 * np.maximum(_tail(moved) - moved[:, 0], 0)
        self._weights = np.maximum(self._weights, self._products(self.s, self.z) / before)
        self.advance(step, 0.0)

    def _measure(self) -> Sizes:
        self._sizes = sizes = Sizes.at(self.program, self.point)
        self._primal, self._dual = sizes.slack, sizes.z
        if self.t is not None:
            self._primal = np.append(sizes.slack, self.program.g_terms(sizes.x) + abs(self.t) or 1)
            self._dual = np.append(sizes.z, self.point.lam)
        return sizes

    def _slacks(self) -> Array:
        program, x = self.program, self.point.x
        return np.append(program.h - program.G @ x, [] if self.t is None else self.t - program.g(x))

    def _products(self, s: Array, z: Array) -> Array:
        return np.concatenate([[], *(_dot(s[at], z[at]) for at in self.cones)])

    def _centrality(self, s: Array, z: Array) -> float:
        return float((self._products(s, z) / self._weights).mean())


class _Scaling:
    """W with W·z = W⁻¹·s = `point`, for second-order cones; those of dimension 1 are half-lines."""

    def __init__(self, s: Array, z: Array, at: Indices) -> None:
        self.at = at
        s_size, z_size = _hyperbolic_norm(s), _hyperbolic_norm(z)
        s_unit, z_unit = s / s_size[:, None], z / z_size[:, None]
        self._w = np.hstack([s_unit[:, :1] + z_unit[:, :1], s_unit[:, 1:] - z_unit[:, 1:]])
        self._w /= np.sqrt(2 + 2 * _dot(s_unit, z_unit))[:, None]
        self._eta = np.sqrt(s_size / z_size)[:, None]
        self.point = self.times(z)

        # W⁻² = Tᵀ·T/η², where T has one full row and is otherwise nearly the identity.
        head, tail = self._w[:, :1], self._w[:, 1:]
        lean = 1 / (head + 0.5**0.5)
        full = np.hstack([(2 * head - lean) / 2**0.5, -(2**0.5) * tail])
        places = np.stack([np.broadcast_to(at[:, :1], tail.shape), at[:, 1:]], -1)
        self.rows = [Rows(full, at), Rows(np.stack([-lean * tail, 1 + 0 * tail], -1), places)]
        squares = self._eta[:, 0] ** 2
        self.compliance = np.append(squares, np.repeat(squares, tail.shape[1]))

    def times(self, v: Array) -> Array:
        head, tail = self._w[:, :1], self._w[:, 1:]
        along = _dot(tail, v[:, 1:])[:, None]
        rest = v[:, 1:] + tail * (v[:, :1] + along / (1 + head))
        return self._eta * np.hstack([head * v[:, :1] + along, rest])

    def corrector(self, dz: Array, target: Array, share: float) -> Array:
        """The scaled ds + dz that reaches s∘z = target, given the predictor's second-order term."""
        v, scaled = self.point, self.times(dz)
        wanted = -_jordan(v, v) - _jordan(-share * v - scaled, scaled)
        wanted[:, 0] += target
        head = (v[:, 0] * wanted[:, 0] - _dot(v[:, 1:], wanted[:, 1:])) / _hyperbolic_norm(v) ** 2
        return np.column_stack([head, (wanted[:, 1:] - head[:, None] * v[:, 1:]) / v[:, :1]])

    def room(self, step: Array) -> float:
        """The longest multiple of a scaled step that stays in the cones."""
        size = _hyperbolic_norm(self.point)[:, None]
        v, step = self.point / size, step / size
        head = v[:, 0] * step[:, 0] - _dot(v[:, 1:], step[:, 1:])
        tail = step[:, 1:] - ((head + step[:, 0]) / (v[:, 0] + 1))[:, None] * v[:, 1:]
        closing = float((np.sqrt(squared_norms(tail)) - head).max())
        return np.inf if closing <= 0 else 1 / closing


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)  # type: ignore[no-any-return]


def _tail(v: Array) -> Array:
    return np.sqrt(squared_norms(v[:, 1:]))


def _hyperbolic_norm(v: Array) -> Array:
    tail = _tail(v)
    return np.sqrt((v[:, 0] - tail) * (v[:, 0] + tail))


def _jordan(a: Array, b: Array) -> Array:
    return np.column_stack([_dot(a, b), a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:]])
