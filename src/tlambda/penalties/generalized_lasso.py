"""g(b) = ‖Db‖₁."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import operator, require_columns
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Absolute


class GeneralizedLasso(Catalogued):
    """g(b) = ‖Db‖₁, for any dense or sparse matrix D with one column per feature."""

    def __init__(self, D: Any) -> None:
        self.D = operator(D, "D")

    def bind(self, features: Features) -> "GeneralizedLasso":
        require_columns(self.D, features.count, "D")
        return self

    def expression(self, b: Any) -> Any:
        return cp.norm1(self.D @ b) if self.D.shape[0] else 0 * cp.sum(b)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Absolute(np.ones(self.D.shape[0]), D=self.D)])
