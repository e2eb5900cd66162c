"""g(b) = ‖differences of order + 1‖₁."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import require_whole_number
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Absolute


class TrendFilter(Catalogued):
    """g(b) = ‖Db‖₁, with D the differences of `order` + 1: b is a piecewise polynomial."""

    def __init__(self, order: int = 1) -> None:
        require_whole_number(order, "order", 0)
        self.order: int = int(order)

    def expression(self, b: Any) -> Any:
        return cp.norm1(cp.diff(b, self.order + 1)) if b.size > self.order + 1 else 0 * cp.sum(b)

    def _structure(self, p: int) -> Structure:
        k = self.order + 1
        return Structure(p, [Absolute(np.ones(max(p - k, 0)), order=k)])
