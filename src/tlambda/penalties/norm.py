"""g(b) = ‖b‖_q."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued, Penalty
from tlambda.penalties.group_lasso import GroupLasso
from tlambda.penalties.lasso import Lasso
from tlambda.penalties.slope import Slope
from tlambda.util.arrays import Array, as_number


class Norm(Catalogued):
    """g(b) = ‖b‖_q, for 1 <= q <= inf."""

    def __init__(self, q: float = 2.0) -> None:
        self.q = as_number(q, "q")
        if self.q < 1:
            raise InputError(f"q={self.q:g} is below 1, where ‖b‖_q is not convex; use q >= 1")

    def bind(self, features: Features) -> Penalty:
        p = features.count
        if self.q == 2:
            return GroupLasso(np.zeros(p, dtype=int), [1.0])
        if self.q == np.inf:
            return Slope(np.arange(p) == 0)
        return Lasso() if self.q == 1 else self

    def expression(self, b: Any) -> Any:
        return cp.norm(b, self.q) if self.q in (1, np.inf) else cp.pnorm(b, self.q, max_denom=2**20)

    def value(self, b: Array) -> Any:
        return _norm(b, self.q)

    def dual_norm(self, v: Array) -> Any:
        return _norm(v, np.inf if self.q == 1 else 1 / (1 - 1 / self.q))

    def null_space(self, p: int) -> Array:
        return np.zeros((p, 0))


def _norm(x: Array, q: float) -> Any:
    """Taken relative to the largest entry, as high powers overflow."""
    largest = np.abs(x).max(axis=-1)
    return largest * np.linalg.norm(x / np.where(largest > 0, largest, 1)[..., None], q, axis=-1)
