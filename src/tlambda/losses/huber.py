"""Huber's robust regression."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.losses.base import SmoothLoss, bulk
from tlambda.util.arrays import Array, as_number


class Huber(SmoothLoss):
    """ℓ = r² for |r| <= m, and else 2m·|r| − m², for r = y − η. m is in the units of y."""

    name, separation = "huber", ""

    def __init__(self, m: float = 1.0) -> None:
        self.m = as_number(m, "m")
        if not 0 < self.m < np.inf:
            raise InputError(f"m={self.m:g} must be positive and finite; it is in the units of y")

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.huber(y - eta, self.m)

    def terms(self, eta: Array, y: Array) -> Array:
        inner = np.clip(y - eta, -self.m, self.m)
        return inner * (2 * (y - eta) - inner)

    def gradient(self, eta: Array, y: Array) -> Array:
        return 2 * np.clip(eta - y, -self.m, self.m)

    def hessian(self, eta: Array, y: Array) -> Array:
        return np.where(np.abs(y - eta) <= self.m, 2.0, 0.0)

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -2 * self.m, 2 * self.m

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        inner = np.clip(eta - y, -self.m, self.m)
        return (inner - w / 2) ** 2 + (eta - y - inner) * (2 * inner - w)

    def step_scale(self, eta: Array, y: Array) -> Any:
        spread = bulk(y)[1]
        return np.maximum(np.minimum(np.abs(y - eta), np.where(spread, spread, np.inf)), self.m)
