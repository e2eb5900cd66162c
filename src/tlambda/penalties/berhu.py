"""g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m), the reversed Huber function."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.arguments import positive
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Absolute, Excess


class Berhu(Catalogued):
    """g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m): the lasso up to m, and ridge beyond."""

    def __init__(self, m: float = 1.0) -> None:
        self.m = positive(m, "m")

    def expression(self, b: Any) -> Any:
        return cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - self.m)) / (2 * self.m)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Absolute(np.ones(p)), Excess(np.full(p, 0.5 / self.m), self.m)])
