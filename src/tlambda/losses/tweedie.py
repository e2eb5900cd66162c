"""Tweedie regression, with the log link."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import log_wright_bessel

from tlambda.errors import InputError
from tlambda.losses.log_link import LogLink, typical
from tlambda.util.arrays import Array, as_number


class Tweedie(LogLink):
    """ℓ = y·exp((1 − p)η)/(p − 1) + exp((2 − p)η)/(2 − p), for y >= 0 and the power 1 < p < 2."""

    name = "tweedie"

    def __init__(self, power: float = 1.5) -> None:
        self.power = as_number(power, "power")
        if not 1 < self.power < 2:
            raise InputError(
                f"power={self.power:g} must lie strictly between 1 and 2; for 1 use "
                "loss='poisson', and for 2 loss='gamma'"
            )

    def expression(self, eta: Any, y: Array) -> Any:
        p, size = self.power, typical(y)
        rest = eta - np.log(size)
        falling = cp.multiply(y * size ** (1 - p) / (p - 1), cp.exp((1 - p) * rest))
        return falling + cp.multiply(size ** (2 - p) / (2 - p), cp.exp((2 - p) * rest))

    def dispersion_terms(self, eta: Array, y: Array) -> Any:
        return (y - np.exp(eta)) ** 2 * np.exp(-self.power * eta)

    def log_normalizer(self, y: Array, dispersion: float) -> Any:
        """Return minus the log of the density's series, which is Wright's Bessel function."""
        p, size = self.power, typical(y)
        shape = (2 - p) / (p - 1)
        x = (size / (p - 1) / dispersion) ** shape / (2 - p) / dispersion
        return np.where(y > 0, np.log(size) - log_wright_bessel(shape, 0, x), 0.0)
