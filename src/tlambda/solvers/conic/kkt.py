"""The linear system behind each step on a cone program.

    [ λP + ρ   Bᵀ   Aᵀ ] [dx]
    [   B     −δ    0  ] [dν]
    [   A      0   −½  ] [dw]

The rows of B are linearized constraints, each with a compliance δ that is 0 if it is exact. ρ,
and a floor under δ, hold still whatever the solution leaves undetermined. Both are a small
multiple of the natural size of that entry, so nothing depends on units.

The system is solved by LU with pivoting, in the scaling of Skeel (1979), which leaves each
equation a residual that is small beside its own terms. AᵀA is never formed. Large dense data
first tries the Schur complement on A's rows, which is far quicker but needs refinement.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from tlambda.errors import SolverError
from tlambda.solvers.conic.program import ConeProgram, Point
from tlambda.util.arrays import EPS, Array, Indices
from tlambda.util.threads import cached_property

LEAST_DAMPING = 1e-13
"""Rounding errors move an undetermined variable by EPS/this of its size in a step."""

DENSE_SIZE = 160
"""Up to this many equations, a dense factor is the quickest."""

LONG_ROW = 30
SYMMETRIC_PIVOTS: dict[str, Any] = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 1e-3,
    "options": {"SymmetricMode": True},
}

SCHUR_ENTRIES = 4000
"""From this many entries of dense data, the Schur complement is worth trying."""


class Sizes(NamedTuple):
    """The natural size of each unknown and of the terms in each equation, at some point."""

    x: Array
    stationarity: Array
    slack: Array
    z: Array
    fit: float
    w: float

    @classmethod
    def at(cls, program: ConeProgram, point: Point) -> "Sizes":
        """For an equilibrated program, where 1 stands in for a variable that is 0."""
        x, p, abs_G = np.maximum(np.abs(point.x), 1.0), program.p, program.abs_G
        fit = float(np.linalg.norm(program.y) + program.norms @ np.abs(point.x[:p]))
        fit = fit or float(program.norms.max(initial=0.0)) or 1.0
        w = max(float(np.linalg.norm(point.w)), 0.0 if program.interpolates else EPS * fit)
        own, others = point.lam * np.abs(program.c), point.lam * (program.abs_P @ np.abs(point.x))
        if program.has_loss:
            own[:p] += program.norms * w
        else:  # a slope of g that vanishes is then judged by its curvature
            own += point.lam * (program.abs_P @ x)
            others[:p] += program.norms * w
        terms = own if own.all() else _inherited(program, own)
        terms = terms + others + program.abs_Gt @ np.abs(point.z)
        z = _shared(program, np.maximum(np.abs(point.z), _reciprocal(abs_G @ (1 / terms))))
        slack = abs_G @ x + np.abs(program.h)
        for cone, at in program.blocks:
            if cone.dim > 1:  # a group may be as small as its member in the largest units
                actual = (abs_G @ np.abs(point.x) + np.abs(program.h))[at].max(axis=1)
                least = slack[at].min(axis=1, where=slack[at] > 0, initial=np.inf)
                slack[at] = np.minimum(slack[at], np.maximum(least, actual)[:, None])
        if program.interpolates:
            w = max(w, 1 / (float((program.norms / terms[:p]).max(initial=0.0)) or 1.0))
        slack, z = (
            np.where(_shared(program, slack) > 0, slack, 1.0),
            np.where(z > 0, z, terms.min()),
        )
        return cls(x, terms, slack, z, fit, w)

    def of_cones(self, z: Array, at: Indices) -> tuple[Array, Array]:
        """One size for each cone's slack, and one for its multiplier."""
        dual = np.maximum(self.z[at].min(axis=1), np.abs(z[at]).max(axis=1))
        return self.slack[at].max(axis=1), dual


class Constraints(NamedTuple):
    """The rows B, with the sizes of their terms and of their multipliers."""

    B: Any
    compliance: Array
    terms: Array
    multipliers: Array

    @classmethod
    def of(cls, program: ConeProgram, rows: Any, compliance: Array, sizes: Sizes) -> "Constraints":
        """For combinations `rows` of the slacks."""
        weights = abs(rows)
        return cls(
            rows @ program.G, compliance, weights @ sizes.slack, 1 / (weights @ (1 / sizes.z))
        )

    def with_budget(
        self, program: ConeProgram, point: Point, terms: float, compliance: float
    ) -> "Constraints":
        """One more row, for g(x) = t, whose multiplier is λ."""
        B, slope = self.B, program.P @ point.x + program.c
        used = np.flatnonzero(slope)
        parts = (
            np.append(B.data, slope[used]),
            np.append(B.indices, used),
            np.append(B.indptr, B.nnz + used.size),
        )
        B = sparse.csr_array(parts, shape=(B.shape[0] + 1, B.shape[1]))
        return Constraints(B, *map(np.append, self[1:], (compliance, terms, point.lam)))


class KKT:
    def __init__(
        self, program: ConeProgram, lam: float, rows: Constraints, sizes: Sizes, damping: float
    ) -> None:
        self.program, self.lam, self.B = program, lam, rows.B
        n = program.y.size
        self.units = np.concatenate([sizes.x, rows.multipliers, np.full(n, sizes.w)])
        self.terms = np.concatenate([sizes.stationarity, rows.terms, np.full(n, sizes.fit)])
        self._cuts = sizes.x.size, sizes.x.size + rows.terms.size
        self._compliance = np.concatenate(
            [0 * sizes.x, rows.compliance, np.full(n, program.data_compliance)]
        )
        self._diagonal = self.diagonal(damping)
        is_large = self.units.size > DENSE_SIZE and program.A.size >= SCHUR_ENTRIES
        self._tries_schur = is_large and not sparse.issparse(program.A)

    def diagonal(self, damping: float) -> Array:
        """ρ, then −δ for the rows of B and of A."""
        diagonal = -np.maximum(self._compliance, damping * self.terms / self.units)
        diagonal[: self._cuts[0]] *= -1
        if not self.program.interpolates:
            diagonal[self._cuts[1] :] = -self.program.data_compliance
        return diagonal  # type: ignore[no-any-return]

    def split(self, vector: Array) -> tuple[Array, Array, Array]:
        first, second = self._cuts
        return vector[:first], vector[first:second], vector[second:]

    def solve(self, right: Array, accuracy: float = 1e-4) -> Array:
        """`accuracy` is the relative residual at which the Schur complement is accepted."""
        if self._tries_schur:
            with suppress(np.linalg.LinAlgError):
                if (step := self._refined(right, accuracy)) is not None:
                    return step
            self._tries_schur = False
        step = self._lu(right / self.terms) * self.units
        if not np.isfinite(step).all():
            raise SolverError("a Newton system had no finite solution")
        return step  # type: ignore[no-any-return]

    def leverage(self, accuracy: float) -> float:
        """The trace of the derivative of the fitted values in y."""
        n, start = self.program.y.size, self._cuts[1]
        if self._tries_schur:
            with suppress(np.linalg.LinAlgError):
                # The damping's effect is linear while it is small, so two sizes of it cancel.
                near = n - self._schur.inverse_trace(n) / 2
                far = (
                    near
                    if accuracy > 1e-2 and abs(near - round(near)) < 1e-2
                    else n - self._damped_schur(2).inverse_trace(n) / 2
                )
                if (near - far) ** 2 <= 10 * accuracy:
                    return float(2 * near - far)
        total = 0.0
        for first in range(0, n, 256):
            places = start + np.arange(first, min(first + 256, n))
            right = np.zeros((self.units.size, places.size), order="F")
            right[places, np.arange(places.size)] = self.units[places] / self.terms[places]
            total += self._lu(right)[places].trace()
        return n + total / 2

    def _times(self, step: Array) -> Array:
        program, (dx, dv, dw) = self.program, self.split(step)
        top = self.lam * (program.P @ dx) + self.B.T @ dv
        top[: program.p] += dw @ program.A
        return (  # type: ignore[no-any-return]
            np.concatenate([top, self.B @ dx, program.A @ dx[: program.p]]) + self._diagonal * step
        )

    def _refined(self, right: Array, accuracy: float) -> Array | None:
        """Iterative refinement, for as long as it converges quickly."""
        step, residual = 0 * right, right
        goal = accuracy * (size := np.abs(right / self.terms).max())
        while size > goal:
            step = step + self._schur.solve(residual)
            residual = right - self._times(step)
            last, size = size, np.abs(residual / self.terms).max()
            if not size < last / 2:
                return None
        return step

    @cached_property
    def _schur(self) -> Any:
        return self._damped_schur(1)

    def _damped_schur(self, multiple: float) -> Any:
        from tlambda.solvers.conic.schur import DAMPING, SchurComplement  # loads Numba

        diagonal = np.maximum(abs(self._diagonal), abs(self.diagonal(multiple * DAMPING)))
        program = self.program
        return SchurComplement(self.lam * program.P, self.B, program.A, *self.split(diagonal))

    @cached_property
    def _lu(self) -> Callable[[Array], Array]:
        program, (first, second), size = self.program, self._cuts, self.units.size
        every = np.arange(size)
        p_rows, p_columns, p_values = _triplets(program.P)
        parts = [(every, every, self._diagonal), (p_rows, p_columns, self.lam * p_values)]
        for start, (i, j, values) in ((first, _triplets(self.B)), (second, _triplets(program.A))):
            parts += [(start + i, j, values), (j, start + i, values)]
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        values = values * self.units[columns] / self.terms[rows]
        if size <= DENSE_SIZE or values.size > size**2 / 10:
            matrix = np.bincount(rows + size * columns, values, size**2).reshape(size, size).T
            factor, pivots, _ = lapack.dgetrf(matrix, overwrite_a=True)
            return lambda right: lapack.dgetrs(factor, pivots, right)[0]
        # Data among the constraints makes many long rows, which a column ordering would fill in.
        has_long_rows = not program.y.size and (np.bincount(rows) > LONG_ROW).sum() > LONG_ROW
        options = SYMMETRIC_PIVOTS if has_long_rows else {}
        try:
            matrix = sparse.csc_array((values, (rows, columns)), shape=(size, size))
            return splu(matrix, **options).solve  # type: ignore[no-any-return]
        except RuntimeError as error:
            raise SolverError("a Newton system was singular") from error


def _inherited(program: ConeProgram, own: Array) -> Array:
    """A variable with no cost of its own is measured by the least multiplier that reaches it."""
    sizes, inverse = own, program.inverse_Gt
    for _ in range(3):
        reaching = _reciprocal(_shared(program, _reciprocal(program.abs_G @ _reciprocal(sizes))))
        least = np.diff(inverse.indptr) * _reciprocal(inverse @ reaching)
        sizes = np.where(own > 0, own, np.minimum(least, own.max()))
    return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)


def _shared(program: ConeProgram, sizes: Array) -> Array:
    """A row that has no size of its own takes that of the rest of its cone."""
    for cone, at in program.blocks:
        if cone.dim > 1:
            sizes[at] = np.where(sizes[at] > 0, sizes[at], sizes[at].max(axis=1, keepdims=True))
    return sizes


def _triplets(matrix: Any) -> tuple[Any, Any, Array]:
    if not sparse.issparse(matrix):
        return *(places := np.nonzero(matrix)), matrix[places]  # type: ignore[return-value]
    return (
        np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)),
        matrix.indices,
        matrix.data,
    )


def _reciprocal(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)
