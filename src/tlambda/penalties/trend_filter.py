"""g(b) = ‖differences of order + 1‖₁."""

from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued, Face
from tlambda.util.arrays import Array


class TrendFilter(Catalogued):
    """g(b) = ‖Db‖₁, with D the differences of `order` + 1: b is a piecewise polynomial."""

    absolute = False

    def __init__(self, order: int = 1) -> None:
        if not isinstance(order, Integral) or order < 0:
            raise InputError(f"order={order!r} must be a whole number, 0 or more")
        self.order: int = int(order)

    def bind(self, features: Features) -> "TrendFilter":
        return Chain() if self.order == 0 else self

    def offers(self, method: str) -> bool:
        return self.order == 1 if method == "kink_weight" else super().offers(method)

    def kink_weight(self) -> float:
        return 1.0

    def expression(self, b: Any) -> Any:
        return cp.norm1(cp.diff(b, self.order + 1)) if b.size > self.order + 1 else 0 * cp.sum(b)

    def value(self, b: Array) -> Any:
        return np.abs(np.diff(b, self.order + 1)).sum(axis=-1)

    def dual_norm(self, v: Array) -> Any:
        """‖u‖∞ for the one u with Dᵀu = v: each running sum undoes one difference."""
        for _ in range(self.order + 1):
            v = np.cumsum(v, axis=-1)[..., :-1]
        return np.abs(v).max(axis=-1, initial=0.0)

    def null_space(self, p: int) -> Array:
        basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, p), min(self.order, p - 1))
        return np.asarray(basis, dtype=float)


class Chain(TrendFilter):
    """Order 0, the fused lasso on neighbours, which also has a direct prox."""

    def __init__(self) -> None:
        super().__init__(0)

    def prox(self, v: Array, step: float) -> Array:
        from tlambda.penalties.total_variation import total_variation_prox  # loads Numba

        return total_variation_prox(np.ascontiguousarray(v, dtype=float), float(step))

    def face(self, b: Array) -> Face:
        """Runs of equal coefficients move together, until a jump between two closes."""
        starts = np.flatnonzero(np.diff(b, prepend=np.inf))
        jumps, m = np.diff(b[starts]), starts.size
        basis = sparse.csr_array((np.ones(b.size), np.arange(b.size), np.append(starts, b.size)))
        signs = np.sign(jumps)
        edges = sparse.diags_array([-signs, signs], offsets=[0, 1], shape=(m - 1, m), format="csr")
        return Face(basis, -np.diff(signs, prepend=0, append=0), edges, np.abs(jumps))

    def df(self, b: Array) -> Any:
        return 1 + np.count_nonzero(np.diff(b), axis=-1)
