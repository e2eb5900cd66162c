"""g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m), the reversed Huber function."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.arguments import positive
from tlambda.penalties.base import Catalogued
from tlambda.util.arrays import Array, soft_threshold, squared_norms


class Berhu(Catalogued):
    """g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m): the lasso up to m, and ridge beyond."""

    def __init__(self, m: float = 1.0) -> None:
        self.m = positive(m, "m")

    def expression(self, b: Any) -> Any:
        return cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - self.m)) / (2 * self.m)

    def value(self, b: Array) -> Any:
        return np.abs(b).sum(axis=-1) + squared_norms(soft_threshold(b, self.m)) / (2 * self.m)

    def prox(self, v: Array, step: float) -> Array:
        beyond = np.abs(v) > self.m + step
        return np.where(beyond, v / (1 + step / self.m), soft_threshold(v, step))

    def conjugate(self, v: Array) -> Any:
        return self.m / 2 * np.maximum(v**2 - 1, 0).sum(axis=-1)

    def null_space(self, p: int) -> Array:
        return np.zeros((p, 0))

    def lam_max(self, v: Array) -> float:
        return float(np.abs(v).max())
