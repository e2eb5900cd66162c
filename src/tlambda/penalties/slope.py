"""g(b) = Σ wᵢ|b|₍ᵢ₎, the sorted ℓ₁ norm."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import require_length
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Sorted
from tlambda.util.arrays import as_vector, read_only


class Slope(Catalogued):
    """g(b) = Σ wᵢ|b|₍ᵢ₎, the largest coefficient first. `weights` must not increase."""

    def __init__(self, weights: Any) -> None:
        self.weights = w = read_only(as_vector(weights, "weights", nonnegative=True))
        if (rising := np.flatnonzero(np.diff(w) > 0)).size:
            i = rising[0]
            raise InputError(
                f"SLOPE weights must be non-increasing, or g is not convex, but they increase "
                f"from weights[{i}]={w[i]:g} to weights[{i + 1}]={w[i + 1]:g}; sort them"
            )
        if not w.any():
            raise InputError("SLOPE weights are all zero; the first must be positive")

    def bind(self, features: Features) -> "Slope":
        require_length(self.weights, features.count, "weights")
        return self

    def expression(self, b: Any) -> Any:
        return cp.dotsort(cp.abs(b), self.weights)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Sorted(self.weights)])
