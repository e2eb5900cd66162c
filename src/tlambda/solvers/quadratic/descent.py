"""Coordinate descent, for a g that is a sum over single coefficients or over groups.

Every few sweeps are combined by Anderson extrapolation (Bertrand and Massias, "Anderson
acceleration of coordinate descent", 2021). Where columns are not at hand for sweeps, FISTA runs in
a diagonal metric instead. It stops on the KKT residual, as every `Subproblem` does.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tlambda.solvers.quadratic.subproblem import STEPS, Descent, Subproblem
from tlambda.util.arrays import Array, Indices


class CoordinateDescent(Subproblem):
    @abstractmethod
    def kkt_residual(self, coef: Array, gradient: Array, lam: float) -> Array:
        """The subgradient of the objective that is nearest to 0."""

    @abstractmethod
    def prox(self, v: Array, metric: Array, lam: float) -> Array:
        """argmin ½Σ metricⱼbⱼ² − v·b + λ·g(b). It may overwrite v."""

    @abstractmethod
    def sweep(self, iterates: Array, state: Array, lam: float) -> None:
        """Fill each row of `iterates` with one pass from the row before, and update `state`.

        With a Hessian, `rows` is that and `state` is the gradient. Otherwise they are Aᵀ and −r.
        """

    @property
    def can_sweep(self) -> bool:
        return self.hessian is not None or self.is_dense

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        iterates = self._sweeps(coef, lam) if self.can_sweep else self._gradient_steps(coef, lam)
        return ((b, self.error(b, gradient, lam, precision)) for b, gradient in iterates)

    def error(self, coef: Array, gradient: Array, lam: float, precision: float) -> float:
        allowed = self.tolerance(gradient, precision) + self.rounding(coef)
        return float((np.abs(self.kkt_residual(coef, gradient, lam)) / allowed).max())

    def hessian_of(self, some: Indices) -> Array:
        """That of the loss in some coefficients, as a new array."""
        if self.hessian is None:
            return 2 * self.matrix.take(some).gram()
        return self.hessian[some].take(some, axis=1)

    def _sweeps(self, coef: Array, lam: float) -> Iterator[tuple[Array, Array]]:
        by_hessian, iterates = self.hessian is not None, np.empty((STEPS + 1, coef.size))

        def state_at(coef: Array) -> Array:
            return self.gradient(coef) if by_hessian else coef @ self.rows - self.target

        def gradient_of(state: Array) -> Array:
            return state if by_hessian else self.rows @ (2 * state)

        state = state_at(coef)
        # After a Newton step, one pass is often all that is needed: it makes the zeros exact.
        iterates[0] = coef
        self.sweep(iterates[:2], state, lam)
        yield (coef := iterates[1].copy()), gradient_of(state)
        while True:
            iterates[0] = coef
            self.sweep(iterates, state, lam)
            coef, gradient = iterates[-1].copy(), gradient_of(state)
            yield coef, gradient
            trial = _extrapolated(iterates, self.norms)
            state = state_at(trial)
            if self.is_better(trial, gradient_of(state), coef, gradient, lam):
                coef = trial
            else:
                state = state_at(coef)

    def _gradient_steps(self, coef: Array, lam: float) -> Iterator[tuple[Array, Array]]:
        def step(coef: Array) -> Array:
            return self.prox(self._metric * coef - self.gradient(coef), self._metric, lam)

        return ((b, self.gradient(b)) for b in self.accelerate(coef, step, self._metric))

    @cached_property
    def _metric(self) -> Array:
        """A diagonal that dominates 2AᵀA."""
        metric: Array = self.lipschitz(self.norms) * self.norms**2
        return metric

    @cached_property
    def rows(self) -> Array:
        return self.transpose if self.hessian is None else self.hessian


def _extrapolated(iterates: Array, norms: Array) -> Array:
    """The affine combination of iterates whose steps cancel best. What has stopped stays put."""
    steps = np.diff(iterates, axis=0) * norms
    products = steps @ steps.T
    products.flat[:: len(steps) + 1] *= 1 + 1e-12
    _, mix, failed = lapack.dposv(products / (products[0, 0] or 1.0), np.ones(len(steps)))
    last: Array = iterates[-1].copy()
    if not failed and mix.sum() > 0:
        last += (mix / mix.sum()) @ (iterates[1:] - last) * ((last != 0) & (steps[-1] != 0))
    return last
