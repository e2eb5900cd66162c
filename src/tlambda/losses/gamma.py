"""Gamma regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import gammaln

from tlambda.losses.log_link import LogLink
from tlambda.util.arrays import Array


class Gamma(LogLink):
    """ℓ = y·exp(−η) + η, for y > 0, such as the size of a claim."""

    name, separation, takes_zero = "gamma", "", False

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.exp(np.log(y) - eta) + eta

    def dispersion_terms(self, eta: Array, y: Array) -> Any:
        return (y * np.exp(-eta) - 1) ** 2

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        return gammaln(1 / dispersion) + np.log(y) - np.log(y / dispersion) / dispersion
