"""min ‖z − Ab‖² + λ·Σ wⱼsⱼ(Db)ⱼ over a face: the b with (Db)ⱼ = 0 wherever the sign sⱼ is 0.

In a basis B of the face this is least squares with a linear term. It is solved by the seminormal
equations, refined until the step is rounding error. Residuals and gradients are taken with A
itself, so a small column keeps its digits beside a large one. A ridge at the rank tolerance makes
the solution on a singular face lie far out along a direction of descent, where some jump changes
sign.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.lapack import dpotrs

from tlambda.data.design import SPARSE_FACTOR_LIMIT, Design
from tlambda.data.matrix import SparseMatrix
from tlambda.data.triangular import fold_rows, safe_cholesky
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.penalties.terms import Absolute
from tlambda.solvers.quadratic.generalized_lasso.right_inverse import InverseColumns, right_inverse
from tlambda.solvers.quadratic.generalized_lasso.splines import Splines
from tlambda.util.arrays import Array, Indices, Mask, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

Solve = Callable[[Array], Array]


def penalty_term(model: Model) -> Absolute:
    assert model.structure and model.structure.generalized_lasso
    return model.structure.generalized_lasso


def signal_matrix(model: Model) -> SparseMatrix | None:
    """A as a sparse matrix, if D is differences and no row of X has two entries; else None.

    The faces of such a signal have banded systems.
    """
    design, order, matrix = model.design, penalty_term(model).order, model.design.matrix
    if not order or design.y is None or design.transform.responses:  # its rows must be those of X
        return None
    if not isinstance(matrix, SparseMatrix):
        left = np.ones(design.y.size) if design.weights is None else np.sqrt(design.weights)
        right = design.transform.x_mean / design.transform.x_scale
        for rows in slice(1), slice(None):  # most data shows in its first row that it is no signal
            shifts = np.outer(left[rows], right)
            entries = matrix.rows(rows) + shifts
            entries[np.abs(entries) <= ROUNDING * np.abs(shifts)] = 0.0
            if np.count_nonzero(entries, axis=1).max() > 1:
                return None
        matrix = SparseMatrix(sparse.csc_array(entries), left, right, matrix.norms)
    is_signal = np.bincount(matrix.entries.indices).max(initial=0) <= 1
    return matrix if is_signal and np.count_nonzero(matrix.norms) > order else None


class System:
    """What all the faces of one model share."""

    def __init__(self, model: Model) -> None:
        self.design: Design = model.design
        self.term, signal = penalty_term(model), signal_matrix(model)
        self.matrix, self.is_banded = signal or self.design.matrix, signal is not None
        self.free = self.design.p - self.term.weights.size
        self.free_rank = model.free_space.rank if model.free_space else 0
        norms = self.matrix.norms
        self.norms = np.maximum(norms, norms.min(where=norms > 0, initial=norms.max() or 1.0))
        self.row_size = np.sqrt(np.mean(self.design.target**2))
        # Neither A nor g sees these directions, so the factors hold b still along them.
        self._pins = np.zeros((0, self.design.p))
        if model.free_space and model.null_space is not None and self.free_rank < self.free:
            space = model.free_space
            unseen = model.null_space @ (linalg.null_space(space.right) / space.units[:, None])
            self._pins = np.linalg.qr(self.norms[:, None] * unseen)[0].T * self.norms

    def basis(self, knots: Indices) -> Splines | InverseColumns:
        if self.term.order:
            return Splines(knots, self.design.p, self.term.order)
        return InverseColumns(knots, self._inverse, self.free)

    @cached_property
    def _inverse(self) -> Any:
        return right_inverse(self.term.matrix)

    def solver(self, basis: Splines | InverseColumns, ridge: Array) -> Solve:
        """Multiplication by the inverse of BᵀAᵀAB + diag(ridge)."""
        if self.is_banded and isinstance(basis, Splines):
            return self._banded_solver(basis, ridge)
        if not basis.size:
            return np.copy
        if basis.size > SPARSE_FACTOR_LIMIT and not self.design.is_dense:
            raise SolverError(
                f"the fit has over {SPARSE_FACTOR_LIMIT:,} pieces, the limit of the exact method "
                "on sparse X; use a larger lam or a smaller t"
            )
        B, gram = basis.matrix, np.diag(ridge)
        for block in self._row_blocks(B):
            gram += block.T @ block
        factor = safe_cholesky(gram, np.sqrt(gram.diagonal()))
        if factor is None:
            factor = reduce(fold_rows, self._row_blocks(B), np.diag(np.sqrt(ridge)))
        return lambda v: dpotrs(factor, v)[0]

    def _row_blocks(self, B: Any) -> Iterator[Array]:
        """Yield A·B in dense blocks of rows, and then the rows that fix the unseen directions."""
        if isinstance(A := self.matrix, SparseMatrix):
            entries, means, step = (A.entries @ B).tocsr(), A.right @ B, 1000
            for rows in (slice(start, start + step) for start in range(0, A.shape[0], step)):
                yield entries[rows].toarray() - np.outer(A.left[rows], means)
        else:
            yield (B.T @ self._columns).T
        if self._pins.size:
            yield self._pins @ B

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.matrix.rows().T)

    def _banded_solver(self, basis: Splines, ridge: Array) -> Solve:
        """`solver` for a signal, whose AᵀA is a diagonal less the centring, which has rank one."""
        A: Any = self.matrix
        solve = basis.solver(self._diagonal, ridge)
        if self._pins.size or not self.design.transform.intercept:
            return solve
        ones = solve(basis.tdot(A.entries.T @ A.left))  # the intercept's column, fitted on the face
        pivot = squared_norms(A.left - A.entries @ basis.dot(ones)) + ridge @ ones**2
        return lambda v: solve(v) + ones * (ones @ v / pivot)

    @cached_property
    def _diagonal(self) -> Array:
        A: Any = self.matrix
        return A.entries.power(2).sum(axis=0)  # type: ignore[no-any-return]


class Face:
    def __init__(self, system: System, signs: Array) -> None:
        self.system, self.signs, self.knots = system, signs, np.flatnonzero(signs != 0)
        self.slopes = signs[self.knots] * system.term.weights[self.knots]
        self.basis = system.basis(self.knots)
        self.sizes = np.sqrt(self.basis.sums(system.norms**2))
        """What the rounding error in each column of A·B is relative to."""
        self.solve = system.solver(self.basis, (system.design.tolerance * self.sizes) ** 2)

    def with_signs(self, at: Indices | int, signs: Array | float) -> "Face":
        changed = self.signs.copy()
        changed[at] = signs
        return Face(self.system, changed)

    @cached_property
    def rate(self) -> float:
        """−dt/dλ."""
        return -float(FaceFit(self, 0 * self.system.design.target, 1.0).terms.sum())

    @property
    def is_singular(self) -> bool:
        """Whether one step of inverse iteration shows a singular value near the ridge."""
        ridge, probe = self.system.design.tolerance * self.sizes, np.cos(np.arange(self.sizes.size))
        return bool(np.abs(ridge * self.solve(ridge * probe)).max(initial=0.0) > 1e-4)


class FaceFit:
    """The minimum on a face."""

    def __init__(self, face: Face, target: Array, lam: float) -> None:
        self.face, self.lam, basis, A = face, float(lam), face.basis, face.system.matrix
        linear = basis.jumps_transposed(lam / 2 * face.slopes)
        c, self.coef, self.residual = np.zeros(basis.size), np.zeros(A.shape[1]), target
        for _ in range(6):
            self._correlations = A.tdot(self.residual)
            step = face.solve(basis.tdot(self._correlations) - linear)
            self._last_image = A.dot(move := basis.dot(step))
            c, self.residual = c + step, self.residual - self._last_image
            self.coef += move
            if squared_norms(step * face.sizes) <= 1e-24 * squared_norms(c * face.sizes):
                break
        self._c, self.terms = c, face.slopes * basis.jumps(c)
        """The knots' terms of g: negative where a jump is against its sign."""

    @cached_property
    def rounding(self) -> Array:
        """The rounding error in `terms`."""
        face = self.face
        errors = ROUNDING * (np.abs(self._c) + face.system.row_size / face.sizes)
        return np.abs(face.slopes) * face.basis.jump_errors(errors)

    @cached_property
    def closed(self) -> Mask:
        """The knots whose jumps are 0, or against their signs."""
        return self.terms <= self.rounding

    @cached_property
    def gradient(self) -> Array:
        """The loss's gradient, updated so that the last step has allowed for its rounding."""
        return -2 * (self._correlations - self.face.system.matrix.tdot(self._last_image))

    @cached_property
    def dual(self) -> Array:
        """u/w, where Dᵀu = −gradient. The fit is optimal once this is within ±λ."""
        face = self.face
        return face.basis.dual(-self.gradient, self.lam * face.slopes) / face.system.term.weights

    @property
    def is_least_squares(self) -> bool:
        system = self.face.system
        size = np.linalg.norm(system.design.target)
        return bool((np.abs(self.gradient) <= 2 * ROUNDING * size * system.norms).all())
