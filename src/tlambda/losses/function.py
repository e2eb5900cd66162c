"""A loss from one function."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from tlambda.errors import InputError, require_whole_number, users_code
from tlambda.losses.base import Loss
from tlambda.util.arrays import Array


class FunctionLoss(Loss):
    def __init__(
        self, function: Callable[[Any, Array], Any], label: str, columns: int, mean: Any = None
    ) -> None:
        self.function, self.label, self.columns, self.mean = function, label, columns, mean

    def expression(self, eta: Any, y: Array) -> Any:
        with users_code(f"loss {self} failed on a cvxpy vector", "write it with cvxpy's functions"):
            return self.function(eta, y)

    def responses(self, y: Any, classes: Any) -> tuple[str, ...] | None:
        """The columns of y need not be those of η: they may be a time and a status."""
        if self.columns == 1:
            return None
        is_alike = np.shape(y)[1:] == (self.columns,)
        return super().responses(y if is_alike else np.empty((0, self.columns)), classes)

    def _shape(self, y: Array) -> tuple[int, ...]:
        """The shape of η."""
        return (len(y),) if self.columns == 1 else (len(y), self.columns)

    def rough_predictor(self, y: Array, offset: Array) -> Array:
        signs = (-1.0) ** np.indices(self._shape(y)).sum(axis=0)
        return super().rough_predictor(y if y.shape == signs.shape else signs, offset)

    def is_least_at(self, y: Array) -> bool:
        return y.shape == self._shape(y) and super().is_least_at(y)

    def inverse_link(self, y: Array) -> Callable[[Array], Array] | None:
        return self.mean or super().inverse_link(y)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return self.label


def loss(
    expression: Callable[[Any, Array], Any],
    name: str | None = None,
    columns: int = 1,
    *,
    predict: Callable[[Array], Array] | None = None,
) -> Loss:
    """A loss from a function of the linear predictor η, a cvxpy vector, and of y, an array.

    If it returns one value a row, they are weighted and summed. A scalar is the whole loss, and
    takes no weights. For example, the hinge loss for y in {0, 1}:

        tl.loss(lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)))

    It may return `(expression, constraints)`, and is then minimized over its own variables.

    With `columns` = K above 1, η is n × K and the coefficients are p × K.

    `predict` is the inverse link, a NumPy function of η such as `np.exp`. Without it, a loss that
    is least at η = y predicts η, and any other offers only `linear_predictor`.
    """
    require_whole_number(columns, "columns", 1)
    if not callable(expression) or isinstance(expression, cp.Expression):
        raise InputError(f"tl.loss takes a function of (eta, y), not {expression!r}")
    if predict is not None and not callable(predict):
        raise InputError(f"predict={predict!r} must be a function of eta, such as np.exp")
    own = getattr(expression, "__name__", "<lambda>")
    label = name or ("custom" if own == "<lambda>" else own)
    return FunctionLoss(expression, label, columns, predict)
