"""Quantile regression."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.losses.base import ConjugateLoss
from tlambda.util.arrays import Array, as_number


class Quantile(ConjugateLoss):
    """ℓ = r·(tau − 1[r < 0]), for r = y − η. The default fits the median."""

    name, separation, is_likelihood = "quantile", "", True

    def __init__(self, tau: float = 0.5) -> None:
        self.tau = as_number(tau, "tau")
        if not 0 < self.tau < 1:
            raise InputError(f"tau={self.tau:g} must lie strictly between 0 and 1")

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.maximum(self.tau * (y - eta), (self.tau - 1) * (y - eta))

    def terms(self, eta: Array, y: Array) -> Array:
        return np.maximum(self.tau * (y - eta), (self.tau - 1) * (y - eta))

    dispersion_terms = terms

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        """Return the constant of the asymmetric Laplace density, whose scale is the dispersion."""
        return np.full(y.shape, np.log(dispersion / self.tau / (1 - self.tau)))

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -self.tau, 1 - self.tau

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        return self.terms(eta, y) + w * (y - eta)
