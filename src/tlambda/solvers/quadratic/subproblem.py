"""min ½‖z − A·b‖² + μ·g(b) over some columns of A: cheap steps, and Newton's when they are slow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.penalties.base import Face
from tlambda.solvers.quadratic.newton import sliding_step
from tlambda.solvers.quadratic.pace import Pace
from tlambda.util.arrays import EPS, Array, Indices

Descent = Iterator[tuple[Array, float]]
"""Iterates, each with its distance from optimality as a multiple of the tolerance."""

STEPS = 6
"""Cheap steps between two looks at the optimality conditions."""

PATIENCE = 300
"""How many looks may pass without the error halving. A leap counts for five."""

DENSE_ENTRIES = 16_000_000
"""The largest array that is formed for Newton's method."""


class Subproblem(ABC):
    """Coefficients here are those of `columns`, and a pull is Aᵀr."""

    def __init__(self, model: Model, columns: Indices) -> None:
        design = model.design
        self.penalty, self.columns, self.p = model.penalty, columns, design.p
        is_whole = np.array_equal(columns, np.arange(design.p))
        self.matrix = design.matrix if is_whole else design.matrix.take(columns)
        self.target, self.is_dense = design.target, design.is_dense
        self.length = float(np.linalg.norm(self.target)) or 1.0
        norms = self.matrix.norms
        self.norms = np.where(norms > 0, norms, norms.max() or 1.0)
        has_gram = columns.size**2 <= max(2 * self.matrix.stored, 40_000)
        self.gram = self.matrix.gram() if has_gram else None
        self._look_cost = (
            1e5 + STEPS * (columns.size**2 if has_gram else 2 * self.matrix.stored) / 5
        )
        self._correlations = design.correlations[columns]

    @abstractmethod
    def descend(self, coef: Array, mu: float, precision: float) -> Descent:
        """Endless cheap steps from coef. Iterates have exact zeros."""

    @abstractmethod
    def leap(self, coef: Array, mu: float, precision: float) -> Array:
        """A costly move that ill-conditioning does not slow."""

    @abstractmethod
    def leap_cost(self, coef: Array) -> float:
        """Roughly in nanoseconds, of which only ratios matter; inf where there is no such move."""

    @abstractmethod
    def value(self, coef: Array) -> float:
        """g(b)."""

    def minimize(self, coef: Array, mu: float, precision: float, pace: Pace) -> Array:
        descent = self.descend(coef, mu, precision)
        best, idle, looks, last = np.inf, 0, 0, np.inf
        while idle < PATIENCE:
            coef, error = next(descent)
            pace.record(last, error, has_leapt=not looks)
            if error <= 1:
                return coef
            best, idle = (error, 0) if error < best / 2 else (best, idle + 1)
            looks, last = looks + 1, error
            cost = self.leap_cost(coef) / self._look_cost
            is_stuck = cost < np.inf and min(looks, idle) >= PATIENCE / 4
            if is_stuck or pace.favours_leap(looks, error, cost):
                descent = self.descend(self.leap(coef, mu, precision), mu, precision)
                idle, looks = idle + 5, 0
        raise SolverError(f"stalled at lam={2 * mu:.10g}, as the data is too ill-conditioned")

    def pull(self, coef: Array) -> Array:
        if self.gram is None:
            return self.exact_pull(coef)
        return self._correlations - self.gram @ coef

    def exact_pull(self, coef: Array) -> Array:
        """From the residual, so that the condition number is not squared."""
        return self.matrix.tdot(self.target - self.matrix.dot(coef))

    def embed(self, coef: Array) -> Array:
        """With zeros for the other columns."""
        whole = np.zeros(self.p)
        whole[self.columns] = coef
        return whole

    def allowance(self, pull: Array, precision: float) -> Array:
        """The imbalance that `precision` allows, relative both to each column and to λ."""
        sizes: Array = np.minimum(self.length * self.norms, np.abs(pull).max())
        return precision * sizes

    def noise(self, coef: Array) -> float:
        """The rounding in the length of the residual."""
        return 4 * EPS * float(self.length + np.abs(coef) @ self.matrix.norms)

    def is_better(self, new: Array, new_pull: Array, old: Array, pull: Array, mu: float) -> bool:
        """Whether the objective falls from old to new, or moves by no more than its rounding."""
        charge = mu * self.value(old)
        rise = mu * self.value(new) - charge - (new - old) @ (pull + new_pull) / 2
        return bool(
            rise <= 16 * EPS * abs(charge) + self.noise(old) * (abs(new - old) @ self.norms)
        )

    def accelerate(
        self, coef: Array, step: Callable[[Array], Array], metric: Array | float
    ) -> Iterator[Array]:
        """Every few iterates of a proximal gradient `step`, with momentum that restarts uphill."""
        ahead, run = coef, 0
        while True:
            for _ in range(STEPS):
                before, coef = coef, step(ahead)
                moved = coef - before
                run = run + 1 if (metric * (coef - ahead)) @ moved >= 0 else 0
                ahead = coef + run / (run + 3) * moved
            yield coef

    def curvature(self, units: Array | float) -> float:
        """A little over the largest eigenvalue of AᵀA, with columns divided by `units`."""
        matrix, gram = self.matrix, self.gram
        vector = np.random.default_rng(0).normal(size=self.columns.size)
        for _ in range(15):
            vector /= blas.dnrm2(vector) or 1.0
            vector /= units
            vector = (matrix.tdot(matrix.dot(vector)) if gram is None else gram @ vector) / units
        return 1.1 * float(blas.dnrm2(vector)) or 1.0

    def newton_step(self, coef: Array, mu: float, face: Face, hessian: Array) -> Array:
        """Newton's step within `face`, shortened until the objective falls."""
        pull = self.exact_pull(coef)
        slope = face.basis @ pull - mu * face.gradient
        direction = sliding_step(hessian, slope, face.edges, face.room)
        return self.backtracked(coef, pull, direction @ face.basis, mu)

    def backtracked(self, coef: Array, pull: Array, step: Array, mu: float) -> Array:
        """The longest of step, step/2, ... that lowers the objective, if any does."""
        for share in 0.5 ** np.arange(12):
            trial: Array = coef + share * step
            if self.is_better(trial, self.pull(trial), coef, pull, mu):
                return trial
        return coef

    def newton_cost(self, m: int) -> float:
        """For a face of dimension m."""
        n, k = self.matrix.shape
        if not m or m * (m if self.is_dense else max(n, k)) > DENSE_ENTRIES:
            return np.inf
        forming = 2 * m * k if self.gram is not None else n * (k + m**2 / 100)
        return 6e5 + forming + 4 * m**2 + m**3 / 150

    @cached_property
    def transpose(self) -> Array:
        """Aᵀ, with each column of A contiguous."""
        return np.ascontiguousarray(self.matrix.rows().T)
