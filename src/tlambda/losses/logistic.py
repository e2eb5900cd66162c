"""Logistic regression."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import expit

from tlambda.errors import InputError
from tlambda.losses.base import SmoothLoss
from tlambda.util.arrays import Array, as_labels


class Logistic(SmoothLoss):
    """ℓ = log(1 + exp η) − y·η. y is any two labels, of which the later in sorted order is 1.

    Several columns of 0 and 1 are several such responses.
    """

    # Everything is written in the margin (2y − 1)·η, so that nothing cancels in a confident row.
    name, is_strictly_convex = "logistic", True
    separation = "a hyperplane separates the classes (perfect or quasi-complete separation)"

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.logistic(cp.multiply(1 - 2 * y, eta))

    def terms(self, eta: Array, y: Array) -> Array:
        return np.maximum((1 - 2 * y) * eta, 0) + np.log1p(np.exp(-np.abs(eta)))

    @np.errstate(over="ignore")
    def gradient(self, eta: Array, y: Array) -> Array:
        return (1 - 2 * y) / (1 + np.exp((2 * y - 1) * eta))  # type: ignore[no-any-return]

    def hessian(self, eta: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2  # type: ignore[no-any-return]

    def slopes(self, eta: Array, y: Array) -> tuple[Any, Any]:
        return -y, 1 - y

    def fenchel_gaps(self, eta: Array, y: Array, w: Array) -> Array:
        margin, q = (2 * y - 1) * eta, np.abs(w)
        entropy = q * np.log(q + (q == 0)) + (1 - q) * np.log1p((q == 1) - q)
        return np.asarray(entropy + self.terms(eta, y) + q * margin)

    def encode(self, y: Any) -> tuple[Array, Any]:
        if self.responses(y, None):
            marks = super().encode(y)[0]
            if (others := marks[(marks != 0) & (marks != 1)]).size:
                raise InputError(
                    f"y holds {others[0]:g}, but under logistic loss several columns of y must "
                    "hold only 0 and 1"
                )
            return marks, None
        classes, codes = as_labels(y, "y")
        if classes.size > 2:
            raise InputError(
                f"y has {classes.size} different values, starting {classes[:3].tolist()}, but "
                "logistic loss takes two classes; for more, use loss='multinomial', and for "
                "proportions, give each outcome its own row with its count as the weight"
            )
        self.require_fit(codes, True)
        return codes.astype(float), classes

    def require_fit(self, y: Any, intercept: bool) -> None:
        if intercept and y.size and not np.ptp(y, axis=0).all():
            where = "y" if y.ndim == 1 else f"column {np.argmin(np.ptp(y, axis=0))} of y"
            raise InputError(
                f"{where} has only one class among the rows that count, so the intercept would "
                "be infinite; logistic loss needs rows of two classes"
            )

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return 4 * y - 2 - offset

    @staticmethod
    def predict(eta: Array) -> Array:
        return np.asarray(expit(eta))
