"""Block descent, for sums of absolute values, squares and group norms."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from tlambda.arrays import Array, Indices
from tlambda.engines.newton import degrees_of_freedom
from tlambda.engines.subproblem import STEPS, Descent, Subproblem
from tlambda.engines.working_set import FEW, WorkingSetEngine
from tlambda.kernels.block_descent import Charges, imbalance, shrink_all, sweep
from tlambda.penalties.base import Blocks, Face
from tlambda.task import Task

LARGEST_BLOCK = 200
"""With a larger group than this, all groups take gradient steps together."""

DF_LIMIT = 1000
"""df costs a factorization: it is found up to this size of support, on a path up to `FEW`."""


class Grouping:
    """The penalty on some columns, which are in order of their groups."""

    def __init__(self, blocks: Blocks, columns: Indices) -> None:
        groups = blocks.groups[columns]
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
        self.sizes = np.diff(self.starts)
        self.labels = np.repeat(np.arange(self.sizes.size), self.sizes)
        self.is_separable = self.sizes.size == columns.size
        self.l1, self.l2 = blocks.l1[columns], 2 * blocks.l2[columns]
        self.weights = blocks.group_weights[groups[self.starts[:-1]]]

    def charges(self, mu: float) -> Charges:
        return Charges(mu * self.l1, mu * self.l2, mu * self.weights, self.starts)

    def lengths(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self.labels, coef**2))

    def value(self, coef: Array) -> float:
        separable = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return float(separable + self.weights @ self.lengths(coef))

    def hessian(self, coef: Array) -> Array:
        """Within the support."""
        support = np.flatnonzero(coef)
        hessian, labels = np.diag(self.l2[support]), self.labels[support]
        if not self.is_separable:
            lengths = self.lengths(coef)[labels]
            unit, bending = coef[support] / lengths, self.weights[labels] / lengths
            i, j = np.nonzero(labels[:, None] == labels)
            hessian[i, j] += bending[i] * ((i == j) - unit[i] * unit[j])
        return hessian

    def face(self, coef: Array) -> Face:
        """The support, up to where a coefficient changes sign or a group passes through 0."""
        support = np.flatnonzero(coef)
        b, labels, m = coef[support], self.labels[support], support.size
        l1, l2, weights = self.l1[support], self.l2[support], self.weights[labels]
        unit = b / self.lengths(coef)[labels]
        signed = l1 > 0
        bounded = np.flatnonzero(signed | (weights > 0))
        # A coefficient with an l1 charge has an edge of its own; the others share their group's.
        firsts = np.flatnonzero(signed[bounded] | (np.diff(labels[bounded], prepend=-1) != 0))
        normals = np.where(signed, np.sign(b), unit)[bounded]
        edges = sparse.csr_array((normals, bounded, [*firsts, bounded.size]), (firsts.size, m))
        basis = sparse.csr_array((np.ones(m), support, np.arange(m + 1)), (m, coef.size))
        gradient = l1 * np.sign(b) + l2 * b + weights * unit
        return Face(basis, gradient, edges, edges @ b, self.hessian(coef))


class BlockSubproblem(Subproblem):
    def __init__(self, task: Task, columns: Indices, grouping: Grouping) -> None:
        super().__init__(task, columns)
        self.grouping = grouping

    def value(self, coef: Array) -> float:
        return self.grouping.value(coef)

    def leap(self, coef: Array, mu: float) -> Array:
        return self.newton_step(coef, mu, self.grouping.face(coef))

    def leap_cost(self, coef: Array) -> float:
        return self.newton_cost(np.count_nonzero(coef))

    def descend(self, coef: Array, mu: float, precision: float) -> Descent:
        charges = self.grouping.charges(mu)
        has_rows = self.gram is not None or self.is_dense
        if has_rows and self.grouping.sizes.max() <= LARGEST_BLOCK:
            iterates = self._sweeps(coef, mu, charges)
        else:
            iterates = self._gradient_steps(coef, charges)
        for coef, pull in iterates:
            allowed = self.allowance(pull, precision) + self.noise(coef) * self.norms
            yield coef, float((np.abs(imbalance(coef, pull, charges)) / allowed).max())

    def _sweeps(self, coef: Array, mu: float, charges: Charges) -> Iterator[tuple[Array, Array]]:
        """Passes over the groups, and every few an Anderson extrapolation if that is better."""
        is_gram, iterates = self.gram is not None, np.empty((STEPS + 1, coef.size))

        def state_at(coef: Array) -> Array:
            return self.pull(coef) if is_gram else self.target - coef @ self._rows

        def pull_of(state: Array) -> Array:
            return state if is_gram else self._rows @ state

        state = state_at(coef)
        while True:
            iterates[0] = coef
            sweep(iterates, state, self._rows, is_gram, *self._own_blocks, charges)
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
        return self.curvature(self.norms) * self.norms**2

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

    def __init__(self, task: Task, tol: float, points: int) -> None:
        super().__init__(task, tol, points)
        self._blocks = self.penalty.blocks(self.design.p)
        self._order = np.argsort(self._blocks.groups, kind="stable")
        self._whole = Grouping(self._blocks, self._order)
        self._df_limit = DF_LIMIT if points == 1 else FEW

    def restrict(self, chosen: Indices) -> BlockSubproblem:
        groups = self._blocks.groups
        columns = self._order[np.isin(groups[self._order], groups[chosen])]
        return BlockSubproblem(self.task, columns, Grouping(self._blocks, columns))

    def urgency(self, coef: Array, pull: Array, mu: float) -> Array:
        """Equal within a group, so that groups enter whole."""
        whole, order, urgency = self._whole, self._order, np.empty(coef.size)
        left = imbalance(coef[order], pull[order], whole.charges(mu))
        urgency[order] = np.abs(left) if whole.is_separable else whole.lengths(left)[whole.labels]
        return urgency

    def df(self, active: BlockSubproblem, coef: Array, lam: float) -> float | None:
        coef, support = coef[active.columns], np.flatnonzero(coef[active.columns])
        if not 0 < support.size <= self._df_limit:
            return None if support.size else 0.0
        gram = active.matrix.take(support).gram()
        return degrees_of_freedom(gram, lam / 2 * active.grouping.hessian(coef))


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
