"""The loss of the support vector machine."""

from typing import Any

import cvxpy as cp

from tlambda.errors import InputError
from tlambda.losses.base import Loss, OneOutcomeError
from tlambda.util.arrays import Array, as_labels


class Hinge(Loss):
    """ℓ = max(0, 1 − s·η). y is any two labels; s is 1 for the later in sorted order, else −1."""

    name, separation = "hinge", ""

    def expression(self, eta: Any, y: Array) -> Any:
        return cp.pos(1 - cp.multiply(2 * y - 1, eta))

    def takes_labels(self, y: Any) -> bool:
        return True

    def encode(self, y: Any) -> tuple[Array, Any]:
        classes, codes = as_labels(y, "y")
        if classes.size != 2:
            raise (InputError if classes.size > 2 else OneOutcomeError)(
                f"hinge loss takes two classes, but y has {classes.size}: {classes[:3].tolist()}"
                + ", …; for more, use loss='multinomial'" * (classes.size > 2)
            )
        return codes.astype(float), classes

    @staticmethod
    def predict(eta: Array) -> Any:
        """The position of the predicted label among the classes."""
        return 1 * (eta > 0)
