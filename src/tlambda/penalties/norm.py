"""g(b) = ‖b‖_q."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from tlambda.errors import InputError
from tlambda.penalties.base import Catalogued
from tlambda.penalties.face import Piece, unit_rows
from tlambda.penalties.slope import Sorted
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Symmetric, Term
from tlambda.penalties.terms import Absolute, Groups
from tlambda.util.arrays import Array, as_number


@dataclass(frozen=True, eq=False)
class PNorm(Symmetric):
    """w·‖x‖_q, for 1 < q < inf. `weights` holds w for each row."""

    q: float

    def f(self, x: Array) -> Any:
        return self.weights[0] * _norm(x, self.q)

    def dual_norm(self, v: Array) -> Any:
        return _norm(v, 1 / (1 - 1 / self.q)) / self.weights[0]

    def face(self, b: Array) -> Piece:
        """The piece on which b moves freely. For q < 2 a zero has infinite curvature, and stays."""
        q, w, length = self.q, self.weights[0], _norm(b, self.q)
        free = np.flatnonzero((b != 0) | (q > 2 and length > 0))
        shares, bend = np.abs(b[free]) / length, w * (q - 1) / (length or 1.0)
        normal = np.sign(b[free]) * shares ** (q - 1)
        edges, curvature = sparse.csr_array(normal[None]), bend * shares ** (q - 2)
        basis, room = unit_rows(free, b.size), np.array([length or np.inf])
        return Piece(basis, w * normal, curvature, edges * np.sqrt(bend), edges, room)


def norm(q: float, size: int) -> Term:
    """‖x‖_q, as the simplest kind of term."""
    if q == 2:
        return Groups(np.ones(1), np.zeros(size, dtype=np.intp))
    if q == np.inf:
        return Sorted(np.eye(1, size)[0])
    return Absolute(np.ones(size)) if q == 1 else PNorm(np.ones(size), q)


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


def _norm(x: Array, q: float) -> Any:
    """‖x‖_q, computed relative to the largest entry because high powers overflow."""
    largest = np.abs(x).max(axis=-1)
    return largest * np.linalg.norm(x / np.where(largest > 0, largest, 1)[..., None], q, axis=-1)
