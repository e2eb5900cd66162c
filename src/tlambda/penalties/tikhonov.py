"""g(b) = ‖Lb‖²."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import operator, require_columns
from tlambda.penalties.base import Catalogued, Encoding
from tlambda.penalties.ridge import quadratic_encodings
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Squares


class Tikhonov(Catalogued):
    """g(b) = ‖Lb‖₂², for any dense or sparse matrix L with one column per feature."""

    direct_encoding = "squared"

    def __init__(self, L: Any) -> None:
        self.L = operator(L, "L")

    def bind(self, features: Features) -> "Tikhonov":
        require_columns(self.L, features.count, "L")
        return self

    def expression(self, b: Any) -> Any:
        return cp.sum_squares(self.L @ b)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Squares(np.ones(self.L.shape[0]), D=self.L)])

    def _encodings(self) -> Mapping[str, Encoding]:
        return quadratic_encodings(self)
