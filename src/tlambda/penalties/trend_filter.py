"""g(b) = ‖differences of order + 1‖₁."""

from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Absolute


class TrendFilter(Catalogued):
    """g(b) = ‖Db‖₁, with D the differences of `order` + 1: b is a piecewise polynomial."""

    def __init__(self, order: int = 1) -> None:
        if not isinstance(order, Integral) or order < 0:
            raise InputError(f"order={order!r} must be a whole number, 0 or more")
        self.order: int = int(order)

    def expression(self, b: Any) -> Any:
        return cp.norm1(cp.diff(b, self.order + 1)) if b.size > self.order + 1 else 0 * cp.sum(b)

    def _structure(self, p: int) -> Structure:
        k = self.order + 1
        return Structure(p, [Absolute(np.ones(max(p - k, 0)), order=k)])
