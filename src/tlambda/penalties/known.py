"""What is known of a penalty beside its expression: a structure, and a user's own functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from tlambda.penalties.structure import Structure
from tlambda.util.arrays import Array
from tlambda.util.threads import cached_property

METHODS = ("value", "prox", "dual_norm", "conjugate", "null_space", "lam_max", "df")
"""The optional methods of a penalty."""

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Known:
    """A penalty's structure, if it has one, and a user's closed forms. They add and scale."""

    structure: Structure | None
    own: Mapping[str, Function]
    """Closed forms that a user wrote, by name."""

    @cached_property
    def in_use(self) -> Mapping[str, Function]:
        """The user's closed forms that the structure does not make needless."""
        known = self.structure
        if known is None or not self.own:
            return self.own
        if known.offers("prox") or known.is_quadratic:
            return {}
        return {name: function for name, function in self.own.items() if not known.offers(name)}

    def offers(self, method: str) -> bool:
        """Whether the user or the structure has a closed form for a method."""
        return method in self.in_use or bool(self.structure and self.structure.offers(method))

    def function(self, method: str) -> Function:
        """The closed form of a method: the user's if it is in use, or else the structure's."""
        if not self.offers(method):
            raise NotImplementedError(f"this penalty has no closed form for {method}")
        return self.in_use.get(method) or getattr(self.structure, method)

    def __rmul__(self, factor: float) -> "Known":
        own = {name: partial(_scaled, factor, name, f) for name, f in self.own.items()}
        return Known(None if self.structure is None else factor * self.structure, own)

    def __add__(self, other: "Known") -> "Known":
        for zero, rest in (self, other), (other, self):
            if zero.structure and not zero.structure.terms:
                return rest
        if self.structure and other.structure:
            return Known(self.structure + other.structure, {})
        rules: dict[str, Function] = {"value": _sum, "null_space": _intersection}
        own: dict[str, Function] = {
            name: partial(rule, self.function(name), other.function(name))
            for name, rule in rules.items()
            if self.offers(name) and other.offers(name)
        }
        return Known(None, own)


def _scaled(factor: float, method: str, function: Function, v: Any, *step: float) -> Any:
    """A method of factor·g, given the same method of g."""
    match method:
        case "value":
            return factor * function(v)
        case "prox":
            return function(v, factor * step[0])
        case "dual_norm" | "lam_max":
            return function(v) / factor
        case "conjugate":
            return factor * function(v / factor)
    return function(v)


def _sum(left: Function, right: Function, b: Array) -> Any:
    return left(b) + right(b)


def _intersection(left_of: Function, right_of: Function, p: int) -> Any:
    """A basis of the intersection of two null spaces."""
    left, right = left_of(p), right_of(p)
    if not (left.size and right.size):
        return np.zeros((p, 0))
    return left @ linalg.null_space(np.hstack([left, -right]), rcond=1e-10)[: left.shape[1]]
