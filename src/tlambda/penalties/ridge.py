"""g(b) = Σ wⱼbⱼ²."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import (
    entry_weights,
    excluding,
    finite,
    held_at_zero,
    optional_weights,
    require_length,
)
from tlambda.penalties.base import Catalogued, Encoding, Penalty, changed, expression_parts, joined
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Squares


class Ridge(Catalogued):
    """g(b) = Σ wⱼbⱼ². Weights default to 1; 0 leaves a feature unpenalized, inf excludes it.

    On a matrix it sums over every entry, with a weight for each feature or for each entry.
    """

    direct_encoding = "squared"

    def __init__(self, weights: Any = None) -> None:
        self.weights = optional_weights(weights, may_be_matrix=True)

    def bind(self, features: Features) -> "Ridge":
        require_length(self.weights, features.count, "weights")
        return self

    def _for_columns(self, K: int) -> Penalty:
        return changed(self, weights=entry_weights(self.weights, K))

    def expression(self, b: Any) -> Any:
        weighted = b if self.weights is None else cp.multiply(np.sqrt(finite(self.weights)), b)
        return joined(cp.sum_squares(weighted), held_at_zero(b, self.weights))

    def _structure(self, p: int) -> Structure:
        weights = np.ones(p) if self.weights is None else self.weights
        return excluding(Squares(finite(weights)), weights)

    def _encodings(self) -> Mapping[str, Encoding]:
        return quadratic_encodings(self)


def quadratic_encodings(penalty: Penalty) -> Mapping[str, Encoding]:
    """The two ways to write a budget on an expression `cp.sum_squares(Lb)`."""
    return {"norm": partial(_norm, penalty), "squared": partial(_squared, penalty)}


def _norm(penalty: Penalty, b: Any, t: float) -> tuple[Any, ...]:
    """‖Lb‖ <= √t. λ belongs to the squared norm, hence the chain rule."""
    (g, zeros), radius = expression_parts(penalty, b), np.sqrt(t)
    return [cp.norm2(g.args[0]) <= radius, *zeros], lambda duals: duals[0] / (2 * radius)


def _squared(penalty: Penalty, b: Any, t: float) -> tuple[Any, ...]:
    g, zeros = expression_parts(penalty, b)
    return [g <= t, *zeros], lambda duals: duals[0]
