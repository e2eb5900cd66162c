"""Least squares on any matrix, with a rank decision that does not depend on units."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tlambda.util.arrays import EPS, Array, Mask


def rank_tolerance(n: int, p: int) -> float:
    """The relative size below which a singular value of unit-length columns is round-off."""
    return EPS * max(32.0, 4 * float(np.sqrt(max(n, p))))


@dataclass(frozen=True, eq=False)
class RowSpace:
    """A = left·diag(values)·right·diag(units), with the round-off singular values dropped."""

    left: Array
    values: Array
    right: Array
    units: Array

    @classmethod
    def of(cls, array: Array, tolerance: float, sizes: Array | None = None) -> "RowSpace":
        """`sizes` are what each column's rounding is relative to; by default its own norm."""
        sizes = np.linalg.norm(array, axis=0) if sizes is None else sizes
        units = np.where(sizes > 0, sizes, 1.0)
        left, values, right = linalg.svd(array / units, full_matrices=False, check_finite=False)
        rank = int((values > tolerance * values.max(initial=1.0)).sum())
        right[:, sizes == 0] = 0.0
        return cls(left[:, :rank], values[:rank], right[:rank], units)

    def repeated(self, K: int) -> "RowSpace":
        """The row space of A ⊗ I."""
        left, right = (np.asarray(np.kron(side, np.eye(K))) for side in (self.left, self.right))
        return RowSpace(left, np.repeat(self.values, K), right, np.repeat(self.units, K))

    def without(self, dropped: Mask) -> "RowSpace":
        """The same, less some singular values."""
        kept = ~dropped
        return RowSpace(self.left[:, kept], self.values[kept], self.right[kept], self.units)

    @property
    def rank(self) -> int:
        return self.values.size

    def solve(self, target: Array) -> Array:
        """One minimizer of ‖target − A·b‖."""
        return ((target @ self.left) / self.values) @ self.right / self.units

    def project(self, residuals: Array) -> Array:
        """The part of each residual that the columns can explain."""
        return (residuals @ self.left) @ self.left.T
