"""The rows themselves, which every loss but the squared one needs at each step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix, SparseMatrix
from tlambda.losses.base import Loss
from tlambda.util.arrays import Array, Indices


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

    @property
    def null_excess(self) -> float:
        """L with no features, above the saturated model's: the size of the loss. Never 0."""
        return abs(self.value(0 * self.origin, 0.0) - self.saturated) or 1.0
