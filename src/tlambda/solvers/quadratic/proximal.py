"""min ‖z − A·b‖² + λ·g(b), for any g that offers a prox.

Douglas–Rachford splitting or, on data too large to factor, FISTA (Beck and Teboulle, "A fast
iterative shrinkage-thresholding algorithm for linear inverse problems", 2009). Where that is slow,
Newton steps on a face of g or, if g names none, the proximal point method. It stops at a fixed
point of the proximal gradient step.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from tlambda.model import Model
from tlambda.penalties.face import Piece
from tlambda.penalties.slope import Sorted
from tlambda.solvers.quadratic.budgets import FaceEngine, OnFaces
from tlambda.solvers.quadratic.proximal_point import ProximalPoint
from tlambda.solvers.quadratic.splitting import ROUND, Prox, Splitting
from tlambda.solvers.quadratic.subproblem import (
    CHECK_COST,
    DENSE_ENTRIES,
    STEPS,
    Descent,
    Subproblem,
)
from tlambda.solvers.quadratic.working_set import ROUGH
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

DIFFERENCE_STEP = 1e-7
"""The relative size of the finite differences that stand in for the derivative of the prox."""

COARSEST = 1e-9
"""The most that a large column's rounding error may loosen a small one's relative tolerance."""

FACTOR_LIMIT = 1200
"""The largest Gram matrix whose eigenvalues repay their cost."""


class Proximal(FaceEngine["ProximalSubproblem"]):
    name = "proximal"

    @cached_property
    def takes_all(self) -> bool:
        """Whether a working set would save nothing, as when the prox does not preserve zeros."""
        random, p = np.random.default_rng(0), self.design.p
        v = random.normal(size=p) * (random.random(p) < 0.5)
        spreads = (self.penalty.prox(v.copy(), step)[v == 0].any() for step in (1e-3, 0.1, 1.0))
        return super().takes_all or (not self.penalty.absolute and any(spreads))

    def restrict(self, chosen: Indices) -> "ProximalSubproblem":
        return ProximalSubproblem(self.model, chosen, self._active)

    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        step = 0.5 / (self.design.matrix.norms.max() ** 2 or 1.0)
        return np.abs(self.penalty.prox(coef - step * gradient, step * lam))

    def is_solved(self, active: Subproblem, coef: Array, gradient: Array, lam: float) -> bool:
        """Whether the gradients of the columns left out change no other coefficient's prox.

        They cannot if g is absolute.
        """
        if self.penalty.absolute:
            return True
        seen = active.embed(gradient[active.columns])
        unseen = self.violations(coef, gradient, lam) - self.violations(coef, seen, lam)
        return bool(np.abs(unseen).max() <= 2 * ROUNDING * np.abs(coef).max())


class ProximalSubproblem(OnFaces):
    def __init__(self, model: Model, columns: Indices, before: "ProximalSubproblem | None") -> None:
        super().__init__(model, columns)
        side, room = min(self.matrix.shape), max(self.matrix.stored, DENSE_ENTRIES // 4)
        self._can_split = side <= FACTOR_LIMIT and side * columns.size <= room
        self._splitting: Splitting | None = None
        self._step: float = before._step if before else 0.5 / float(np.mean(self.norms**2))
        """The splitting's step length, which adapts along the path."""
        terms = model.structure.terms if model.structure else []
        is_slope = [type(term) for term in terms] == [Sorted]
        self._slope = Sorted(terms[0].weights[: columns.size]) if is_slope else None

    @property
    def check_cost(self) -> float:
        if self._can_split:
            return ROUND * (CHECK_COST / 2 + min(self.matrix.shape) * self.columns.size / 8)
        return CHECK_COST + STEPS * self.matrix.stored / 2

    def value(self, coef: Array) -> float:
        return float(self.penalty.value(self.embed(coef)))

    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        if not self.penalty.offers("face"):
            return self._proximal_points(coef, lam, precision)
        face, hessian = self.piece(coef)
        if face.curvature.any():
            hessian += lam * face.hessian()
        return self.step_on_face(coef, lam, face, hessian)

    def piece(self, coef: Array) -> tuple[Piece, Array]:
        face = self.penalty.face(self.embed(coef))
        if self.columns.size < self.p:
            face = replace(face, basis=face.basis[:, self.columns])
            face = face.take(np.flatnonzero(np.diff(face.basis.indptr)))
        return face, self._hessian_on(face.basis)

    def can_factor(self, coef: Array) -> bool:
        return self.newton_cost(coef) < np.inf

    def _hessian_on(self, basis: Any) -> Array:
        """The loss's Hessian in the directions that are the rows of `basis`."""
        if self.hessian is not None:
            return basis @ (basis @ self.hessian).T  # type: ignore[no-any-return]
        images = basis @ self.transpose if self.is_dense else self.matrix.dot(basis.toarray())
        return 2 * (images @ images.T)

    def newton_cost(self, coef: Array) -> float:
        if self.penalty.offers("face"):
            m = np.unique(np.abs(coef[coef != 0])).size  # about the dimension of the face
            return self.face_cost(m) + m**3 / 12  # it meets many edges
        n, k = self.matrix.shape
        fits = n <= 1000 and n * k <= DENSE_ENTRIES
        return 30 * n * (2e4 + 2 * self.p + n * (n + k) / 20) if fits else np.inf

    def _proximal_points(self, coef: Array, lam: float, precision: float) -> Array:
        """The coefficients after the proximal point method, for a g that names no face."""

        def prox(v: Array, step: float) -> Array:
            return self._prox(v, step * lam)

        def solve(v: Array, at_v: Array, step: float, right: Array) -> Array:
            """Solve the Newton system, with the prox's Jacobian by finite differences."""
            sizes = np.abs(rows).max(axis=1)
            lengths = DIFFERENCE_STEP * (np.abs(v).max() or 1.0) / np.where(sizes > 0, sizes, 1.0)
            moves = [(prox(v + h * d, step) - at_v) / h for h, d in zip(lengths, rows, strict=True)]
            values, vectors = np.linalg.eigh(np.array(moves) @ rows.T)
            scores: Array = right @ vectors / (1 + 2 * step * np.maximum(values, 0))
            return scores @ vectors.T  # type: ignore[no-any-return]

        def error(coef: Array) -> float:
            return self.error(coef, self.gradient(coef), lam, precision)

        rows = self.matrix.rows()
        return ProximalPoint(rows, self.target, prox, solve).minimize(coef, self._steps[0], error)

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        def prox(v: Array, step: float) -> Array:
            return self._prox(v, step * lam)

        # FISTA often finds a rough answer in less time than the splitting's factor would take.
        tries = min(self.matrix.shape) // 20 if precision >= ROUGH else 0
        for turn, (b, gradient) in enumerate(self._fista(coef, prox)):
            error = self.error(b, gradient, lam, precision)
            if error <= 1 or not self._can_split:
                yield b, error
            elif self._splitting or turn >= tries:
                break
        self._splitting = self._splitting or Splitting(self.matrix)
        for x, at_x, step in self._splitting.iterates(b, gradient, self._step, self.gradient, prox):
            self._step = step
            yield x, self.error(x, at_x, lam, precision)

    def _fista(self, coef: Array, prox: Prox) -> Iterator[tuple[Array, Array]]:
        """Yield b and ∇L by FISTA, with the adaptive restart of O'Donoghue and Candès (2015)."""
        step, ahead, run = self._steps[0], coef, 0
        # After a Newton step, a few steps are often all that is needed: they make zeros exact.
        for count in chain([3], repeat(STEPS)):
            for _ in range(count):
                before, coef = coef, prox(ahead - step * self.gradient(ahead), step)
                moved = coef - before
                run = run + 1 if (coef - ahead) @ moved >= 0 else 0
                ahead = coef + run / (run + 3) * moved
            yield coef, self.gradient(coef)

    def _prox(self, v: Array, step: float) -> Array:
        if self._slope:  # it has no need of the zeros
            return self._slope.prox(v, step)
        if v.size == self.p:
            return self.penalty.prox(v, step)
        return self.penalty.prox(self.embed(v), step)[self.columns]

    @cached_property
    def _steps(self) -> list[float]:
        """The safe step, then longer ones until one suits the smallest column."""
        steps = [1 / self.lipschitz(1.0)]
        while steps[-1] * self.norms.min() ** 2 < 5e-5:
            steps.append(1e3 * steps[-1])
        return steps

    def error(self, coef: Array, gradient: Array, lam: float, precision: float) -> float:
        """How far a proximal gradient step moves `coef`, as a multiple of what is tolerated.

        It tries several lengths, since a short step rounds small moves away.
        """
        ceiling = 2 * COARSEST * self.target_norm * self.norms
        rounding = np.minimum(self.rounding(coef).max(), ceiling)
        allowed = self.tolerance(gradient, precision) + rounding
        for step in self._steps:
            moved = self._prox(coef - step * gradient, step * lam) - coef
            error = (np.abs(moved) / (step * allowed + ROUNDING * np.abs(coef).max())).max()
            if not error <= 1:
                break
        return float(error)
