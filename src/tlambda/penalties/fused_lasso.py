"""g(b) = Σ|bᵢ − bⱼ| over the edges of a graph."""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued, Penalty
from tlambda.penalties.generalized_lasso import GeneralizedLasso
from tlambda.penalties.trend_filter import Chain
from tlambda.util.arrays import Array, as_floats


class FusedLasso(Catalogued):
    """g(b) = Σ|bᵢ − bⱼ| over `edges`, pairs of feature numbers; by default neighbours in order."""

    absolute = False

    def __init__(self, edges: Any = None) -> None:
        self.edges = None
        if edges is not None:
            pairs = as_floats(list(edges) or np.zeros((0, 2)), "edges")
            if pairs.shape[1:] != (2,) or (pairs != np.abs(np.rint(pairs))).any():
                raise InputError("edges must be pairs of feature numbers, such as [(0, 1), (1, 2)]")
            self.edges = pairs.astype(np.intp)

    def bind(self, features: Features) -> Penalty:
        return self._on(features.count)

    def _on(self, p: int) -> Penalty:
        if self.edges is None:
            return Chain()
        if self.edges.max(initial=0) >= p:
            raise InputError(
                f"edges name feature {self.edges.max()}, but the features are 0 to {p - 1}"
            )
        identity = sparse.eye_array(p, format="csr")
        return GeneralizedLasso(identity[self.edges[:, 0]] - identity[self.edges[:, 1]])

    def expression(self, b: Any) -> Any:
        return self._on(b.size).expression(b)

    def value(self, b: Array) -> Any:
        return self._on(b.shape[-1]).value(b)
