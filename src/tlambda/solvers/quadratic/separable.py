"""min ‖z − A·b‖² + λ·Σ fⱼ(bⱼ), where each fⱼ is convex and piecewise quadratic, within bounds.

Coordinate descent finds each coefficient's piece (Tseng, "Convergence of a block coordinate descent
method for nondifferentiable minimization", 2001). Newton steps then solve for the free ones, which
are at no kink or bound. Where those outnumber the rows, the proximal point method does. It stops on
the KKT residual.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.duality.face import PieceFace
from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.penalties.face import Piece
from tlambda.penalties.piecewise import Pieces, Piecewise, Univariate
from tlambda.results.solution import Solution
from tlambda.solvers.quadratic.budgets import FaceEngine, OnFaces
from tlambda.solvers.quadratic.descent import CoordinateDescent
from tlambda.solvers.quadratic.newton import bounded_step
from tlambda.solvers.quadratic.proximal_point import ProximalPoint
from tlambda.solvers.quadratic.subproblem import DENSE_ENTRIES, Convergence, Descent
from tlambda.solvers.quadratic.working_set import FEW, FINE, FINEST, ROUGH
from tlambda.util.arrays import Array, Indices, reciprocal
from tlambda.util.threads import cached_property, one_pool
from tlambda.util.tolerances import ROUNDING


class SeparableSubproblem(CoordinateDescent, OnFaces):
    def __init__(self, model: Model, columns: Indices, g: Univariate) -> None:
        super().__init__(model, columns)
        assert isinstance(g, Piecewise)
        self.g = g[columns]
        self._last: tuple[Array, Pieces] | None = None
        tables = self.g.knots, self.g.pieces, self.g.lower, self.g.upper
        starts = np.arange(columns.size + 1, dtype=np.uint32)
        self.blocks = Coordinates(starts, *map(np.ascontiguousarray, tables))

    def value(self, coef: Array) -> float:
        return float(self.g.value(coef))

    def kkt_residual(self, coef: Array, gradient: Array, lam: float) -> Array:
        """The least KKT residual within rounding error of `coef`, since f may curve steeply."""
        slack = ROUNDING / 2 * np.abs(coef)
        left, right = self.g.slopes(coef - slack, np.less), self.g.slopes(coef + slack)
        return _nearest_zero(gradient + lam * left, gradient + lam * right)

    def error(self, coef: Array, gradient: Array, lam: float, precision: float) -> float:
        """The largest KKT residual, as a multiple of what is tolerated.

        The gradient at a bound may be of any size, so it does not set the tolerance.
        """
        inside = gradient * ((self.g.lower < coef) & (coef < self.g.upper))
        allowed = self.tolerance(inside, precision) + self.rounding(coef)
        return float((np.abs(self.kkt_residual(coef, gradient, lam)) / allowed).max())

    def descend(self, coef: Array, lam: float, precision: float) -> Descent:
        alone = np.clip(0.0, *self.g.minimizers)  # g alone decides for a column of zeros
        return super().descend(np.where(self.matrix.norms > 0, coef, alone), lam, precision)

    def minimize(self, coef: Array, lam: float, precision: float, rates: Convergence) -> Array:
        """The solution at λ, refined until Newton's step is small.

        On collinear columns a small KKT residual alone says little.
        """
        coef, last = super().minimize(coef, lam, precision, rates), np.inf
        while precision < ROUGH and self.can_factor(coef):
            refined = self.newton_step(coef, lam, precision)
            move = np.abs((refined - coef) * self.norms).max()
            if move <= FINE * np.abs(coef * self.norms).max():
                return refined
            if move > last / 2 and self.face(refined).free.size == self.face(coef).free.size:
                raise SolverError(
                    "Newton's steps stopped shrinking, as the data is ill-conditioned"
                )
            coef, last = super().minimize(refined, lam, precision, rates), move
        return coef

    def face(self, coef: Array) -> Pieces:
        """The last one is kept, as both the cost of a Newton step and the step need it."""
        if self._last is None or not np.array_equal(coef, self._last[0]):
            self._last = coef.copy(), self.g.face(coef, among=self.matrix.norms > 0)
        return self._last[1]

    def newton_cost(self, coef: Array) -> float:
        m = self.face(coef).free.size
        return 5 * self.rows_cost(m) if self._is_wide(m) else self.face_cost(m)

    def _is_wide(self, m: int) -> bool:
        n, k = self.matrix.shape
        return FEW < m > 1.5 * n and n * (n if self.is_dense else k) <= DENSE_ENTRIES

    def piece(self, coef: Array) -> tuple[Piece, Array]:
        face = self.face(coef)
        return Piece.separable(coef, *face), self.hessian_of(face.free)

    def can_factor(self, coef: Array) -> bool:
        m = self.face(coef).free.size
        return self.face_cost(m) < np.inf and not self._is_wide(m)

    def newton_step(self, coef: Array, lam: float, precision: float) -> Array:
        free, start, stop, slopes, curvatures = self.face(coef)
        if self._is_wide(m := free.size):
            return self._proximal_points(coef, lam, precision)
        hessian = self.hessian_of(free) + np.diag(lam * curvatures)
        gradient = self.gradient(coef, by_residual=True)[free] + lam * slopes
        signs, places = np.repeat([1.0, -1.0], m), np.arange(2 * m + 1)
        edges, b, new = sparse.csr_array((signs, places[:-1] % m, places)), coef[free], coef.copy()
        step = bounded_step(hessian, gradient, edges, np.append(b - start, stop - b))
        new[free] = np.clip(b + step, start, stop)
        return new

    def _proximal_points(self, coef: Array, lam: float, precision: float) -> Array:
        """The coefficients after the proximal point method, whose systems are n × n."""

        def error(coef: Array) -> float:
            """The error at a tighter precision, since the next sweep may raise it."""
            return self.error(coef, self.gradient(coef), lam, precision / 10)

        method = ProximalPoint.separable(
            self.transpose, self.target, self.g, lam, self.matrix.norms > 0
        )
        return method.minimize(coef, self._safe_steps, error)

    @cached_property
    def _safe_steps(self) -> Array:
        return reciprocal(self.lipschitz(self.norms) * self.norms**2)


class Separable(FaceEngine[SeparableSubproblem]):
    name, is_exact = "separable", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        assert model.piecewise is not None
        self.g = model.piecewise
        self._at_zero = self.g.subdifferential(np.zeros(self.design.p))

    @cached_property
    def takes_all(self) -> bool:
        """Whether a working set would save nothing, as when few fⱼ have a kink or a bound at 0."""
        left, right = self._at_zero
        return super().takes_all or 2 * int((left < right).sum()) < left.size

    def restrict(self, chosen: Indices) -> SeparableSubproblem:
        return SeparableSubproblem(self.model, chosen, self.g)

    def violations(self, coef: Array, gradient: Array, lam: float) -> Array:
        return np.abs(_nearest_zero(*(gradient + lam * slopes for slopes in self._at_zero)))

    def least_squares(self) -> Solution | None:
        """Bounded least squares; None if X is rank-deficient."""
        is_unique, g = self.design.has_full_rank, self.g
        return least_squares_within(self.model, g.lower, g.upper) if is_unique else None


@one_pool
def least_squares_within(model: Model, lower: Array, upper: Array) -> Solution:
    """The least-squares fit with lower ≤ b ≤ upper."""
    columns = np.flatnonzero((lower != 0) | (upper != 0))
    if not columns.size:
        return Solution(np.zeros(lower.size), 0.0, 0, solver=Separable.name)
    part = SeparableSubproblem(model, columns, box := Piecewise.box(lower, upper))
    coef = part.minimize(np.zeros(columns.size), 1.0, FINEST, Convergence())
    fit = Solution(part.embed(coef), 0.0, solver=Separable.name)
    return fit._replace(face=PieceFace(model, fit._replace(lam=1.0), box.piece(fit.coef)))


def _nearest_zero(low: Array, high: Array) -> Array:
    nearest: Array = np.maximum(low, np.minimum(high, 0.0))
    return nearest


class Coordinates(NamedTuple):
    """A `Piecewise` as `sweep` takes it."""

    starts: Any
    knots: Array
    pieces: Array
    lower: Array
    upper: Array

    def minimize_block(
        self, block: range, lam: float, coef: Array, x: Array, metric: Array
    ) -> None:
        """Minimize over one coefficient, as `Piecewise.argmin` does. On a tie it does not move."""
        j = block.start
        old = new = coef[j]
        for k in range(self.pieces.shape[2]):
            if k and new < self.knots[j, k - 1]:
                break
            centre, _, slope, curvature = self.pieces[:, j, k]
            total = x[0] + lam * (slope + curvature * (old - centre))
            new = old - total / (metric[0] + lam * curvature)
            new = max(new, self.knots[j, k - 1]) if k else new
        x[0] = min(max(new, self.lower[j]), self.upper[j])

    def total(self, coef: Array) -> float:
        total = 0.0
        for j in range(coef.size):
            if not self.lower[j] <= coef[j] <= self.upper[j]:
                return np.inf
            k = 0
            while k < self.knots.shape[1] and self.knots[j, k] <= coef[j]:
                k += 1
            centre, height, slope, curvature = self.pieces[:, j, k]
            total += height + (coef[j] - centre) * (slope + curvature / 2 * (coef[j] - centre))
        return total
