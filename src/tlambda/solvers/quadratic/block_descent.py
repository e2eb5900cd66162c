"""Block updates for ½‖z − Ab‖² + Σ l1ⱼ|bⱼ| + ½Σ l2ⱼbⱼ² + Σ radiiₖ‖bₖ‖₂.

Group k holds the coefficients starts[k] to starts[k + 1].
"""

import math
from typing import NamedTuple

import numpy as np

from tlambda.util.arrays import Array, Indices
from tlambda.util.jit import compiled, vectorized

REPEATS = 2
"""Steps on a group's own Gram block at each visit, which cost little beside its columns."""


class Charges(NamedTuple):
    l1: Array
    l2: Array
    radii: Array
    starts: Indices


@compiled
def _soft(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@compiled
def _shrink(x: Array, metric: Array, charges: Charges, k: int) -> None:
    """Overwrite group k of x with argmin ½Σ metricⱼbⱼ² − x·b + its charges."""
    l1, l2, radii, starts = charges
    group, radius = range(starts[k], starts[k + 1]), radii[k]
    squares = stiffest = 0.0
    for j in group:
        x[j] = _soft(x[j], l1[j])
        squares += x[j] ** 2
        stiffest = max(stiffest, metric[j] + l2[j])
    # bⱼ = xⱼ/(metricⱼ + l2ⱼ + radius/‖b‖). Newton on the reciprocal rises to ‖b‖ monotonically.
    length = (math.sqrt(squares) - radius) / stiffest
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
def shrink_all(x: Array, metric: Array, charges: Charges) -> None:
    for k in range(charges.radii.size):
        _shrink(x, metric, charges, k)


@vectorized
def _dot(rows: Array, j: int, vector: Array) -> float:
    total = 0.0
    for i in range(vector.size):
        total += rows[j, i] * vector[i]
    return total


@vectorized
def _subtract(vector: Array, factor: float, rows: Array, j: int) -> None:
    for i in range(vector.size):
        vector[i] -= factor * rows[j, i]


@compiled
def sweep(
    iterates: Array,
    state: Array,
    rows: Array,
    is_gram: bool,
    blocks: Array,
    metric: Array,
    charges: Charges,
    work: Array,
) -> None:
    """Fill each row of `iterates` with one pass over the groups from the row before.

    `rows` is AᵀA and `state` is Aᵀr, or else they are Aᵀ and r. Row j of `blocks` is j's row in
    its group's Gram block, which diag(metric) must dominate.
    """
    pull, x = work[0], work[1]
    for turn in range(1, len(iterates)):
        old, new = iterates[turn - 1], iterates[turn]
        for k in range(charges.radii.size):
            start, stop = charges.starts[k], charges.starts[k + 1]
            is_zero = True
            for j in range(start, stop):
                new[j] = old[j]
                is_zero &= old[j] == 0
            if is_zero and turn > 1:  # few groups enter, so one chance in each call is enough
                continue
            for j in range(start, stop):
                pull[j] = state[j] if is_gram else _dot(rows, j, state)
            if stop == start + 1:
                threshold = charges.l1[start] + charges.radii[k]
                pulled = _soft(pull[start] + metric[start] * old[start], threshold)
                new[start] = pulled / (metric[start] + charges.l2[start])
            else:
                _settle(new, pull, x, blocks, metric, charges, k)
            for j in range(start, stop):
                if new[j] != old[j]:
                    _subtract(state, new[j] - old[j], rows, j)


@compiled
def _settle(
    coef: Array, pull: Array, x: Array, blocks: Array, metric: Array, charges: Charges, k: int
) -> None:
    """Minimize over group k alone, by steps that are exact where its columns are orthogonal."""
    start, stop = charges.starts[k], charges.starts[k + 1]
    for _ in range(REPEATS):
        for j in range(start, stop):
            x[j] = pull[j] + metric[j] * coef[j]
        _shrink(x, metric, charges, k)
        moved = False
        for j in range(start, stop):
            if x[j] != coef[j]:
                _subtract(pull[start:stop], x[j] - coef[j], blocks, j)
                coef[j], moved = x[j], True
        if not moved:
            break


def imbalance(coef: Array, pull: Array, charges: Charges) -> Array:
    """Aᵀr less the nearest subgradient of the charges: 0 at the minimum."""
    left = np.empty(coef.size)
    _fill_imbalance(left, coef, pull, charges)
    return left


@compiled
def _fill_imbalance(left: Array, coef: Array, pull: Array, charges: Charges) -> None:
    l1, l2, radii, starts = charges
    for k in range(radii.size):
        length = pulled = 0.0
        for j in range(starts[k], starts[k + 1]):
            signed = pull[j] - l2[j] * coef[j] - math.copysign(l1[j], coef[j])
            left[j] = signed if coef[j] else _soft(pull[j], l1[j])
            length += coef[j] ** 2
            pulled += left[j] ** 2
        for j in range(starts[k], starts[k + 1] if radii[k] else 0):
            if length:
                left[j] -= radii[k] * coef[j] / math.sqrt(length)
            elif pulled:
                left[j] *= max(1 - radii[k] / math.sqrt(pulled), 0.0)
