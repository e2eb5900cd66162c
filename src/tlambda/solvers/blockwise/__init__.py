"""What `batch_newton` and `quadratic` share, for absolute values, squares and group norms."""

import numpy as np

from tlambda.util.arrays import Array

ENTRY_MARGIN = 1e-5
"""A coefficient leaves 0 only if its KKT violation exceeds the residuals of those in use, or this
share of its gradient. A copy of a column in use has just that column's residual, so it stays at 0
instead of collecting the solver's errors."""


def with_entry_margin(
    theta: Array, gradient: Array, residual: Array, norms: Array, rounding: Array
) -> Array:
    """The gradient, shortened where an entry should stay at 0, given the rows' KKT residuals."""
    residual = np.abs(residual)
    unsolved = (residual * (theta != 0) / norms).max(axis=1, keepdims=True)
    margins = np.minimum(3 * unsolved * norms, ENTRY_MARGIN * np.abs(gradient))
    stays = (theta == 0) & (residual <= margins + rounding / 4)
    return np.where(stays, (1 - 2 * ENTRY_MARGIN) * gradient, gradient)
