"""min ‖z − A·b‖² + λ·g(b) by the proximal point method, whose Newton systems are n × n.

With ‖b − b₀‖²/(2σ) added, the solution is b(r) = prox(b₀ + 2σ·Aᵀr) at the root of r − z + A·b(r),
which is the gradient of a convex function of r. Semismooth Newton steps find that root (Li, Sun
and Toh, "A highly efficient semismooth Newton augmented Lagrangian method for solving lasso
problems", 2018). It stops at the caller's tolerance, or where rounding error keeps it from there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import brentq

from tlambda.data.triangular import fold_rows, safe_cholesky
from tlambda.errors import SolverError
from tlambda.penalties.piecewise import Univariate
from tlambda.util.arrays import EPS, Array, Mask

LONGEST = 10
"""Steps are up to 10 to this power times the safe one."""


@dataclass(frozen=True, eq=False)
class ProximalPoint:
    """The method for one λ. A step σ is one number, or one for each coefficient."""

    rows: Array
    """A."""
    target: Array
    prox: Callable[[Array, Any], Array]
    """(v, σ) -> the prox of σ·λ·g at v."""
    solve: Callable[[Array, Array, Any, Array], Array]
    """(v, the prox at v, σ, right) -> (I + 2A·J·σ·Aᵀ)⁻¹·right, for J the prox's Jacobian."""

    @classmethod
    def separable(
        cls, columns: Array, target: Array, g: Univariate, lam: float, is_seen: Mask
    ) -> "ProximalPoint":
        """The method for a separable g. `columns` is Aᵀ, and `is_seen` marks its nonzero rows."""
        last: Any = np.nan

        def prox(v: Array, steps: Array) -> Array:
            nonlocal last
            return (last := g.argmin(v / steps / lam, 1 / steps / lam, near=last))

        def solve(v: Array, at_v: Array, steps: Array, right: Array) -> Array:
            free, *_, curvatures = g.face(at_v, is_seen)
            scaled = columns[free]
            scaled *= np.sqrt(2 / (1 / steps[free] + lam * curvatures))[:, None]
            return lapack.dpotrs(gram_factor(scaled, 1.0), right)[0]  # type: ignore[no-any-return]

        return cls(columns.T, target, prox, solve)

    def minimize(self, coef: Array, safe_step: Any, error_of: Callable[[Array], float]) -> Array:
        """The coefficients once `error_of` is at most 1, or once rounding stops their progress.

        Steps grow, to converge faster, until rounding raises the error. Then they shrink.
        """
        residual = self.target - self.rows @ coef
        power, change, error = 2, 1, np.inf
        while power >= 2 and error > 1:
            coef, residual = self._step(coef, residual, safe_step * 10.0**power)
            last, error = error, error_of(coef)
            if error > 10 * last or power == LONGEST:
                change = -1
            power += change
        return coef

    def _step(self, start: Array, residual: Array, sigma: Any) -> tuple[Array, Array]:
        """The b and r of one proximal point step from `start`, given a guess at r."""
        rows, norms = self.rows, np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows))
        for _ in range(20):
            v = start + 2 * sigma * (residual @ rows)
            coef = self.prox(v, sigma)
            mismatch = self.target - residual - rows @ coef
            # Stop once what is left to gain is small beside the move already made.
            moved = np.linalg.norm((coef - start) / np.sqrt(2 * sigma))
            if np.linalg.norm(mismatch) <= EPS * norms @ np.abs(v) + 0.01 * moved:
                return coef, residual
            direction = self.solve(v, coef, sigma, mismatch)
            first = -float(mismatch @ direction)
            if not (share := self._line_search(v, coef, sigma, direction, first)):
                return coef, residual
            residual = residual + share * direction
        return self.prox(start + 2 * sigma * (residual @ rows), sigma), residual

    def _line_search(self, v: Array, coef: Array, sigma: Any, way: Array, first: float) -> float:
        """The best step length up to 1 for a move in r. It uses slopes, as g may have no value."""
        correlations, length = way @ self.rows, way @ way

        def slope(share: float) -> float:
            moved = (
                self.prox(v + 2 * share * sigma * correlations, sigma) - coef if share else 0 * v
            )
            return float(first + share * length + correlations @ moved)

        if not first < 0:
            return 0.0
        if not slope(1.0) > -0.01 * first:
            return 1.0
        return float(brentq(slope, 0.0, 1.0, xtol=1e-14, rtol=1e-3, disp=False))


def gram_factor(rows: Array, diagonal: Array | float) -> Array:
    """R with RᵀR = rowsᵀ·rows + diag(diagonal)."""
    gram = rows.T @ rows
    gram.flat[:: len(gram) + 1] += diagonal
    if not np.isfinite(gram).all():
        raise SolverError("the penalty's curvature overflowed")
    factor = safe_cholesky(gram, np.sqrt(gram.diagonal())) if gram.size else gram
    return fold_rows(np.eye(len(gram)) * np.sqrt(diagonal), rows) if factor is None else factor
