"""Least squares at some solutions. Its duality gaps are computed without cancellation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.matrix import BLOCK_ENTRIES, DenseMatrix, Matrix, SparseMatrix
from tlambda.data.row_space import RowSpace
from tlambda.duality import bounds
from tlambda.duality.bounds import Slopes
from tlambda.duality.datafit.interface import Datafit
from tlambda.results.solution import DualPoint, Solution
from tlambda.util.arrays import EPS, Array, Indices, squared_norms
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import BUDGET_ACCURACY, RIGOROUS_TOL, ROUNDING, residual_rounding

FACTOR_LIMIT = 2000
"""The most columns that a tighter bound may factor."""

CACHED_ENTRIES = 125_000
"""A few arrays of so many numbers stay in the cache."""

CANCELLATION = 1e3
"""Terms of A·b up to this many times as large as they need be may raise a gap's tolerance."""


class SquaresFit(Datafit):
    """L = ‖z − A·b‖² + a constant, and w = 2(A·b − z)."""

    @property
    def batch_size(self) -> int:
        # Without products with all of X to share, a batch is quickest where it stays in the cache.
        entries, fewest = (CACHED_ENTRIES, 8) if self.solutions[-1].slope else (BLOCK_ENTRIES, 16)
        return max(entries // max(self.design.matrix.shape), fewest)

    @cached_property
    def _residuals(self) -> Array:
        return self.design.residuals(self.coefs)

    @cached_property
    def losses(self) -> Any:
        return squared_norms(self._residuals) + self.design.offset

    @cached_property
    def _own_spreads(self) -> Any:
        """Σ ‖aⱼ‖·|bⱼ|, the size of the terms of A·b."""
        return np.abs(self.coefs) @ self.design.matrix.norms

    @cached_property
    def _spreads(self) -> Any:
        """The same, but no more than the fitted values call for.

        Otherwise a wrong answer could excuse any gap, by vast coefficients that X cannot see.
        """
        design, own = self.design, self._own_spreads
        # A target of 0 has no size, so g and the constraints alone set that of b.
        needed = np.sqrt(design.tss or np.inf) + np.sqrt(self.losses)
        if (own > CANCELLATION * needed).any() and (space := design.row_space):
            shortest = space.solve(design.reduced.matrix.dot(self.coefs))
            needed = np.maximum(needed, np.abs(shortest) @ design.matrix.norms)
        return np.minimum(own, CANCELLATION * needed)

    @cached_property
    def _noise(self) -> Any:
        """The rounding error in the length of each residual."""
        return 2 * residual_rounding(np.sqrt(self.design.tss), self._spreads)

    @property
    def loss_rounding(self) -> Any:
        return self._noise * (2 * np.sqrt(self.losses) + self._noise) + 2 * ROUNDING * self.losses

    @property
    def gap_rounding(self) -> Any:
        return self._noise * (self._noise + 4 * self._spreads)

    def units(self, penalty_terms: Array) -> Any:
        """The loss that has been removed, or the objective that is left, whichever is less.

        Neither a large residual nor one dominant feature then hides anything. Near b = 0, what the
        best single column would remove stands in for the first.
        """
        design, norms = self.design, self.design.matrix.norms
        by_one = ((design.correlations / norms) ** 2).max(where=norms > 0, initial=0.0)
        removed = abs(design.target @ design.target - squared_norms(self._residuals))
        units = np.fmin(np.fmax(removed, by_one), self.losses + abs(penalty_terms))
        cap = np.inf if self.model.null_space is None else design.tss  # where b = 0 is free
        return np.fmax(units, np.fmax(np.fmin(self._noise**2 / RIGOROUS_TOL, cap), 1e-300))

    @cached_property
    def slopes(self) -> Slopes:
        w, gradients, solutions = -2 * self._residuals, None, self.solutions
        if not self.coefs.any():
            gradients = np.tile(-2 * self.design.correlations, (len(w), 1))
        elif 2 * sum(s.slope is not None for s in solutions) > len(solutions):
            pairs = zip(solutions, w, strict=True)
            known = [s.slope or (row, self.design.matrix.tdot(row)) for s, row in pairs]
            w, gradients = map(np.array, zip(*known, strict=True))
        return self._slopes(self._residuals, w, self._noise, gradients)

    def _slopes(self, residuals: Array, w: Array, noise: Any, gradients: Any = None) -> Slopes:
        """The dual points w, made orthogonal to the part of the fit that costs nothing."""
        if gradients is None or self.model.free_space:
            gradients = self.design.matrix.tdot(w := self.model.unexplained(w))
        return Slopes(gradients, lambda s: squared_norms(residuals + s[:, None] / 2 * w), noise)

    def loss_gap(self, i: int, dual: DualPoint) -> tuple[float, float]:
        design, coef = self.design.reduced, self.coefs[i]
        gap = squared_norms(design.residuals(coef) + dual.w / 2)
        gap += dual.w @ design.matrix.dot(coef - dual.coef)
        share = self._spreads[i] / self._own_spreads[i] if self._own_spreads[i] else 1.0
        return float(gap), share * dual.rounding + self._noise[i] ** 2

    def tighter_gaps(
        self, i: int, lam: float, t: float, near: Solution | None
    ) -> Iterator[tuple[float, float]]:
        model, design, known = self.model, self.design, self.model.structure
        coef, residual = self.coefs[i], self._residuals[i]
        noise, spread, rounding = self._noise[i], self._spreads[i], self.gap_rounding[i]
        direct = noise**2 + 4 * ROUNDING * float(np.linalg.norm(residual)) * spread

        def gap_at(r: Array, error: float = 0.0, allows: bool = False) -> float:
            slopes = self._slopes(residual[None], -2 * r[None], np.array([error]))
            at = coef[None], np.array([lam]), np.array([t])
            return float(bounds.duality_gaps(model, *at, slopes, allows)[0])

        has_formula = model.penalty.trusted and bounds.has_closed_form(model)
        if near and lam and has_formula:  # its gap is of second order in the change of λ
            yield gap_at(lam / near.lam * design.residuals(near.coef)), rounding
        if self.solutions[i].lam_max is not None and model.null_space is not None:
            yield float(squared_norms(residual - model.unexplained(residual))), noise**2
        if lam == 0 or (model.null_space is not None and lam * t <= 1e-6 * design.tss):
            # The least-squares residual is dual feasible, because g >= 0.
            penalty_term = lam * t if lam else 0.0
            yield float(squared_norms(residual)) + penalty_term, direct
            yield design.removable(coef) + penalty_term, direct
        if g := model.piecewise or (model.penalty.piecewise if model.is_lasso else None):
            free, *_, slopes, curvatures = g.face(coef, among=design.matrix.norms > 0)
            is_linear = (curvatures == 0) | (lam == 0)
            if 0 < is_linear.sum() <= FACTOR_LIMIT and lam < np.inf:
                exact = self._stationary(residual, free[is_linear], lam * slopes[is_linear])
                error = 2 * ROUNDING * float(np.linalg.norm(exact))
                yield gap_at(exact, error, True), direct + 4 * error * spread
            if model.piecewise:
                yield gap_at(residual, noise, True), direct + 4 * noise * spread
        elif known is None or not has_formula or not 0 < lam < np.inf:
            return
        elif known.is_quadratic and design.is_dense and design.p <= FACTOR_LIMIT:
            # The problem is least squares on A stacked over √λ·L, so the gap is known exactly.
            root = np.sqrt(lam) * (np.diag(known.root) if known.root.ndim == 1 else known.root)
            space = RowSpace.of(np.vstack([design.matrix.rows(), root]), design.tolerance)
            stacked = np.concatenate([residual, -root @ coef])
            yield float(squared_norms(stacked @ space.left)), direct
        elif known.is_absolute:
            yield gap_at(residual, 2 * noise, True), rounding
            # Beside a faint square the conjugate is steep, so w is shortened until that is 0.
            if model.offers("lam_max"):
                top = known.lam_max(design.matrix.tdot(2 * residual)) * (1 + ROUNDING)
                yield (gap_at(lam / top * residual) if lam <= top < np.inf else np.inf), rounding
        elif model.offers("dual_norm"):
            # The plain gap again, with what rounding does to the dual norm and to g allowed for.
            jitter = (
                EPS * coef * (-1) ** np.arange(coef.size) * spread / (self._own_spreads[i] or 1)
            )
            rounding += t * known.dual_norm(2 * noise * design.matrix.norms)
            yield gap_at(residual), rounding + 4 * lam * known.value(jitter)

    def _stationary(self, residual: Array, free: Indices, slopes: Array) -> Array:
        """The nearest residual that meets the KKT conditions 2aⱼᵀr = slopeⱼ of some columns."""
        columns = self.design.matrix.take(free)
        space = RowSpace.of(columns.rows(), self.design.tolerance)
        for _ in range(2):  # the second pass is iterative refinement
            miss = slopes / 2 - columns.tdot(residual)
            residual = residual + space.left @ (space.right @ (miss / space.units) / space.values)
        return residual

    def hessian_root(self, basis: Any) -> Matrix | None:
        """A·Nᵀ, with the norms that its columns' rounding errors are relative to."""
        if basis.nnz == basis.shape[0] and (basis.data == 1).all():
            return self.design.matrix.take(basis.indices)
        used = np.unique(basis.indices)
        matrix, basis = self.design.matrix.take(used), basis[:, used]
        norms = np.sqrt(basis.power(2) @ matrix.norms**2)
        if isinstance(matrix, SparseMatrix):
            entries = sparse.csc_array(matrix.entries @ basis.T)
            return SparseMatrix(entries, matrix.left, basis @ matrix.right, norms)
        return DenseMatrix(matrix.rows() @ basis.T, norms)

    @property
    def cancels(self) -> bool:
        return bool(EPS * self._terms > BUDGET_ACCURACY / 10 * np.sqrt(self.design.tss))

    def gradient_error(self, direction: Array) -> float:
        """It has two parts: one through the residual, and one through the fit."""
        matrix, length = self.design.matrix, np.linalg.norm
        by_residual = length(direction * matrix.norms) * np.sqrt(self.losses[0])
        return EPS * float(by_residual + length(matrix.dot(direction)) * self._terms)

    @property
    def _terms(self) -> float:
        return float(np.linalg.norm(self.coefs[0] * self.design.matrix.norms))
