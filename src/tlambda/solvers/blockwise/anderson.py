"""Anderson acceleration of a fixed-point iteration x ← F(x), in compiled code.

Walker and Ni, "Anderson acceleration for fixed-point iterations", 2011. It takes the affine
combination of the last few F(x) whose steps F(x) − x cancel best.

A *history* is an array whose rows are the newest vector, the one before, a result, and then the
last `MEMORY` differences between successive vectors.
"""

import math

import numpy as np

from tlambda.solvers.blockwise.vectors import (
    add_multiple,
    back_substitute,
    clear,
    dot,
    forward_substitute,
)
from tlambda.util.arrays import Array, Indices, Mask
from tlambda.util.jit import kernel, vectorized

MEMORY = 8


@kernel
def anderson_weights(steps: Array, products: Array, at: int, weights: Array) -> None:
    """Record the newest step, and fill in the `weights` of the differences that best fit it.

    `products` has 2·MEMORY rows: the differences' inner products, which are kept between calls, and
    their Cholesky factor. A difference that depends on earlier ones has weight 0.
    """
    factor, count = products[MEMORY:], weights.size
    record_difference(steps, at)
    for j in range(count):
        products[j, at] = products[at, j] = dot(steps[3 + j], steps[3 + at])
        weights[j] = dot(steps[3 + j], steps[0])
    for j in range(count):
        column = factor[j, :j]
        for i in range(j):
            column[i] = products[i, j]
        forward_substitute(factor, j, column)
        for i in range(j):
            factor[i, j] = column[i]
        pivot = products[j, j] - dot(column, column)
        factor[j, j] = math.sqrt(pivot) if pivot > 1e-12 * products[j, j] else np.inf
    forward_substitute(factor, count, weights)
    back_substitute(factor, count, weights)


@kernel
def anderson_correction(history: Array, weights: Array, at: int) -> None:
    """Record the newest vector, and put what the weights add to it in the history's row 2."""
    record_difference(history, at)
    clear(history[2])
    for i in range(weights.size):
        add_multiple(history[2], -weights[i], history[3 + i])


@kernel
def record_difference(history: Array, at: int) -> None:
    """Store the newest vector's difference from the one before, as difference number `at`."""
    new, old, difference = history[0], history[1], history[3 + at]
    for i in range(new.size):
        difference[i], old[i] = new[i] - old[i], new[i]


class Anderson:
    """Many iterations at once, one in each row."""

    def __init__(self, count: int, norms: Array, has_kink: Mask) -> None:
        """Steps are compared after multiplying them by `norms`. F may have a kink at 0."""
        self.histories = np.zeros((2, count, 3 + MEMORY, norms.size))
        self.products, self.norms = np.zeros((count, 2 * MEMORY + 1, MEMORY)), norms
        self.is_new, self.turn, self.has_kink = np.ones(count, dtype=bool), 0, has_kink

    def interrupt(self) -> None:
        """Keep only the differences, as F has changed by a constant."""
        self.is_new[:] = True

    def forget(self, rows: Indices) -> None:
        """Start these rows afresh."""
        self.histories[:, rows], self.products[rows], self.is_new[rows] = 0.0, 0.0, True

    def __call__(self, rows: Indices, theta: Array, target: Array) -> Array:
        """The accelerated `target` = F(θ). No entry changes sign.

        It stops at the first kink, as nearly dependent columns can only move together.
        """
        histories, new = self.histories, rows[self.is_new[rows]]
        histories[:, rows, 0] = (target - theta) * self.norms, target
        histories[:, new, 1], self.is_new[rows] = histories[:, new, 0], False
        _correct_rows(histories, self.products, rows, self.turn)
        change, self.turn = histories[1, rows, 2], self.turn + 1
        room = np.where(self.has_kink & (target != 0), -target, np.inf)
        mixed = target + change / (np.max(change / room, 1, keepdims=True, initial=1.0) + 1e-9)
        return np.where(mixed * target > 0, mixed, target)


@vectorized
def _correct_rows(histories: Array, products: Array, rows: Indices, turn: int) -> None:
    for row in rows:
        at, weights = turn % MEMORY, products[row, -1, : min(turn + 1, MEMORY)]
        anderson_weights(histories[0, row], products[row], at, weights)
        anderson_correction(histories[1, row], weights, at)
