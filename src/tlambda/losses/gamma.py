"""Gamma regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.losses.log_link import LogLink
from tlambda.util.arrays import Array


class Gamma(LogLink):
    """ℓ = y·exp(−η) + η, for y > 0, such as the size of a claim."""

    name, separation, takes_zero = "gamma", "", False

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.exp(np.log(y) - eta) + eta
