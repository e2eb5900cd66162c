"""L(η) = Σ wᵢ(yᵢ − ηᵢ)²."""

from typing import Any

import cvxpy as cp

from tlambda.losses.base import Loss
from tlambda.util.arrays import Array, squared_norms


class Squared(Loss):
    """ℓ = r², for r = y − η: least squares, the default. It sums over the columns of y."""

    # A design holds the weights already. These methods take one vector η, or many as rows.
    name, is_strictly_convex, separation = "squared", True, ""

    @property
    def is_quadratic(self) -> bool:
        return type(self) is Squared  # a subclass may have another expression

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.sum_squares(y - eta)

    def value(self, eta: Array, y: Array, weights: Any = None) -> Array:
        return squared_norms(y - eta) if weights is None else (weights @ (y - eta) ** 2).sum()

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return y - offset
