"""The lasso on large sparse data, whose support is too large for a dense factor to be quick."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.data.matrix import SparseMatrix
from tlambda.model import Model
from tlambda.penalties.arguments import reciprocal
from tlambda.results.solution import Solution
from tlambda.solvers.quadratic.homotopy.active_set import ROUNDING
from tlambda.solvers.quadratic.homotopy.engine import Homotopy
from tlambda.solvers.quadratic.homotopy.relaxation import relax
from tlambda.util.arrays import Array, Indices

ROUGH, FINE = 1e-3, 1e-11
"""The imbalance left in the optimality conditions, relative to λ."""

SWEEPS, LOOKS = 8, 500
MARGIN = 0.9
"""Columns that would enter at this share of λ are taken too, which saves rounds."""


class Relaxation(Homotopy):
    """Over-relaxed coordinate descent on working sets. Where that stalls, the exact method."""

    name = "relaxation"

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._precision, self._has_stalled = min(FINE, tol / 100), False
        self._begin_at(self.model.free_fit, self._top)

    @classmethod
    def accepts(cls, model: Model) -> bool:
        is_large = min(model.design.matrix.shape) > SPARSE_FACTOR_LIMIT
        return is_large and not model.design.is_dense and super().accepts(model)

    def start_from(self, solution: Solution) -> None:
        if 0 < solution.lam < np.inf and np.isfinite(solution.coef).all():
            self._begin_at(solution.coef * (self.design.matrix.norms > 0), solution.lam / 2)

    def _begin_at(self, coef: Array, mu: float) -> None:
        self._coef, self._mu = coef, mu
        self._pull = self.design.matrix.tdot(self.design.residuals(coef))

    def constrained(self, t: float) -> None:
        return None

    def residual(self, rss: float) -> None:
        return None

    def least_squares(self) -> Solution:
        """By LSMR where the solution is unique, as it is if random coefficients are recovered."""
        design, norms = self.design, self.design.matrix.norms
        if design.transform.n > np.count_nonzero(norms):
            probe = np.random.default_rng(0).normal(size=design.p) * reciprocal(norms)
            recovered = replace(design, target=design.matrix.dot(probe)).ordinary_solution
            if (np.abs(recovered - probe) * norms).max() < 1e-8:
                return self._solution(design.ordinary_solution, 0.0)
        return super().penalized_path([0.0])[0]

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        coefs: list[Array] = []
        while (rest := np.array(lams[len(coefs) :]) / 2).size and not self._has_stalled:
            if rest[0] < self._mu / 2 and self._mu > 1e-6 * self._top:
                self._solve(np.array([self._mu / 2]), ROUGH)
            else:
                coefs += self._solve(rest[rest >= 0.65 * rest[0]][:10], self._precision)
        solutions = list(map(self._solution, coefs, lams))
        return solutions + super().penalized_path(lams[len(coefs) :])

    def _solve(self, mus: Array, precision: float) -> list[Array]:
        """Solutions that share a working set, and one product to check the other columns."""
        design, columns = self.design, np.flatnonzero(self._coef)
        coefs = np.tile(self._coef, (mus.size, 1))
        is_first, wanted = True, np.abs(self._pull) - MARGIN * mus[-1] * self._weights
        while True:
            columns = np.union1d(columns, np.flatnonzero((wanted > 0) & (design.matrix.norms > 0)))
            block, part = design.matrix.take(columns), coefs[:, columns]
            assert isinstance(block, SparseMatrix)
            for i, mu in enumerate(mus):
                if is_first and i:
                    part[i] = _extrapolated(mus[:i], part[:i], mu)
                if not self._descend(block, columns, part[i], mu, precision):
                    self._has_stalled = True
                    return []
            coefs[:, columns] = part
            pulls = design.matrix.tdot(design.target - block.dot(part))
            self._coef, self._pull, self._mu = coefs[-1], pulls[-1].copy(), float(mus[-1])
            pulls[:, columns] = 0.0
            sizes = np.abs(pulls, out=pulls)
            sizes /= mus[:, None] * (1 + precision)
            is_first, largest = False, sizes.max(axis=0) * (design.matrix.norms > 0)
            if (largest <= self._weights).all():
                return list(coefs)
            wanted = largest - MARGIN * self._weights

    def _descend(
        self, block: SparseMatrix, columns: Indices, coef: Array, mu: float, precision: float
    ) -> bool:
        """Sweep until `coef` stops moving; False if it does not."""
        entries, bounds, target = block.entries, mu * self._weights[columns], self.design.target
        unsigned = f"u{entries.indices.itemsize}"  # spares each access a test for wrap-around
        csc = entries.data, entries.indices.view(unsigned), entries.indptr.view(unsigned)
        changes, inverse_squares = np.zeros(coef.size), reciprocal(block.norms**2)
        for _ in range(LOOKS):
            # The fuller the support, the worse its condition and the more over-relaxing helps.
            steps = (1 + 0.7 * min(np.count_nonzero(coef) / target.size, 1)) * inverse_squares
            residual, total = target - entries @ coef, float(block.left @ block.left)
            relax(csc, block.right, total, steps, bounds, coef, residual, changes, SWEEPS)
            noise = ROUNDING * (np.linalg.norm(target) + np.abs(coef) @ block.norms) * block.norms
            if (np.abs(changes) <= steps * (precision * bounds + noise)).all():
                return True
        return False


def _extrapolated(mus: Array, coefs: Array, mu: float) -> Array:
    """Along the line through the last two solutions, as far as each keeps its sign."""
    last: Array = coefs[-1]
    if mus.size < 2 or mus[-2] - mus[-1] <= (mus[-1] - mu) / 4:
        return last
    guess = last + (last - coefs[-2]) * ((mus[-1] - mu) / (mus[-2] - mus[-1]))
    return np.where(guess * last > 0, guess, 0.0)
