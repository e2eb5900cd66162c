"""Finish a point on its active face, by Newton's method on the KKT conditions.

Problem: a `ConeProgram` at a given λ, or with λ unknown and g(x) = t.
Method: semismooth Newton, which for linear constraints is the primal-dual active-set method
(Hintermüller, Ito and Kunisch, 2002). Each step takes the face that the slacks and multipliers
point to, and solves the equations on it; wrong signs then point to the next face.
Stopping rule: every KKT residual is within rounding error of the terms of its own equation.
"""

from typing import Any

import numpy as np

from tlambda.errors import SolverError
from tlambda.solvers.conic.cones import Cone, Directions, stack
from tlambda.solvers.conic.kkt import KKT, LEAST_DAMPING, Constraints, Sizes
from tlambda.solvers.conic.program import ConeProgram, Point
from tlambda.util.arrays import EPS, Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import BUDGET_ACCURACY, KKT_TOL, LAM_ACCURACY

DAMPING = 1e-4
"""As a share of the KKT error, as in the Levenberg-Marquardt method."""


class Face:
    """The complementary pair nearest to a slack and a multiplier, and its directions."""

    def __init__(
        self, program: ConeProgram, s: Array, z: Array, sizes: Sizes, bias: float = 0.0
    ) -> None:
        """`bias` settles ties: above 0, a slack under it is active; below, a multiplier is not."""
        self.program, self.sizes, self.s, self.z = program, sizes, s.copy(), z.copy()
        self.directions: list[Directions] = []
        ratio = np.empty(s.size)
        for cone, at in program.blocks:
            primal = sizes.slack[at].max(axis=1, keepdims=True)
            dual = np.maximum(sizes.z[at].min(axis=1), np.abs(z[at]).max(axis=1))[:, None]
            ratio[at], shift = primal / dual, bias * cone.axis
            own_s, own_z, found = cone.split(
                s[at] / primal - np.where(bias < 0, shift, 0),
                z[at] / dual + np.where(bias > 0, shift, 0),
                at,
            )
            self.s[at], self.z[at] = own_s * primal, own_z * dual
            self.directions += [part for part in found if part.rows.values.size]
        self._ratio = ratio

    def rows(self, *kinds: str) -> Any:
        parts = [part.rows for kind in kinds for part in self.directions if part.kind == kind]
        return stack(parts, self.s.size)

    def cones(self, kind: str) -> list[tuple[Cone | None, int]]:
        """For each set of these directions, its cone and its number of rows."""
        parts = (part for part in self.directions if part.kind == kind)
        return [(part.cone, part.rows.values.size // part.rows.values.shape[-1]) for part in parts]

    @cached_property
    def binding(self) -> Any:
        return self.rows("active", "curved")

    @cached_property
    def constraints(self) -> Constraints:
        rows, compliance = self.binding, np.zeros(self.binding.shape[0])
        if curved := [part.compliance for part in self.directions if part.compliance is not None]:
            compliance[-sum(map(len, curved)) :] = np.concatenate(curved)
            compliance *= self._ratio[rows.indices[rows.indptr[:-1]]]
        return Constraints.of(self.program, rows, compliance, self.sizes)

    def pinned(self) -> Any:
        """Which variables take part in an active constraint."""
        B, active = self.constraints.B, sum(count for _, count in self.cones("active"))
        return np.bincount(B.indices[: B.indptr[active]], minlength=B.shape[1]) > 0


def finish(program: ConeProgram, point: Point, t: float | None, steps: int) -> Point:
    """The best point within `steps`. With a budget `t`, λ is unknown too."""
    best, last = point._replace(error=np.inf), np.inf
    for step in range(steps + 1):
        sizes, slack = Sizes.at(program, point), program.h - program.G @ point.x
        face = Face(program, slack, point.z, sizes)
        point = point._replace(z=face.z)
        gradient, misfit = program.stationarity(point), program.misfit(point)
        errors = [gradient / sizes.stationarity, (slack - face.s) / sizes.slack, misfit / sizes.fit]
        if t is not None:
            spare, terms = t - program.g(point.x), program.g_terms(point.x) + abs(t) or 1.0
            errors.append(np.array([spare / terms]))
        error = float(np.abs(np.concatenate(errors)).max())
        if not error < np.inf:
            break
        if error <= max(best.error, KKT_TOL / 10):
            best = point._replace(error=error)
        if (
            step == steps or max(error, last) <= KKT_TOL
        ):  # the extra step removes the damping's trace
            break

        rows, middle, last = face.constraints, face.binding @ slack, error
        if t is not None:
            rows, middle = rows.with_budget(program, point, terms, 0.0), np.append(middle, spare)
        system = KKT(program, point.lam, rows, sizes, max(DAMPING * error, LEAST_DAMPING))
        try:
            move = system.solve(np.concatenate([-gradient, middle, misfit]))
        except SolverError:
            break
        dx, dv, dw = system.split(move)
        share = min(1.0, 10 / (np.abs(dx / sizes.x).max() or 1.0))  # a wrong face can be unbounded
        lam = point.lam
        if t is not None:
            dv, lam = dv[:-1], lam + share * float(dv[-1])
            if not lam > 0:
                return best if best.error <= KKT_TOL else best._replace(lam=0.0)
        x = point.x + share * dx
        x[(np.abs(x) <= KKT_TOL) & (face.pinned() | (not program.has_loss))] = 0.0
        point = Point(x, point.z + share * dv @ face.binding, point.w + share * dw, lam)
    return best


class Sensitivity:
    """Derivatives of the penalized form's solution, on the smallest face that holds it."""

    def __init__(self, program: ConeProgram, point: Point) -> None:
        self.program, self.point = program, point
        sizes, slack = Sizes.at(program, point), program.h - program.G @ point.x
        face = Face(program, slack, point.z, sizes, bias=KKT_TOL)
        self._system = KKT(program, point.lam, face.constraints, sizes, LEAST_DAMPING)

    def df(self) -> float:
        """The divergence of the fitted values in y, which on a flat face is a whole number."""
        df = self._system.leverage()
        return float(round(df)) if abs(df - round(df)) < 1e-6 * max(df, 1) else df

    @cached_property
    def _response(self) -> tuple[Array, float]:
        """−d(everything)/dλ, and −λ·dt/dλ."""
        slope, system = self.program.P @ self.point.x + self.program.c, self._system
        response = system.solve(np.pad(slope, (0, system.units.size - slope.size)), 1e-9)
        return response, self.point.lam * float(slope @ response[: slope.size])

    @property
    def may_be_kink(self) -> bool:
        """Whether t stands still as λ moves, so that other multipliers may serve too."""
        return self._response[1] <= 1e-8 * self.program.g_terms(np.maximum(abs(self.point.x), 1))

    def determines_lam(self) -> bool:
        """Whether errors as large as the KKT residuals leave a budget's λ accurate."""
        response, rate = self._response
        parts = self._system.split(response * self._system.terms)
        error = max(self.point.error, EPS) * float(np.linalg.norm(np.concatenate(parts)))
        return error <= LAM_ACCURACY * rate + BUDGET_ACCURACY * self.program.g_terms(self.point.x)
