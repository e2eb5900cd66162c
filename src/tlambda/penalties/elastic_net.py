"""g(b) = a·Σ|bⱼ| + (1 − a)/2·Σbⱼ²."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import fraction
from tlambda.penalties.base import Blocks, Catalogued, Penalty
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.ridge import Ridge
from tlambda.util.arrays import Array, soft_threshold, squared_norms


class ElasticNet(Catalogued):
    """g(b) = a·Σ|bⱼ| + (1 − a)/2·Σbⱼ², with a = `l1_ratio`."""

    def __init__(self, l1_ratio: float = 0.5) -> None:
        self.l1_ratio = fraction(l1_ratio, "l1_ratio")

    def bind(self, features: Features) -> Penalty:
        if self.l1_ratio == 0:
            return 0.5 * Ridge()
        return Lasso() if self.l1_ratio == 1 else self

    def expression(self, b: Any) -> Any:
        a = self.l1_ratio
        return a * cp.norm1(b) + (1 - a) / 2 * cp.sum_squares(b)

    def value(self, b: Array) -> Any:
        a = self.l1_ratio
        return a * np.abs(b).sum(axis=-1) + (1 - a) / 2 * squared_norms(b)

    def prox(self, v: Array, step: float) -> Array:
        a = self.l1_ratio
        return soft_threshold(v, step * a) / (1 + step * (1 - a))

    def conjugate(self, v: Array) -> Any:
        a = self.l1_ratio
        return squared_norms(soft_threshold(v, a)) / (2 * (1 - a))

    def null_space(self, p: int) -> Array:
        return np.zeros((p, 0))

    def lam_max(self, v: Array) -> float:
        return float(np.abs(v).max() / self.l1_ratio)

    def blocks(self, p: int) -> Blocks:
        a = self.l1_ratio
        return Blocks(np.full(p, a), np.full(p, (1 - a) / 2), np.arange(p), np.zeros(p))
