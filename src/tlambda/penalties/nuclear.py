"""g(B) = Σ σᵢ(B)."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.base import Catalogued, Penalty, changed
from tlambda.penalties.matrices import as_matrix
from tlambda.penalties.singular import SingularValues
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import norm


class Nuclear(Catalogued):
    """g(B) = the sum of the singular values of B, which favours a B of low rank.

    With one response it is ‖b‖₂.
    """

    _K = 1

    def expression(self, b: Any) -> Any:
        if b.ndim == 1 and self._K > 1:
            b = as_matrix(b, self._K)
        return cp.normNuc(b) if min(b.shape) > 1 and b.ndim == 2 else cp.norm2(cp.vec(b, "C"))

    def _structure(self, p: int) -> Structure:
        is_matrix = 1 < self._K < p
        return Structure(p, [SingularValues(np.ones(p), self._K) if is_matrix else norm(2, p)])

    def _for_columns(self, K: int) -> Penalty:
        return changed(self, _K=K)
