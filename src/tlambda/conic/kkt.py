"""The linear system behind each step on a cone program.

    [  H + ρ   Bᵀ   Aᵀ ] [dx]
    [   B     −δ    0  ] [dν]
    [   A      0   −½  ] [dw]

H is the Hessian of the objective. The rows of B are linearized constraints, each with a compliance
δ: an inverse curvature, which is 0 if the constraint is linear. ρ and a floor under δ are the
damping, a primal-dual regularization that holds still whatever the solution leaves undetermined.
Both are a small multiple of the typical size of that entry, so nothing depends on units.

A large system is first reduced to the data's shorter side: to normal equations in the columns
(`normal.py`), or to a Schur complement on the rows (`schur.py`). That is quick but damped, so it is
refined. Otherwise it is solved by LU with pivoting, in the scaling of Skeel (1979), which leaves
each equation a residual that is small beside its own terms, and never forms AᵀA.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from tlambda.conic.program import DENSE_ROW, DENSE_SIZE, ConeProgram, Point
from tlambda.errors import SolverError
from tlambda.util.arrays import EPS, Array, Indices, reciprocal
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

LEAST_DAMPING = 1e-13
"""Rounding errors move an undetermined variable by EPS/this of its size in a step."""

LONG_ROW = 30
"""More than this many rows, each with more than this many entries, call for symmetric pivots."""

SYMMETRIC_PIVOTS: dict[str, Any] = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 1e-3,
    "options": {"SymmetricMode": True},
}

REDUCED_FROM = 4000
"""From this many equations and entries of data, a reduced system is worth trying."""

NORMAL_DAMPING = 1e-12
"""The least damping of the normal equations. With less, refinement cannot mend them."""

DENSE_DATA = 25_000_000
"""The most entries in a Schur complement, and in sparse data that is made dense for one."""

LU_LIMIT = 4000
"""Past this many equations LU takes seconds, unless it has few entries and little fill."""

SOLVES_AT_ONCE = 256
"""How many right-hand sides `leverages` holds in memory."""


class Sizes(NamedTuple):
    """The typical size, at some point, of each unknown and of the terms in each equation.

    KKT residuals are measured against these, and the linear system is scaled by them. None is 0,
    even where all the terms of an equation are.
    """

    x: Array
    stationarity: Array
    """Of the terms in Aᵀw + λ·∇g + Gᵀz."""
    slack: Array
    """Of the terms in h − G·x."""
    z: Array
    fit: float
    """Of the terms in y − A·x."""
    w: float

    @classmethod
    def at(cls, program: ConeProgram, point: Point) -> "Sizes":
        """For an equilibrated program, where 1 stands in for a variable that is 0."""
        x, p = np.maximum(np.abs(point.x), 1.0), program.p
        fit = float(np.linalg.norm(program.y) + program.norms @ np.abs(point.x[:p]))
        fit = fit or float(program.norms.max(initial=0.0)) or 1.0
        w = max(float(np.linalg.norm(point.w)), EPS * fit * program.has_squares)
        stationarity = _stationarity_sizes(program, point, x, w)
        # A multiplier is sized as it is, or as it would be to matter in an equation that has it.
        significant_z = reciprocal(program.abs_G @ (1 / stationarity))
        z = filled_by_cone(program, np.maximum(np.abs(point.z), significant_z))
        z = np.where(z > 0, z, stationarity.min())
        if not program.has_squares:  # w is then a multiplier like the others
            w = max(w, 1 / (float((program.norms / stationarity[:p]).max(initial=0.0)) or 1.0))
        if n := program.links.size:  # each row has its own loss, so each is judged alone
            fit, w = fit / n**0.5 + float(program.links.max()), w / n**0.5
        return cls(x, stationarity, _slack_sizes(program, point, x), z, fit, w)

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
            rows @ program.quick_G, compliance, weights @ sizes.slack, 1 / (weights @ (1 / sizes.z))
        )

    def with_budget(
        self, program: ConeProgram, point: Point, terms: float, compliance: float
    ) -> "Constraints":
        """One more row, for g(x) = t, whose multiplier is λ."""
        slope = program.g.slope(point.x)[None]
        if program.is_small:
            B = np.vstack([self.B, slope])
        else:
            B = sparse.vstack([self.B, sparse.csr_array(slope)], format="csr")
        return Constraints(B, *map(np.append, self[1:], (compliance, terms, point.lam)))


class KKT:
    """The system above, factored on first use. `units` size its unknowns, and `terms` its rows."""

    def __init__(
        self,
        program: ConeProgram,
        point: Point,
        rows: Constraints,
        sizes: Sizes,
        damping: float,
        spring: Array | float = 0.0,
        is_rough: bool = False,
    ) -> None:
        """`spring` adds to ρ. Rough solves take a cheaper, more damped Schur complement."""
        self.program, self.B, self._is_rough = program, rows.B, is_rough
        self.H, n = program.hessian(point.x, point.lam), program.y.size
        self.units = np.concatenate([sizes.x, rows.multipliers, np.full(n, sizes.w)])
        self.terms = np.concatenate([sizes.stationarity, rows.terms, np.full(n, sizes.fit)])
        self._cuts = sizes.x.size, sizes.x.size + rows.terms.size
        self._compliance = np.concatenate([0 * sizes.x, rows.compliance, np.zeros(n)])
        self._diagonal = self.diagonal(damping)
        self._diagonal[: sizes.x.size] += spring
        self._is_large = self.units.size > max(DENSE_SIZE, REDUCED_FROM - program.A.size)

    def diagonal(self, damping: float) -> Array:
        """ρ, then −δ for the rows of B and of A."""
        diagonal = -np.maximum(self._compliance, damping * self.terms / self.units)
        diagonal[: self._cuts[0]] *= -1
        if self.program.has_squares:
            diagonal[self._cuts[1] :] = -self.program.data_compliance
        return diagonal  # type: ignore[no-any-return]

    def damping_share(self, step: Array) -> float:
        """How much of stepᵀ·K·step the least damping accounts for."""
        return LEAST_DAMPING * float(step**2 @ (self.terms / self.units))

    def split(self, vector: Array) -> tuple[Array, Array, Array]:
        first, second = self._cuts
        return vector[:first], vector[first:second], vector[second:]

    def solve(self, right: Array, accuracy: float = 1e-4) -> Array:
        """The solution. A reduced system's is accepted at this relative residual."""
        if not np.isfinite(right).all():
            raise SolverError("a Newton system was not finite")
        if self._reduced:
            step, has_converged = self._refined(right, accuracy)
            if has_converged or not self._affords_lu:  # the step is then only more damped
                return step
            self._reduced = None
        step = self._lu(right / self.terms) * self.units
        if not np.isfinite(step).all():
            raise SolverError("a Newton system had no finite solution")
        return step  # type: ignore[no-any-return]

    def to_bound(self, point: Point, step: Array, accuracy: float = 1e-4) -> tuple[Array, float]:
        """The step, and the change in λ with it, that brings L to the program's bound, if any."""
        program, (x, _, _, lam, _) = self.program, point
        if program.bound is None:
            return step, 0.0
        if "_response" not in vars(self):
            slope = np.pad(program.g.slope(x), (0, step.size - x.size))
            self._response = self.solve(slope, accuracy)
        loss, gradient, _ = program.total_loss(x)
        rate = -gradient @ self._response[: x.size]
        wanted = program.bound - loss - gradient @ step[: x.size]
        change = float(np.clip(wanted / max(float(rate), 1e-300), -lam / 2, lam))
        return step - change * self._response, change

    def solve_each(self, rights: Array) -> Array:
        """The solution for each column, without refinement."""
        if self._dense_normal:
            return self._dense_normal.solve(rights)  # type: ignore[no-any-return]
        return self._lu(rights / self.terms[:, None]) * self.units[:, None]  # type: ignore[no-any-return]

    @cached_property
    def _dense_normal(self) -> Any:
        return None if self._affords_lu else self._normal_equations(is_dense=True)

    def soften(self, softness: float) -> None:
        """Give the links a compliance, which makes a kink of the loss a steep curve."""
        start = self._cuts[1]
        self._diagonal[start:], self._reduced = -softness * (self.terms / self.units)[start:], None

    def leverages(self) -> Array:
        """The diagonal of the hat matrix: how far A·x follows a change in each row of the data."""
        program, found = self.program, np.zeros(self.program.y.size)
        for first in range(0, found.size, SOLVES_AT_ONCE):
            some = slice(first, first + SOLVES_AT_ONCE)
            right = np.eye(self.units.size, found[some].size, -self._cuts[1] - first)
            found[some] = (program.A[some] * self.solve_each(right)[: program.p].T).sum(axis=1)
        return found

    def trace(self, accuracy: float) -> float:
        """The sum of the leverages."""
        is_schur = hasattr(self._reduced, "inverse_trace")
        with suppress(np.linalg.LinAlgError):
            if is_schur and self.program.has_squares and (found := self._trace_by_schur(accuracy)):
                return found
        return float(self.leverages().sum())

    def _trace_by_schur(self, accuracy: float) -> float | None:
        """The trace by Richardson extrapolation to no damping, or None if that is not linear."""
        n = self.program.y.size
        damped = n - self._reduced.inverse_trace(n) / 2
        if accuracy > 1e-2 and abs(damped - round(damped)) < 1e-2:
            return float(damped)  # a whole number is expected, and this is one already
        doubly_damped = n - self._schur_complement(2).inverse_trace(n) / 2
        is_linear = (damped - doubly_damped) ** 2 <= 10 * accuracy
        return float(2 * damped - doubly_damped) if is_linear else None

    def _times(self, step: Array) -> Any:
        program, (dx, dv, dw) = self.program, self.split(step)
        top = self.H @ dx + dv @ self.B + program.data_transposed(dw)
        return np.concatenate([top, self.B @ dx, program.data(dx)]) + self._diagonal * step

    def _refined(self, right: Array, accuracy: float) -> tuple[Array, bool]:
        """Iterative refinement, while every three steps halve the residual; and if it sufficed."""
        step, residual, sizes = 0 * right, right, [np.abs(right / self.terms).max()]
        while not sizes[-1] <= accuracy * sizes[0]:
            if len(sizes) > 3 and not sizes[-1] < sizes[-4] / 2:
                return step, sizes[-1] <= ROUNDING
            step = step + self._reduced.solve(residual)
            residual = right - self._times(step)
            sizes.append(np.abs(residual / self.terms).max())
        return step, True

    @cached_property
    def _reduced(self) -> Any:
        """The system reduced to the data's shorter side; None if it is left to LU."""
        program, (n, p) = self.program, self.program.A.shape
        is_wide = 2 * n < (program.size if program.is_entangled else p)
        is_wide &= not sparse.issparse(program.A) or n * p <= DENSE_DATA
        with suppress(np.linalg.LinAlgError):
            is_tall = n and not is_wide
            if self._is_large and (is_tall or program.is_semidefinite) and not program.interpolates:
                return self._normal_equations(is_dense=False)
        with suppress(np.linalg.LinAlgError):
            is_small = n * n <= DENSE_DATA and (is_wide or not sparse.issparse(program.A))
            if self._is_large and (is_small if n else _has_dense_block(self.B)):
                return self._schur_complement(1)
        return None

    def _normal_equations(self, is_dense: bool) -> Any:
        from tlambda.conic.normal import NormalEquations  # loads Numba

        diagonal = np.maximum(abs(self._diagonal), abs(self.diagonal(NORMAL_DAMPING)))
        return NormalEquations(self.program, self.H, self.B, diagonal, is_dense)

    def _schur_complement(self, multiple: float) -> Any:
        from tlambda.conic.schur import DAMPING, SchurComplement  # loads Numba

        own, floor = abs(self._diagonal), abs(self.diagonal(multiple * DAMPING))
        own = np.maximum(own, floor) if self._is_rough else own
        return SchurComplement(self.H, self.B, self.program.dense_data, own, floor)

    @property
    def _affords_lu(self) -> bool:
        """Whether LU is worth its cost where a reduced system falls short."""
        if not hasattr(self._reduced, "is_cheap"):
            return True
        is_sparse = self.program.A.size + self.B.nnz <= 10 * LU_LIMIT and self._reduced.is_cheap
        return bool(self.units.size <= LU_LIMIT or is_sparse)

    @cached_property
    def _lu(self) -> Callable[[Array], Array]:
        program, (first, second), size = self.program, self._cuts, self.units.size
        every = np.arange(size)
        parts = [(every, every, self._diagonal), _triplets(self.H)]
        for start, matrix in (first, self.B), (second, program.data_matrix):
            i, j, values = _triplets(matrix)
            parts += [(start + i, j, values), (j, start + i, values)]
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        values = values * self.units[columns] / self.terms[rows]
        if size <= DENSE_SIZE or values.size > size**2 / 10:
            matrix = np.bincount(rows + size * columns, values, size**2).reshape(size, size).T
            factor, pivots, _ = lapack.dgetrf(matrix, overwrite_a=True)
            return lambda right: lapack.dgetrs(factor, pivots, right)[0]
        # Data among the constraints makes many long rows, which a column ordering would fill in.
        has_long_rows = not program.has_squares and (np.bincount(rows) > LONG_ROW).sum() > LONG_ROW
        options = SYMMETRIC_PIVOTS if has_long_rows and not program.interpolates else {}
        try:
            matrix = sparse.csc_array((values, (rows, columns)), shape=(size, size))
            return splu(matrix, **options).solve  # type: ignore[no-any-return]
        except RuntimeError as error:
            raise SolverError("a Newton system was singular") from error


def _has_dense_block(B: Any) -> bool:
    """Whether many entries lie in a few long rows, as where data is among the constraints."""
    lengths = np.diff(B.indptr) if sparse.issparse(B) else np.zeros(0)
    long = lengths[lengths > DENSE_ROW]
    return bool(long.sum() > max(long.size**2 / 10, 4 * REDUCED_FROM))


def _stationarity_sizes(program: ConeProgram, point: Point, x: Array, w: float) -> Array:
    """The size of the terms in each equation of stationarity, given the sizes x and w."""
    # `costs` are a variable's own terms in the objective's gradient. Its curvature is among them,
    # since that judges a slope which vanishes.
    terms = [(weight, term.absolute) for weight, term in program.objective(point.x, point.lam)]
    costs: Any = sum(weight * term.c for weight, term in terms)
    others, by_curvature = (
        sum((weight * term.bend(at) for weight, term in terms), 0 * x) for at in (abs(point.x), x)
    )
    if program.has_squares:
        by_curvature[: program.p] = program.norms * w
    else:
        others[: program.p] += program.norms * w
        others[program.fitted] += program.links * w / max(program.links.size, 1) ** 0.5
    costs += by_curvature
    costs = costs if costs.all() else _inherited_costs(program, costs)
    sizes: Array = costs + others + program.abs_Gt @ np.abs(point.z)
    return sizes


def _slack_sizes(program: ConeProgram, point: Point, x: Array) -> Array:
    """|G|·x + |h| for sizes x, but within a cone no larger than that cone's entries call for."""
    slack = program.abs_G @ x + np.abs(program.h)
    for cone, at in program.blocks:
        if cone.dim > 1:  # a group may be as small as its member in the largest units
            actual = (program.abs_G @ np.abs(point.x) + np.abs(program.h))[at].max(axis=1)
            least = slack[at].min(axis=1, where=slack[at] > 0, initial=np.inf)
            slack[at] = np.minimum(slack[at], np.maximum(least, actual)[:, None])
    slack = filled_by_cone(program, slack)
    return np.where(slack > 0, slack, 1.0)


def _inherited_costs(program: ConeProgram, own: Array) -> Array:
    """A variable with no cost of its own is measured by the least multiplier that reaches it."""
    sizes = own
    for _ in range(3):  # each pass reaches one constraint further from a variable with a cost
        z = filled_by_cone(program, reciprocal(program.abs_G @ reciprocal(sizes)))
        # The harmonic mean of each variable's terms in Gᵀz, which the least of them dominates.
        least = reciprocal(program.inverse_Gt @ reciprocal(z))
        sizes = np.where(own > 0, own, np.minimum(least, own.max()))
    return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)


def filled_by_cone(program: ConeProgram, sizes: Array) -> Array:
    """A row that has no size of its own takes the largest in its cone, in place."""
    for cone, at in program.blocks:
        if cone.dim > 1 and not (own := sizes[at]).all():
            sizes[at] = np.where(own > 0, own, own.max(axis=1, keepdims=True))
    return sizes


def _triplets(matrix: Any) -> tuple[Any, Any, Array]:
    if not sparse.issparse(matrix):
        return *(places := np.nonzero(matrix)), matrix[places]  # type: ignore[return-value]
    return (
        np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)),
        matrix.indices,
        matrix.data,
    )
