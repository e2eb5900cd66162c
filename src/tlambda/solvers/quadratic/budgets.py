"""min ‖z − A·b‖² subject to g(b) = t, along a path of budgets, for a g that names its faces.

Newton's method on the last solution's face, with λ as one more unknown, meets the next t. It stops
if that point passes the KKT test. If not, the penalized solution at that λ gives a better face.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import lapack

from tlambda.penalties.face import Piece
from tlambda.results.solution import Solution
from tlambda.solvers.blockwise.cholesky import damped_cholesky
from tlambda.solvers.quadratic.subproblem import Convergence, Subproblem
from tlambda.solvers.quadratic.working_set import ROUGH, Part, WorkingSetEngine
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import KKT_TOL, LAST_STEP

FACES, NEWTON_STEPS = 8, 8
"""The most faces that are tried for one budget, and the most steps on each."""


class FaceEngine(WorkingSetEngine[Part]):
    """An engine whose subproblems are `OnFaces`."""

    def constrained_path(self, ts: Sequence[float]) -> Iterable[Solution | None]:
        # At a kink, a face could give any of the budget's multipliers.
        if self.model.may_have_kinks or not self.model.has_pieces:
            return [None] * len(ts)
        return super().constrained_path(ts)


class OnFaces(Subproblem):
    @abstractmethod
    def piece(self, coef: Array) -> tuple[Piece, Array]:
        """The face of g on which `coef` lies, and the loss's Hessian on it."""

    @abstractmethod
    def can_factor(self, coef: Array) -> bool:
        """Whether `piece` is small enough to factor."""

    @abstractmethod
    def error(self, coef: Array, gradient: Array, lam: float, precision: float) -> float:
        """The largest KKT residual, as a multiple of what is tolerated."""

    @cached_property
    def _rates(self) -> Convergence:
        return Convergence()

    def meet_budgets(self, starts: Array, lams: Array, ts: Array, precision: float) -> Array:
        coef, lam, point, found = starts[1], lams[1], None, list[Array]()
        for t in ts[2:]:
            for attempt in range(FACES):
                if attempt:  # only its face is wanted, which a few digits often settle
                    asked = ROUGH / 2 if attempt == 1 else precision
                    coef = Subproblem.minimize(self, coef, lam, asked, self._rates)
                if attempt or not point:
                    point = _Point(self, coef) if self.can_factor(coef) else None
                if not (point and (lam := point.move_to(t, lam))):
                    return np.array(found)
                coef = np.where(point.coef * coef > 0, point.coef, 0.0)
                is_met = abs(self.value(coef) - t) <= KKT_TOL * abs(t)
                if is_met and self.error(coef, self.gradient(coef), lam, precision) <= 1:
                    break
            else:
                break
            lams[2 + len(found)] = lam
            found.append(coef)
        return np.array(found)


class _Point:
    """A point that moves on one face, on which g is taken to be quadratic."""

    def __init__(self, part: OnFaces, coef: Array) -> None:
        piece, self.hessian = part.piece(coef)
        self.part, self.basis, self.directions = part, piece.basis, piece.basis.T
        self.coef, self.t = coef, part.value(coef)
        self.slopes, self.curvature = piece.gradient, piece.hessian()
        self.factor: Array | None = None

    def move_to(self, t: float, guess: float) -> float | None:
        """Move to the least loss at g = t, and return its λ; None if that is far from `guess`."""
        part, lam, change = self.part, guess, 0.0
        for _ in range(NEWTON_STEPS if self.slopes.any() else 0):
            if self.factor is None or (abs(change) > lam / 1e3 and self.curvature.any()):
                self.factor = damped_cholesky(self.hessian + lam * self.curvature).T
            slopes = self.slopes
            residual = self.basis @ part.gradient(self.coef, by_residual=True) + lam * slopes
            newton, tangent = lapack.dpotrs(self.factor, np.array([residual, slopes]).T, 1)[0].T
            change = (self.t - t - slopes @ newton) / (slopes @ tangent)
            if not guess / 4 < (lam := lam + change) < 4 * guess:
                break
            step = -newton - change * tangent
            bend, move = self.curvature @ step, self.directions @ step
            self.coef, self.slopes, self.t = self.coef + move, slopes + bend, t + step @ bend / 2
            if np.abs(move * part.norms).max() <= LAST_STEP * np.abs(self.coef * part.norms).max():
                return float(lam)
        return None
