"""A penalty that is built from the data, and so again in each fold."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tlambda.data.design import Design
from tlambda.errors import InputError, users_code
from tlambda.penalties.base import Combination, Penalty
from tlambda.penalties.function import Decorated


class Learned(Decorated):
    """A function from the data to a penalty, as `tl.learned` returns it."""

    def __init__(self, function: Callable[..., Penalty]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return f"learned({self.name})"

    def expression(self, b: Any) -> Any:
        raise InputError(f"{self} has no expression until it sees data; pass it to tl.Problem")

    def build(self, design: Design) -> Penalty:
        """The penalty that the function makes of a design's rows."""
        X, y, extras = self._arguments(design)
        with users_code(f"penalty {self} failed", "it takes (X, y) and returns a penalty"):
            built = self.function(X, y, **extras)
        if not isinstance(built, Penalty) or is_learned(built):
            raise InputError(f"{self} must return a penalty such as tl.Lasso(w), not {built!r}")
        return built

    def _arguments(self, design: Design) -> tuple[Any, Any, dict[str, Any]]:
        """Copies of X, y and the function's keywords. It must take any weights and offset."""
        if design.y is None or design.source is not None:
            raise InputError(f"{self} needs the rows in memory, not chunks or Dask data")
        takes, rows = inspect.signature(self.function).parameters, design.as_sample()
        X, y = rows.X.copy(), rows.y.copy()
        weights = rows.weights.copy() if (rows.weights != 1).any() else None
        offset = rows.offset.copy() if design.transform.has_offset else None
        if design.loss.is_quadratic:  # squared loss can take both into the rows
            y, offset = y - rows.offset, None
            if weights is not None and "weights" not in takes:
                roots = sparse.diags_array(np.sqrt(weights))
                X, y, weights = roots @ X, roots @ (y - design.transform.y_mean), None
        extras = {"weights": weights, "offset": offset}
        for name, value in extras.items():
            if value is not None and name not in takes:
                raise InputError(
                    f"the problem has {name}, which {self} would ignore; give its function an "
                    f"argument called {name}"
                )
        return X, y, {name: value for name, value in extras.items() if name in takes}


def learned(function: Callable[..., Penalty]) -> Penalty:
    """A penalty that depends on the data. Each fold builds its own, from its training rows alone.

    `function(X, y)` returns a penalty. X is a NumPy array, centred and scaled as the penalty sees
    it; sparse X stays sparse, and so is only scaled. Classes arrive as 0, 1, …. The function also
    gets `weights` and `offset`, or None, if it has arguments of those names, as it must where the
    problem has them. Squared loss needs neither: the offset is taken off y, and without `weights`
    each row of X and of the centred y is multiplied by its weight's root. The adaptive lasso is:

        tl.learned(lambda X, y: tl.Lasso(1 / abs(np.linalg.lstsq(X, y)[0])))
    """
    if not callable(function):
        raise InputError(f"tl.learned takes a function of (X, y), not {function!r}")
    return Learned(function)


def is_learned(penalty: Any) -> bool:
    """Whether a penalty, or any in a list, has a part that is built from the data."""
    if isinstance(penalty, list | tuple):
        return any(map(is_learned, penalty))
    if isinstance(penalty, Combination):
        return is_learned([*penalty.parts.values()])
    return isinstance(penalty, Learned)


def built(penalty: Any, design: Design) -> Any:
    """The same penalty, with each learned part built from the design's rows."""
    if isinstance(penalty, list):
        return [built(each, design) for each in penalty]
    if isinstance(penalty, Learned):
        return penalty.build(design)
    return penalty.mapped(partial(built, design=design)) if is_learned(penalty) else penalty
