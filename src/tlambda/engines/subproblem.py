"""min ½‖z − A·b‖² + μ·g(b) over some columns of A: cheap steps, and Newton's when they are slow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import blas

from tlambda.arrays import EPS, Array, Indices
from tlambda.engines.newton import newton_direction
from tlambda.errors import SolverError
from tlambda.penalties.base import Face
from tlambda.task import Task

Descent = Iterator[tuple[Array, float]]
"""Iterates, each with its distance from optimality as a multiple of the tolerance."""

STEPS = 6
"""Cheap steps between two looks at the optimality conditions."""

PATIENCE = 300
"""How many looks may pass without the error halving. A Newton step counts for five."""

DENSE_ENTRIES = 16_000_000
"""The largest array that is formed for Newton's method."""


class Subproblem(ABC):
    """Coefficients here are those of `columns`, and a pull is Aᵀr."""

    def __init__(self, task: Task, columns: Indices) -> None:
        design = task.design
        self.penalty, self.columns, self.p = task.penalty, columns, design.p
        is_whole = np.array_equal(columns, np.arange(design.p))
        self.matrix = design.matrix if is_whole else design.matrix.take(columns)
        self.target, self.is_dense = design.target, design.is_dense
        self.length = float(np.linalg.norm(self.target)) or 1.0
        norms = self.matrix.norms
        self.norms = np.where(norms > 0, norms, norms.max() or 1.0)
        has_gram = columns.size**2 <= max(2 * self.matrix.stored, 40_000)
        self.gram = self.matrix.gram() if has_gram else None
        self._correlations = design.correlations[columns]

    @abstractmethod
    def descend(self, coef: Array, mu: float, precision: float) -> Descent:
        """Endless cheap steps from coef. Iterates have exact zeros."""

    @abstractmethod
    def face(self, coef: Array, mu: float) -> Face:
        """The smooth piece of g around coef."""

    @abstractmethod
    def face_size(self, coef: Array) -> float:
        """The dimension of that face; inf where it is not known."""

    @abstractmethod
    def value(self, coef: Array) -> float:
        """g(b)."""

    def minimize(self, coef: Array, mu: float, precision: float) -> Array:
        """Newton steps in whenever the cheap steps have cost about as much as it will."""
        descent = self.descend(coef, mu, precision)
        best, idle, looks = np.inf, 0, 0
        while idle < PATIENCE:
            coef, error = next(descent)
            if error <= 1:
                return coef
            best, idle = (error, 0) if error < best / 2 else (best, idle + 1)
            looks += 1
            if looks >= self._newton_cost(self.face_size(coef)):
                descent = self.descend(self._newton(coef, mu), mu, precision)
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
        return precision * np.minimum(self.length * self.norms, np.abs(pull).max())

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

    def face_gram(self, face: Face) -> Array:
        """(A·basis)ᵀ(A·basis)."""
        if self.gram is not None:
            return face.basis.T @ (face.basis.T @ self.gram).T  # type: ignore[no-any-return]
        images = self.matrix.dot(face.basis.T.toarray())
        return images @ images.T

    def _newton_cost(self, m: float) -> float:
        """In looks. Both costs are roughly nanoseconds; only their ratio matters."""
        n, k = self.matrix.shape
        if self.gram is None and m * max(n, k) > DENSE_ENTRIES:
            return np.inf
        product = 2 * self.matrix.stored if self.gram is None else k**2
        forming = m * (product + n * m) / 50 if self.gram is None else m * k
        return (3e5 + forming + 4 * m**2 + m**3 / 150) / (5e4 + STEPS * product / 6)

    def _newton(self, coef: Array, mu: float) -> Array:
        if not coef.any():
            return coef
        face, pull = self.face(coef, mu), self.exact_pull(coef)
        step = face.basis @ newton_direction(face, self.face_gram(face), face.basis.T @ pull, mu)
        for share in 0.5 ** np.arange(12):
            trial: Array = coef + share * step
            if self.is_better(trial, self.pull(trial), coef, pull, mu):
                return trial
        return coef
