"""g(b) = Σ wⱼbⱼ²."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import (
    coordinate_basis,
    optional_weights,
    reciprocal,
    require_length,
)
from tlambda.penalties.quadratic import Quadratic
from tlambda.util.arrays import Array


class Ridge(Quadratic):
    """g(b) = Σ wⱼbⱼ². Weights default to 1; a zero weight leaves a feature unpenalized."""

    def __init__(self, weights: Any = None) -> None:
        self.weights = optional_weights(weights)

    def bind(self, features: Features) -> "Ridge":
        require_length(self.weights, features.count, "weights")
        return self

    def _weights(self, p: int) -> Array:
        return np.ones(p) if self.weights is None else self.weights

    def _image(self, b: Any) -> Any:
        return b if self.weights is None else cp.multiply(np.sqrt(self.weights), b)

    def quadratic_root(self, p: int) -> Array:
        return np.sqrt(self._weights(p))

    def value(self, b: Array) -> Any:
        return b**2 @ self._weights(b.shape[-1])

    def prox(self, v: Array, step: float) -> Array:
        return v / (1 + 2 * step * self._weights(v.size))

    def conjugate(self, v: Array) -> Any:
        return v**2 @ reciprocal(self._weights(v.shape[-1])) / 4

    def null_space(self, p: int) -> Array:
        return coordinate_basis(self._weights(p) == 0)
