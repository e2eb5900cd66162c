"""g(b) = ‖b‖_q."""

from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import norm
from tlambda.util.arrays import as_number


class Norm(Catalogued):
    """g(b) = ‖b‖_q, for 1 <= q <= inf."""

    def __init__(self, q: float = 2.0) -> None:
        self.q = as_number(q, "q")
        if self.q < 1:
            raise InputError(f"q={self.q:g} is below 1, where ‖b‖_q is not convex; use q >= 1")

    def expression(self, b: Any) -> Any:
        return cp.norm(b, self.q) if self.q in (1, np.inf) else cp.pnorm(b, self.q, max_denom=2**20)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [norm(self.q, p)])
