"""What the losses that predict exp η share."""

from typing import Any, ClassVar

import numpy as np

from tlambda.errors import InputError
from tlambda.losses.base import Loss, OneOutcomeError
from tlambda.util.arrays import Array


class LogLink(Loss):
    """A loss for y >= 0 whose mean is exp η. The log of an exposure goes in `offset`."""

    is_strictly_convex = is_likelihood = True
    separation = "some group of rows has only zero counts (separation), and its rate tends to 0"
    takes_zero: ClassVar[bool] = True
    predict: Any = staticmethod(np.exp)

    def encode(self, y: Any) -> tuple[Array, Any]:
        y = super().encode(y)[0]
        if (is_bad := y < 0 if self.takes_zero else y <= 0).any():
            rule = "cannot be negative" if self.takes_zero else "must be positive; Tweedie takes 0"
            at = np.argwhere(is_bad)[0].tolist()
            raise InputError(f"y{at} is {y[is_bad][0]:g}, but under loss {self}, y {rule}")
        return y, None

    def require_fit(self, y: Array, intercept: bool) -> None:
        if intercept and not y.any(axis=0).all():
            where = "y" if y.ndim == 1 else f"column {np.argmin(y.any(axis=0))} of y"
            raise OneOutcomeError(
                f"all counts in {where} are zero in rows of positive weight, so the intercept "
                f"would be -inf; loss {self} needs a positive count"
            )


def typical(y: Array) -> Array:
    """y, with its mean in place of 0. In these units each cone's entries stay near 1."""
    return np.where(y > 0, y, np.where(y.any(axis=0), y.mean(axis=0), 1.0))
