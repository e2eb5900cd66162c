"""g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m), the reversed Huber function."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.penalties.arguments import positive
from tlambda.penalties.base import Catalogued
from tlambda.penalties.face import Piece
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Term, divided, one_if_equal, thresholded
from tlambda.penalties.terms import Absolute
from tlambda.util.arrays import Array, soft_threshold
from tlambda.util.threads import cached_property


@dataclass(frozen=True, eq=False)
class Excess(Term):
    """Σ wᵢ·max(|xᵢ| − knot, 0)²."""

    knot: float
    is_absolute = is_separable = has_dead_zone = True

    def f(self, x: Array) -> Any:
        return soft_threshold(x, self.knot) ** 2 @ self.weights

    @cached_property
    def _bend(self) -> Any:
        return 2 * one_if_equal(self.weights)

    def can_shrink(self, l1: Any, a: Any) -> bool:
        return self.is_plain

    def shrink(self, v: Array, l1: Any, a: Any, step: Any) -> Array:
        v = thresholded(v, l1, step)
        bend = step * self._bend
        beyond = divided(v + np.copysign(bend * self.knot, v), a + bend)
        return np.where(np.abs(v) > a * self.knot, beyond, divided(v, a))

    def conjugate_at(self, x: Array) -> Any:
        return np.maximum(x**2 - self.knot**2, 0) @ self.weights

    def face(self, b: Array) -> Piece:
        knots = np.where(self.penalized, self.knot, np.inf)
        above, below = b > knots, b < -knots
        start = np.where(above, knots, np.where(below, -np.inf, -knots))
        stop = np.where(below, -knots, np.where(above, np.inf, knots))
        slopes = 2 * self.weights * soft_threshold(b, self.knot)
        curvature = 2 * self.weights * (above | below)
        return Piece.separable(b, np.arange(b.size), start, stop, slopes, curvature)

    def simplified(self) -> list[Term]:
        if not (scale := self._permutation()):
            return [self]
        return [Excess(self.weights[np.argsort(self.D.indices)] * scale**2, self.knot / scale)]


class Berhu(Catalogued):
    """g(b) = Σ |bⱼ| + max(|bⱼ| − m, 0)²/(2m): the lasso up to m, and ridge beyond."""

    def __init__(self, m: float = 1.0) -> None:
        self.m = positive(m, "m")

    def expression(self, b: Any) -> Any:
        return cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - self.m)) / (2 * self.m)

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Absolute(np.ones(p)), Excess(np.full(p, 0.5 / self.m), self.m)])
