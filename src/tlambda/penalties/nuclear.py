"""g(B) = Σ σᵢ(B)."""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.penalties.base import Catalogued, Penalty, changed
from tlambda.penalties.matrices import as_matrix
from tlambda.penalties.norm import norm
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Term
from tlambda.util.arrays import Array

SHORT = 20
"""A matrix is written row by row if one side is at most this, and the other far longer."""


@dataclass(frozen=True, eq=False)
class SingularValues(Term):
    """w·Σ σᵢ(X), where x holds a matrix X of K columns, row by row. `weights` repeats w."""

    K: int

    def _values(self, x: Array) -> Any:
        """The singular values, which are inf for a matrix that has overflowed."""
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

    def simplified(self) -> list[Term]:
        scale = self._permutation()
        is_multiple = scale and not (scale * sparse.eye_array(self.weights.size) != self.D).nnz
        return [replace(self, D=None).scaled(scale) if scale and is_multiple else self]


class Nuclear(Catalogued):
    """g(B) = the sum of the singular values of B, which favours a B of low rank.

    With one response it is ‖b‖₂.
    """

    _K = 1

    def expression(self, b: Any) -> Any:
        if b.ndim == 1 and self._K > 1:
            b = as_matrix(b, self._K)
        return cp.normNuc(b) if min(b.shape) > 1 and b.ndim == 2 else cp.norm2(cp.vec(b, "C"))

    def _formulation(self, b: Any) -> Any:
        """g with p semidefinite cones of side K + 1, where `normNuc` takes one of side p + K.

        ‖B‖_* is the least ½(tr W + Σ bⱼᵀW⁻¹bⱼ) over W ⪰ 0, for the rows bⱼ (Argyriou, Evgeniou and
        Pontil, 2008). A wide B is transposed.
        """
        K, (short, long) = self._K, sorted([b.size // self._K, self._K])
        if b.ndim > 1 or not (1 < short <= SHORT and long > max(SHORT, 5 * short)):
            return self.expression(b)
        B = as_matrix(b, K).T if long == K else as_matrix(b, K)
        W, u = cp.Variable(2 * B.shape[1:], symmetric=True), cp.Variable((B.shape[0], 1))
        rows = ((B[j : j + 1], u[j : j + 1]) for j in range(u.size))
        cones = [cp.bmat([[W, row.T], [row, top]]) >> 0 for row, top in rows]
        return (cp.trace(W) + cp.sum(u)) / 2, cones

    def _structure(self, p: int) -> Structure:
        is_matrix = 1 < self._K < p
        return Structure(p, [SingularValues(np.ones(p), self._K) if is_matrix else norm(2, p)])

    def _for_columns(self, K: int) -> Penalty:
        return changed(self, _K=K)
