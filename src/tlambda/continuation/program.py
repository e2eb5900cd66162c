"""A compiled cone program, its optimality conditions and their Newton step."""

from typing import Any, NamedTuple

import numpy as np
import qdldl
from scipy import sparse

from tlambda.arrays import Array
from tlambda.continuation.cones import Cones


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
    _system: "_NewtonSystem"

    def __init__(self, data: dict[str, Any], earlier: "Program | None") -> None:
        """`data` is cvxpy's for Clarabel. An `earlier` program of this shape lends its factor."""
        self.q, self.b, self.A = data["c"], data["b"], data["A"]
        self.P = data.get("P", sparse.csc_array((self.q.size, self.q.size)))
        self._at = self.A.T
        if earlier and _same_pattern(earlier.P, self.P) and _same_pattern(earlier.A, self.A):
            self.cones, self._system = earlier.cones, earlier._system
        else:
            self.cones = Cones(data["dims"].zero, data["dims"].nonneg, data["dims"].soc)
            self._system = _NewtonSystem(self.P, self.A, self.cones)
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


class _NewtonSystem:
    """The upper triangle of the step's matrix, whose pattern is analysed once.

    Each cone's two terms of rank one get a row and a column each, which keeps the matrix sparse.
    It is quasi-definite, so any order of elimination gives an LDLᵀ factor.
    """

    def __init__(self, P: Any, A: Any, cones: Cones) -> None:
        (m, n), P, A = A.shape, P.tocoo(), A.tocoo()
        size, upper = n + m + 2 * cones.count, np.flatnonzero(P.row <= P.col)
        padded = max(size, _padded_size(A))
        every, curved = np.arange(padded), n + np.arange(m)[cones.curved]
        soft = n + m + cones.owners
        rows = np.concatenate([P.row[upper], A.col, every, curved, curved])
        columns = np.concatenate([P.col[upper], n + A.row, every, soft, soft + cones.count])
        numbers = np.concatenate([1 + upper, 1 + P.nnz + np.arange(A.nnz)])
        numbers = np.pad(numbers, (0, rows.size - numbers.size)).astype(float)
        self._matrix = sparse.csc_matrix((numbers, (rows, columns)), shape=(padded, padded))
        self._padding = np.ones(padded - size)
        self.sources = self._matrix.data[: self._matrix.indptr[size]].astype(int)
        """For each entry its place among P's and then A's, counted from 1; 0 for the others."""
        self.diagonal = self._matrix.indptr[1 : size + 1] - 1
        bordering = np.arange(*self._matrix.indptr[[n + m, size]])
        self.edges = np.setdiff1d(bordering, self.diagonal[n + m :], assume_unique=True)
        self._factor: Any = None

    def solve(self, entries: Array, sides: Array) -> Array:
        """Rounding can spoil the factor, and then the answer: the caller judges by the misfit."""
        self._matrix.data = np.concatenate([entries, self._padding])
        try:
            if self._factor is None:
                self._factor = qdldl.Solver(self._matrix, upper=True)
            else:
                self._factor.update(self._matrix, upper=True)
        except RuntimeError:  # a pivot rounded to 0
            return np.full(sides.size, np.nan)
        return np.asarray(self._factor.solve(np.concatenate([sides, self._padding])))


def _padded_size(A: Any) -> int:
    """A size at which QDLDL's ordering takes A's long rows into account, where that is affordable.

    It overlooks rows of over 10·√size entries, such as those of wide data, and the factor then
    costs ten times more. Unrelated unknowns make up the size.
    """
    sizes = (np.bincount(A.row) // 10 + 1) ** 2
    return int(sizes.max(where=sizes <= A.nnz, initial=0))


def _same_pattern(one: Any, other: Any) -> bool:
    return np.array_equal(one.indptr, other.indptr) and np.array_equal(one.indices, other.indices)
