"""g(b) = a·lasso + (1 − a)·group lasso."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.penalties.arguments import fraction
from tlambda.penalties.base import Blocks, Catalogued, Penalty
from tlambda.penalties.group_lasso import GroupLasso
from tlambda.penalties.lasso import Lasso
from tlambda.util.arrays import Array, soft_threshold


class SparseGroupLasso(Catalogued):
    """g(b) = a·Σ|bⱼ| + (1 − a)·Σ √size_g·‖b_g‖₂, with a = `l1_ratio`."""

    def __init__(self, groups: Any = None, l1_ratio: float = 0.5) -> None:
        self._grouped = GroupLasso(groups)
        self.groups = self._grouped.groups
        self.l1_ratio = fraction(l1_ratio, "l1_ratio")

    def bind(self, features: Features) -> Penalty:
        grouped = self._grouped.bind(features)
        if self.l1_ratio == 0:
            return grouped
        return Lasso() if self.l1_ratio == 1 else self.replace(groups=grouped.groups)

    def expression(self, b: Any) -> Any:
        a = self.l1_ratio
        return a * cp.norm1(b) + (1 - a) * self._grouped.expression(b)

    def value(self, b: Array) -> Any:
        a = self.l1_ratio
        return a * np.abs(b).sum(axis=-1) + (1 - a) * self._grouped.value(b)

    def prox(self, v: Array, step: float) -> Array:
        a = self.l1_ratio
        return self._grouped.prox(soft_threshold(v, step * a), step * (1 - a))

    def dual_norm(self, v: Array) -> Any:
        """The largest, over groups, of the s with ‖soft_threshold(v_g, a·s)‖ = (1 − a)·w_g·s."""
        a = self.l1_ratio
        largest = np.zeros(v.shape[:-1])
        for _, rows in self._grouped.members:
            size = rows.shape[1]
            sorted_v = -np.sort(-np.abs(v[..., rows]), axis=-1)
            # Supposing that the k largest entries pass the threshold, s solves a quadratic.
            k, radius = np.arange(1, size + 1), (1 - a) ** 2 * size
            sums, squares = np.cumsum(sorted_v, axis=-1), np.cumsum(sorted_v**2, axis=-1)
            below_top = sorted_v - sorted_v[..., :1]
            spread = k * np.cumsum(below_top**2, axis=-1) - np.cumsum(below_top, axis=-1) ** 2
            divisor = a * sums + np.sqrt(np.maximum(radius * squares - a**2 * spread, 0))
            roots = np.divide(squares, divisor, out=np.zeros_like(squares), where=divisor > 0)
            passing = (sorted_v >= a * roots) & (radius * squares >= a**2 * spread)
            largest = np.maximum(largest, np.where(passing, roots, 0).max(axis=(-2, -1)))
        return largest[()]

    def null_space(self, p: int) -> Array:
        return np.zeros((p, 0))

    def blocks(self, p: int) -> Blocks:
        a, grouped = self.l1_ratio, self._grouped
        return Blocks(np.full(p, a), np.zeros(p), grouped.index, (1 - a) * grouped.group_weights)
