"""The held-out error: the loss on the test rows above that of a perfect prediction of each."""

from contextlib import suppress
from math import isclose
from typing import Any, NamedTuple

import numpy as np

from tlambda.errors import UsersCodeError
from tlambda.losses import Loss
from tlambda.losses.base import CoupledLoss
from tlambda.losses.reading import read
from tlambda.results.path import Path
from tlambda.util.arrays import Array, Mask


class Rows(NamedTuple):
    """Some rows in the data's units. A class is its position among those of the whole data."""

    X: Any
    y: Array
    offset: Array
    weights: Array

    def take(self, some: Any) -> "Rows":
        return Rows(*(each[some] for each in self))

    def known_to(self, path: Path, classes: Any) -> "Rows":
        """Without the classes that the path has not seen, whose loss is infinite at every level."""
        if classes is None or (seen := np.isin(classes, path.classes)).all():
            return self
        rows = self.take(np.flatnonzero(seen[self.y.astype(int)]))
        offset = rows.offset[:, seen] if rows.offset.shape[1] > 1 else rows.offset
        return rows._replace(y=seen.cumsum()[rows.y.astype(int)] - 1.0, offset=offset)


@np.errstate(over="ignore")
def excess_losses(loss: Loss, path: Path, rows: Rows) -> Array:
    """At each point of the path, L on these rows less its least value."""
    etas = path.linear_predictor(rows.X, rows.offset).swapaxes(0, 1)
    loss = read(loss, rows.y, etas[0].size // len(rows.y))
    losses = np.array([loss.value(eta, rows.y, rows.weights) for eta in etas])
    return np.asarray(losses - loss.saturated(rows.y, rows.weights))


@np.errstate(over="ignore")
def own_losses(loss: Loss, path: Path, both: Rows, is_test: Mask) -> Array:
    """The test rows' share of the loss on a fold's rows, at each point of the path.

    Where it is neither a sum nor a mean over the rows, that is L(all rows) − L(training rows)
    (Verweij and van Houwelingen, 1993). Two random halves of the rows tell which it is.
    """
    etas, y, weights = path.linear_predictor(both.X, both.offset), both.y, both.weights

    def on(rows: Mask, points: slice = slice(None)) -> Array:
        some = etas[rows, points].swapaxes(0, 1)
        own = y[rows], weights[rows]
        bound = loss.on(*own)
        return np.array([bound.value(eta, *own) for eta in some])

    everything = np.ones(len(y), bool)
    if isinstance(loss, CoupledLoss):
        return on(everything) - on(~is_test)
    half = np.random.default_rng(0).permutation(len(y)) % 2 == 0
    with suppress(UsersCodeError):  # a loss that couples rows may make no sense on half of them
        whole, *parts = (on(rows, slice(1))[0] for rows in (everything, half, ~half))
        for count, shares in (1, [1, 1]), (is_test.sum(), [half.mean(), 1 - half.mean()]):
            if isclose(whole, np.dot(shares, parts)):
                return count * excess_losses(loss, path, both.take(np.flatnonzero(is_test)))
    return on(everything) - on(~is_test)
