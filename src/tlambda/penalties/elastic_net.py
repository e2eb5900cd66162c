"""g(b) = a·Σ|bⱼ| + (1 − a)/2·Σbⱼ²."""

from typing import Any

import numpy as np

from tlambda.penalties.arguments import fraction
from tlambda.penalties.base import Catalogued
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.ridge import Ridge
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Absolute, Squares


class ElasticNet(Catalogued):
    """g(b) = a·Σ|bⱼ| + (1 − a)/2·Σbⱼ², with a = `l1_ratio`."""

    def __init__(self, l1_ratio: float = 0.5) -> None:
        self.l1_ratio = fraction(l1_ratio, "l1_ratio")

    def expression(self, b: Any) -> Any:
        a = self.l1_ratio
        return (a * Lasso() + (1 - a) / 2 * Ridge()).expression(b)

    def _for_columns(self, K: int) -> "ElasticNet":
        return self

    def _structure(self, p: int) -> Structure:
        a = self.l1_ratio
        return Structure(p, [Absolute(np.full(p, a)), Squares(np.full(p, (1 - a) / 2))])
