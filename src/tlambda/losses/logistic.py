"""Logistic regression."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import expit, log_expit, xlogy

from tlambda.errors import InputError
from tlambda.losses.base import SmoothLoss
from tlambda.util.arrays import Array, as_labels


class Logistic(SmoothLoss):
    """ℓ = log(1 + exp η) − y·η. y is any two labels, of which the later in sorted order is 1."""

    # Everything is written in the margin (2y − 1)·η, so that nothing cancels in a confident row.
    name, is_strictly_convex = "logistic", True
    separation = "a hyperplane separates the classes (perfect or quasi-complete separation)"

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.logistic(cp.multiply(1 - 2 * y, eta))

    def terms(self, eta: Array, y: Array) -> Array:
        return np.logaddexp(0, (1 - 2 * y) * eta)

    def gradient(self, eta: Array, y: Array) -> Array:
        return np.asarray((1 - 2 * y) * expit((1 - 2 * y) * eta))

    def hessian(self, eta: Array, y: Array) -> Array:
        return np.asarray(expit(eta) * expit(-eta))

    def slopes(self, y: Array) -> tuple[Any, Any]:
        return -y, 1 - y

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        margin, q = (2 * y - 1) * eta, np.abs(w)
        entropy = xlogy(q, q) + xlogy(1 - q, 1 - q)
        return np.asarray(entropy - q * log_expit(-margin) - (1 - q) * log_expit(margin))

    def encode(self, y: Any) -> tuple[Array, Any]:
        classes, codes = as_labels(y, "y")
        if classes.size > 2:
            raise InputError(
                f"y has {classes.size} different values, starting {classes[:3].tolist()}, but "
                "logistic loss takes two classes; for more, use IndicatorClassifier, and for "
                "proportions, give each outcome its own row with its count as the weight"
            )
        self.require_fit(codes, True)
        return codes.astype(float), classes

    def require_fit(self, y: Any, intercept: bool) -> None:
        if intercept and np.unique(y).size == 1:
            raise InputError(
                "y has only one class among the rows that count, so the intercept would be "
                "infinite; logistic loss needs rows of two classes"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return 4 * y - 2 - offset

    @staticmethod
    def predict(eta: Array) -> Array:
        return np.asarray(expit(eta))
