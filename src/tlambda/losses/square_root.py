"""The loss of the square-root lasso."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.losses.base import Loss
from tlambda.util.arrays import Array


class SquareRoot(Loss):
    """L = √(Σ wᵢrᵢ²), for r = y − η. A good λ then does not depend on the size of the noise."""

    name, growth, separation = "sqrt", 0.5, ""

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.norm2(cp.vec(y - eta, "C"))

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return y - offset  # exactly, so that the design is that of least squares

    def total(self, eta: Any, y: Array, weights: Array) -> Any:
        roots = np.broadcast_to(np.sqrt(weights), y.T.shape).T
        return cp.norm2(cp.vec(cp.multiply(roots, y - eta), "C"))

    def value(self, eta: Array, y: Array, weights: Any = None) -> float:
        squares = (y - eta) ** 2
        return float(np.sum(squares if weights is None else weights @ squares) ** 0.5)
