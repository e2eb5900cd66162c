"""Subproblems whose first-order steps are the sweeps of block coordinate descent in `sweeps`."""

from itertools import chain, count, pairwise
from typing import Any

import numpy as np

from tlambda.data.matrix import Matrix
from tlambda.solvers.quadratic import sweeps
from tlambda.solvers.quadratic.columns import unrolled
from tlambda.solvers.quadratic.subproblem import CHECK_COST, STEPS, Descent, Subproblem
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import cached_property

CHEAP_GRAM = 200
"""The Gram matrix of this many columns costs no more than the sweeps for one λ."""


class CoordinateDescent(Subproblem):
    blocks: Any
    """g, as `sweep` takes it."""

    @property
    def metric(self) -> Array:
        """A diagonal matrix that dominates each block's own part of 2AᵀA."""
        return 2 * np.square(self.norms)

    @cached_property
    def swept(self) -> tuple[Matrix, Array | None]:
        """The columns that the sweeps see, and their Gram matrix where that repays its cost."""
        base = unrolled(self.matrix)[0]
        k = base.shape[1]
        is_cheap = k <= CHEAP_GRAM or self.columns.size == self.p
        return self.matrix, base.gram() if is_cheap and k**2 <= base.stored else None

    @cached_property
    def work(self) -> sweeps.Work:
        return sweeps.Work.of(*self.swept, self.target, self.metric)

    @cached_property
    def sweep_cost(self) -> float:
        """The cost of one sweep."""
        A = self.work.single.hessian
        entries = float((A.spans[:, 1] - A.spans[:, 0]).sum())
        return entries * (0.06 if A.rows is None else 1.0) + 30 * self.columns.size + 500

    @property
    def check_cost(self) -> float:
        return CHECK_COST / 4 + self._sweeps_per_check * self.sweep_cost

    @property
    def _sweeps_per_check(self) -> int:
        return max(STEPS, int(CHECK_COST / self.sweep_cost))

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        coefs, level = np.array([coef]), np.array([lam], dtype=float)
        # After a Newton step, one pass is often all that is needed: it makes the zeros exact.
        for turns in pairwise(chain([0], count(1, self._sweeps_per_check))):
            _, error = self.sweep(level, coefs, precision, turns)
            yield coefs[0].copy(), error

    def hessian_of(self, some: Indices) -> Array:
        """The loss's Hessian in some coefficients, as a new array."""
        if self.hessian is None:
            return 2 * self.matrix.take(some).gram()
        return self.hessian[some].take(some, axis=1)

    def sweep(self, lams: Array, coefs: Array, precision: float, turns: Any) -> tuple[int, float]:
        """Run `sweeps.solve` on this subproblem."""
        return sweeps.solve(self.work, self.blocks, lams, coefs, precision, turns)
