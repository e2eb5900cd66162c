"""g(b) = Σ l1ⱼ|bⱼ| + ½Σ l2ⱼbⱼ² + Σ radiiₖ‖bₖ‖₂, its derivatives, and its minimum over one group.

Group k holds the coefficients starts[k] to starts[k + 1].
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.penalties.structure import Face, Structure
from tlambda.solvers.quadratic.vectors import soft
from tlambda.util.arrays import Array, Indices, reciprocal, soft_threshold
from tlambda.util.jit import inlined


class Grouping:
    """The penalty on some columns, which are in order of their groups."""

    def __init__(self, structure: Structure, columns: Indices) -> None:
        groups = structure.groups.labels[columns]
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
        self.sizes = np.diff(self.starts)
        self.labels = np.repeat(np.arange(self.sizes.size), self.sizes)
        self.is_separable = self.sizes.size == columns.size
        self.l1, self.l2 = structure.l1[columns], 2 * structure.l2[columns]
        self.radii = structure.groups.weights[groups[self.starts[:-1]]]
        squares, norms = self.l2 > 0, self.radii > 0
        self.is_curved = bool(
            (squares.all() and not norms.any()) or (norms.all() and not squares.any())
        )
        """Whether there are squares everywhere, or else norms everywhere."""

    def lengths(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self.labels, coef**2))

    def value(self, coef: Array) -> float:
        separable = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return float(separable + self.radii @ self.lengths(coef))

    def kkt_residual(self, coef: Array, gradient: Array, lam: float) -> Array:
        """The subgradient of the objective that is nearest to 0."""
        signed = gradient + lam * (self.l2 * coef + self.l1 * np.sign(coef))
        rest = np.where(coef != 0, signed, soft_threshold(gradient, lam * self.l1))
        lengths, radii = self.lengths(coef), lam * self.radii
        shrink = np.minimum(radii * reciprocal(self.lengths(rest)), 1) * (lengths == 0)
        return rest * (1 - shrink)[self.labels] + coef * (radii * reciprocal(lengths))[self.labels]  # type: ignore[no-any-return]

    def add_hessian(self, hessian: Array, coef: Array, lam: float) -> Array:
        """Add the Hessian of λ·g to that of the loss, in place. Both are on the support."""
        support = np.flatnonzero(coef)
        hessian.flat[:: support.size + 1] += lam * self.l2[support]
        if not self.is_separable:
            labels = self.labels[support]
            lengths = self.lengths(coef)[labels]
            unit, curvature = coef[support] / lengths, lam * self.radii[labels] / lengths
            i, j = np.nonzero(labels[:, None] == labels)
            hessian[i, j] += curvature[i] * ((i == j) - unit[i] * unit[j])
        return hessian

    def face(self, coef: Array) -> Face:
        """The support, up to where a coefficient changes sign or a group passes through 0."""
        support = np.flatnonzero(coef)
        b, labels, m = coef[support], self.labels[support], support.size
        l1, l2, radii = self.l1[support], self.l2[support], self.radii[labels]
        unit = b / self.lengths(coef)[labels]
        signed = l1 > 0
        bounded = np.flatnonzero(signed | (radii > 0))
        # A coefficient with an l1 weight has an edge of its own; the others share their group's.
        firsts = np.flatnonzero(signed[bounded] | (np.diff(labels[bounded], prepend=-1) != 0))
        normals = np.where(signed, np.sign(b), unit)[bounded]
        edges = sparse.csr_array((normals, bounded, [*firsts, bounded.size]), (firsts.size, m))
        basis = sparse.csr_array((np.ones(m), support, np.arange(m + 1)), (m, coef.size))
        gradient = l1 * np.sign(b) + l2 * b + radii * unit
        return Face(basis, gradient, edges, edges @ b)


class Blocks(NamedTuple):
    """A grouping as `sweeps` takes it. diag(`metric`) dominates each group's own 2AᵀA."""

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
    """A proximal gradient step in `metric`, which is exact where the columns are orthogonal.

    It gives bⱼ = xⱼ/(curvatureⱼ + radius/‖b‖), and Newton's method on the reciprocal finds ‖b‖.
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
