"""Poisson regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import kl_div, xlogy

from tlambda.errors import InputError
from tlambda.losses.base import SmoothLoss
from tlambda.util.arrays import Array, as_vector


class Poisson(SmoothLoss):
    """ℓ = exp η − y·η, for real y >= 0. The log of an exposure goes in `offset`."""

    name, is_strictly_convex = "poisson", True
    separation = "some group of rows has only zero counts (separation), and its rate tends to 0"

    def expression(self, eta: Any, y: Array) -> Any:
        typical = np.where(y > 0, y, y.mean() or 1.0)  # keeps each cone's entries near 1
        return cp.multiply(typical, cp.exp(eta - np.log(typical))) - cp.multiply(y, eta)

    def terms(self, eta: Array, y: Array) -> Array:
        return np.exp(eta) - y * eta

    def gradient(self, eta: Array, y: Array) -> Array:
        return np.exp(eta) - y

    def hessian(self, eta: Array, y: Array) -> Array:
        return np.exp(eta)

    def slopes(self, y: Array) -> tuple[Any, Any]:
        return -y, np.inf

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        return np.asarray(kl_div(y + w, np.maximum(np.exp(eta), np.finfo(float).tiny)))

    def saturated(self, y: Array, weights: Array) -> float:
        return float(weights @ (y - xlogy(y, y)))

    def encode(self, y: Any) -> tuple[Array, Any]:
        counts = as_vector(y, "y")
        if (counts < 0).any():
            at = int(np.argmax(counts < 0))
            raise InputError(f"y[{at}] is {counts[at]:g}, but Poisson counts cannot be negative")
        return counts, None

    def require_fit(self, y: Array, intercept: bool) -> None:
        if intercept and not y.any():
            raise InputError(
                "all counts in y are zero among the rows that count, so the intercept would be "
                "-inf; Poisson loss needs a positive count"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return np.log((y + (y.mean() or 1.0)) / 2) - offset

    @staticmethod
    def predict(eta: Array) -> Array:
        return np.exp(eta)
