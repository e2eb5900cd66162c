"""min ‖z − A·b‖² + λ·g(b) over some columns of A.

Cheap first-order steps find the support, and Newton steps take over when they promise to be
quicker. It stops once each column's KKT residual is within `Subproblem.tolerance`, or within its
own rounding error, and raises when that residual stops falling.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, log

import numpy as np
from scipy.linalg import blas

from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.penalties.face import Piece
from tlambda.solvers.quadratic.newton import bounded_step
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING, residual_rounding

Descent = Iterator[tuple[Array, float]]
"""Iterates, each with its error: the KKT residual as a multiple of what is tolerated."""

STEPS = 6
"""First-order steps between two convergence checks."""

CHECK_COST = 1e5
"""What a check costs in Python. Costs are roughly in nanoseconds, and only their ratios matter."""

PATIENCE = 300
"""How many checks may pass without the error halving. A Newton step counts for five."""

DENSE_ENTRIES = 16_000_000
"""The largest array that is formed for Newton's method."""


@dataclass
class Convergence:
    """Running averages of the fall in log(error), which are carried along a path."""

    per_check: float = 3.0
    per_newton_step: float = 0.0

    def record(self, before: float, after: float, by_newton: bool) -> None:
        """Add one fall in the error to the running average of its kind of step."""
        if before < inf and after < inf:
            fall = max(log(before / max(after, 1e-3)), 0.0)
            if by_newton:
                self.per_newton_step = (self.per_newton_step + fall) / 2
            else:
                self.per_check = (self.per_check + fall) / 2

    def favours_newton(self, checks: int, error: float, cost: float) -> bool:
        """Whether to take a Newton step, which costs as much as `cost` checks.

        It does if first-order steps have already taken that long, or are expected to.
        """
        forgone = 2 * cost * self.per_check
        is_ready = checks >= max(2, cost / 4) or self.per_newton_step > forgone
        return checks >= cost or (is_ready and log(error) > forgone)


class Subproblem(ABC):
    """The problem on some columns. Coefficients and gradients are those of `columns` alone."""

    def __init__(self, model: Model, columns: Indices) -> None:
        self.design = design = model.design
        self.penalty, self.columns, self.p = model.penalty, columns, design.p
        is_whole = np.array_equal(columns, np.arange(design.p))
        self.matrix = design.matrix if is_whole else design.matrix.take(columns)
        self.target, self.is_dense = design.target, design.is_dense
        self.target_norm = float(np.linalg.norm(self.target)) or 1.0
        norms = self.matrix.norms
        self.norms = np.where(norms > 0, norms, norms.max() or 1.0)
        self._has_hessian = columns.size**2 <= max(2 * self.matrix.stored, 40_000)

    @cached_property
    def hessian(self) -> Array | None:
        """2AᵀA, unless that is much larger than A."""
        return 2 * self.matrix.gram() if self._has_hessian else None

    @property
    @abstractmethod
    def check_cost(self) -> float:
        """The cost of one iterate of `descend`."""

    @abstractmethod
    def value(self, coef: Array) -> float:
        """g(b)."""

    @abstractmethod
    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        """Yield endless iterates of a first-order method from `coef`. They have exact zeros."""

    @abstractmethod
    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        """The coefficients after a second-order step, which ill-conditioning does not slow."""

    @abstractmethod
    def newton_cost(self, coef: Array) -> float:
        """The cost of `newton_step` from `coef`; inf if it cannot be taken."""

    @abstractmethod
    def meet_budgets(self, starts: Array, lams: Array, ts: Array, precision: float) -> Array:
        """The solutions at the first few budgets after the two `starts`. Their λ go in `lams`."""

    def follow(self, starts: Array, lams: Sequence[float], precision: float) -> Array:
        """The solutions at the first few λ, where they come cheaply. `starts` are guesses."""
        return starts[:0]

    def minimize(self, coef: Array, lam: float, precision: float, rates: Convergence) -> Array:
        """The solution at λ, from the start `coef`. `rates` is updated."""
        descent = self.descend(coef, lam, precision)
        best, idle, checks, last = inf, 0, 0, inf
        while idle < PATIENCE:
            coef, error = next(descent)
            rates.record(last, error, by_newton=not checks)
            if error <= 1:
                return coef
            best, idle = (error, 0) if error < best / 2 else (best, idle + 1)
            checks, last = checks + 1, error
            cost = self.newton_cost(coef) / self.check_cost
            is_stuck = cost < inf and min(checks, idle) >= PATIENCE / 4
            if is_stuck or rates.favours_newton(checks, error, cost):
                descent = self.descend(self.newton_step(coef, lam, precision), lam, precision)
                idle, checks = idle + 5, 0
        raise SolverError(f"stalled at lam={lam:.10g}, as the data is too ill-conditioned")

    def gradient(self, coef: Array, by_residual: bool = False) -> Array:
        """The loss's gradient. `by_residual` is slower than the Hessian, but has less rounding."""
        if by_residual or self.hessian is None:
            return self.matrix.tdot(2 * (self.matrix.dot(coef) - self.target))
        return self.hessian @ coef - 2 * self.design.correlations[self.columns]

    def embed(self, coef: Array) -> Array:
        """All p coefficients, with zeros for the other columns."""
        whole = np.zeros(self.p)
        whole[self.columns] = coef
        return whole

    def tolerance(self, gradient: Array, precision: float) -> Array:
        """The KKT residual that `precision` allows, relative both to each column and to λ."""
        largest = np.abs(gradient).max(axis=-1, keepdims=True)
        sizes: Array = np.minimum(2 * self.target_norm * self.norms, largest)
        return precision * sizes

    def rounding(self, coef: Array) -> Array:
        """The rounding error in each entry of the gradient."""
        spread = np.abs(coef) @ self.matrix.norms
        errors: Array = np.multiply.outer(residual_rounding(self.target_norm, spread), self.norms)
        return errors

    def is_better(
        self, new: Array, new_gradient: Array, old: Array, gradient: Array, lam: float
    ) -> bool:
        """Whether the objective falls from old to new, or moves by no more than its rounding."""
        before = lam * self.value(old)
        rise = lam * self.value(new) - before + (new - old) @ (gradient + new_gradient) / 2
        return bool(rise <= 2 * ROUNDING * abs(before) + abs(new - old) @ self.rounding(old))

    def lipschitz(self, units: Array | float) -> float:
        """A little over the largest eigenvalue of 2AᵀA, with columns divided by `units`."""
        A, hessian = self.matrix, self.hessian
        vector = np.random.default_rng(0).normal(size=self.columns.size)
        for _ in range(15):
            vector /= blas.dnrm2(vector) or 1.0
            vector /= units
            vector = (2 * A.tdot(A.dot(vector)) if hessian is None else hessian @ vector) / units
        return 1.1 * float(blas.dnrm2(vector)) or 1.0

    def step_on_face(self, coef: Array, lam: float, face: Piece, hessian: Array) -> Array:
        """Newton's step within `face`, on which the whole objective has this Hessian."""
        gradient = self.gradient(coef, by_residual=True)
        slope = face.basis @ gradient + lam * face.gradient
        step = bounded_step(hessian, slope, face.edges, face.room) @ face.basis
        return self.backtracked(coef, gradient, step, lam)

    def face_cost(self, m: int) -> float:
        """The `newton_cost` of a face of dimension m."""
        n, k = self.matrix.shape
        if not m or m * (m if self.is_dense else max(n, k)) > DENSE_ENTRIES:
            return inf
        forming = 2 * m * k if self._has_hessian else n * (k + m**2 / 100)
        if self._has_hessian and "hessian" not in vars(self):  # the first step forms it
            forming += self.matrix.stored * k / 50
        return 6e5 + forming + 4 * m**2 + m**3 / 150

    def rows_cost(self, m: int) -> float:
        """The cost of forming and factoring an n × n system from m columns."""
        n = self.target.size
        return 3e5 + n * m * (8 + n / 50)

    def backtracked(self, coef: Array, gradient: Array, step: Array, lam: float) -> Array:
        """`coef` plus the longest of step, step/2, ... that lowers the objective, if any does."""
        for share in 0.5 ** np.arange(12):
            trial: Array = coef + share * step
            if self.is_better(trial, self.gradient(trial), coef, gradient, lam):
                return trial
        return coef

    @cached_property
    def transpose(self) -> Array:
        """Aᵀ, with each column of A contiguous."""
        return np.ascontiguousarray(self.matrix.rows().T)
