"""Which rows each fold trains on and is tested on."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tlambda.data.design import Design
from tlambda.data.sample import Sample
from tlambda.errors import InputError
from tlambda.losses.base import SmoothLoss
from tlambda.util.arrays import Indices, Mask

SHUFFLE_LIMIT = 2**25
"""Past this many rows, the shuffled pattern of folds repeats."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row is tested in one fold and trains all the others: set k holds fold k's test rows."""

    labels: NDArray[Any]
    count: int

    def select(self, start: int, stop: int) -> Sequence[Indices]:
        """For each set, the places of its members among the rows from `start` to `stop`."""
        labels = self.labels[np.arange(start, stop) % self.labels.size]
        ends = np.cumsum(np.bincount(labels, minlength=self.count))
        return np.split(np.argsort(labels, kind="stable"), ends[:-1])

    def sets(self, fold: int) -> tuple[list[int], int]:
        """The sets that a fold trains on, and the one it is tested on."""
        return [k for k in range(self.count) if k != fold], fold

    @property
    def cover(self) -> Sequence[int]:
        """Sets that together hold each row once."""
        return range(self.count)


@dataclass(frozen=True, eq=False)
class Listed:
    """Any folds at all: the sets are each fold's training and test rows, then all the rows."""

    members: list[Indices]
    """Sorted, and perhaps with repeats."""

    @property
    def count(self) -> int:
        return len(self.members) // 2

    def select(self, start: int, stop: int) -> Sequence[Indices]:
        inside = (rows[slice(*np.searchsorted(rows, [start, stop]))] for rows in self.members)
        return [*(rows - start for rows in inside), np.arange(stop - start)]

    def sets(self, fold: int) -> tuple[list[int], int]:
        return [2 * fold], 2 * fold + 1

    @property
    def cover(self) -> Sequence[int]:
        return [len(self.members)]


Splits = Partition | Listed


def make_splits(folds: Any, seed: Any, groups: Any, n: int, design: Design) -> Splits:
    """From a number of folds, a scikit-learn splitter, or pairs of training and test rows.

    A number of folds is stratified by class, or by a rare outcome that one fold would hold all of.
    """
    y, sample = design.y, None if design.loss.is_quadratic else design.as_sample()
    if hasattr(folds, "split") and not isinstance(folds, str):
        try:
            return _from_pairs(folds.split(np.empty((n, 0)), y, groups), n)
        except (TypeError, ValueError) as error:
            raise InputError(f"folds={folds!r} cannot split these {n} rows: {error}") from error
    if groups is not None:
        raise InputError("groups needs a splitter that uses them, such as folds=GroupKFold(5)")
    if isinstance(folds, Iterable) and not isinstance(folds, str):
        return _from_pairs(folds, n)
    plain = _shuffled(folds, seed, n)
    if y is None or sample is None:  # a stream keeps no y
        return plain
    strata = y.astype(int) if sample.classes is not None else _rare_outcomes(sample, plain)
    counted = np.ones(n, bool) if design.weights is None else design.weights > 0
    return plain if strata is None else _stratified(plain.count, int(seed), strata, counted)


def _rare_outcomes(sample: Sample, plain: Partition) -> Indices | None:
    """Each row's rarest outcome, if some fold would train without one that a fit needs.

    An intercept is finite only if some row pulls it up, as a positive count does, and some down.
    """
    if not isinstance(sample.loss, SmoothLoss):
        return None
    y = sample.columns_of_y
    eta = np.zeros((len(y), sample.K))
    low, high, _ = np.broadcast_arrays(*sample.loss.slopes(eta, y), eta)
    pulls, folds = np.hstack([low < 0, high > 0]), plain.labels[sample.rows % plain.labels.size]
    if all(np.ptp(folds[rows]) for rows in pulls.T if rows.any()):
        return None
    strata = np.zeros(sample.length, int)
    strata[sample.rows] = pulls[:, np.argsort(pulls.sum(axis=0))].argmax(axis=1)
    return strata


def _stratified(count: int, seed: int, y: Indices, counted: Mask) -> Splits:
    """A class that no other row could teach a fold, as with its only row, trains it untested."""
    from sklearn.model_selection import StratifiedKFold

    if count <= np.bincount(y).max():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
            tests = [test for _, test in splitter.split(y, y)]
    else:  # which scikit-learn refuses: deal out the rows, class by class
        order = np.lexsort((np.random.default_rng(seed).random(y.size), y))
        tests = [order[k::count] for k in range(count)]
    sizes = np.bincount(y, counted)
    tests = [t[(np.bincount(y[t], counted[t], sizes.size) < sizes)[y[t]]] for t in tests]
    return _from_pairs(((np.delete(np.arange(y.size), test), test) for test in tests), y.size)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed={seed!r} must be a whole number from 0 to 2**32 - 1")
    return int(seed)


def _shuffled(count: Any, seed: Any, n: int) -> Partition:
    """The folds of scikit-learn's KFold(count, shuffle=True, random_state=seed)."""
    if not isinstance(count, Integral) or int(count) < 2:
        raise InputError(
            f"folds={count!r} must be a whole number, 2 or more, or a splitter, or 'loo'"
        )
    count = int(count)
    if count > n:
        raise InputError(f"folds={count} is more than the {n} rows; use at most one fold per row")
    order = np.arange(min(n, SHUFFLE_LIMIT), dtype=np.int32)
    np.random.RandomState(checked_seed(seed)).shuffle(order)
    labels = np.empty(order.size, np.min_scalar_type(count))
    for k, rows in enumerate(np.array_split(order, count)):
        labels[rows] = k
    return Partition(labels, count)


def _from_pairs(pairs: Iterable[Any], n: int) -> Splits:
    everything = np.arange(n)
    trains: list[Indices | None] = []  # None for "all but the test rows", which saves memory
    tests = []
    for pair in pairs:
        train, test = _checked_pair(pair, everything)
        is_rest = train.size + test.size == n and _covers(np.concatenate([train, test]), n)
        trains.append(None if is_rest else train)
        tests.append(test)
    if not tests:
        raise InputError("folds holds no split; give at least one pair of training and test rows")
    if all(train is None for train in trains) and _covers(np.concatenate(tests), n):
        labels = np.empty(n, np.min_scalar_type(len(tests)))
        for k, test in enumerate(tests):
            labels[test] = k
        return Partition(labels, len(tests))
    members = []
    for listed, test in zip(trains, tests, strict=True):
        members += [np.delete(everything, test) if listed is None else listed, test]
    return Listed(members)


def _checked_pair(pair: Any, everything: Indices) -> tuple[Indices, Indices]:
    try:
        train, test = (np.sort(everything[np.asarray(rows)], kind="stable") for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"each fold must be a pair (training rows, test rows) of row numbers ({error})"
        ) from error
    return train, test


def _covers(rows: Indices, n: int) -> bool:
    return rows.size == n and bool(np.bincount(rows, minlength=n).all())
