"""g(θ) = Σ l1ⱼ|θⱼ| + ½Σ l2ⱼθⱼ² + Σ radiiₖ‖θₖ‖₂. Each row of θ has its own λ, in a column.

`quadratic.blocks.grouping` has the same g for one λ at a time.
"""

from typing import NamedTuple

import numpy as np

from tlambda.util.arrays import Array, Indices, Mask, reciprocal, soft_threshold


class Blocks(NamedTuple):
    """Group k holds the entries starts[k] to starts[k + 1]. Each has its group's radius."""

    l1: Array
    l2: Array
    radii: Array
    labels: Indices
    starts: Indices

    @classmethod
    def of(cls, l1: Array, l2: Array, radii: Array, labels: Indices) -> "Blocks":
        """From entries in order of their groups' labels."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
        return cls(l1, l2, radii, np.repeat(np.arange(starts.size - 1), np.diff(starts)), starts)

    def take(self, entries: Indices | Mask) -> "Blocks":
        return Blocks.of(
            self.l1[entries], self.l2[entries], self.radii[entries], self.labels[entries]
        )

    @property
    def has_groups(self) -> bool:
        return self.starts.size <= self.labels.size

    @property
    def slopes(self) -> Array:
        """How steeply g leaves 0 along each entry."""
        return self.l1 + self.radii

    def lengths(self, theta: Array) -> Array:
        """For each entry, the norm of its group."""
        if not self.has_groups:
            return np.abs(theta)
        return np.sqrt(np.add.reduceat(theta**2, self.starts[:-1], axis=-1))[..., self.labels]

    def terms(self, theta: Array) -> Array:
        """g, shared out among the entries."""
        return theta * (self.gradient(theta) - self.l2 / 2 * theta)

    def gradient(self, theta: Array) -> Array:
        """∇g, taken as 0 at a kink."""
        return self.l1 * np.sign(theta) + self._curvature(theta) * theta

    def _curvature(self, theta: Array) -> Array:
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
        inverse = reciprocal(self.lengths(theta))
        hessian, unit = np.diag(self.l2 + self.radii * inverse), theta * inverse
        if self.radii.any():
            i, j = np.nonzero(self.labels[:, None] == self.labels)
            hessian[i, j] -= (self.radii * inverse * unit)[i] * unit[j]
        return hessian

    def kkt_residual(self, theta: Array, gradient: Array, lams: Array | float) -> Array:
        """The subgradient of L + λ·g that is nearest to 0, given ∇L."""
        residual = gradient + lams * self.gradient(theta)
        residual = soft_threshold(residual, lams * self.l1 * (theta == 0))
        if self.radii.any():
            radii = lams * self.radii * (self.lengths(theta) == 0)
            residual *= np.maximum(1 - radii * reciprocal(self.lengths(residual)), 0)
        return residual

    def excess(self, gradient: Array) -> Array:
        """For a group at 0 and λ = 1, its KKT residual as a share of its weights."""
        residual = self.lengths(np.maximum(np.abs(gradient) - self.l1, 0)) - self.radii
        return np.maximum(residual, 0) / np.maximum(self.lengths(self.l1) + self.radii, 1e-300)

    def is_smooth_between(self, old: Array, new: Array) -> Mask:
        """Whether, in every row, an entry keeps its sign and its group keeps well away from 0."""
        is_smooth = (self.l1 == 0) | (old * new > 0)
        if self.radii.any():
            is_smooth &= (self.radii == 0) | (2 * self.lengths(new - old) < self.lengths(old))
        is_rough = ~is_smooth.all(axis=0)
        return self.lengths(is_rough * 1.0) == 0  # type: ignore[no-any-return]
