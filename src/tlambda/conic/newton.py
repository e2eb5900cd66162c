"""Finish a point on its active face, by Newton's method on the KKT conditions.

Problem: a `ConeProgram` at a given λ, or with λ unknown and g(x) = t or L(x) at its bound.
Method: semismooth Newton, which for linear constraints is the primal-dual active-set method
(Hintermüller, Ito and Kunisch, 2002). Each step takes the face that the slacks and multipliers
point to, and solves the equations on it; wrong signs then point to the next face.
Stopping rule: every KKT residual is within rounding error of the terms of its own equation.
"""

from typing import Any

import numpy as np

from tlambda.conic.cones import Cone, Directions, Rows, stack
from tlambda.conic.kkt import KKT, LEAST_DAMPING, Constraints, Sizes
from tlambda.conic.program import ConeProgram, Point
from tlambda.errors import SolverError
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL

DAMPING = 1e-2
"""As a share of the KKT error, as in the Levenberg-Marquardt method."""

LONGEST_STEP = 10.0
"""In multiples of each variable's size: on a wrong face the problem can be unbounded."""


class ActiveSet:
    """The complementary pair nearest to a slack and a multiplier, and its directions."""

    def __init__(
        self, program: ConeProgram, s: Array, z: Array, sizes: Sizes, bias: float = 0.0
    ) -> None:
        """Where s and z are both within |bias| of 0, bias > 0 says active and bias < 0 inactive."""
        self.program, self.sizes, self.s, self.z = program, sizes, s.copy(), z.copy()
        self.directions: list[Directions] = []
        ratio = np.empty(s.size)
        for cone, at in program.blocks:
            primal, dual = (size[:, None] for size in sizes.of_cones(z, at))
            ratio[at], own_s, own_z = primal / dual, s[at] / primal, z[at] / dual
            if bias:
                (own_z if bias > 0 else own_s)[:] += abs(bias) * cone.axis
            own_s, own_z, found = cone.split(own_s, own_z, at)
            self.s[at], self.z[at] = own_s * primal, own_z * dual
            self.directions += [part for part in found if part.rows.values.size]
        self._ratio = ratio

    def rows(self, *kinds: str) -> Any:
        """The directions of these kinds, as combinations of the slacks."""
        return stack(self._parts(kinds), self.s.size)

    def _parts(self, kinds: tuple[str, ...]) -> list[Rows]:
        return [part.rows for kind in kinds for part in self.directions if part.kind == kind]

    def cones(self, kind: str) -> list[tuple[Cone | None, int]]:
        """For each set of these directions, its cone and its number of rows."""
        parts = (part for part in self.directions if part.kind == kind)
        return [(part.cone, part.rows.values.size // part.rows.values.shape[-1]) for part in parts]

    @cached_property
    def binding(self) -> Any:
        return self.program.stack(self._parts(("active", "curved")), self.s.size)

    @cached_property
    def constraints(self) -> Constraints:
        curved = [
            compliance * self._ratio[rows.columns[..., 0].ravel()]
            for _, rows, _, compliance in self.directions
            if compliance is not None
        ]
        exact = np.zeros(self.binding.shape[0] - sum(map(len, curved)))
        compliance = np.concatenate([exact, *curved])
        return Constraints.of(self.program, self.binding, compliance, self.sizes)

    def pinned(self) -> Any:
        """Which variables take part in a slack that is exactly 0."""
        return self.program.abs_Gt @ (self.s == 0) > 0


def finish(program: ConeProgram, point: Point, t: float | None, patience: int) -> Point:
    """Newton's best iterate from `point`, once `patience` steps fail to halve the error.

    With a budget `t`, λ is unknown too. A point with λ = 0 says that it did not stay positive.
    """
    point = point._replace(x=np.where(np.abs(point.x) > KKT_TOL / 2, point.x, 0.0))
    best, last_error = point._replace(error=np.inf), np.inf
    error_to_halve, stalled_steps = np.inf, 0
    while True:
        sizes, slack = Sizes.at(program, point), program.slack(point.x)
        face = ActiveSet(program, slack, point.z, sizes)
        point = point._replace(z=face.z)
        gradient, misfit = program.stationarity(point), program.misfit(point)
        unspent = np.array([] if t is None else [t - program.g(point.x)])
        budget_size = 1.0 if t is None else (program.g.terms(point.x) + abs(t) or 1.0)
        errors = gradient / sizes.stationarity, (slack - face.s) / sizes.slack, misfit / sizes.fit
        misses = unspent / budget_size, program.bound_error(point.x)
        error = float(np.abs(np.concatenate([*errors, *misses])).max())

        if error <= max(best.error, KKT_TOL / 10):  # at rounding level the later point is better
            best = point._replace(error=error)
        if error < error_to_halve / 2:
            error_to_halve, stalled_steps = error, 0
        else:
            stalled_steps += 1
        # One step past the tolerance removes the damping's trace, so that bounds are met exactly.
        # Where multipliers are not unique it adds magnified rounding to them, so the old serve.
        if last_error <= KKT_TOL and error != best.error:
            other = finish(program, point._replace(z=best.z), t, patience=-1)
            return other if other.error <= KKT_TOL else best
        if last_error <= KKT_TOL or error == 0 or stalled_steps > patience or not error < np.inf:
            return best

        if error > KKT_TOL or last_error > KKT_TOL**0.5:  # otherwise the last factor serves
            rows, binding = face.constraints, face.binding
            rows = rows if t is None else rows.with_budget(program, point, budget_size, 0.0)
            system = KKT(program, point, rows, sizes, max(DAMPING * error, LEAST_DAMPING))
        try:
            step = system.solve(np.concatenate([-gradient, binding @ slack, unspent, misfit]))
            step, dlam = system.to_bound(point, step)
        except SolverError:
            return best
        share = 1 / max(1.0, np.abs(step[: sizes.x.size] / sizes.x).max() / LONGEST_STEP)
        share *= program.trusted_share(point.x, share * step[: sizes.x.size])
        dx, dv, dw = system.split(share * step)
        dlam = share * dlam + dv[binding.shape[0] :].sum()  # the budget's row, if any
        dv = dv[: binding.shape[0]]
        if t is not None and not point.lam + dlam > 0:
            return best if best.error <= KKT_TOL else best._replace(lam=0.0)
        x, last_error = point.x + dx, error
        x[(np.abs(x) <= KKT_TOL) & (face.pinned() | (not program.has_squares))] = 0.0  # exact zeros
        point = Point(x, point.z + dv @ binding, point.w + dw, point.lam + float(dlam))
