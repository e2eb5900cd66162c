"""Poisson regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import gammaln, kl_div, xlogy

from tlambda.losses.base import SmoothLoss
from tlambda.losses.log_link import LogLink, typical
from tlambda.util.arrays import Array


class Poisson(LogLink, SmoothLoss):
    """ℓ = exp η − y·η, for real y >= 0. The log of an exposure goes in `offset`."""

    name = "poisson"

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.multiply(size := typical(y), cp.exp(eta - np.log(size))) - cp.multiply(y, eta)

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

    def least_terms(self, y: Array) -> Any:
        return y - xlogy(y, y)

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        return gammaln(y + 1) / dispersion

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return np.log((y + np.where(y.any(axis=0), y.mean(axis=0), 1.0)) / 2) - offset
