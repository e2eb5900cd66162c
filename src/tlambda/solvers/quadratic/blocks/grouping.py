"""g(b) = Σ l1ⱼ|bⱼ| + ½Σ l2ⱼbⱼ² + Σ radiiₖ‖bₖ‖₂, its derivatives, and the kernels of block descent.

Group k holds the coefficients starts[k] to starts[k + 1].
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tlambda.penalties.structure import Face, Structure
from tlambda.solvers.quadratic.vectors import add_multiple, dot, soft
from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled

REPEATS = 2
"""Steps on a group's block of the Hessian at each visit, which cost little beside its columns."""


class Weights(NamedTuple):
    """Those of λ·g."""

    l1: Array
    l2: Array
    radii: Array
    starts: Indices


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

    def times(self, lam: float) -> Weights:
        return Weights(lam * self.l1, lam * self.l2, lam * self.radii, self.starts)

    def kkt_residual(self, coef: Array, gradient: Array, lam: float) -> Array:
        residual = np.empty(coef.size)
        _kkt_residual(residual, coef, gradient, self.times(lam))
        return residual

    def lengths(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self.labels, coef**2))

    def value(self, coef: Array) -> float:
        separable = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return float(separable + self.radii @ self.lengths(coef))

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


@compiled
def _group_prox(x: Array, metric: Array, weights: Weights, k: int) -> None:
    """Overwrite group k of x with argmin ½Σ metricⱼbⱼ² − x·b + its terms of λ·g."""
    l1, l2, radii, starts = weights
    group, radius = range(starts[k], starts[k + 1]), radii[k]
    squares = curvature = 0.0
    for j in group:
        x[j] = soft(x[j], l1[j])
        squares += x[j] ** 2
        curvature = max(curvature, metric[j] + l2[j])
    # bⱼ = xⱼ/(metricⱼ + l2ⱼ + radius/‖b‖). Newton on the reciprocal rises to ‖b‖ monotonically.
    length = (math.sqrt(squares) - radius) / curvature
    for _ in range(60 if radius > 0 and length > 0 else 0):
        total = slope = 0.0
        for j in group:
            share = 1 / ((metric[j] + l2[j]) * length + radius)
            total += (x[j] * share) ** 2
            slope += (x[j] * share) ** 2 * share * (metric[j] + l2[j])
        rise = total * (math.sqrt(total) - 1) / slope
        length += max(rise, 0.0)
        if rise <= 1e-8 * length:
            break
    for j in group:
        x[j] = x[j] / (metric[j] + l2[j] + radius / length) if length > 0 else 0.0


@compiled
def prox(x: Array, metric: Array, weights: Weights) -> None:
    for k in range(weights.radii.size):
        _group_prox(x, metric, weights, k)


@compiled
def sweep(
    iterates: Array,
    state: Array,
    rows: Array,
    by_hessian: bool,
    blocks: Array,
    metric: Array,
    weights: Weights,
    work: Array,
) -> None:
    """`CoordinateDescent.sweep`, a group at a time.

    Row j of `blocks` is j's row in its group's block of 2AᵀA, which diag(metric) must dominate.
    """
    gradient, x = work[0], work[1]
    for turn in range(1, len(iterates)):
        old, new = iterates[turn - 1], iterates[turn]
        for k in range(weights.radii.size):
            start, stop = weights.starts[k], weights.starts[k + 1]
            is_zero = True
            for j in range(start, stop):
                new[j] = old[j]
                is_zero &= old[j] == 0
            if is_zero and turn > 1:  # few groups enter, so one chance in each call is enough
                continue
            for j in range(start, stop):
                gradient[j] = state[j] if by_hessian else 2 * dot(rows[j], state)
            if stop == start + 1:
                threshold = weights.l1[start] + weights.radii[k]
                shrunk = soft(metric[start] * old[start] - gradient[start], threshold)
                new[start] = shrunk / (metric[start] + weights.l2[start])
            else:
                _minimize_group(new, gradient, x, blocks, metric, weights, k)
            for j in range(start, stop):
                if new[j] != old[j]:
                    add_multiple(state, new[j] - old[j], rows[j])


@compiled
def _minimize_group(
    coef: Array, gradient: Array, x: Array, blocks: Array, metric: Array, weights: Weights, k: int
) -> None:
    """Minimize over group k alone, by steps that are exact where its columns are orthogonal."""
    start, stop = weights.starts[k], weights.starts[k + 1]
    for _ in range(REPEATS):
        for j in range(start, stop):
            x[j] = metric[j] * coef[j] - gradient[j]
        _group_prox(x, metric, weights, k)
        moved = False
        for j in range(start, stop):
            if x[j] != coef[j]:
                add_multiple(gradient[start:stop], x[j] - coef[j], blocks[j])
                coef[j], moved = x[j], True
        if not moved:
            break


@compiled
def _kkt_residual(out: Array, coef: Array, gradient: Array, weights: Weights) -> None:
    """The subgradient of the objective that is nearest to 0."""
    l1, l2, radii, starts = weights
    for k in range(radii.size):
        length = excess = 0.0
        for j in range(starts[k], starts[k + 1]):
            signed = gradient[j] + l2[j] * coef[j] + math.copysign(l1[j], coef[j])
            out[j] = signed if coef[j] else soft(gradient[j], l1[j])
            length += coef[j] ** 2
            excess += out[j] ** 2
        for j in range(starts[k], starts[k + 1] if radii[k] else 0):
            if length:
                out[j] += radii[k] * coef[j] / math.sqrt(length)
            elif excess:
                out[j] *= max(1 - radii[k] / math.sqrt(excess), 0.0)
