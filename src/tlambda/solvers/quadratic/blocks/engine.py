"""min ‖z − A·b‖² + λ·g(b), where g is a sum of absolute values, squares and group norms.

Block coordinate descent with Anderson extrapolation (Bertrand and Massias, "Anderson acceleration
of coordinate descent", 2021), and Newton steps on the support. It stops on the KKT residual.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tlambda.model import Model
from tlambda.solvers.quadratic.blocks.dual_newton import dual_newton
from tlambda.solvers.quadratic.blocks.grouping import Grouping, Weights, prox, sweep
from tlambda.solvers.quadratic.newton import degrees_of_freedom
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES, STEPS, Descent, Subproblem
from tlambda.solvers.quadratic.working_set import FEW, WorkingSetEngine
from tlambda.util.arrays import Array, Indices

LARGEST_BLOCK = 200
"""With a larger group than this, all groups take gradient steps together."""

DF_LIMIT = 1000
"""df costs a factorization: it is found up to this size of support, on a path up to `FEW`."""


class BlockSubproblem(Subproblem):
    def __init__(self, model: Model, columns: Indices, grouping: Grouping) -> None:
        super().__init__(model, columns)
        self.grouping = grouping

    def value(self, coef: Array) -> float:
        return self.grouping.value(coef)

    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        if self._is_wide(coef):
            coef, has_helped = self._dual_step(coef, lam, precision)
            if has_helped or self.face_cost(int(np.count_nonzero(coef))) == np.inf:
                return coef
        hessian = self.grouping.add_hessian(self.support_hessian(coef), coef, lam)
        return self.step_on_face(coef, lam, self.grouping.face(coef), hessian)

    def _dual_step(self, coef: Array, lam: float, precision: float) -> tuple[Array, bool]:
        """The new point, and whether it is much nearer: this is sure only close to the minimum."""
        gradient = self.gradient(coef)
        tolerance = float((self.tolerance(gradient, precision) / self.norms).min()) / 2
        found = dual_newton(self.transpose, self.target, self.grouping, coef, lam, tolerance)
        new = self.backtracked(coef, gradient, found - coef, lam)
        wanted = max(self._error(coef, gradient, lam, precision) / 10, 1)
        return new, self._error(new, self.gradient(new), lam, precision) <= wanted

    def support_hessian(self, coef: Array) -> Array:
        support = np.flatnonzero(coef)
        if self.hessian is None:
            return 2 * self.matrix.take(support).gram()
        return self.hessian[support].take(support, axis=1)

    def newton_cost(self, coef: Array) -> float:
        n, m = self.target.size, int(np.count_nonzero(coef))
        return 3e5 + n * m * (8 + n / 50) if self._is_wide(coef) else self.face_cost(m)

    def _is_wide(self, coef: Array) -> bool:
        """Whether the support outnumbers the rows, and g curves on all of it."""
        n, m = self.target.size, int(np.count_nonzero(coef))
        fits = self.is_dense and FEW < m > n and n**2 <= DENSE_ENTRIES
        return fits and self.grouping.is_curved

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        weights = self.grouping.times(lam)
        has_rows = self.hessian is not None or self.is_dense
        if has_rows and self.grouping.sizes.max() <= LARGEST_BLOCK:
            iterates = self._sweeps(coef, lam, weights)
        else:
            iterates = self._gradient_steps(coef, weights)
        return ((b, self._error(b, gradient, lam, precision)) for b, gradient in iterates)

    def _error(self, coef: Array, gradient: Array, lam: float, precision: float) -> float:
        allowed = self.tolerance(gradient, precision) + self.rounding(coef)
        return float((np.abs(self.grouping.kkt_residual(coef, gradient, lam)) / allowed).max())

    def _sweeps(self, coef: Array, lam: float, weights: Weights) -> Iterator[tuple[Array, Array]]:
        """Passes over the groups, and every few an Anderson extrapolation if that is better."""
        by_hessian, iterates = self.hessian is not None, np.empty((STEPS + 1, coef.size))

        def state_at(coef: Array) -> Array:
            return self.gradient(coef) if by_hessian else coef @ self._rows - self.target

        def gradient_of(state: Array) -> Array:
            return state if by_hessian else self._rows @ (2 * state)

        state, work = state_at(coef), np.empty((2, coef.size))
        # After a Newton step, one pass is often all that is needed: it makes the zeros exact.
        iterates[0] = coef
        sweep(iterates[:2], state, self._rows, by_hessian, *self._own_blocks, weights, work)
        yield (coef := iterates[1].copy()), gradient_of(state)
        while True:
            iterates[0] = coef
            sweep(iterates, state, self._rows, by_hessian, *self._own_blocks, weights, work)
            coef, gradient = iterates[-1].copy(), gradient_of(state)
            yield coef, gradient
            trial = _extrapolated(iterates, self.norms)
            state = state_at(trial)
            if self.is_better(trial, gradient_of(state), coef, gradient, lam):
                coef = trial
            else:
                state = state_at(coef)

    def _gradient_steps(self, coef: Array, weights: Weights) -> Iterator[tuple[Array, Array]]:
        def step(coef: Array) -> Array:
            moved = self._metric * coef - self.gradient(coef)
            prox(moved, self._metric, weights)
            return moved

        return ((b, self.gradient(b)) for b in self.accelerate(coef, step, self._metric))

    @cached_property
    def _metric(self) -> Array:
        """A diagonal that dominates 2AᵀA."""
        metric: Array = self.lipschitz(self.norms) * self.norms**2
        return metric

    @cached_property
    def _rows(self) -> Array:
        return self.transpose if self.hessian is None else self.hessian

    @cached_property
    def _own_blocks(self) -> tuple[Array, Array]:
        """Each group's block of 2AᵀA, and a diagonal that dominates it in any units."""
        starts, sizes = self.grouping.starts[:-1], self.grouping.sizes
        blocks, metric = np.zeros((self.columns.size, sizes.max())), 2 * self.norms**2
        for size in np.unique(sizes[sizes > 1]):
            members = starts[sizes == size, None] + np.arange(size)
            if self.hessian is None:
                own = 2 * np.array([(a := self._rows[j : j + size]) @ a.T for j in members[:, 0]])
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
        hessian = active.support_hessian(coef)
        return degrees_of_freedom(hessian, active.grouping.add_hessian(hessian.copy(), coef, lam))


def _extrapolated(iterates: Array, norms: Array) -> Array:
    """The affine combination of iterates whose steps cancel best, on the last one's support."""
    steps = np.diff(iterates, axis=0) * norms
    products = steps @ steps.T
    products.flat[:: len(steps) + 1] *= 1 + 1e-12
    _, mix, failed = lapack.dposv(products / (products[0, 0] or 1.0), np.ones(len(steps)))
    last: Array = iterates[-1].copy()
    if not failed and mix.sum() > 0:
        last += (mix / mix.sum()) @ (iterates[1:] - last) * (last != 0)
    return last
