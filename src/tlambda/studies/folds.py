"""A design's folds: each is centred and scaled by what its own training rows say."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tlambda.data.centring import is_constant
from tlambda.data.design import Design
from tlambda.data.factor import Factor, merge
from tlambda.data.matrix import DenseMatrix, Matrix, SparseMatrix
from tlambda.errors import InputError, blaming
from tlambda.losses import LOSSES
from tlambda.losses.base import CoupledLoss, OneOutcomeError
from tlambda.results.path import Path
from tlambda.studies.held_out import Rows, excess_losses, own_losses
from tlambda.studies.splits import Partition, Splits
from tlambda.studies.stream_folds import StreamFold, stream_folds
from tlambda.util.arrays import Array, Indices, Mask
from tlambda.util.threads import cached_property

LARGE = 1_000_000
"""Past this many entries of X, the fit on all the data is worth taking from the folds' factors."""


class Fold(NamedTuple):
    """A fold under squared loss, as two designs. They stay centred, so no digits are lost."""

    train: Design
    test: Design
    """Less the training means, and not scaled: its RSS at `coef` is the held-out RSS."""
    test_weight: float

    def errors(self, path: Path) -> tuple[Array, float]:
        """The held-out error at each point, and the weight of the rows that it is taken on."""
        return self.test.rss(path.coefs) / self.test_weight, self.test_weight


class RowFold(NamedTuple):
    """A fold that keeps its test rows as they were given, for a scorer, any loss or any y."""

    train: Design
    rows: Rows
    is_test: Mask
    """Where a loss may couple rows, `rows` holds the training rows too."""
    classes: Any
    scorer: Any

    def errors(self, path: Path) -> tuple[Array, float]:
        loss, rows, weight = self.train.loss, self.rows, float(self.rows.weights @ self.is_test)
        if self.scorer is not None:
            return -self.scorer(path, rows), weight
        if not self.is_test.all():
            return own_losses(loss, path, rows, self.is_test) / weight, weight
        rows = rows.known_to(path, self.classes)
        if not (weight := rows.weights.sum()):
            return np.zeros(0), 0.0
        return excess_losses(loss, path, rows) / weight**loss.growth, weight


def row_count(design: Design) -> int:
    if design.source is not None:
        return design.source.length
    if design.y is None:
        raise InputError(
            "this design keeps no rows to split into folds; pose the problem on X and y"
        )
    return len(design.y)


def make_folds(
    design: Design, splits: Splits, scorer: Any, needs_rows: bool
) -> tuple[Design, Callable[[], Iterator[Fold | RowFold | StreamFold]]]:
    """All the data in its quickest form, and a function that makes the folds one at a time.

    Streamed data is read once, here, however often the folds are made. A fold is left out if its
    test rows all have weight 0, or if its training rows have one class or only zero counts.
    """
    if design.source is not None:
        if not design.loss.is_quadratic or design.transform.responses:
            return design, partial(stream_folds, design, splits)
        factors = design.source.reread(splits.select, splits.cover)
        return design, partial(_from_factors, design, splits, factors.__getitem__, 0.0)
    sets = [_counted(design, rows) for rows in splits.select(0, row_count(design))]
    is_wide = design.is_dense and design.transform.n <= design.p  # so a factor saves nothing
    if (
        not design.loss.is_quadratic
        or design.transform.responses
        or needs_rows
        or is_wide
        or scorer is not None
    ):
        return design, partial(_from_rows, design, splits, sets, scorer)
    if not design.is_dense:
        return design, partial(_from_sparse_rows, design, splits, sets)
    shift = np.append(design.transform.x_mean, design.transform.y_mean)
    if not isinstance(splits, Partition):  # no set serves twice, so none is kept
        return design, partial(
            _from_factors, design, splits, lambda i: _factor(design, sets[i]), shift
        )
    factors = [_factor(design, rows) for rows in sets]
    is_tall = design.transform.n > 2 * design.p and design.matrix.stored > LARGE
    whole = _on_factor(design, merge(factors)) if is_tall else design
    return whole, partial(_from_factors, design, splits, factors.__getitem__, shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Square(Design):
    """A triangular factor that takes Aᵀz from the rows, so that both have the same `lam_max`."""

    rows: Design

    @cached_property
    def correlations(self) -> Array:
        return self.rows.correlations


def _on_factor(design: Design, factor: Factor) -> Design:
    """The same RSS from the folds' factors, which spares a second pass over the rows."""
    transform = design.transform
    plain = Design.from_factor(factor, transform.features, transform.intercept, "none")
    matrix = DenseMatrix(plain.matrix.rows() / transform.x_scale, design.matrix.norms)
    return _Square(matrix, plain.target, transform, plain.offset, rows=design)


def _from_factors(
    design: Design, splits: Splits, factor: Callable[[int], Factor], shift: Array | float
) -> Iterator[Fold]:
    options = design.transform.features, design.transform.intercept, design.transform.scale
    for k in range(splits.count):
        trained, tested = splits.sets(k)
        train, test = merge(list(map(factor, trained))), factor(tested)
        _require_training_rows(train.n, k)
        if test.n:
            fitted = Design.from_factor(train, *options, shift)
            rows = test.about(train.origin, train.drift) if options[1] else test.about(0.0)
            held_out = Design(DenseMatrix.of(rows[:, :-1]), rows[:, -1], fitted.transform)
            yield Fold(fitted, held_out, test.weight)


def _factor(design: Design, rows: Indices) -> Factor:
    """The rows come back in the data's units but stay centred, so that no digits are lost."""
    table = np.column_stack([design.matrix.rows()[rows], design.target[rows]])
    if design.transform.scale != "none":
        table[:, :-1] *= design.transform.x_scale
    if design.weights is None:
        return Factor.of(table, None)
    table /= np.sqrt(design.weights[rows])[:, None]
    return Factor.of(table, design.weights[rows])


def _from_sparse_rows(design: Design, splits: Splits, sets: Sequence[Indices]) -> Iterator[Fold]:
    """Unlike `_from_rows`, it does not add the means back, so a mean of 1e9 costs no digits."""
    matrix: Any = design.matrix
    transform, roots = design.transform, matrix.left
    weighted, units = matrix.entries.multiply(transform.x_scale).tocsr(), np.where(roots, roots, 1)
    X, y = weighted.copy(), design.target / units
    X.data /= np.repeat(units, np.diff(X.indptr))
    options = transform.features, transform.intercept, transform.scale
    for _, train, test in _fold_rows(splits, sets):
        weights = None if design.weights is None else design.weights[train]
        fitted = Design.from_numbers(X[train], y[train], *options, weights)
        means, ones = fitted.transform, roots[test]
        rows: Matrix = SparseMatrix(weighted[test], ones, means.x_mean, matrix.norms)
        held_out = Design(rows, design.target[test] - means.y_mean * ones, means)
        yield Fold(fitted, held_out, float(ones @ ones))


def _from_rows(
    design: Design, splits: Splits, sets: Sequence[Indices], scorer: Any
) -> Iterator[RowFold]:
    transform, sample = design.transform, design.as_sample()
    X, means = sample.X * transform.x_scale, transform.x_mean
    if sparse.issparse(X):  # of sparse data, only the nearly full columns were centred
        ones, taken = np.ones((X.shape[0], 1)), np.where(sample.origin == 0, means, 0.0)
        X = sparse.csr_array(X + sparse.csr_array(ones) @ sparse.csr_array(taken[None]))
    else:
        X += means
    whole, classes = Rows(X, sample.y, sample.offset, sample.weights), sample.classes
    is_known = isinstance(design.loss, tuple(LOSSES.values()))
    may_couple = scorer is None and (isinstance(sample.loss, CoupledLoss) or not is_known)
    options = transform.features, transform.intercept, transform.scale
    for k, *rows in _fold_rows(splits, sets):
        train, test = (np.searchsorted(sample.rows, some) for some in rows)
        weights, trained_X = None if design.weights is None else sample.weights[train], X[train]
        if weights is not None and not sparse.issparse(X):
            # Weighting has left rounding, as large as the mean's, in what was constant here.
            centred = sample.X[train]
            constant = is_constant(centred.min(axis=0), centred.max(axis=0))
            trained_X[:, constant] = trained_X[0, constant]
        y, offset = sample.y[train], sample.offset[train]
        if classes is not None:
            if offset.shape[1:] == classes.shape:
                offset = offset[:, np.unique(y).astype(int)]
            y = classes[y.astype(int)]
        with suppress(OneOutcomeError), blaming(f"in the training rows of fold {k}"):
            fitted = Design.from_numbers(trained_X, y, *options, weights, design.loss, offset)
            kept = np.append(test, train) if may_couple else test
            order = np.argsort(kept, kind="stable")  # a loss may depend on the rows' order
            yield RowFold(fitted, whole.take(kept[order]), order < test.size, classes, scorer)


def _fold_rows(splits: Splits, sets: Sequence[Indices]) -> Iterator[tuple[int, Indices, Indices]]:
    """Yield the number, training rows and test rows of each fold that has test rows."""
    for k in range(splits.count):
        trained, tested = splits.sets(k)
        train = np.sort(np.concatenate([sets[i] for i in trained]))
        _require_training_rows(train.size, k)
        if sets[tested].size:
            yield k, train, sets[tested]


def _counted(design: Design, rows: Indices) -> Indices:
    return rows if design.weights is None else rows[design.weights[rows] > 0]


def _require_training_rows(n: int, fold: int) -> None:
    if n == 0:
        raise InputError(
            f"fold {fold} (counting from 0) has no training row of positive weight; use other folds"
        )
