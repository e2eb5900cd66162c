"""g(b) = Σ wᵢ|b|₍ᵢ₎, the sorted ℓ₁ norm."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.arguments import require_length
from tlambda.penalties.base import Catalogued
from tlambda.penalties.structure import Structure
from tlambda.penalties.terms import Sorted
from tlambda.util.arrays import Indices, as_vector, read_only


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
        """`dotsort` takes p variables for each distinct weight; a sorting network takes p·log²p.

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
