"""The held-out error: the loss on the test rows above that of a perfect prediction of each."""

from contextlib import suppress
from math import isclose
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from tlambda.conic import backend
from tlambda.errors import UsersCodeError
from tlambda.losses import Loss
from tlambda.losses.base import CoupledLoss
from tlambda.results.path import Path
from tlambda.util.arrays import Array, Mask
from tlambda.util.threads import exclusive

REACH, STEPS = 20.0, 60
"""The search for a row's best η spans ±sinh(REACH) of its size, and ends about 1e-14 wide."""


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
                least = least_loss(loss, etas[is_test, 0], y[is_test], weights[is_test])
                return np.asarray(count * (on(is_test) - least))
    return on(everything) - on(~is_test)


@exclusive
@np.errstate(all="ignore")  # the search leaves the loss's domain
def least_loss(loss: Loss, start: Array, y: Array, weights: Array) -> float:
    """The least L that any η approaches, for a sum over rows; 0 if L has no lower bound."""
    if start.shape == y.shape and loss.is_least_at(y):
        return float(loss.value(y, y, weights))
    eta = cp.Variable(start.shape)
    if (terms := loss.expression(eta, y)).shape == start.shape:
        return float(np.sum(weights @ _least_terms(terms, eta, start)))
    # Terms that come already summed need a solver, which is less accurate.
    size = abs(loss.value(start, y, weights)) or 1.0
    try:
        backend.solve(
            cp.Problem(cp.Minimize(loss.total(start + eta, y, weights) / size)), "clarabel"
        )
    except backend.NoAnswerError as error:
        if error.status.startswith("unbounded"):
            return 0.0
        raise
    return float(loss.value(start + eta.value, y, weights))


def _least_terms(terms: Any, eta: Any, start: Array) -> Array:
    """The least value of each term over its own entry of η, by ternary search; 0 if it has none."""

    def at(u: Array) -> Array:
        eta.save_value(start + np.maximum(np.abs(start), 1) * np.sinh(u))
        return np.where(np.isnan(values := terms.value), np.inf, values)

    low, high = np.full(start.shape, -REACH), np.full(start.shape, REACH)
    for _ in range(STEPS):
        left, right = 0.55 * low + 0.45 * high, 0.45 * low + 0.55 * high
        a, b = at(left), at(right)
        goes_left = np.where(a == b, left + right > 0, a < b)  # of equals, keep the nearer part
        low, high = np.where(goes_left, low, left), np.where(goes_left, right, high)
    return np.where(np.abs(low) < REACH - 1, np.minimum(a, b), 0.0)
