"""g(b) = ‖Db‖₁."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg

from tlambda.data.features import Features
from tlambda.penalties.arguments import DENSE_LIMIT, kernel_basis, operator, require_columns
from tlambda.penalties.base import Catalogued
from tlambda.util.arrays import Array


class GeneralizedLasso(Catalogued):
    """g(b) = ‖Db‖₁, for any dense or sparse matrix D with one column per feature."""

    absolute = False

    def __init__(self, D: Any) -> None:
        self.D = operator(D, "D")

    def bind(self, features: Features) -> "GeneralizedLasso":
        require_columns(self.D, features.count, "D")
        return self

    def offers(self, method: str) -> bool:
        # With dependent rows the dual norm is a linear program, not a formula.
        rows, p = self.D.shape
        if method == "dual_norm":
            return bool(p <= DENSE_LIMIT and rows + self._kernel.shape[1] == p)
        return p <= DENSE_LIMIT if method == "null_space" else super().offers(method)

    def expression(self, b: Any) -> Any:
        return cp.norm1(self.D @ b) if self.D.shape[0] else 0 * cp.sum(b)

    def value(self, b: Array) -> Any:
        return np.abs(b @ self.D.T).sum(axis=-1)

    def dual_norm(self, v: Array) -> Any:
        """‖u‖∞ for the one u with Dᵀu = v."""
        return np.abs(v @ self._inverse).max(axis=-1, initial=0.0)

    def null_space(self, p: int) -> Array:
        return self._kernel

    @cached_property
    def _kernel(self) -> Array:
        return kernel_basis(self.D)

    @cached_property
    def _inverse(self) -> Any:
        dense = self.D.toarray()
        sizes = np.linalg.norm(dense, axis=1)
        return linalg.pinv(dense / sizes[:, None]) / sizes
