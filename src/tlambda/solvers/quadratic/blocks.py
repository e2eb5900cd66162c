"""Block descent, for sums of absolute values, squares and group norms."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tlambda.model import Model
from tlambda.solvers.quadratic.block_descent import Charges, imbalance, shrink_all, sweep
from tlambda.solvers.quadratic.dual_newton import dual_newton
from tlambda.solvers.quadratic.grouping import Grouping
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

    def leap(self, coef: Array, mu: float, precision: float) -> Array:
        if self._is_wide(coef):
            coef, has_helped = self._dual_leap(coef, mu, precision)
            if has_helped or self.newton_cost(int(np.count_nonzero(coef))) == np.inf:
                return coef
        hessian = self.grouping.add_hessian(self.support_gram(coef), coef, mu)
        return self.newton_step(coef, mu, self.grouping.face(coef), hessian)

    def _dual_leap(self, coef: Array, mu: float, precision: float) -> tuple[Array, bool]:
        """The new point, and whether it is much nearer: this is sure only close to the minimum."""
        pull, charges = self.pull(coef), self.grouping.charges(mu)
        tolerance = float((self.allowance(pull, precision) / self.norms).min())
        found = dual_newton(self.transpose, self.target, self.grouping, coef, mu, tolerance)
        new = self.backtracked(coef, pull, found - coef, mu)
        wanted = max(self._error(coef, pull, charges, precision) / 10, 1)
        return new, self._error(new, self.pull(new), charges, precision) <= wanted

    def support_gram(self, coef: Array) -> Array:
        support = np.flatnonzero(coef)
        if self.gram is None:
            return self.matrix.take(support).gram()
        return self.gram[support].take(support, axis=1)

    def leap_cost(self, coef: Array) -> float:
        n, m = self.target.size, int(np.count_nonzero(coef))
        return 3e5 + n * m * (8 + n / 50) if self._is_wide(coef) else self.newton_cost(m)

    def _is_wide(self, coef: Array) -> bool:
        """Whether the support outnumbers the rows, and g curves on all of it."""
        n, m = self.target.size, int(np.count_nonzero(coef))
        fits = self.is_dense and FEW < m > n and n**2 <= DENSE_ENTRIES
        return fits and self.grouping.is_curved

    def descend(self, coef: Array, mu: float, precision: float) -> Descent:
        charges = self.grouping.charges(mu)
        has_rows = self.gram is not None or self.is_dense
        if has_rows and self.grouping.sizes.max() <= LARGEST_BLOCK:
            iterates = self._sweeps(coef, mu, charges)
        else:
            iterates = self._gradient_steps(coef, charges)
        return ((b, self._error(b, pull, charges, precision)) for b, pull in iterates)

    def _error(self, coef: Array, pull: Array, charges: Charges, precision: float) -> float:
        allowed = self.allowance(pull, precision) + self.noise(coef) * self.norms
        return float((np.abs(imbalance(coef, pull, charges)) / allowed).max())

    def _sweeps(self, coef: Array, mu: float, charges: Charges) -> Iterator[tuple[Array, Array]]:
        """Passes over the groups, and every few an Anderson extrapolation if that is better."""
        is_gram, iterates = self.gram is not None, np.empty((STEPS + 1, coef.size))

        def state_at(coef: Array) -> Array:
            return self.pull(coef) if is_gram else self.target - coef @ self._rows

        def pull_of(state: Array) -> Array:
            return state if is_gram else self._rows @ state

        state, work = state_at(coef), np.empty((2, coef.size))
        # After a leap, one pass is often all that is needed: it makes the zeros exact.
        iterates[0] = coef
        sweep(iterates[:2], state, self._rows, is_gram, *self._own_blocks, charges, work)
        yield (coef := iterates[1].copy()), pull_of(state)
        while True:
            iterates[0] = coef
            sweep(iterates, state, self._rows, is_gram, *self._own_blocks, charges, work)
            coef, pull = iterates[-1].copy(), pull_of(state)
            yield coef, pull
            trial = _extrapolated(iterates, self.norms)
            state = state_at(trial)
            if self.is_better(trial, pull_of(state), coef, pull, mu):
                coef = trial
            else:
                state = state_at(coef)

    def _gradient_steps(self, coef: Array, charges: Charges) -> Iterator[tuple[Array, Array]]:
        def step(coef: Array) -> Array:
            moved = self.pull(coef) + self._metric * coef
            shrink_all(moved, self._metric, charges)
            return moved

        return ((b, self.pull(b)) for b in self.accelerate(coef, step, self._metric))

    @cached_property
    def _metric(self) -> Array:
        """A diagonal that dominates AᵀA."""
        metric: Array = self.curvature(self.norms) * self.norms**2
        return metric

    @cached_property
    def _rows(self) -> Array:
        return self.transpose if self.gram is None else self.gram

    @cached_property
    def _own_blocks(self) -> tuple[Array, Array]:
        """Each group's Gram block, and a diagonal that dominates it whatever the columns' units."""
        starts, sizes = self.grouping.starts[:-1], self.grouping.sizes
        blocks, metric = np.zeros((self.columns.size, sizes.max())), self.norms**2
        for size in np.unique(sizes[sizes > 1]):
            members = starts[sizes == size, None] + np.arange(size)
            if self.gram is None:
                grams = np.array([(a := self._rows[j : j + size]) @ a.T for j in members[:, 0]])
            else:
                grams = self.gram[members[:, :, None], members[:, None]]
            blocks[members, :size], norms = grams, self.norms[members]
            largest = np.linalg.eigvalsh(grams / norms[:, None] / norms[:, :, None])[:, -1:]
            metric[members] *= np.maximum(largest, 1.0)
        return blocks, metric


class BlockDescent(WorkingSetEngine[BlockSubproblem]):
    name = "blocks"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._blocks = self.penalty.blocks(self.design.p)
        self._order = np.argsort(self._blocks.groups, kind="stable")
        self._whole = Grouping(self._blocks, self._order)

    def restrict(self, chosen: Indices) -> BlockSubproblem:
        groups = self._blocks.groups
        columns = self._order[np.isin(groups[self._order], groups[chosen])]
        return BlockSubproblem(self.model, columns, Grouping(self._blocks, columns))

    def urgency(self, coef: Array, pull: Array, mu: float) -> Array:
        """Equal within a group, so that groups enter whole."""
        whole, order, urgency = self._whole, self._order, np.empty(coef.size)
        left = imbalance(coef[order], pull[order], whole.charges(mu))
        urgency[order] = np.abs(left) if whole.is_separable else whole.lengths(left)[whole.labels]
        return urgency

    def df(self, active: BlockSubproblem, coef: Array, lam: float) -> float | None:
        coef, support = coef[active.columns], np.flatnonzero(coef[active.columns])
        if not 0 < support.size <= (DF_LIMIT if self.points == 1 else FEW):
            return None if support.size else 0.0
        gram = active.support_gram(coef)
        return degrees_of_freedom(gram, active.grouping.add_hessian(gram.copy(), coef, lam / 2))


def _extrapolated(iterates: Array, norms: Array) -> Array:
    """Anderson's: the affine mix of iterates whose steps cancel best, on the last one's support."""
    steps = np.diff(iterates, axis=0) * norms
    products = steps @ steps.T
    products.flat[:: len(steps) + 1] *= 1 + 1e-12
    _, mix, failed = lapack.dposv(products / (products[0, 0] or 1.0), np.ones(len(steps)))
    last: Array = iterates[-1].copy()
    if not failed and mix.sum() > 0:
        last += (mix / mix.sum()) @ (iterates[1:] - last) * (last != 0)
    return last
