"""min ‖z − A·b‖² + λ·Σ wⱼ|bⱼ| on large sparse data, where a dense factor would be slow.

Coordinate descent (Friedman, Hastie and Tibshirani, "Regularization paths for generalized linear
models via coordinate descent", 2010) with successive over-relaxation. It stops when the moves of a
sweep show each KKT residual to be small beside λ·wⱼ. Where it stalls, the homotopy takes over.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tlambda.data.design import SPARSE_FACTOR_LIMIT
from tlambda.data.matrix import SparseMatrix
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.quadratic.homotopy.engine import Homotopy, lasso_df
from tlambda.solvers.quadratic.homotopy.tracer import feasible_size
from tlambda.solvers.quadratic.subproblem import Descent, Subproblem
from tlambda.solvers.quadratic.vectors import dot, soft
from tlambda.solvers.quadratic.working_set import WorkingSetEngine
from tlambda.util.arrays import Array, Indices, reciprocal
from tlambda.util.jit import vectorized

SWEEPS = 8


class SparseLasso(WorkingSetEngine[Subproblem]):
    name, precision = "coordinate", 1e-11

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        assert model.lasso is not None
        (self._weights, self._cone), self._has_stalled = model.lasso, False

    @classmethod
    def accepts(cls, model: Model) -> bool:
        is_large = min(model.design.matrix.shape) > SPARSE_FACTOR_LIMIT
        return is_large and not model.design.is_dense and Homotopy.accepts(model)

    def restrict(self, chosen: Indices) -> Subproblem:
        return SparseSubproblem(
            self.model, chosen, self._weights[chosen], self._cone.take(chosen, axis=1)
        )

    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        sizes = feasible_size(-gradient, self._cone) if self.model.box else np.abs(gradient)
        sizes -= lam * self._weights
        return sizes.clip(min=0.0, out=sizes)

    def df(self, active: Subproblem, coef: Array, lam: float) -> int:
        return lasso_df(self.model, self._weights, coef)

    def penalized_path(self, lams: Sequence[float]) -> list[Solution]:
        if not self._has_stalled:
            with suppress(SolverError):
                return super().penalized_path(lams)
        self._has_stalled = True
        return self._homotopy.penalized_path(lams)

    def least_squares(self) -> Solution:
        """By LSMR where the solution is unique, as it is if random coefficients are recovered."""
        design, norms = self.design, self.design.matrix.norms
        if design.transform.n > np.count_nonzero(norms):
            probe = np.random.default_rng(0).normal(size=design.p) * reciprocal(norms)
            recovered = replace(design, target=design.matrix.dot(probe)).ordinary_solution
            coef, is_unique = (
                design.ordinary_solution,
                (np.abs(recovered - probe) * norms).max() < 1e-8,
            )
            if is_unique and (coef == np.clip(coef, *self._cone)).all():
                return Solution(coef, 0.0, lasso_df(self.model, self._weights, coef))
        return self._homotopy.least_squares()

    def knots(self) -> list[Solution]:
        return self._homotopy.knots()

    @cached_property
    def _homotopy(self) -> Homotopy:
        return Homotopy(self.model, self.tol, self.points)


class SparseSubproblem(Subproblem):
    matrix: SparseMatrix

    def __init__(self, model: Model, columns: Indices, weights: Array, cone: Array) -> None:
        super().__init__(model, columns)
        self.weights, self.cone = weights, cone

    def value(self, coef: Array) -> float:
        return float(self.weights @ np.abs(coef))

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        A, entries, thresholds = self.matrix, self.matrix.entries, lam * self.weights
        unsigned = f"u{entries.indices.itemsize}"  # spares each access a test for wrap-around
        csc = entries.data, entries.indices.view(unsigned), entries.indptr.view(unsigned)
        coef, moves = coef * (A.norms > 0), np.zeros(coef.size)
        total_weight, exact_steps = float(A.left @ A.left), 0.5 / self.norms**2
        while True:
            # The fuller the support, the worse its condition and the more over-relaxing helps.
            steps = (1 + 0.7 * min(np.count_nonzero(coef) / self.target.size, 1)) * exact_steps
            residual = self.target - entries @ coef
            _sweeps(csc, A.right, total_weight, steps, thresholds, self.cone, coef, residual, moves)
            allowed = steps * (precision * thresholds + 2 * self.rounding(coef))
            yield coef, float((np.abs(moves) / allowed).max())


@vectorized
def _sweeps(
    csc: tuple[Array, Any, Any],
    right: Array,
    total_weight: float,
    steps: Array,
    thresholds: Array,
    cone: Array,
    coef: Array,
    residual: Array,
    moves: Array,
) -> None:
    """Update `coef` and `residual` = z − entries·coef, where A = entries − left·rightᵀ."""
    values, rows, starts = csc
    shift = dot(right, coef)
    for _ in range(SWEEPS):
        for j in range(coef.size):
            correlation = total_weight * right[j] * shift
            for at in range(starts[j], starts[j + 1]):
                correlation += values[at] * residual[rows[at]]
            new = soft(coef[j] + 2 * steps[j] * correlation, steps[j] * thresholds[j])
            new = min(max(new, cone[0, j]), cone[1, j])
            move = moves[j] = new - coef[j]
            if move:
                coef[j], shift = new, shift + right[j] * move
                for at in range(starts[j], starts[j + 1]):
                    residual[rows[at]] -= move * values[at]
