"""min ‖z − A·b‖² + λ·Σ fⱼ(bⱼ), where some fⱼ is curved but not quadratic; or with ‖b‖_q.

Semismooth Newton steps on b = prox(b − σ·∇L) converge from nearby (Qi and Sun, "A nonsmooth version
of Newton's method", 1993), and the proximal point method comes near from anywhere. The prox lands
on kinks exactly, and tames an infinite curvature such as that of |b|^1.5 at 0.
It stops once a step is under 1e-9 of the coefficients, in both the fit and g.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from tlambda.errors import SolverError
from tlambda.model import Model
from tlambda.penalties.composite import Composite
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.solvers.quadratic.proximal_point import ProximalPoint, gram_factor
from tlambda.util.arrays import EPS, Array, squared_norms
from tlambda.util.threads import one_pool
from tlambda.util.tolerances import LAST_STEP, ROUNDING

SPARSE_ROWS, ENTRIES = 1000, 25_000_000
"""The most rows of sparse data, and entries of any, that are worth holding as an array."""


class Hessian:
    """2AᵀA + diag(curvatures), factored on whichever side of A is shorter."""

    def __init__(self, columns: Array, norms: Array, curvatures: Array) -> None:
        """Factor it, given Aᵀ as `columns`. Curvatures that rounding would hide are raised."""
        self.columns, self.is_wide = columns, len(columns) > columns.shape[1]
        self.curvatures = np.maximum(curvatures, (1e-14 if self.is_wide else 1e-26) * norms**2)
        self.raised = np.count_nonzero((curvatures > 0) & (curvatures < self.curvatures))
        if self.is_wide:
            self.factor = gram_factor(columns * np.sqrt(2 / self.curvatures)[:, None], 1.0)
        else:
            self.factor = gram_factor(2**0.5 * columns.T, self.curvatures)

    def solve(self, right: Array) -> Array:
        if not self.is_wide:
            return lapack.dpotrs(self.factor, right)[0] if right.size else right
        dual = lapack.dpotrs(self.factor, (right / self.curvatures) @ self.columns)[0]
        return (right - 2 * self.columns @ dual) / self.curvatures  # type: ignore[no-any-return]


class Minimum(NamedTuple):
    coef: Array
    weight: float
    """The multiplier of Σ fⱼ."""
    slopes: Array
    response: Array
    """−d(coef)/d(weight)."""


class SmoothSeparable(Engine):
    name, is_exact = "smooth", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self.f, norms = self._functions(), self.design.matrix.norms
        self._columns = np.ascontiguousarray(self.design.matrix.rows().T)
        self._is_seen, self._norms = norms > 0, np.where(norms > 0, norms, norms.max() or 1.0)
        nearest = np.clip(0.0, *self.f.minimizers)
        self._origin = np.where(np.isfinite(nearest), nearest, self.f.argmin(0.0, 1.0))
        self._last = Minimum(self._origin, np.inf, *np.zeros((2, norms.size)))

    def _functions(self) -> Composite:
        assert isinstance(self.model.piecewise, Composite)
        return self.model.piecewise

    @classmethod
    def accepts(cls, model: Model) -> bool:
        if not (model.design.is_dense or min(model.design.matrix.shape) <= SPARSE_ROWS):
            return False
        n, p = model.design.reduced.matrix.shape
        return n * max(n, p) <= ENTRIES

    def start_from(self, solution: Solution) -> None:
        coef = np.where(self._is_seen, solution.coef, self._origin)
        self._last = self._last._replace(coef=coef, weight=np.inf)

    def penalized(self, lam: float) -> Solution:
        return Solution(self._minimize(lam).coef, lam)

    @one_pool
    @np.errstate(all="ignore")
    def _minimize(self, weight: float) -> Minimum:
        """The minimum for this weight of Σ fⱼ, warm-started from the last."""
        start, change = self._last.coef, np.log(weight / self._last.weight)
        if abs(change) < 1:
            start = start - change * self._last.weight * self._last.response
        start = np.clip(start, self.f.lower, self.f.upper)
        for precision in None, 1e-4, 1e-9:
            start = self._proximal_points(start, weight, precision) if precision else start
            if found := self._newton(start, weight):
                self._last = found
                return found
        raise SolverError("Newton's steps stopped shrinking, as the data is ill-conditioned")

    def _newton(self, coef: Array, weight: float) -> Minimum | None:
        """The minimum by Newton's method; None if two steps together fail to halve in length."""
        errors, norms = [np.inf, np.inf], self._norms
        noise = ROUNDING * np.linalg.norm(self.design.target) * norms
        while True:
            slopes, diagonal, moved = 0 * coef, 2 * norms**2, coef.copy()
            free, _, _, slopes[free], curvatures = self.f.face(coef, self._is_seen)
            columns = self._columns if free.size == coef.size else self._columns[free]
            hessian = Hessian(columns, norms[free], weight * curvatures)
            moved[free] -= hessian.solve((self._gradient(coef) + weight * slopes)[free])
            new = self._descent_step(moved, weight)

            diagonal[free] += weight * curvatures
            in_fit, in_g = np.abs(new * norms).max() / norms, np.abs(new @ slopes) / np.abs(slopes)
            allowed = LAST_STEP * np.fmin(in_fit, np.fmax(in_g, np.abs(new))) + noise / diagonal
            errors.append(np.max(np.abs(new - coef) / allowed, where=new != coef, initial=0.0))
            if errors[-1] <= 1:
                if hessian.raised > self.design.target.size:
                    raise SolverError("rounding error hides g's choice among equally good fits")
                response = 0 * coef
                response[free] = hessian.solve(slopes[free])
                return Minimum(new, weight, slopes, response)
            if not errors[-1] < errors[-3] / 2:
                return None
            coef = new

    def _proximal_points(self, coef: Array, weight: float, precision: float) -> Array:
        """A start for Newton's method, by the proximal point method."""

        def error(coef: Array) -> float:
            """The largest KKT residual, as a multiple of what is tolerated."""
            gains = 2 * self._norms**2 * np.abs(self._descent_step(coef, weight) - coef)
            return float(gains.max() / (precision * np.abs(self._gradient(coef)).max()))

        safe = 1 / (2 * self._norms**2 * (1 + coef.size / self.design.target.size))
        method = ProximalPoint.separable(
            self._columns, self.design.target, self.f, weight, self._is_seen
        )
        return method.minimize(coef, safe, error)

    def _descent_step(self, coef: Array, weight: float) -> Array:
        """Each coefficient's minimum while the others stay."""
        diagonal = 2 * self._norms**2 / weight
        return self.f.argmin(diagonal * coef - self._gradient(coef) / weight, diagonal, near=coef)

    def _gradient(self, coef: Array) -> Array:
        return self._columns @ (2 * (coef @ self._columns - self.design.target))


class PowerNorm(SmoothSeparable):
    """The engine for g(b) = w·‖b‖_q, which has the same path as S = Σ |bⱼ|^q.

    A weight μ of S stands for λ = μ·q·S^(1 − 1/q)/w. log λ rises with log μ, and Newton's method
    inverts it.
    """

    def _functions(self) -> Composite:
        return Composite.powers(self.design.p, self._term.q)

    @property
    def _term(self) -> Any:
        return self.structure.terms[0]

    @np.errstate(all="ignore")
    def penalized(self, lam: float) -> Solution:
        q, wanted = self._term.q, lam * self._term.weights[0] / self._term.q
        guess = self._last.coef
        if not guess.any():  # the best fit along the gradient
            guess = self.design.correlations / self._norms**2
            guess = (
                guess * (guess @ self.design.correlations) / squared_norms(guess @ self._columns)
            )
        weight, low, high = wanted / self.f.value(guess) ** (1 - 1 / q), 0.0, np.inf
        for _ in range(100):
            coef, _, slopes, response = self._minimize(weight)
            total = self.f.value(coef)
            bend = weight * (1 - 1 / q) / total  # the norm's Hessian is less by this·slopes·slopesᵀ
            excess = np.log(weight * total ** (1 - 1 / q) / wanted)
            rate = 1 - bend * slopes @ response
            if not rate > EPS:
                break
            if abs(excess) <= LAST_STEP * rate + 2 * ROUNDING:
                return Solution(coef + excess / rate * weight * response, lam)
            low, high = (low, weight) if excess > 0 else (weight, high)
            weight *= np.exp(np.clip(-excess / rate, -2 * q, 2 * q))
            weight = weight if low < weight < high else np.sqrt(low * high)
        raise SolverError(f"no weight of the sum of powers stands for lam={lam:.10g}")
