"""One straight piece of the lasso's path, in μ = λ/2."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tlambda.util.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Segment:
    """At m near `mu`, b = coef + (mu − m)·direction and Aᵀr = base + m·slope, over all columns."""

    mu: float
    coef: Array
    direction: Array
    base: Array
    """Exactly 0 where it is only rounding."""
    slope: Array
    weights: Array
    dust: Array
    """The size below which each coefficient is only rounding."""

    @property
    def t(self) -> float:
        return float(self.weights @ np.abs(self.coef))

    @property
    def rate(self) -> float:
        """−dt/dμ, which is also dRSS/d(μ²)."""
        return float((self.weights * np.sign(self.coef)) @ self.direction)

    @cached_property
    def support(self) -> Indices:
        return np.flatnonzero(self.coef)

    @cached_property
    def events(self) -> Array:
        """The μ at which each column would enter or leave; 0 for never."""
        with np.errstate(all="ignore"):
            events = np.abs(self.base) / (self.weights - np.sign(self.base) * self.slope)
            final = self.coef + self.mu * self.direction
            leaves = np.sign(self.coef) * final < -self.dust
            events = np.where(leaves, final / self.direction, np.abs(events) * (self.coef == 0))
        return np.where((self.weights > 0) & (events > 0), np.minimum(events, self.mu), 0.0)

    @property
    def end(self) -> float:
        """The next knot, or 0 on the last piece."""
        return float(self.events.max())

    def at(self, mu: float) -> Array:
        return self.coef + (self.mu - mu) * self.direction

    def knots_to(self, following: "Segment") -> list[tuple[float, Array]]:
        """The μ and coefficients at which this piece meets the next.

        The piece with fewer columns has the exact zeros, and the better condition number.
        """
        changed = (self.weights > 0) & (np.sign(self.coef) != np.sign(following.coef))
        mu = float(self.events.max(where=changed, initial=following.mu))
        if not self.coef[changed].any():
            return [(mu, self.at(mu))] if changed.any() else []
        if not following.coef[changed].any():
            return [(mu, following.at(mu))]
        coef = self.at(mu)
        coef[changed & (np.abs(coef) <= self.dust)] = 0.0
        # Nearly equal columns trade places within a rounding of λ; both ends of that are knots.
        return [(mu, coef)] + [(following.mu, following.coef)] * bool(coef[changed].any())

    def has_signs_of(self, other: "Segment") -> bool:
        return not (self.weights * (np.sign(self.coef) - np.sign(other.coef))).any()
