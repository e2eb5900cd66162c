"""The lasso to about two digits, by coordinate descent: a start for the active-set method.

A budget is met by the secant method, on t as a function of log λ.
"""

from math import exp, log

import numpy as np

from tlambda.solvers.quadratic.blocks.engine import BlockDescent, BlockSubproblem
from tlambda.util.arrays import Array, Indices
from tlambda.util.threads import cached_property, one_pool

DEEPEST = 2e-3
"""Below this share of lam_max, descent is too slow to be of use."""

SECANT_STEPS, CLOSE = 8, 0.03
"""The most steps for a budget, and a step in log λ that is not worth taking."""

NEAR = 0.85
"""A column whose correlation is at this share of its bound may yet enter."""


class RoughLasso(BlockDescent):
    rough = 2e-2

    @cached_property
    def takes_all(self) -> bool:
        n, p = self.design.matrix.shape
        return p <= 2 * n

    def restrict(self, chosen: Indices) -> BlockSubproblem:
        part = super().restrict(chosen)
        part.swept = part.matrix, None  # so few sweeps would not repay a Gram matrix
        return part

    @one_pool
    def start(self, lam_max: float, lam: float, t: float | None) -> tuple[Array, float, Indices]:
        """A rough b, its λ, and the columns at or near its support. Given t, λ is a guess."""
        least, far, far_t = DEEPEST * lam_max, lam_max, 0.0
        coef = self._at(lam := max(lam, least))
        for _ in range(SECANT_STEPS if t else 0):
            near_t = self.penalty.value(coef)
            step = (t - near_t) * log(lam / far) / (near_t - far_t or 1.0)
            following = min(max(lam * exp(np.clip(step, -1.5, 1.0)), least), lam_max)
            if abs(log(following / lam)) < CLOSE:
                break
            far, far_t, lam, coef = lam, near_t, following, self._at(following)
        gradient = self.design.matrix.tdot(-2 * self.design.residuals(coef))
        is_near = self.violations(coef, gradient, NEAR * lam) > 0
        return coef, lam, np.flatnonzero(is_near | (coef != 0))

    def _at(self, lam: float) -> Array:
        for level in [*self._continuation(lam), lam]:
            self._solve([level], is_rough=True)
        return self._known[lam]
