"""argmin ½‖x − v‖² + step·Σ|xᵢ₊₁ − xᵢ|, by dynamic programming in linear time.

The least cost of x₀..xᵢ, as a function of xᵢ, has an increasing piecewise linear derivative.
Passing to xᵢ₊₁ clips that derivative to ±step, and xᵢ is xᵢ₊₁ clipped to where the clipping
began (N. Johnson, 2013). Each entry adds two bends, and a bend is removed at most once.
"""

import numpy as np

from tlambda.util.arrays import Array
from tlambda.util.jit import compiled


def total_variation_prox(v: Array, step: float) -> Array:
    """The prox of step·Σ|xᵢ₊₁ − xᵢ| at v. Neighbours that are fused come out exactly equal."""
    mean = v.mean()
    centred = v - mean
    if step >= np.abs(np.cumsum(centred)[:-1]).max(initial=0.0):
        return np.full(v.size, mean)
    x = np.empty(v.size)
    _find_runs(centred, step, x, np.empty((4, 2 * v.size)))
    _level_runs(v, step, x)
    return x


@compiled
def _find_runs(v: Array, step: float, x: Array, work: Array) -> None:
    """Write the prox into x, by a forward pass over the bends and a backward one over x."""
    n = v.size
    bends, slopes, lows, highs = work[0], work[1], work[2], work[3]
    first, last = n, n - 1  # bends[first..last] are in order; slopes holds the change at each
    for i in range(n):
        clip = step if i else 0.0
        goal = -step if i < n - 1 else 0.0
        slope, offset = 1.0, -v[i] - clip
        while first <= last and slope * bends[first] + offset < goal:
            slope += slopes[first]
            offset -= slopes[first] * bends[first]
            first += 1
        first -= 1
        lows[i] = bends[first] = (goal - offset) / slope
        slopes[first] = slope

        slope, offset = 1.0, -v[i] + clip
        while first < last and slope * bends[last] + offset > step:
            slope -= slopes[last]
            offset += slopes[last] * bends[last]
            last -= 1
        last += 1
        highs[i] = bends[last] = (step - offset) / slope
        slopes[last] = -slope
    x[n - 1] = lows[n - 1]
    for i in range(n - 2, -1, -1):
        x[i] = min(max(x[i + 1], lows[i]), highs[i])


@compiled
def _level_runs(v: Array, step: float, x: Array) -> None:
    """Recompute each run of x from its own entries of v, free of the rounding in the bends."""
    start, before, total = 0, 0.0, 0.0
    for i in range(v.size):
        total += v[i] - v[start]
        if i == v.size - 1 or x[i + 1] != x[i]:
            after = 0.0 if i == v.size - 1 else (step if x[i + 1] > x[i] else -step)
            level = v[start] + (total + (after - before)) / (i + 1 - start)
            for j in range(start, i + 1):
                x[j] = level
            start, before, total = i + 1, after, 0.0
