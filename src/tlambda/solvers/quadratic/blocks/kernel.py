"""A `Grouping` in compiled code: its value, and its minimum over one group."""

import math
from typing import Any, NamedTuple

from tlambda.solvers.blockwise.vectors import soft
from tlambda.util.arrays import Array
from tlambda.util.jit import inlined


class Blocks(NamedTuple):
    """g as `sweeps` takes it, with one radius a group. diag(`metric`) dominates a group's 2AᵀA."""

    starts: Any
    l1: Array
    l2: Array
    radii: Array
    metric: Array

    def minimize_block(self, k: int, lam: float, coef: Array, scratch: Array) -> None:
        start, stop, radius = self.starts[k], self.starts[k + 1], lam * self.radii[k]
        if stop > start + 1:
            minimize_group(self, range(start, stop), lam, radius, coef, scratch)
        else:
            metric, threshold = self.metric[start], lam * self.l1[start] + radius
            shrunk = soft(metric * coef[start] - scratch[0, start], threshold)
            scratch[1, start] = shrunk / (metric + lam * self.l2[start])
            scratch[2, start] = metric * (scratch[1, start] - coef[start])

    def value(self, coef: Array) -> float:
        total = 0.0
        for j in range(coef.size):
            total += abs(coef[j]) * (self.l1[j] + self.l2[j] / 2 * abs(coef[j]))
        for k in range(self.radii.size):
            if self.radii[k]:
                squares = 0.0
                for j in range(self.starts[k], self.starts[k + 1]):
                    squares += coef[j] ** 2
                total += self.radii[k] * math.sqrt(squares)
        return total


@inlined
def minimize_group(
    g: Blocks, group: range, lam: float, radius: float, coef: Array, scratch: Array
) -> None:
    """Take one group's proximal gradient step in `metric`, as `sweeps.minimize_block` describes.

    It gives bⱼ = xⱼ/(curvatureⱼ + radius/‖b‖), and Newton's method on the reciprocal finds ‖b‖. The
    step is exact where the columns are orthogonal.
    """
    gradient, new, x = scratch[0], scratch[1], scratch[2]
    squares = steepest = length = 0.0
    for j in group:
        x[j] = soft(g.metric[j] * coef[j] - gradient[j], lam * g.l1[j])
        new[j] = g.metric[j] + lam * g.l2[j]  # the curvature, until the end
        squares, length = squares + x[j] ** 2, length + coef[j] ** 2
        steepest = max(steepest, new[j])
    least = max(math.sqrt(squares) - radius, 0.0) / steepest
    length = max(math.sqrt(length), least) if least else 0.0
    for _ in range(60 if radius and length else 0):
        total = slope = 0.0
        for j in group:
            share = 1 / (new[j] * length + radius)
            total += (x[j] * share) ** 2
            slope += (x[j] * share) ** 2 * share * new[j]
        before, length = length, max(length + total * (math.sqrt(total) - 1) / slope, least)
        if abs(length - before) <= 1e-8 * length:
            break
    for j in group:
        new[j] = x[j] * length / (new[j] * length + radius) if length else 0.0
        x[j] = g.metric[j] * (new[j] - coef[j])
