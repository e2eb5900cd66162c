"""L(η) = ‖y − η‖²."""

from typing import Any

import cvxpy as cp

from tlambda.losses.base import Loss
from tlambda.util.arrays import Array, squared_norms


class Squared(Loss):
    def expression(self, eta: Any, y: Array) -> Any:
        return cp.sum_squares(y - eta)

    def value(self, eta: Array, y: Array) -> Array:
        return squared_norms(y - eta)

    def gradient(self, eta: Array, y: Array) -> Array:
        return 2 * (eta - y)

    def fenchel_gap(self, eta: Array, y: Array, w: Array) -> Array:
        return squared_norms(y - eta + w / 2)
