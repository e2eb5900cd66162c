"""The one term of a structure that sees its argument as a matrix."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from tlambda.penalties.terms import Term
from tlambda.util.arrays import Array


@dataclass(frozen=True, eq=False)
class SingularValues(Term):
    """w·Σ σᵢ(X), where x holds a matrix X of K columns, row by row. `weights` repeats w."""

    K: int

    def _values(self, x: Array) -> Any:
        """Those of a matrix that has overflowed are inf."""
        is_finite = np.isfinite(x).all(axis=-1, keepdims=True)
        matrices = np.where(is_finite, x, 0.0).reshape(*x.shape[:-1], x.shape[-1] // self.K, self.K)
        return np.where(is_finite, np.linalg.svd(matrices, compute_uv=False), np.inf)

    def f(self, x: Array) -> Any:
        return self.weights[0] * self._values(x).sum(axis=-1)

    def dual_norm(self, v: Array) -> Any:
        return self._values(v)[..., 0] / self.weights[0]

    def prox(self, v: Array, step: float) -> Array:
        """Soft thresholding of the singular values (Cai, Candès and Shen 2010)."""
        if not np.isfinite(v).all():
            return v
        left, values, right = np.linalg.svd(v.reshape(-1, self.K), full_matrices=False)
        return np.ravel((left * np.maximum(values - step * self.weights[0], 0)) @ right)

    def plus(self, other: Self) -> Self | None:
        return super().plus(other) if self.K == other.K else None

    def simplified(self) -> list[Term]:
        scale = self._permutation()
        is_multiple = scale and not (scale * sparse.eye_array(self.weights.size) != self.D).nnz
        return [replace(self, D=None).scaled(scale) if scale and is_multiple else self]
