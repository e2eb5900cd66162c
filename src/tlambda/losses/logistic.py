"""Logistic regression."""

from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, expit

from tlambda.errors import InputError
from tlambda.losses.base import OneOutcomeError, SmoothLoss
from tlambda.util.arrays import Array, as_labels


class Logistic(SmoothLoss):
    """ℓ = log(1 + exp η) − y·η. y is any two labels, of which the later in sorted order is 1.

    Numbers from 0 to 1 are proportions, whose trials are the weights. Several columns of them are
    several responses.
    """

    # Everything is written in the margin (2r − 1)·η, for r the nearer of 0 and 1 to y, so that
    # nothing cancels in a confident row. A proportion adds the linear term (r − y)·η.
    name, is_strictly_convex, is_likelihood = "logistic", True, True
    separation = "a hyperplane separates the classes (perfect or quasi-complete separation)"

    def expression(self, eta: Any, y: Array) -> Any:
        r = y.round()
        return cp.logistic(cp.multiply(1 - 2 * r, eta)) + cp.multiply(r - y, eta)

    def terms(self, eta: Array, y: Array) -> Array:
        return ((eta > 0) - y) * eta + np.log1p(np.exp(-np.abs(eta)))

    @np.errstate(over="ignore")
    def gradient(self, eta: Array, y: Array) -> Array:
        r = y.round()
        return (1 - 2 * r) / (1 + np.exp((2 * r - 1) * eta)) + (r - y)  # type: ignore[no-any-return]

    def hessian(self, eta: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2  # type: ignore[no-any-return]

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -y, 1 - y

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        r = y.round()
        margin, q = (2 * r - 1) * eta, np.minimum(np.abs(w + (y - r)), 1)
        entropy = q * np.log(q + (q == 0)) + (1 - q) * np.log1p((q == 1) - q)
        return np.asarray(entropy + self.terms(eta, r) + q * margin)

    def least_terms(self, y: Array) -> Any:
        return entr(y) + entr(1 - y)

    def takes_labels(self, y: Any) -> bool:
        return not self.responses(y, None)

    def encode(self, y: Any) -> tuple[Array, Any]:
        if not self.takes_labels(y):
            shares = super().encode(y)[0]
            if (others := shares[(shares < 0) | (shares > 1)]).size:
                raise InputError(
                    f"y holds {others[0]:g}, but under logistic loss several columns of y must "
                    "hold numbers from 0 to 1"
                )
            return shares, None
        classes, codes = as_labels(y, "y")
        if are_proportions(classes):
            return classes.astype(float)[codes], None
        if classes.size > 2:
            raise InputError(
                f"y has {classes.size} different values, starting {classes[:3].tolist()}, but "
                "logistic loss takes two classes, or proportions from 0 to 1 with their trials as "
                "weights; for more classes, use loss='multinomial'"
            )
        self.require_fit(codes, True)
        return codes.astype(float), classes

    def require_fit(self, y: Any, intercept: bool) -> None:
        if intercept and y.size and not (varies := y.any(axis=0) & (1 - y).any(axis=0)).all():
            where = "y" if y.ndim == 1 else f"column {np.argmin(varies)} of y"
            raise OneOutcomeError(
                f"{where} has only one class in rows of positive weight, so the intercept would "
                "be infinite; logistic loss needs rows of two classes"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return 4 * y - 2 - offset

    predict = staticmethod(expit)


def are_proportions(values: Any) -> bool:
    """Whether sorted, distinct values are numbers from 0 to 1, other than the labels 0 and 1."""
    ends = values[:1].tolist() + values[-1:].tolist()
    is_share = values.dtype.kind in "biufO" and all(
        isinstance(end, Real) and 0 <= float(end) <= 1 for end in ends
    )
    return is_share and values[:3].tolist() != [0, 1]
