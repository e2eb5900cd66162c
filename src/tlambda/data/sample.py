"""The rows themselves, which every loss but the squared one needs at each step."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tlambda.data.matrix import Matrix, SparseMatrix
from tlambda.data.stream import one_per_row
from tlambda.losses.base import ConjugateLoss, CoupledLoss, Loss, SmoothLoss
from tlambda.losses.reading import read
from tlambda.util.arrays import Array, Indices, as_dense, as_labels
from tlambda.util.products import product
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
    """With what is recognised in its expression on these rows."""
    X: Any
    """Scaled; dense and centred, or sparse and stored by columns."""
    origin: Array
    y: Array
    weights: Array
    offset: Array
    base: Array
    rows: Indices
    """Their positions in the data."""
    length: int
    """The number of rows in the data, counting those of weight 0."""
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
            X = X.tocsc() if sparse.issparse(X) else X
        y, offset, length = y[rows], offset[rows], len(y)
        loss = read(loss, y, np.size(y_mean)).on(y, kept)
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
        """How many intercepts are free. Where a common shift is ignored, the last is held at 0."""
        return intercept * (self.K - self.ignores_shift)

    @cached_property
    @np.errstate(all="ignore")
    def ignores_shift(self) -> bool:
        """Whether a constant added to all of η leaves L the same, as it does Cox's loss."""
        if (
            self.loss.is_shift_invariant
            or isinstance(self.loss, ConjugateLoss)
            or self.loss.growth != 1
        ):
            return self.loss.is_shift_invariant or isinstance(self.loss, CoupledLoss)
        eta = self.offset + np.random.default_rng(0).normal(size=self.base.shape)
        shifts = 0, 1, -1, 100, -100, np.mean(self.base - self.offset)
        here, *moved = (self._summand(eta + shift) for shift in shifts)
        return bool(here and np.allclose(moved, here, 1e-11, 0) and here != self._summand(2 * eta))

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

    # For a batch of fits, η and its slopes have the shape (fits, rows, K), stored by rows last.
    # θ is the flat coefficients followed by the K levels of η.

    @property
    def columns_of_y(self) -> Array:
        return self.y.reshape(len(self.y), -1)

    def etas(self, coefs: Array, shifts: Any) -> Array:
        """η for each row of coefficients, with its shift."""
        levels = np.broadcast_to(np.reshape(shifts, (len(coefs), -1)), (len(coefs), self.K))
        coefs = coefs.reshape(len(coefs), -1, self.K)
        etas: Array = self._moves(coefs, levels - self.origin @ coefs)
        etas += self.base.reshape(len(self.y), -1)
        return etas

    def moves(self, thetas: Any) -> Any:
        """The change in η that each row of `thetas` makes."""
        thetas = as_dense(thetas).reshape(thetas.shape[0], -1, self.K)
        return self._moves(thetas[:, :-1], thetas[:, -1])

    def _moves(self, coefs: Array, levels: Array) -> Array:
        """X·B plus a row of levels, for each p × K matrix B."""
        X, used = self.X, np.flatnonzero(np.any(np.any(coefs, axis=0), axis=1))
        if 4 * used.size < X.shape[1]:
            X, coefs = X[:, used], coefs[:, used]
        moves = product(coefs.mT.reshape(levels.size, X.shape[1]), X.T)
        moves += levels.reshape(-1, 1)
        return moves.reshape(*levels.shape, -1).mT

    def gradients(self, slopes: Array) -> Any:
        """The gradient of L in θ, from the slopes ℓ′."""
        flat = (slopes.swapaxes(1, 2) * self.weights).reshape(-1, len(self.y))
        parts = product(flat, self.X), flat.sum(axis=1)
        whole = np.hstack([part.reshape(len(slopes), self.K, -1).mT for part in parts])
        return whole.reshape(len(slopes), -1)

    def hessians(self, etas: Array, directions: Any) -> Array:
        """For each η, the Hessian of L along the rows of a sparse matrix of directions in θ."""
        m, images = directions.shape[0], []
        for k in range(self.K):  # most directions move only one column of η
            own = np.flatnonzero(np.diff((part := directions[:, k :: self.K]).indptr))
            used, part = np.unique(part[:, :-1].indices), part[own]
            image = as_dense(self.X[:, used] @ part[:, used].T)
            images.append((own, image + part[:, [-1]].T.toarray()))
        if isinstance(self.loss, CoupledLoss):
            return np.array([self.loss.gram(eta, images[0][1]) for eta in etas])
        q = self.smooth.hessian(etas, self.columns_of_y) * self.weights[:, None]
        hessians = np.zeros((len(etas), m, m))
        for hessian, curvature in zip(hessians, q, strict=True):
            if is_coupled := self.loss.is_shift_invariant:
                shared, totals = np.zeros((len(self.y), m)), np.sqrt(curvature.sum(axis=1))
            for k, (own, image) in enumerate(images):
                scaled = image * np.sqrt(curvature[:, k, None])
                hessian[np.ix_(own, own)] += scaled.T @ scaled
                if is_coupled:
                    shared[:, own] += image * (curvature[:, k] / totals)[:, None]
            if is_coupled:
                hessian -= shared.T @ shared
        return hessians

    def summands(self, etas: Array) -> Array:
        """For each η, the power of L that adds over blocks of rows."""
        if isinstance(self.loss, ConjugateLoss):
            return (self.weights @ self.loss.terms(etas, self.columns_of_y)).sum(axis=1)  # type: ignore[no-any-return]
        return np.array([self._summand(eta.reshape(self.base.shape)) for eta in etas])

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
        saturated, null, rough, _, weight = self._benchmarks.tolist()
        excess, removed = abs(null - saturated), null - rough
        size = removed if 0 < removed < excess else excess
        size = size if size > ROUNDING * abs(null) else abs(null)
        return float(size if 0 < size < np.inf else weight)

    @property
    def rounding(self) -> float:
        """How far rounding η can move L, which is far if η has a large mean."""
        _, null, _, nudged, _ = self._benchmarks.tolist()
        return float(np.nan_to_num(abs(nudged - null), posinf=0.0))

    @cached_property
    def _benchmarks(self) -> Array:
        return self.scan(_benchmarks) ** self.loss.growth


@np.errstate(all="ignore")  # these η may lie outside the domain of a user's loss
def _benchmarks(rows: Sample) -> Array:
    """L for a perfect fit, no features, a near fit and no features rounded; and the weight."""
    offset = np.broadcast_to(rows.offset, rows.base.shape)
    base, near = rows.base, rows.loss.rough_predictor(rows.y, offset) + offset
    etas = base, near, base + ROUNDING * np.abs(base) * np.sign(base - near)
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
