"""A compiled cone program, its optimality conditions and their Newton step."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.solvers.conic.cones import Cones
from tlambda.solvers.conic.system import NewtonSystem
from tlambda.util.arrays import Array


class Iterate(NamedTuple):
    x: Array
    z: Array
    pushed: Array
    """z + Ax − b."""
    misfit: Array
    """Px + q + Aᵀz, then z − Π(pushed). It is 0 exactly at a solution."""
    error: float


class Program:
    """min ½xᵀPx + qᵀx subject to b − Ax in a cone. Π projects on the dual cone, where z lies."""

    cones: Cones
    _system: NewtonSystem

    def __init__(self, data: dict[str, Any], earlier: "Program | None") -> None:
        """`data` is cvxpy's for Clarabel. An `earlier` program of this shape lends its factor."""
        self.q, self.b, self.A = data["c"], data["b"], data["A"]
        self.P = data.get("P", sparse.csc_array((self.q.size, self.q.size)))
        self._at = self.A.T
        if earlier and _same_pattern(earlier.P, self.P) and _same_pattern(earlier.A, self.A):
            self.cones, self._system = earlier.cones, earlier._system
        else:
            self.cones = Cones(data["dims"].zero, data["dims"].nonneg, data["dims"].soc)
            self._system = NewtonSystem(self.P, self.A, self.cones)
        self._entries = np.concatenate([[0.0], self.P.data, self.A.data])[self._system.sources]

    def at(self, x: Array, z: Array) -> Iterate:
        pushed = z + (self.A @ x - self.b)
        gradient = self.P @ x + self.q + self._at @ z
        misfit = np.concatenate([gradient, z - self.cones.project(pushed)])
        return Iterate(x, z, pushed, misfit, float(np.linalg.norm(misfit)))

    def objective(self, x: Array) -> float:
        return float(x @ (self.P @ x / 2 + self.q))

    def newton_step(self, point: Iterate, damping: float) -> tuple[Array, Array]:
        """(dx, dz) that would cancel the misfit. With J the derivative of Π, they solve

            (P + damping)·dx + Aᵀdz = −misfit of x
            A·dx − (J⁻¹ − 1 + damping)·dz = J⁻¹·misfit of z

        Damping holds still the variables and multipliers that the solution leaves undetermined.
        """
        n, m, system = point.x.size, point.z.size, self._system
        slope, ones = self.cones.inverse_slope(point.pushed), np.ones(self.cones.count)
        entries = self._entries.copy()
        entries[system.edges] = np.concatenate([slope.soft, slope.stiff])
        diagonal = [np.full(n, damping), 1 - slope.diagonal - damping, -ones, ones]
        entries[system.diagonal] += np.concatenate(diagonal)
        sides = [-point.misfit[:n], self.cones.times(slope, point.misfit[n:]), 0 * ones, 0 * ones]
        step = system.solve(entries, np.concatenate(sides))
        return step[:n], step[n : n + m]


def _same_pattern(one: Any, other: Any) -> bool:
    return np.array_equal(one.indptr, other.indptr) and np.array_equal(one.indices, other.indices)
