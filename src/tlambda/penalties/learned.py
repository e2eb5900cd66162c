"""A penalty that is built from the data, and so again in each fold."""

import inspect
from collections.abc import Callable
from typing import Any

from tlambda.errors import InputError, users_code
from tlambda.penalties.base import Multiple, Penalty, Sum, changed
from tlambda.penalties.function import Decorated

Rows = Callable[[], tuple[Any, Any, Any]]
"""Gives X, y and the weights."""


class Learned(Decorated):
    def __init__(self, function: Callable[..., Penalty]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return f"learned({self.name})"

    def expression(self, b: Any) -> Any:
        raise InputError(f"{self} has no expression until it sees data; pass it to tl.Problem")

    def build(self, X: Any, y: Any, weights: Any) -> Penalty:
        takes_weights = "weights" in inspect.signature(self.function).parameters
        with users_code(f"penalty {self} failed", "it takes (X, y) and returns a penalty"):
            built = self.function(X, y, weights=weights) if takes_weights else self.function(X, y)
        if not isinstance(built, Penalty) or is_learned(built):
            raise InputError(f"{self} must return a penalty such as tl.Lasso(w), not {built!r}")
        return built


def learned(function: Callable[..., Penalty]) -> Penalty:
    """A penalty that depends on the data. Each fold builds its own, from its training rows alone.

    `function(X, y)` returns a penalty. X is a NumPy array, centred and scaled as the penalty sees
    it; sparse X stays sparse, and so is only scaled. A function with an argument `weights` also
    gets the rows' weights, or None. For example, the adaptive lasso:

        tl.learned(lambda X, y: tl.Lasso(1 / abs(np.linalg.lstsq(X, y)[0])))
    """
    if not callable(function):
        raise InputError(f"tl.learned takes a function of (X, y), not {function!r}")
    return Learned(function)


def is_learned(penalty: Any) -> bool:
    """Whether a penalty, or any in a list, has a part that is built from the data."""
    if isinstance(penalty, list | tuple):
        return any(map(is_learned, penalty))
    is_combined = isinstance(penalty, Sum | Multiple)
    return isinstance(penalty, Learned) or (is_combined and is_learned([*vars(penalty).values()]))


def built(penalty: Any, rows: Rows) -> Any:
    """The same penalty, with each learned part built from the rows."""
    if not is_learned(penalty):
        return penalty
    if isinstance(penalty, Learned):
        return penalty.build(*rows())
    if isinstance(penalty, list):
        return [built(each, rows) for each in penalty]
    if isinstance(penalty, Multiple):
        return Multiple(penalty.factor, built(penalty.penalty, rows))
    return changed(penalty, left=built(penalty.left, rows), right=built(penalty.right, rows))
