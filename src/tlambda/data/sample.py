"""The rows themselves, which every loss but the squared one needs at each step."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix, SparseMatrix
from tlambda.data.stream import one_per_row
from tlambda.losses.base import Loss, SmoothLoss
from tlambda.util.arrays import Array, Indices, as_labels
from tlambda.util.threads import cached_property
from tlambda.util.tolerances import ROUNDING

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Sample:
    """η = base + shift + (X − origin)·b on the rows of positive weight.

    b is the scaled coefficients, and `shift` what the loss adds to the design's own intercept.
    With K responses or classes, b is flat, and `base` and η are n × K.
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
    length: int
    """That of the data, with its rows of weight 0."""
    classes: Any = None

    @classmethod
    def of(
        cls,
        loss: Loss,
        matrix: Matrix,
        y: Array,
        weights: Array | None,
        offset: Array,
        y_mean: Any,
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
        y, offset, length = y[rows], offset[rows], len(y)
        return cls(loss, X, origin, y, kept, offset, offset + y_mean, rows, length, classes)

    @property
    def K(self) -> int:
        return self.base.size // len(self.base)

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    @property
    def smooth(self) -> SmoothLoss:
        assert isinstance(self.loss, SmoothLoss)
        return self.loss

    @property
    def room(self) -> int:
        """How many η to work on at once, so that their temporaries take about as much as X."""
        return max(int(max(self.X.size / 8, 200_000) / self.base.size), 3)

    def intercepts(self, intercept: bool) -> int:
        """How many are free. A loss that ignores a common shift has the last held at 0."""
        return intercept * (self.K - self.loss.is_shift_invariant)

    def scan(self, visit: Callable[["Sample"], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """A pass over the rows, which in memory are one block."""
        return visit(self)

    def shaped(self, coef: Array) -> Array:
        return coef if self.K == 1 else coef.reshape(-1, self.K)

    def eta(self, coef: Array, shift: Any) -> Array:
        coef = self.shaped(coef)
        return np.asarray(self.base + (self.X @ coef + (shift - self.origin @ coef)))

    def expression(self, b: Any, shift: Any) -> Any:
        """L in cvxpy. `shift` has K entries, and takes in `origin`."""
        ones = np.ones((len(self.y), 1))
        fitted = self.X @ b.reshape((-1, self.K), "C") + ones @ shift.reshape((1, self.K), "C")
        return self.loss.total(
            self.base + fitted.reshape(self.base.shape, "C"), self.y, self.weights
        )

    def total(self, terms: Array) -> float:
        """The weighted sum of one number a row, or of several."""
        return float(np.sum(self.weights @ terms))

    def in_design_rows(self, slopes: Array) -> Array:
        """For a batch of slopes ℓ′ in each η, the w with ∇L = Aᵀw."""
        slopes = slopes.reshape(len(slopes), len(self.y), -1) * np.sqrt(self.weights)[:, None]
        if self.rows.size < self.length:
            slopes, kept = np.zeros((len(slopes), self.length, self.K)), slopes
            slopes[:, self.rows] = kept
        return slopes.reshape(len(slopes), -1)

    def value(self, coef: Array, shift: Any) -> float:
        """L."""
        return float(
            self.scan(lambda rows: rows._summand(rows.eta(coef, shift))) ** self.loss.growth
        )

    def _summand(self, eta: Array) -> float:
        """The power of L that adds over blocks of rows."""
        return float(self.loss.value(eta, self.y, self.weights) ** (1 / self.loss.growth))

    @property
    def saturated(self) -> float:
        return float(self._benchmarks[0])

    @cached_property
    def size(self) -> float:
        """About as much loss as features could remove, leaving out gross outliers'. Never 0."""
        saturated, null, rough, weight = self._benchmarks.tolist()
        excess, removed = abs(null - saturated), null - rough
        size = removed if 0 < removed < excess else excess
        size = size if size > ROUNDING * abs(null) else abs(null)
        return float(size if 0 < size < np.inf else weight)

    @cached_property
    def _benchmarks(self) -> Array:
        return self.scan(_benchmarks) ** self.loss.growth


@np.errstate(all="ignore")  # these η may lie outside the domain of a user's loss
def _benchmarks(rows: Sample) -> Array:
    """L for a perfect fit, for no features and for a near fit; and the total weight."""
    offset = np.broadcast_to(rows.offset, rows.base.shape)
    etas = rows.base, rows.loss.rough_predictor(rows.y, offset) + offset
    saturated = rows.loss.saturated(rows.y, rows.weights)
    return np.array([saturated, *map(rows._summand, etas), rows.weights.sum()])


def without_idle_classes(loss: Loss, y: Any, weights: Array, offset: Any) -> tuple[Any, Any]:
    """y and the offset without the classes whose rows all have weight 0, if two others remain.

    Those rows, which count for nothing, get another class's label.
    """
    if weights.all() or not loss.takes_labels(y):
        return y, offset
    labels, codes = as_labels(y, "y")
    counts = np.bincount(codes, one_per_row(weights, "weights", len(codes))) > 0
    if counts.sum() < 2:
        return y, offset
    if np.shape(offset)[1:] == counts.shape:
        offset = np.asarray(offset)[:, counts]
    return labels[np.where(counts[codes], codes, counts.argmax())], offset
