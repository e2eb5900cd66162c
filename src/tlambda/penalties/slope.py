"""g(b) = Σ wᵢ|b|₍ᵢ₎, the sorted ℓ₁ norm."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy  # loads scipy.optimize, which is slow, only on use
from scipy import sparse

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import require_length
from tlambda.penalties.base import Catalogued
from tlambda.penalties.face import Piece
from tlambda.penalties.structure import Structure
from tlambda.penalties.term import Symmetric
from tlambda.util.arrays import Array, Indices, Mask, as_vector, read_only


class Sorted(Symmetric):
    """Σ wᵢ|x|₍ᵢ₎, the largest first, for weights that do not increase."""

    keeps_signs = True

    def f(self, x: Array) -> Any:
        return np.sort(np.abs(x)) @ self.weights[::-1]

    @property
    def penalized(self) -> Mask:
        return np.full(self.weights.size, self.weights[0] > 0)

    def dual_norm(self, v: Array) -> Any:
        largest_first = np.sort(np.abs(v))[..., ::-1]
        return (np.cumsum(largest_first, axis=-1) / np.cumsum(self.weights)).max(axis=-1)

    def prox(self, v: Array, step: float) -> Array:
        # An entry below the smallest threshold ends at 0 and moves no other, so it is not sorted.
        order = _largest_first(v, above=step * self.weights[-1])
        x, kept = np.zeros(v.size), v[order]
        if order.size:
            shrunk = np.abs(kept) - step * self.weights[: order.size]
            pooled = scipy.optimize.isotonic_regression(shrunk, increasing=False).x
            x[order] = np.sign(kept) * np.maximum(pooled, 0) + 0.0
        return x

    def face(self, b: Array) -> Piece:
        """The piece on which coefficients of equal size move together, up to the next size or 0.

        A tie among equal weights is no kink, and nor is 0 where the weights left are 0.
        """
        w, count = self.weights, np.count_nonzero(b)
        order = _largest_first(b, above=0.0 if count == b.size or w[count] else -1.0)
        sizes = np.abs(b[order])
        is_first = np.diff(sizes, prepend=np.inf) != 0
        bounds = np.append(np.flatnonzero(is_first), order.size)
        is_loose = np.repeat(w[bounds[:-1]] == w[bounds[1:] - 1], np.diff(bounds))
        starts = np.flatnonzero(is_first | is_loose)
        m, bounds = starts.size, np.append(starts, order.size)
        basis = sparse.csr_array((np.copysign(1.0, b[order]), order, bounds), (m, b.size))
        room = -np.diff(sizes[starts], append=0.0)
        # An edge is a size less the next one; or the last size, alone.
        kept = np.flatnonzero(room)
        places = (pairs := np.add.outer(kept, [0, 1]))[pairs < m]
        stops = np.minimum(2 * np.arange(kept.size + 1), places.size)
        edges = sparse.csr_array(
            (np.resize([1.0, -1.0], places.size), places, stops), (kept.size, m)
        )
        return Piece.linear(basis, np.add.reduceat(w[: order.size], starts), edges, room[kept])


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

    def _structure(self, p: int) -> Structure:
        return Structure(p, [Sorted(self.weights)])

    def _formulation(self, b: Any) -> Any:
        """g by a sorting network, in p·log²p variables; `dotsort` takes p for each distinct weight.

        Each comparator keeps the sum of its two inputs and sends at least the larger to the
        earlier place. As the weights fall, sending no more than that is best (Goemans 2015).
        Where b has a value the order is known, and `dotsort` then has a still smaller form.
        """
        p = b.size
        if b.value is not None or np.unique(self.weights).size <= 2 * np.log2(2 * p) ** 2:
            return self.expression(b)
        wires, count, comparators = np.arange(p), p, []
        for i, j in _odd_even_merge_sort(p):
            outputs = count + np.arange(2 * i.size).reshape(2, -1)
            comparators.append([wires[i], wires[j], *outputs])
            (wires[i], wires[j]), count = outputs, count + outputs.size
        u = cp.Variable(count)
        first, second, high, low = (u[at] for at in np.hstack(comparators))
        rules = [cp.abs(b) <= u[:p], first <= high, second <= high, high + low == first + second]
        return self.weights @ u[wires], rules


def _odd_even_merge_sort(p: int) -> Iterator[tuple[Indices, Indices]]:
    """Batcher's network: for each round, the pairs of places that it compares."""
    for level in range((p - 1).bit_length()):
        run = 2**level  # sorted runs of this length are merged in pairs
        for gap in (run >> k for k in range(level + 1)):
            i = np.arange(gap % run, p - gap)
            i = i[((i - gap % run) // gap % 2 == 0) & (i // (2 * run) == (i + gap) // (2 * run))]
            yield i, i + gap


def _largest_first(v: Array, above: float) -> Indices:
    """The positions at which |v| is above a threshold, the largest first."""
    sizes = np.abs(v)
    kept = np.flatnonzero(sizes > above)
    return kept[np.argsort(-sizes[kept])]
