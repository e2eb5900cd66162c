"""g(θ) = Σ l1ⱼ|θⱼ| + ½Σ l2ⱼθⱼ² + Σ radiiₖ‖θₖ‖₂, within bounds, and its derivatives.

The bounds allow 0, and are infinite in a group that has a radius. θ is one vector, or has a
row for each λ, and those are then a column.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.penalties.face import Piece, unit_rows
from tlambda.penalties.structure import Structure
from tlambda.solvers.blockwise.vectors import dot, soft
from tlambda.util.arrays import Array, Indices, Mask, reciprocal, soft_threshold
from tlambda.util.jit import inlined


class Grouping(NamedTuple):
    """Group k holds the entries starts[k] to starts[k + 1]. Each has its group's radius."""

    l1: Array
    l2: Array
    radii: Array
    bounds: Array
    """The lower and the upper, as two rows."""
    labels: Indices
    starts: Indices

    @classmethod
    def of(
        cls, l1: Array, l2: Array, radii: Array, labels: Indices, bounds: Any = None
    ) -> "Grouping":
        """The grouping of entries that are in order of their labels."""
        is_first = np.ones(labels.size + 1, dtype=bool)
        is_first[1:-1] = labels[1:] != labels[:-1]
        bounds = np.outer([-np.inf, np.inf], np.ones(l1.size)) if bounds is None else bounds
        return cls(l1, l2, radii, bounds, is_first[:-1].cumsum() - 1, is_first.nonzero()[0])

    @classmethod
    def on(cls, structure: Structure, columns: Indices) -> "Grouping":
        """A blockwise penalty on some columns, which are in order of their groups."""
        labels = structure.groups.labels[columns]
        radii = structure.groups.weights[labels]
        return cls.of(structure.l1[columns], 2 * structure.l2[columns], radii, labels)

    def take(self, entries: Indices | Mask) -> "Grouping":
        """The same function on some of the entries."""
        parts = self.l1[entries], self.l2[entries], self.radii[entries], self.labels[entries]
        return Grouping.of(*parts, np.ascontiguousarray(self.bounds[:, entries]))

    @property
    def has_groups(self) -> bool:
        """Whether some group has more than one entry."""
        return self.starts.size <= self.labels.size

    @property
    def sizes(self) -> Indices:
        """The number of entries in each group."""
        return np.diff(self.starts)

    @property
    def slopes(self) -> Array:
        """How steeply g leaves 0 along each entry."""
        return self.l1 + self.radii

    def lengths(self, theta: Array) -> Array:
        """For each entry, the norm of its group."""
        return self.norms(theta).take(self.labels, axis=-1) if self.has_groups else np.abs(theta)

    def norms(self, theta: Array) -> Array:
        """The norm of each group."""
        return np.sqrt(np.add.reduceat(theta**2, self.starts[:-1], axis=-1))

    def value(self, theta: Array) -> Any:
        return self.terms(theta).sum(axis=-1)

    def terms(self, theta: Array) -> Array:
        """g, shared out among the entries."""
        return theta * (self.gradient(theta) - self.l2 / 2 * theta)

    def gradient(self, theta: Array) -> Array:
        """∇g, taken as 0 at a kink."""
        return self.l1 * np.sign(theta) + self._curvature(theta) * theta

    def _curvature(self, theta: Array) -> Array:
        """For each entry, l2 + radius/‖θₖ‖: the diagonal part of the Hessian."""
        return (
            self.l2 + self.radii * reciprocal(self.lengths(theta)) if self.radii.any() else self.l2
        )

    def centre(self, theta: Array, rows: Indices) -> None:
        """Add to each row of entries the constant that lowers g most, if no kink intervenes."""
        curvature = np.broadcast_to(self._curvature(theta), theta.shape)[:, rows].sum(axis=2)
        old = theta[:, rows]
        new = old - (self.gradient(theta)[:, rows].sum(axis=2) * reciprocal(curvature))[..., None]
        is_smooth = ((old * new > 0) | ((self.l1[rows] == 0) & (old != 0))).all(
            axis=2, keepdims=True
        )
        theta[:, rows] = np.where(is_smooth, new, old)

    def hessian(self, theta: Array) -> Array:
        """∇²g at one θ, away from any kink."""
        hessian = np.diag(self.l2)
        if self.radii.any():
            lengths = self.lengths(theta)
            unit = np.divide(theta, lengths, out=np.zeros_like(theta), where=lengths > 0)
            i, j = np.nonzero(self.labels[:, None] == self.labels)
            hessian[i, j] += (self.radii * reciprocal(lengths))[i] * ((i == j) - unit[i] * unit[j])
        return hessian

    def kkt_residual(self, theta: Array, gradient: Array, lams: Array | float) -> Array:
        """The subgradient of L + λ·g that is nearest to 0, given ∇L."""
        residual = gradient + lams * self.gradient(theta)
        residual = self.unblocked(theta, soft_threshold(residual, lams * self.l1 * (theta == 0)))
        if self.radii.any():
            radii = lams * self.radii * (self.lengths(theta) == 0)
            residual *= np.maximum(1 - radii * reciprocal(self.lengths(residual)), 0)
        return residual

    def unblocked(self, theta: Array | float, gradient: Array) -> Array:
        """The gradient, with 0 wherever it pushes θ against a bound."""
        if np.isinf(self.bounds).all():
            return gradient
        is_blocked = np.where(gradient > 0, theta <= self.bounds[0], theta >= self.bounds[1])
        return np.where(is_blocked, 0.0, gradient)

    def is_inside(self, theta: Array) -> Mask:
        """Whether each entry is strictly within its bounds."""
        return (self.bounds[0] < theta) & (theta < self.bounds[1])  # type: ignore[no-any-return]

    def face(self, theta: Array) -> Piece:
        """The piece of one θ: its support, until a sign changes or a group passes through 0."""
        support = np.flatnonzero(theta)
        g, b, m = self.take(support), theta[support], support.size
        bounded, is_signed = np.flatnonzero(g.slopes), g.l1 > 0
        # An entry with an l1 weight has an edge of its own; the others share their group's.
        firsts = np.flatnonzero(is_signed[bounded] | (np.diff(g.labels[bounded], prepend=-1) != 0))
        normals = np.where(is_signed, np.sign(b), b / g.lengths(b))[bounded]
        edges = sparse.csr_array((normals, bounded, [*firsts, bounded.size]), (firsts.size, m))
        lengths = g.lengths(b)
        rays = sparse.csr_array(
            (np.sqrt(g.radii / lengths) * b / lengths, np.arange(m), g.starts),
            (g.starts.size - 1, m),
        )
        curvature = g.l2 + g.radii / lengths
        return Piece(
            unit_rows(support, theta.size), g.gradient(b), curvature, rays, edges, edges @ b
        )

    def excess(self, gradient: Array) -> Array:
        """For a group at 0 and λ = 1, its KKT residual as a share of its weights."""
        residual = self.lengths(np.maximum(np.abs(gradient) - self.l1, 0)) - self.radii
        return np.maximum(residual, 0) / np.maximum(self.lengths(self.l1) + self.radii, 1e-300)

    def is_smooth_between(self, old: Array, new: Array) -> Mask:
        """Whether, in every row, an entry keeps off 0 and its bounds, and its group well off 0."""
        is_smooth = ((self.l1 == 0) | (old * new > 0)) & self.is_inside(old) & self.is_inside(new)
        if self.radii.any():
            is_smooth &= (self.radii == 0) | (2 * self.lengths(new - old) < self.lengths(old))
        is_rough = ~is_smooth.all(axis=0)
        return self.lengths(is_rough * 1.0) == 0  # type: ignore[no-any-return]

    # What a sweep calls, in compiled code.

    def minimize_block(self, block: range, lam: Any, theta: Array, x: Array, a: Array) -> None:
        """Minimize over one group, as `sweep.minimize_block` describes."""
        start, stop = block.start, block.stop
        for e in block:
            x[e - start] = soft(a[e - start] * theta[e] - x[e - start], lam * self.l1[e])
            a[e - start] += lam * self.l2[e]
        bend = 0 * lam
        if self.radii[start]:
            bend = _bend(theta[start:stop], x, a, lam * self.radii[start] + 1e-300)
        for e in block:
            free = x[e - start] / (a[e - start] + bend) + 0.0
            x[e - start] = min(max(free, self.bounds[0, e]), self.bounds[1, e])

    def total(self, theta: Array) -> float:
        total = 0.0
        for e in range(theta.size):
            total += abs(theta[e]) * (self.l1[e] + self.l2[e] / 2 * abs(theta[e]))
        for k in range(self.starts.size - 1):
            if self.radii[self.starts[k]]:
                group = theta[self.starts[k] : self.starts[k + 1]]
                total += self.radii[self.starts[k]] * math.sqrt(dot(group, group))
        return total


@inlined
def _bend(near: Array, x: Array, a: Array, radius: Any) -> Any:
    """radius/‖b‖ at the minimum of ½a·b² − x·b + radius·‖b‖, where bⱼ = xⱼ/(aⱼ + radius/‖b‖).

    Newton's method on the reciprocal of that equation finds ‖b‖, starting from ‖near‖.
    """
    squares = length = 0 * radius
    steepest = flattest = a[0]
    for j in range(near.size):
        squares, length = squares + x[j] * x[j], length + near[j] * near[j]
        steepest, flattest = max(steepest, a[j]), min(flattest, a[j])
    excess = max(0.0, math.sqrt(squares) - radius)
    least, most = excess / steepest, excess / flattest
    length = min(max(math.sqrt(length), least), most)
    for _ in range(60 if most - least else 0):
        total, slope = 0 * radius, 0 * radius + 1e-300
        for j in range(near.size):
            share = 1 / (a[j] * length + radius)
            part = x[j] * share * (x[j] * share)
            total, slope = total + part, slope + part * share * a[j]
        before, length = length, max(least, length + total * (math.sqrt(total) - 1) / slope)
        if not max(0.0, abs(length - before) - 1e-8 * length):
            break
    return radius / length
