"""min ‖z − A·b‖² + λ·g(b), where g is a sum of absolute values, squares and group norms.

Block coordinate descent (Tseng, "Convergence of a block coordinate descent method for
nondifferentiable minimization", 2001), and Newton steps on the support. It stops on the KKT
residual.
"""

from functools import cached_property

import numpy as np

from tlambda.model import Model
from tlambda.solvers.quadratic.blocks.dual_newton import dual_newton
from tlambda.solvers.quadratic.blocks.grouping import Grouping, prox, sweep
from tlambda.solvers.quadratic.descent import CoordinateDescent
from tlambda.solvers.quadratic.newton import degrees_of_freedom
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES
from tlambda.solvers.quadratic.working_set import FEW, WorkingSetEngine
from tlambda.util.arrays import Array, Indices

LARGEST_BLOCK = 200
"""With a larger group than this, all groups take gradient steps together."""

DF_LIMIT = 1000
"""df costs a factorization: it is found up to this size of support, on a path up to `FEW`."""


class BlockSubproblem(CoordinateDescent):
    def __init__(self, model: Model, columns: Indices, grouping: Grouping) -> None:
        super().__init__(model, columns)
        self.grouping = grouping

    def value(self, coef: Array) -> float:
        return self.grouping.value(coef)

    def kkt_residual(self, coef: Array, gradient: Array, lam: float) -> Array:
        return self.grouping.kkt_residual(coef, gradient, lam)

    def prox(self, v: Array, metric: Array, lam: float) -> Array:
        prox(v, metric, self.grouping.times(lam))
        return v

    def sweep(self, iterates: Array, state: Array, lam: float) -> None:
        weights, work = self.grouping.times(lam), np.empty((2, self.columns.size))
        by_hessian = self.hessian is not None
        sweep(iterates, state, self.rows, by_hessian, *self._own_blocks, weights, work)

    @property
    def can_sweep(self) -> bool:
        return super().can_sweep and self.grouping.sizes.max() <= LARGEST_BLOCK

    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        if self._is_wide(coef):
            coef, has_helped = self._dual_step(coef, lam, precision)
            if has_helped or self.face_cost(int(np.count_nonzero(coef))) == np.inf:
                return coef
        hessian = self.grouping.add_hessian(self.hessian_of(np.flatnonzero(coef)), coef, lam)
        return self.step_on_face(coef, lam, self.grouping.face(coef), hessian)

    def _dual_step(self, coef: Array, lam: float, precision: float) -> tuple[Array, bool]:
        """The new point, and whether it is much nearer: this is sure only close to the minimum."""
        gradient = self.gradient(coef)
        tolerance = float((self.tolerance(gradient, precision) / self.norms).min()) / 2
        found = dual_newton(self.transpose, self.target, self.grouping, coef, lam, tolerance)
        new = self.backtracked(coef, gradient, found - coef, lam)
        wanted = max(self.error(coef, gradient, lam, precision) / 10, 1)
        return new, self.error(new, self.gradient(new), lam, precision) <= wanted

    def newton_cost(self, coef: Array) -> float:
        n, m = self.target.size, int(np.count_nonzero(coef))
        return 3e5 + n * m * (8 + n / 50) if self._is_wide(coef) else self.face_cost(m)

    def _is_wide(self, coef: Array) -> bool:
        """Whether the support outnumbers the rows, and g curves on all of it."""
        n, m = self.target.size, int(np.count_nonzero(coef))
        fits = self.is_dense and FEW < m > n and n**2 <= DENSE_ENTRIES
        return fits and self.grouping.is_curved

    @cached_property
    def _own_blocks(self) -> tuple[Array, Array]:
        """Each group's block of 2AᵀA, and a diagonal that dominates it in any units."""
        starts, sizes = self.grouping.starts[:-1], self.grouping.sizes
        blocks, metric = np.zeros((self.columns.size, sizes.max())), 2 * self.norms**2
        for size in np.unique(sizes[sizes > 1]):
            members = starts[sizes == size, None] + np.arange(size)
            if self.hessian is None:
                own = 2 * np.array([(a := self.rows[j : j + size]) @ a.T for j in members[:, 0]])
            else:
                own = self.hessian[members[:, :, None], members[:, None]]
            blocks[members, :size], norms = own, self.norms[members]
            largest = np.linalg.eigvalsh(own / norms[:, None] / norms[:, :, None])[:, -1:]
            metric[members] *= np.maximum(largest / 2, 1.0)
        return blocks, metric


class BlockDescent(WorkingSetEngine[BlockSubproblem]):
    name = "blocks"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._order = np.argsort(self.structure.groups.labels, kind="stable")
        self._whole = Grouping(self.structure, self._order)

    def restrict(self, chosen: Indices) -> BlockSubproblem:
        groups = self.structure.groups.labels
        columns = self._order[np.isin(groups[self._order], groups[chosen])]
        return BlockSubproblem(self.model, columns, Grouping(self.structure, columns))

    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        """Equal within a group, so that groups enter whole."""
        whole, order, sizes = self._whole, self._order, np.empty(coef.size)
        kkt = whole.kkt_residual(coef[order], gradient[order], lam)
        sizes[order] = np.abs(kkt) if whole.is_separable else whole.lengths(kkt)[whole.labels]
        return sizes

    def df(self, active: BlockSubproblem, coef: Array, lam: float) -> float | None:
        coef, support = coef[active.columns], np.flatnonzero(coef[active.columns])
        if not 0 < support.size <= (DF_LIMIT if self.points == 1 else FEW):
            return None if support.size else 0.0
        hessian = active.hessian_of(support)
        return degrees_of_freedom(hessian, active.grouping.add_hessian(hessian.copy(), coef, lam))
