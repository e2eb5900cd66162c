"""A loss from one function."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError, users_code
from tlambda.losses.base import Loss
from tlambda.util.arrays import Array


class FunctionLoss(Loss):
    def __init__(self, function: Callable[[Any, Array], Any], name: str, columns: int) -> None:
        self.function, self.label, self.columns = function, name, columns

    def expression(self, eta: Any, y: Array) -> Any:
        with users_code(f"loss {self} failed on a cvxpy vector", "write it with cvxpy's functions"):
            return self.function(eta, y)

    def responses(self, y: Any, classes: Any) -> tuple[str, ...] | None:
        """The columns of y need not be those of η: they may be a time and a status."""
        if self.columns == 1:
            return None
        is_alike = np.shape(y)[1:] == (self.columns,)
        return super().responses(y if is_alike else np.empty((0, self.columns)), classes)

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        shape = (len(y),) if self.columns == 1 else (len(y), self.columns)
        signs = (-1.0) ** np.indices(shape).sum(axis=0)
        return super().rough_predictor(y if y.shape == shape else signs, offset)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return self.label


def loss(
    expression: Callable[[Any, Array], Any], name: str | None = None, columns: int = 1
) -> Loss:
    """A loss from a function of the linear predictor η, a cvxpy vector, and of y, an array.

    If it returns one value a row, they are weighted and summed. A scalar is the whole loss, and
    takes no weights. For example, the hinge loss for y in {0, 1}:

        tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))

    With `columns` = K above 1, η is n × K and the coefficients are p × K.
    """
    if not isinstance(columns, Integral) or columns < 1:
        raise InputError(f"columns={columns!r} must be a whole number, at least 1")
    if not callable(expression) or isinstance(expression, cp.Expression):
        raise InputError(f"tl.loss takes a function of (eta, y), not {expression!r}")
    own = getattr(expression, "__name__", "<lambda>")
    return FunctionLoss(expression, name or ("custom" if own == "<lambda>" else own), columns)
