"""g(b) = Σ wᵢ|b|₍ᵢ₎, the sorted ℓ₁ norm."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import require_length
from tlambda.penalties.base import Catalogued, Face
from tlambda.util.arrays import Array, Indices, as_vector, read_only


class Slope(Catalogued):
    """g(b) = Σ wᵢ|b|₍ᵢ₎, the largest coefficient first. `weights` must not increase."""

    def __init__(self, weights: Any) -> None:
        self.weights = w = read_only(as_vector(weights, "weights", nonnegative=True))
        if (rising := np.flatnonzero(np.diff(w) > 0)).size:
            i = rising[0]
            raise InputError(
                f"SLOPE weights must be non-increasing, or g is not convex, but they increase "
                f"from weights[{i}]={w[i]:g} to weights[{i + 1}]={w[i + 1]:g}; sort them"
            )
        if not w.any():
            raise InputError("SLOPE weights are all zero; the first must be positive")

    def bind(self, features: Features) -> "Slope":
        require_length(self.weights, features.count, "weights")
        return self

    def expression(self, b: Any) -> Any:
        return cp.dotsort(cp.abs(b), self.weights)

    def value(self, b: Array) -> Any:
        return np.sort(np.abs(b)) @ self.weights[::-1]

    def prox(self, v: Array, step: float) -> Array:
        # An entry below the smallest threshold ends at 0 and moves no other, so it is not sorted.
        order = _largest_first(v, above=step * self.weights[-1])
        x, kept = np.zeros(v.size), v[order]
        if order.size:
            shrunk = np.abs(kept) - step * self.weights[: order.size]
            pooled = scipy.optimize.isotonic_regression(shrunk, increasing=False).x
            x[order] = np.sign(kept) * np.maximum(pooled, 0) + 0.0
        return x

    def face(self, b: Array) -> Face:
        """Coefficients of equal size move together, until they meet the next size or 0."""
        order = _largest_first(b, above=0.0)
        sizes = np.abs(b[order])
        starts = np.flatnonzero(np.diff(sizes, prepend=np.inf))
        m, bounds = starts.size, np.append(starts, order.size)
        basis = sparse.csr_array((np.sign(b[order]), order, bounds), (m, b.size))
        gradient = np.add.reduceat(self.weights[: order.size], starts)
        edges = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(m, m), format="csr")
        return Face(basis, gradient, edges, -np.diff(sizes[starts], append=0.0))

    def dual_norm(self, v: Array) -> Any:
        largest_first = np.sort(np.abs(v))[..., ::-1]
        return (np.cumsum(largest_first, axis=-1) / np.cumsum(self.weights)).max(axis=-1)

    def null_space(self, p: int) -> Array:
        return np.zeros((p, 0))

    def df(self, b: Array) -> Any:
        """The number of distinct nonzero sizes."""
        return np.count_nonzero(np.diff(np.sort(np.abs(b)), prepend=0), axis=-1)


def _largest_first(v: Array, above: float) -> Indices:
    sizes = np.abs(v)
    kept = np.flatnonzero(sizes > above)
    return kept[np.argsort(-sizes[kept])]
