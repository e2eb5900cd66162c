"""g(b) = Σ wⱼ|bⱼ|^degree, which the lasso and ridge share."""

from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import (
    excluding,
    finite,
    held_at_zero,
    optional_weights,
    require_length,
)
from tlambda.penalties.base import Catalogued, changed, joined
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Power


class Weighted(Catalogued):
    """A sum of powers of the coefficients, with a weight for each feature or for each entry."""

    _term: ClassVar[type[Power]]

    def __init__(self, weights: Any = None) -> None:
        self.weights = optional_weights(weights, may_be_matrix=True)

    def bind(self, features: Features) -> Self:
        require_length(self.weights, features.count, "weights")
        return self

    def _for_columns(self, K: int) -> Self:
        if (weights := self.weights) is None:
            return self
        if weights.shape[1:] not in ((), (K,)):
            raise InputError(
                f"weights has {weights.shape[1]} columns, but the coefficients have {K}; give one "
                "weight per feature, or per coefficient"
            )
        return changed(self, weights=weights.repeat(K if weights.ndim == 1 else 1))

    def expression(self, b: Any) -> Any:
        degree = self._term.degree
        x = b if self.weights is None else cp.multiply(finite(self.weights) ** (1 / degree), b)
        g = cp.norm1(x) if degree == 1 else cp.sum_squares(x)
        return joined(g, held_at_zero(b, self.weights))

    def _structure(self, p: int) -> Structure:
        weights = np.ones(p) if self.weights is None else self.weights
        return excluding(self._term(finite(weights)), weights)
