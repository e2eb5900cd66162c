"""The rows themselves, which every loss but the squared one needs at each step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix, SparseMatrix
from tlambda.losses.base import Loss
from tlambda.util.arrays import Array, Indices
from tlambda.util.tolerances import ROUNDING


@dataclass(frozen=True, eq=False)
class Sample:
    """η = base + shift + (X − origin)·b on the rows of positive weight.

    b is the scaled coefficients, and `shift` what the loss adds to the design's own intercept.
    """

    loss: Loss
    X: Any
    """Scaled; dense and centred, or sparse."""
    origin: Array
    y: Array
    weights: Array
    offset: Array
    base: Array
    rows: Indices
    """Their positions in the data."""
    classes: Any = None

    @classmethod
    def of(
        cls,
        loss: Loss,
        matrix: Matrix,
        y: Array,
        weights: Array | None,
        offset: Array,
        y_mean: float,
        classes: Any,
    ) -> "Sample":
        """From a design's matrix, whose memory it shares if the rows have no weights."""
        X: Any
        X, origin = (
            (matrix.entries, matrix.right)
            if isinstance(matrix, SparseMatrix)
            else (matrix.rows(), np.zeros(matrix.shape[1]))
        )
        rows, kept = np.arange(len(y)), np.ones(len(y))
        if weights is not None:
            rows = np.flatnonzero(weights)
            kept = weights[rows]
            X = sparse.diags_array(kept**-0.5) @ X[rows]
        y, offset = y[rows], offset[rows]
        return cls(loss, X, origin, y, kept, offset, offset + y_mean, rows, classes)

    def eta(self, coef: Array, shift: float) -> Array:
        return np.asarray(self.base + (self.X @ coef + (shift - self.origin @ coef)))

    def value(self, coef: Array, shift: float) -> float:
        """L."""
        return float(self.loss.value(self.eta(coef, shift), self.y, self.weights))

    @property
    def saturated(self) -> float:
        return self.loss.saturated(self.y, self.weights)

    @cached_property
    @np.errstate(all="ignore")  # these η may lie outside the domain of a user's loss
    def size(self) -> float:
        """About as much loss as features could remove, leaving out gross outliers'. Never 0."""
        null = self.value(0 * self.origin, 0.0)
        rough = self.loss.rough_predictor(self.y, self.offset) + self.offset
        excess, removed = (
            abs(null - self.saturated),
            null - self.loss.value(rough, self.y, self.weights),
        )
        size = removed if 0 < removed < excess else excess
        size = size if size > ROUNDING * abs(null) else abs(null)
        return float(size if 0 < size < np.inf else self.weights.sum())
