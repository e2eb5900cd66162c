"""Multinomial logistic regression, with one column of coefficients for every class."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import softmax

from tlambda.errors import InputError
from tlambda.losses.base import OneOutcomeError, SmoothLoss
from tlambda.util.arrays import Array, as_labels


class Multinomial(SmoothLoss):
    """ℓ = logsumexp(η) − η[y], with a column of η for each of the sorted classes."""

    # y holds each row's position among the classes. A probability near 1 is never subtracted from
    # 1: the others are summed instead, so that nothing cancels in a confident row.
    name, is_strictly_convex, is_shift_invariant = "multinomial", True, True
    is_likelihood = True
    separation = "hyperplanes separate some of the classes (perfect or quasi-complete separation)"

    def expression(self, eta: Any, y: Array) -> Any:
        own = cp.sum(cp.multiply(indicators(y, eta.shape[1]), eta), axis=1, keepdims=True)
        return cp.log_sum_exp(eta - own @ np.ones((1, eta.shape[1])), axis=1)

    def terms(self, eta: Array, y: Array) -> Array:
        marks = indicators(y, eta.shape[-1])
        top = eta.max(axis=-1, keepdims=True)
        lead = top - _sum(eta * marks)
        return lead + np.log1p(np.expm1(-lead) + _sum(np.exp(eta - top) * (1 - marks)))  # type: ignore[no-any-return]

    def gradient(self, eta: Array, y: Array) -> Array:
        marks = indicators(y, eta.shape[-1])
        others = self.predict(eta) * (1 - marks)
        others -= marks * _sum(others)
        return others

    def hessian(self, eta: Array, y: Array) -> Array:
        return self.predict(eta)

    def relative(self, q: Array, change: Array) -> Array:
        change = change - np.take_along_axis(change, q.argmax(axis=-1, keepdims=True), axis=-1)
        return change - _sum(q * change) / _sum(q)

    def diagonal(self, q: Array) -> Array:
        total = _sum(q)
        is_most = 2 * q > total
        return q * np.where(is_most, _sum(q * ~is_most), total - q) / total

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        marks = indicators(y, eta.shape[-1])
        return -marks, 1 - marks

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        marks = indicators(y, eta.shape[-1])
        q, lag = marks + w, _sum(eta * marks) - eta
        return self.terms(eta, y) + _sum(q * (np.log(q + (q == 0)) + lag))

    def takes_labels(self, y: Any) -> bool:
        return True

    def require_fit(self, y: Any, intercept: bool) -> None:
        if y.size and not np.ptp(y):
            raise OneOutcomeError(
                "y has only one class in rows of positive weight; multinomial loss needs "
                "two or more"
            )

    def encode(self, y: Any) -> tuple[Array, Any]:
        classes, codes = as_labels(y, "y")
        self.require_fit(codes, True)
        if classes.dtype.kind == "f" and classes.size > 20 and (classes % 1).any():
            raise InputError(
                f"y has {classes.size} different numbers, starting {classes[:3].tolist()}, which "
                "look like measurements and not classes; use another loss, or pass labels"
            )
        return codes.astype(float), classes

    def responses(self, y: Any, classes: Any) -> tuple[str, ...]:
        return tuple(map(str, classes))

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        marks = indicators(y, max(int(y.max()) + 1, offset.shape[1]))
        return 4 * (marks - 1 / marks.shape[1]) - offset  # type: ignore[no-any-return]

    @staticmethod
    def predict(eta: Array) -> Array:
        return np.asarray(softmax(eta, axis=-1))


def indicators(y: Array, K: int) -> Array:
    """1 in each row's own class. It is stored by columns, as a batch of η is."""
    return (np.arange(K)[:, None] == y.ravel()).T * 1.0  # type: ignore[no-any-return]


def _sum(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]
