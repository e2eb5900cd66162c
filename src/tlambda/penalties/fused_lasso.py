"""g(b) = Σ|bᵢ − bⱼ| over the edges of a graph."""

from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued, Penalty
from tlambda.penalties.generalized_lasso import GeneralizedLasso
from tlambda.penalties.structure import Structure
from tlambda.penalties.trend_filter import TrendFilter
from tlambda.util.arrays import as_floats


class FusedLasso(Catalogued):
    """g(b) = Σ|bᵢ − bⱼ| over `edges`, pairs of feature numbers; by default neighbours in order."""

    def __init__(self, edges: Any = None) -> None:
        self.edges = None
        if edges is not None:
            pairs = as_floats(list(edges) or np.zeros((0, 2)), "edges")
            if pairs.shape[1:] != (2,) or (pairs != np.abs(np.rint(pairs))).any():
                raise InputError("edges must be pairs of feature numbers, such as [(0, 1), (1, 2)]")
            self.edges = pairs.astype(np.intp)

    def bind(self, features: Features) -> Penalty:
        if self.edges is not None and self.edges.max(initial=0) >= features.count:
            raise InputError(
                f"edges name feature {self.edges.max()}, but the features are 0 to "
                f"{features.count - 1}"
            )
        return self

    def expression(self, b: Any) -> Any:
        return _on_edges(self.edges, b.size).expression(b)

    def _structure(self, p: int) -> Structure:
        return _on_edges(self.edges, p)._structure(p)


def _on_edges(edges: Any, p: int) -> Catalogued:
    """The same penalty as ‖Db‖₁, with a row of D for each edge."""
    if edges is None:
        return TrendFilter(0)
    identity = sparse.eye_array(p, format="csr")
    return GeneralizedLasso(identity[edges[:, 0]] - identity[edges[:, 1]])
