"""Absolute values, squares and group norms on some columns, with their derivatives."""

import numpy as np
from scipy import sparse

from tlambda.penalties.base import Blocks, Face
from tlambda.solvers.quadratic.block_descent import Charges
from tlambda.util.arrays import Array, Indices


class Grouping:
    """The penalty on some columns, which are in order of their groups."""

    def __init__(self, blocks: Blocks, columns: Indices) -> None:
        groups = blocks.groups[columns]
        self.starts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
        self.sizes = np.diff(self.starts)
        self.labels = np.repeat(np.arange(self.sizes.size), self.sizes)
        self.is_separable = self.sizes.size == columns.size
        self.l1, self.l2 = blocks.l1[columns], 2 * blocks.l2[columns]
        self.weights = blocks.group_weights[groups[self.starts[:-1]]]
        squares, norms = self.l2 > 0, self.weights > 0
        self.is_curved = bool(
            (squares.all() and not norms.any()) or (norms.all() and not squares.any())
        )
        """Whether there are squares everywhere, or else norms everywhere."""

    def charges(self, mu: float) -> Charges:
        return Charges(mu * self.l1, mu * self.l2, mu * self.weights, self.starts)

    def lengths(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self.labels, coef**2))

    def value(self, coef: Array) -> float:
        separable = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return float(separable + self.weights @ self.lengths(coef))

    def add_hessian(self, gram: Array, coef: Array, mu: float) -> Array:
        """`gram`, overwritten with its sum with μ times g's Hessian. Both are on the support."""
        support = np.flatnonzero(coef)
        gram.flat[:: support.size + 1] += mu * self.l2[support]
        if not self.is_separable:
            labels = self.labels[support]
            lengths = self.lengths(coef)[labels]
            unit, bending = coef[support] / lengths, mu * self.weights[labels] / lengths
            i, j = np.nonzero(labels[:, None] == labels)
            gram[i, j] += bending[i] * ((i == j) - unit[i] * unit[j])
        return gram

    def face(self, coef: Array) -> Face:
        """The support, up to where a coefficient changes sign or a group passes through 0."""
        support = np.flatnonzero(coef)
        b, labels, m = coef[support], self.labels[support], support.size
        l1, l2, weights = self.l1[support], self.l2[support], self.weights[labels]
        unit = b / self.lengths(coef)[labels]
        signed = l1 > 0
        bounded = np.flatnonzero(signed | (weights > 0))
        # A coefficient with an l1 charge has an edge of its own; the others share their group's.
        firsts = np.flatnonzero(signed[bounded] | (np.diff(labels[bounded], prepend=-1) != 0))
        normals = np.where(signed, np.sign(b), unit)[bounded]
        edges = sparse.csr_array((normals, bounded, [*firsts, bounded.size]), (firsts.size, m))
        basis = sparse.csr_array((np.ones(m), support, np.arange(m + 1)), (m, coef.size))
        gradient = l1 * np.sign(b) + l2 * b + weights * unit
        return Face(basis, gradient, edges, edges @ b)
