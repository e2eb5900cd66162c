"""g(B) = Σ wⱼ‖B[j, :]‖₂."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import finite, held_at_zero, optional_weights, require_length
from tlambda.penalties.base import Catalogued, Penalty, changed, joined
from tlambda.penalties.group_lasso import GroupLasso
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.structure import Structure


class RowGroups(Catalogued):
    """g(B) = Σ wⱼ‖B[j, :]‖₂: a feature enters for all responses or classes at once.

    Weights default to 1; 0 leaves a feature unpenalized, inf excludes it. With one response it is
    the lasso.
    """

    _p = 0

    def __init__(self, weights: Any = None) -> None:
        self.weights = optional_weights(weights)

    def bind(self, features: Features) -> Penalty:
        require_length(self.weights, features.count, "weights")
        return changed(self, _p=features.count)

    def expression(self, b: Any) -> Any:
        lengths = cp.norm(b, 2, axis=1) if b.ndim == 2 else cp.abs(b)
        g = cp.sum(lengths) if self.weights is None else finite(self.weights) @ lengths
        return joined(g, held_at_zero(b, self.weights))

    def value(self, b: Any) -> Any:
        return Lasso(self.weights).value(np.linalg.norm(np.reshape(b, (len(b), -1)), axis=1))

    def _supplies(self, method: str) -> bool:
        return self._owner(method) is not RowGroups and super()._supplies(method)

    def _structure(self, p: int) -> Structure:
        return Lasso(self.weights)._structure(p)

    def _for_columns(self, K: int) -> Penalty:
        if K == 1:
            return self
        weights = np.ones(self._p) if self.weights is None else self.weights
        return GroupLasso(np.repeat(np.arange(self._p), K), weights)
