"""Negative binomial regression, with the log link and a known θ."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import gammaln

from tlambda.errors import InputError
from tlambda.losses.log_link import LogLink
from tlambda.util.arrays import Array, as_number


class NegativeBinomial(LogLink):
    """ℓ = (y + θ)·log(θ + exp η) − y·η, for counts y >= 0 of mean μ and variance μ + μ²/θ."""

    name = "negative_binomial"

    def __init__(self, theta: float = 1.0) -> None:
        self.theta = as_number(theta, "theta")
        if not 0 < self.theta < np.inf:
            raise InputError(
                f"theta={self.theta:g} must be positive and finite; for inf use loss='poisson'"
            )

    def expression(self, eta: Any, y: Array) -> Any:
        # As successes and failures, so that nothing cancels where y is far above θ.
        odds = eta - (shift := np.log(self.theta))
        return cp.multiply(y, cp.logistic(-odds)) + self.theta * (cp.logistic(odds) + shift)

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        ways = gammaln(y + self.theta) - gammaln(self.theta) - gammaln(y + 1)
        return -(ways + self.theta * np.log(self.theta)) / dispersion
