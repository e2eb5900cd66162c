"""A loss from one function."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError, users_code
from tlambda.losses.base import Loss
from tlambda.util.arrays import Array, as_floats, require_finite


class FunctionLoss(Loss):
    def __init__(self, function: Callable[[Any, Array], Any], name: str) -> None:
        self.function, self.label = function, name

    def expression(self, eta: Any, y: Array) -> Any:
        with users_code(f"loss {self} failed on a cvxpy vector", "write it with cvxpy's functions"):
            return self.function(eta, y)

    def encode(self, y: Any) -> tuple[Array, Any]:
        """y may have several columns, such as a time and a status."""
        numbers = as_floats(y, "y").copy()
        if numbers.ndim not in (1, 2):
            raise InputError(f"y must have one row for each of X's, not the shape {numbers.shape}")
        require_finite(numbers, "y")
        return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers, None

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        return super().rough_predictor(y if y.ndim == 1 else np.resize([1.0, -1.0], len(y)), offset)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return self.label


def loss(expression: Callable[[Any, Array], Any], name: str | None = None) -> Loss:
    """A loss from a function of the linear predictor η, a cvxpy vector, and of y, an array.

    If it returns one value a row, they are weighted and summed. A scalar is the whole loss, and
    takes no weights. For example, the hinge loss for y in {0, 1}:

        tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))
    """
    if not callable(expression) or isinstance(expression, cp.Expression):
        raise InputError(f"tl.loss takes a function of (eta, y), not {expression!r}")
    own = getattr(expression, "__name__", "<lambda>")
    return FunctionLoss(expression, name or ("custom" if own == "<lambda>" else own))
