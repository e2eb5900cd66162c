"""Projection on the cone in which a program's multipliers lie, and its derivative."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tlambda.util.arrays import Array

FLATTEST = 1e-8
"""A slope of 0 is raised to this, so that the derivative has an inverse."""


class InverseSlope(NamedTuple):
    """diag(diagonal), plus stiff·stiffᵀ − soft·softᵀ within each second-order cone."""

    diagonal: Array
    soft: Array
    stiff: Array


class Cones:
    """Free entries, then nonnegative ones, then cones {(h, v): ‖v‖ <= h} of the given sizes."""

    def __init__(self, free: int, nonnegative: int, sizes: list[int]) -> None:
        self.signed, self.curved = slice(free, free + nonnegative), slice(free + nonnegative, None)
        self.count = len(sizes)
        self.owners = np.repeat(np.arange(self.count), sizes)
        """The cone of each curved entry."""
        self._heads = np.cumsum(sizes, dtype=int) - np.array(sizes, dtype=int)

    def project(self, w: Array) -> Array:
        nearest = w.copy()
        nearest[self.signed] = np.maximum(w[self.signed], 0)
        if self.count:
            high, low, direction = self._spectrum(w)
            nearest[self.curved] = self._combined(direction, np.fmax(high, 0), np.fmax(low, 0))
        return nearest

    def inverse_slope(self, w: Array) -> InverseSlope:
        """The inverse of the projection's derivative at w.

        In a cone the derivative is 1 or 0 along each of the two edges, by the sign of that
        eigenvalue, and `across` in every other direction.
        """
        diagonal = np.ones(w.size)
        diagonal[self.signed] = _inverse(w[self.signed] > 0)
        high, low, direction = self._spectrum(w)
        across = _inverse(np.where(low > 0, 1.0, np.fmax(high, 0) / (abs(high) - low + 1e-300)))
        diagonal[self.curved] = across[self.owners]
        soft, stiff = across - _inverse(high > 0), _inverse(low > 0) - across
        return InverseSlope(
            diagonal,
            self._combined(direction, np.sqrt(2 * soft), 0 * soft),
            self._combined(direction, 0 * stiff, np.sqrt(2 * stiff)),
        )

    def times(self, matrix: InverseSlope, v: Array) -> Array:
        product = matrix.diagonal * v
        for sign, edge in ((-1, matrix.soft), (1, matrix.stiff)):
            product[self.curved] += sign * edge * self._sums(edge * v[self.curved])[self.owners]
        return product

    def _spectrum(self, w: Array) -> tuple[Array, Array, Array]:
        """(h, v) = high·(1, d)/2 + low·(1, −d)/2, with d of length 1 and 0 at the heads."""
        tails = w[self.curved].copy()
        heads, tails[self._heads] = tails[self._heads], 0.0
        lengths = np.sqrt(self._sums(tails**2))
        return heads + lengths, heads - lengths, tails / (lengths + 1e-300)[self.owners]

    def _combined(self, direction: Array, high: Array, low: Array) -> Array:
        entries: Array = direction * ((high - low) / 2)[self.owners]
        entries[self._heads] = (high + low) / 2
        return entries

    def _sums(self, entries: Array) -> Array:
        return np.add.reduceat(entries, self._heads)


def _inverse(slopes: ArrayLike) -> Array:
    return 1 / np.maximum(slopes, FLATTEST)
