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
from scipy.optimize import brentq

from tlambda.util.arrays import EPS, Array

LONGEST = 10
"""Steps are up to 10 to this power times the safe one."""


@dataclass(frozen=True, eq=False)
class ProximalPoint:
    """A step σ is one number, or one for each coefficient."""

    rows: Array
    """A."""
    target: Array
    prox: Callable[[Array, Any], Array]
    """(v, σ) -> the prox of σ·λ·g at v."""
    solve: Callable[[Array, Array, Any, Array], Array]
    """(v, the prox at v, σ, right) -> (I + 2A·J·σ·Aᵀ)⁻¹·right, for J the prox's Jacobian."""

    def minimize(self, coef: Array, safe_step: Any, error_of: Callable[[Array], float]) -> Array:
        """Steps grow, to converge faster, until rounding raises the error; then they shrink."""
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
        """b and r, from a guess at r."""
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
        """The best share of a move in r up to 1, from slopes, as g's value may be unknown."""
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
