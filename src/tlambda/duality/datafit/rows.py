"""Any loss at some solutions, from its rows. Streamed rows take a pass for each question."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from tlambda.data.matrix import BLOCK_ENTRIES, DenseMatrix, Matrix
from tlambda.data.sample import Sample
from tlambda.duality import bounds
from tlambda.duality.bounds import Slopes
from tlambda.duality.datafit.interface import Datafit
from tlambda.losses.base import ConjugateLoss, CoupledLoss, SmoothLoss
from tlambda.results.solution import Solution
from tlambda.util.arrays import Array, reciprocal
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, LEAST_UNIT, RIGOROUS_TOL, ROUNDING

HESSIAN_LIMIT = 5000
"""The most directions for which the Hessian of L is formed."""


class RowsFit(Datafit):
    """η and the slopes w = ℓ′(η) have the shape (solutions, rows, K).

    θ is the flat coefficients followed by the K intercepts.
    """

    @property
    def batch_size(self) -> int:
        if self.design.source:
            return len(self.solutions)
        return min(self.model.sample.room, max(BLOCK_ENTRIES // self.design.p, 8))

    @cached_property
    def losses(self) -> Array:
        return self._sums[:, 0] ** self.model.loss.growth

    @property
    def loss_rounding(self) -> Array:
        sample = self.model.sample
        of_terms = KKT_TOL * (abs(self.losses) + abs(sample.saturated))
        return of_terms + ROUNDING * sample.size + sample.rounding

    def units(self, penalty_terms: Array) -> Any:
        """The gap's divisor: the objective less a perfect fit's, clipped by `sample.size`."""
        sample = self.model.sample
        left = abs(self.losses - sample.saturated) + np.nan_to_num(abs(penalty_terms))
        rounding = 10 * ROUNDING * abs(self.losses) / RIGOROUS_TOL
        return np.fmax(np.clip(left, LEAST_UNIT * sample.size, sample.size), rounding)

    @cached_property
    def slopes(self) -> Slopes | None:
        if not self._has_slopes:
            return None
        _, squares, gradients = np.hsplit(self._sums, [1, 2])
        noise = KKT_TOL * np.sqrt(squares)
        # A dual point has no gradient in the intercepts, or in the directions that g leaves free.
        sizes = np.sqrt(self._free.power(2) @ self._norms**2)
        is_feasible = (np.abs(gradients @ self._free.T) <= 100 * noise * sizes).all(axis=1)

        def gaps(shrinks: Array) -> Array:
            found, outside = self.model.sample.scan(partial(self._fenchel_gaps, shrinks))
            return np.where(is_feasible & (outside <= 0), found, np.inf)

        gradients = gradients[:, : self.design.p] * (self.design.matrix.norms > 0)
        return Slopes(gradients, gaps, noise.ravel())

    def tighter_gaps(
        self, i: int, lam: float, t: float, near: Solution | None
    ) -> Iterator[tuple[float, float]]:
        """The closed form again, with the rounding error in each entry of ∇L allowed for."""
        alone = RowsFit(self.model, [solution := self.solutions[i]])
        if self.model.trusted and solution.exact_zeros and (slopes := alone.slopes):
            at = alone.coefs, np.array([lam]), np.array([t])
            yield float(bounds.duality_gaps(self.model, *at, slopes, True)[0]), 0.0

    def hessian_root(self, basis: Any) -> Matrix | None:
        sample, m = self.model.sample, basis.shape[0]
        if m > HESSIAN_LIMIT or not isinstance(sample.loss, SmoothLoss):
            return None
        count = sample.intercepts(self.design.transform.intercept)
        directions = sparse.block_diag([basis, sparse.eye_array(count, sample.K)], "csr")
        whole = sample.scan(lambda rows: rows.hessians(self._etas(rows)[:1], directions)[0]) / 2
        shared, norms = whole[m:, :m], np.sqrt(np.abs(whole.diagonal()[:m]))
        hessian = whole[:m, :m] - shared.T @ np.linalg.lstsq(whole[m:, m:], shared)[0]
        units = reciprocal(norms)
        factor, order, rank, _ = lapack.dpstrf(hessian * units * units[:, None], tol=KKT_TOL)
        return DenseMatrix(np.triu(factor)[:rank, np.argsort(order)] * norms, norms)

    @cached_property
    def _has_slopes(self) -> bool:
        model = self.model
        is_given = isinstance(model.loss, ConjugateLoss) and all(s.slope for s in self.solutions)
        is_known = is_given or isinstance(model.loss, SmoothLoss)
        return is_known and bool(model.piecewise or bounds.has_closed_form(model))

    @cached_property
    def _free(self) -> Any:
        """The directions of θ along which g is known to stay 0, as the rows of a sparse matrix."""
        sample, basis = self.model.sample, self.model.null_space
        basis = np.zeros((self.design.p, 0)) if basis is None else basis
        count = sample.intercepts(self.design.transform.intercept)
        return sparse.block_diag([basis.T, sparse.eye_array(count, sample.K)], "csr")

    @cached_property
    def _norms(self) -> Array:
        """The length of the column of each entry of θ."""
        ones = np.sqrt(self.design.transform.total_weight)
        return np.append(self.design.matrix.norms, np.full(self.model.sample.K, ones))

    @cached_property
    def _sums(self) -> Array:
        """For each solution: L; and where there are slopes, ‖w‖² and the gradient in θ."""
        return self.model.sample.scan(self._sums_over)

    @np.errstate(all="ignore")
    def _sums_over(self, rows: Sample) -> Array:
        etas = self._etas(rows)
        sums = [rows.summands(etas)]
        if self._has_slopes:
            w = self._slopes_in(rows, etas)
            sums += [(rows.weights @ w**2).sum(axis=1), rows.gradients(w)]
        return np.column_stack(sums)

    def _etas(self, rows: Sample) -> Array:
        return np.asarray(rows.etas(self.coefs, [solution.shift for solution in self.solutions]))

    def _slopes_in(self, rows: Sample, etas: Array) -> Array:
        """The solver's subgradients or else ℓ′(η), which is kept if the rows are in memory.

        There it is also moved by a Newton step in the free directions, to make it dual feasible.
        """
        change = np.broadcast_to(0.0, etas.shape)
        if not isinstance(loss := rows.loss, SmoothLoss):
            w = np.array([s.slope[0] for s in self.solutions if s.slope]).reshape(etas.shape)
        elif self.design.source:
            return loss.gradient(etas, rows.columns_of_y)
        else:
            w, free = loss.gradient(etas, rows.columns_of_y), self._free
            free = sparse.diags_array(reciprocal(np.sqrt(free.power(2) @ self._norms**2))) @ free
            if free.shape[0] and np.isfinite(hessians := rows.hessians(etas, free)).all():
                moves, q = rows.moves(free), loss.hessian(etas, rows.columns_of_y)
                along = np.tensordot(w * rows.weights[:, None], moves, ((1, 2), (1, 2)))
                steps = np.matvec(np.linalg.pinv(hessians, hermitian=True), along)
                w -= loss.hessian_times(etas, q, change := np.tensordot(steps, moves, 1))
        self._kept = etas, change if isinstance(loss, CoupledLoss) else w
        return w

    @np.errstate(all="ignore")
    def _fenchel_gaps(self, shrinks: Array, rows: Sample) -> Array:
        """L(η) + L*(w) − w·η for the shrunk w, moved into the domain of L*; and by how much that
        move exceeds its rounding error."""
        loss = rows.loss
        assert isinstance(loss, ConjugateLoss)
        if isinstance(loss, CoupledLoss):
            etas, steps = (each[..., 0] for each in self._kept)
            return np.array([list(map(loss.gap_bound, etas, steps, shrinks)), 0 * shrinks])
        if self.design.source:
            w = self._slopes_in(rows, etas := self._etas(rows))
        else:
            etas, w = self._kept
        w, y = shrinks[:, None, None] * w, rows.columns_of_y
        inside = np.clip(w, *loss.slopes(etas, y))
        terms = loss.fenchel_gaps(etas, y, inside), np.abs(w - inside) - 1e2 * KKT_TOL * np.abs(w)
        return np.array([(rows.weights @ each).sum(axis=1) for each in terms])
