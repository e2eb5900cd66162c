"""Poisson regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import kl_div, xlogy

from tlambda.errors import InputError
from tlambda.losses.base import OneOutcomeError, SmoothLoss
from tlambda.util.arrays import Array


class Poisson(SmoothLoss):
    """ℓ = exp η − y·η, for real y >= 0. The log of an exposure goes in `offset`."""

    name, is_strictly_convex = "poisson", True
    separation = "some group of rows has only zero counts (separation), and its rate tends to 0"

    def expression(self, eta: Any, y: Array) -> Any:
        typical = np.where(y > 0, y, _typical(y))  # keeps each cone's entries near 1
        return cp.multiply(typical, cp.exp(eta - np.log(typical))) - cp.multiply(y, eta)

    def terms(self, eta: Array, y: Array) -> Array:
        return np.exp(eta) - y * eta

    def gradient(self, eta: Array, y: Array) -> Array:
        return np.exp(eta) - y

    def hessian(self, eta: Array, y: Array) -> Array:
        return np.exp(eta)

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -y, np.inf

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        return np.asarray(kl_div(y + w, np.maximum(np.exp(eta), np.finfo(float).tiny)))

    def saturated(self, y: Array, weights: Array) -> float:
        return float(np.sum(weights @ (y - xlogy(y, y))))

    def encode(self, y: Any) -> tuple[Array, Any]:
        counts = super().encode(y)[0]
        if (counts < 0).any():
            at, value = np.argwhere(counts < 0)[0].tolist(), counts[counts < 0][0]
            raise InputError(f"y{at} is {value:g}, but Poisson counts cannot be negative")
        return counts, None

    def require_fit(self, y: Array, intercept: bool) -> None:
        if intercept and not y.any(axis=0).all():
            where = "y" if y.ndim == 1 else f"column {np.argmin(y.any(axis=0))} of y"
            raise OneOutcomeError(
                f"all counts in {where} are zero among the rows that count, so the intercept "
                "would be -inf; Poisson loss needs a positive count"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return np.log((y + _typical(y)) / 2) - offset

    predict: Any = staticmethod(np.exp)


def _typical(y: Array) -> Array:
    return np.where(y.any(axis=0), y.mean(axis=0), 1.0)
