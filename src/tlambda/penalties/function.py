"""A penalty from plain functions."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tlambda.errors import InputError
from tlambda.penalties.base import Encoding, Penalty
from tlambda.util.arrays import Array


class Decorated(Penalty):
    """A penalty made from one function, whose name it takes."""

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "custom" if name == "<lambda>" else name

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: Any) -> Any:
        # As a decorator this object takes its function's name, so pickle cannot find the
        # function; but it can find this object.
        module = sys.modules.get(getattr(self.function, "__module__", ""))
        if module and module.__name__ != "__main__" and getattr(module, self.name, None) is self:
            return pkgutil.resolve_name, (f"{module.__name__}:{self.name}",)
        return super().__reduce_ex__(protocol)


class FunctionPenalty(Decorated):
    """An expression and any optional methods, as `tl.penalty` returns them."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        extras: Mapping[str, Callable[..., Any]],
        encodings: Mapping[str, Encoding],
    ) -> None:
        self.function, self._extras, self._encodings = function, extras, encodings

    def offers(self, method: str) -> bool:
        return method in self._extras

    def expression(self, b: Any) -> Any:
        return self.function(b)

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        return self._encodings

    def value(self, b: Array) -> Any:
        return self._extras["value"](b)

    def prox(self, v: Array, step: float) -> Array:
        return np.asarray(self._extras["prox"](v, step), dtype=float)

    def dual_norm(self, v: Array) -> Any:
        return self._extras["dual_norm"](v)


def penalty(
    expression: Callable[[Any], Any] | None = None,
    value: Callable[[Array], float] | None = None,
    prox: Callable[[Array, float], Array] | None = None,
    dual_norm: Callable[[Array], float] | None = None,
    encodings: Mapping[str, Encoding] | None = None,
) -> Any:
    """A whole new penalty from g written once in cvxpy. Also a decorator, with or without options.

    Args:
        expression: b -> g(b), or b -> (g, constraints) where g needs auxiliary variables.
        value: g(b) in NumPy.
        prox: (v, step) -> argmin ½‖x − v‖² + step·g(x) in NumPy. It brings a native engine.
        dual_norm: the dual norm in NumPy, if g is a norm. It makes certificates rigorous.
        encodings: name -> function of (b, t) that returns constraints for g(b) <= t and the map
            from the list of their duals to λ.
    """
    if expression is None:
        return partial(penalty, value=value, prox=prox, dual_norm=dual_norm, encodings=encodings)
    given = {"value": value, "prox": prox, "dual_norm": dual_norm}
    extras = {name: function for name, function in given.items() if function is not None}
    for name, function in {"expression": expression, **extras, **(encodings or {})}.items():
        if not callable(function):
            raise InputError(f"{name} must be a function, such as lambda b: cp.norm1(b)")
    return FunctionPenalty(expression, extras, dict(encodings or {}))
