"""A signal with equal weights: A is a multiple of the identity, so the problem is one prox."""

import numpy as np

from tlambda.model import Model
from tlambda.results.solution import Solution
from tlambda.solvers.base import Engine
from tlambda.util.arrays import EPS


class OneProx(Engine):
    name, is_exact = "prox", True

    def __init__(self, model: Model, tol: float, points: int) -> None:
        super().__init__(model, tol, points)
        self._weight = self.design.matrix.norms[0] ** 2
        self._signal = self.design.target / self.design.matrix.tdot(np.ones(self.design.p))

    @classmethod
    def accepts(cls, model: Model) -> bool:
        norms = model.design.matrix.norms
        is_even = bool(np.ptp(norms) <= 4 * EPS * norms[0])
        return is_even and model.design.matrix.diagonal() is not None

    def penalized(self, lam: float) -> Solution:
        return Solution(self.penalty.prox(self._signal.copy(), lam / 2 / self._weight), lam)

    def least_squares(self) -> Solution | None:
        is_finite_everywhere = self.model.null_space is not None
        return Solution(self._signal, 0.0, df=self.design.p) if is_finite_everywhere else None
