"""A penalty is a convex function g, written once as a cvxpy expression. Penalties add and scale."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any, Self, TypeVar

import cvxpy as cp
import numpy as np

from tlambda.data.features import Features
from tlambda.errors import InputError
from tlambda.penalties.known import METHODS, Known
from tlambda.penalties.structure import Structure
from tlambda.util.arrays import Array, as_number

Encoding = Callable[[Any, float], Sequence[Any]]
"""(b, t) -> (constraints, to_lam), where `to_lam` maps the list of their duals to λ.

A lazy encoding adds a third item: a function of the solved b that returns a tighter
encoding's result, or None once b is within the budget.
"""

Kind = TypeVar("Kind", bound="Penalty")

Reader = Callable[["Penalty", int], Structure | None]
"""(penalty, p) -> the structure that its expression is recognised to have."""


class Penalty(ABC):
    """A convex function g of the scaled coefficients. It holds neither t nor λ.

    Write `expression`. Every other method is optional and buys speed or rigour;
    `tlambda.check_penalty` tests that they agree with the expression. A subclass that changes
    `expression` inherits none of them.
    """

    direct_encoding: str = "direct"
    """What the plain constraint g(b) <= t is called among the encodings."""

    @abstractmethod
    def expression(self, b: Any) -> Any:
        """g(b) in cvxpy: an expression, or `(expression, constraints)` with auxiliary variables."""

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        """Hand-written forms of g(b) <= t, by name."""
        return {}

    def value(self, b: Array) -> Any:
        """g(b) in NumPy."""
        raise NotImplementedError

    def prox(self, v: Array, step: float) -> Array:
        """argmin ½‖x − v‖² + step·g(x)."""
        raise NotImplementedError

    def dual_norm(self, v: Array) -> Any:
        """max v·b subject to g(b) <= 1, for a norm g; v is orthogonal to `null_space`."""
        raise NotImplementedError

    def conjugate(self, v: Array) -> Any:
        """max v·b − g(b), where that is finite for every v orthogonal to `null_space`."""
        raise NotImplementedError

    def null_space(self, p: int) -> Array:
        """A p × k basis of where g is 0, for a g that is positive everywhere else."""
        raise NotImplementedError

    def lam_max(self, v: Array) -> float:
        """The least λ for which v is a subgradient of λ·g at 0, where g is not a norm."""
        raise NotImplementedError

    def df(self, b: Array) -> Any:
        """The degrees of freedom of an exact solution b, where b alone tells them."""
        raise NotImplementedError

    def offers(self, method: str) -> bool:
        """Whether one of the optional methods is available."""
        return self._defines(method)

    def bind(self, features: Features) -> "Penalty":
        """This penalty for the given columns, or an error if it does not fit them."""
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._written_for = cls.expression  # type: ignore[attr-defined]

    def _owner(self, name: str) -> Any:
        """The instance or the class from which an attribute comes."""
        for home in self, *type(self).__mro__:
            if name in vars(home):
                return home
        return Penalty

    def _is_outdated(self, name: str) -> bool:
        """Whether an attribute was written for an expression that has since been overridden."""
        in_force = vars(self).get("expression", type(self).expression)
        return vars(self._owner(name)).get("_written_for") not in (
            None,
            Penalty.expression,
            in_force,
        )

    def _defines(self, name: str) -> bool:
        """Whether an optional method was written, and for the expression now in force."""
        owner = self._owner(name)
        return owner is not Penalty and owner is not Catalogued and not self._is_outdated(name)

    def _formulation(self, b: Any) -> Any:
        """g(b) as `expression` gives it, but in a form with a smaller cone program."""
        raise NotImplementedError

    def _for_columns(self, K: int) -> "Penalty":
        """This penalty for a matrix of K columns, as a function of its entries, row by row."""
        raise NotImplementedError

    def _known(self, p: int, read: Reader | None) -> Known:
        """The structure and the closed forms of the expression in force."""
        own = {name: getattr(self, name) for name in METHODS if self._supplies(name)}
        return Known(read(self, p) if read else None, own)

    def _supplies(self, method: str) -> bool:
        """Whether an optional method is a user's own, and not derived from a structure."""
        return self.offers(method)

    @property
    def name(self) -> str:
        """What messages and results call it."""
        return type(self).__name__

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, read from the attributes of the same names."""
        names = _argument_names(type(self))
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed."""
        if unknown := set(changes) - set(self.parameters):
            known = ", ".join(self.parameters) or "none"
            raise InputError(f"{self.name} has no parameter {min(unknown)!r}; it has: {known}")
        return type(self)(**self.parameters | changes)

    def __repr__(self) -> str:
        shown = (f"{k}={_brief(v)}" for k, v in self.parameters.items() if v is not None)
        return f"{self.name}({', '.join(shown)})"

    def __add__(self, other: "Penalty") -> "Penalty":
        return Sum(self, other) if isinstance(other, Penalty) else NotImplemented

    def __radd__(self, other: int) -> "Penalty":
        return self if other == 0 else NotImplemented  # so that sum(penalties) works

    def __mul__(self, factor: Any) -> "Penalty":
        return Multiple(float(factor), self) if isinstance(factor, Real) else NotImplemented

    __rmul__ = __mul__


class Catalogued(Penalty):
    """A built-in penalty, whose optional methods all follow from what it declares."""

    def _structure(self, p: int) -> Structure:
        """g on p coefficients, as a sum of terms."""
        raise NotImplementedError

    def _declared(self, p: int, read: Reader | None = None) -> Known:
        """What is known without reading this penalty's own expression."""
        return Known(self._structure(p), {})

    def _known(self, p: int, read: Reader | None) -> Known:
        if not (self._defines("_structure") or self._defines("_declared")):
            return super()._known(p, read)
        declared = self._declared(p, read)
        return Known(declared.structure, {**declared.own, **super()._known(p, None).own})

    def _supplies(self, method: str) -> bool:
        return self._defines(method)

    @property
    def encodings(self) -> Mapping[str, Encoding]:
        return self._encodings() if self._defines("_encodings") else {}

    def _encodings(self) -> Mapping[str, Encoding]:
        return {}

    def offers(self, method: str) -> bool:
        features = Features(natural_size(self) or 100)
        return self.bind(features)._known(features.count, None).offers(method)

    def _call(self, method: str, v: Any, *rest: Any) -> Any:
        """One of the optional methods, for as many coefficients as v has."""
        v = np.asarray(v, dtype=float)
        return self._declared(v.shape[-1]).function(method)(v, *rest)

    def value(self, b: Array) -> Any:
        structure = self._declared(np.shape(b)[-1]).structure
        outside = structure is not None and np.any(b, axis=-1, where=structure.excluded)
        return np.where(outside, np.inf, self._call("value", b))[()]

    def prox(self, v: Array, step: float) -> Any:
        return self._call("prox", v, step)

    def dual_norm(self, v: Array) -> Any:
        return self._call("dual_norm", v)

    def conjugate(self, v: Array) -> Any:
        return self._call("conjugate", v)

    def null_space(self, p: int) -> Any:
        return self._declared(p).function("null_space")(p)

    def lam_max(self, v: Array) -> Any:
        return self._call("lam_max", v)


class Combination(Catalogued):
    """A penalty made of others."""

    @property
    def parts(self) -> dict[str, Penalty]:
        """Those others, by the names of their attributes."""
        return {name: part for name, part in vars(self).items() if isinstance(part, Penalty)}

    def mapped(self, function: Callable[[Penalty], Penalty]) -> Self:
        """The same combination, of what a function makes of each part."""
        return changed(self, **{name: function(part) for name, part in self.parts.items()})

    def bind(self, features: Features) -> Penalty:
        return self.mapped(lambda part: part.bind(features))


class Multiple(Combination):
    """g(b) = factor·penalty(b). A factor of 0 leaves nothing, not even a domain."""

    def __init__(self, factor: float, penalty: Penalty) -> None:
        if not 0 <= as_number(factor, "a penalty's factor") < np.inf:
            raise InputError(f"a penalty's factor={factor!r} must be 0, or positive and finite")
        self.factor: float = float(factor)
        self.penalty: Penalty = penalty

    @property
    def direct_encoding(self) -> str:  # type: ignore[override]
        return direct_encoding(self.penalty)

    def __repr__(self) -> str:
        inner = f"({self.penalty})" if isinstance(self.penalty, Sum) else self.penalty
        return f"{self.factor:g} * {inner}"

    def expression(self, b: Any) -> Any:
        if self.factor == 0:
            return 0 * cp.sum(b)
        expression, constraints = expression_parts(self.penalty, b)
        return joined(self.factor * expression, constraints)

    def _declared(self, p: int, read: Reader | None = None) -> Known:
        if self.factor == 0:
            return Known(Structure(p), {})
        return self.factor * self.penalty._known(p, read)

    def _encodings(self) -> Mapping[str, Encoding]:
        inner = valid_encodings(self.penalty) if self.factor else {}
        return {name: partial(self._encode, how) for name, how in inner.items()}

    def _encode(self, encoding: Encoding, b: Any, t: float) -> Sequence[Any]:
        """An encoding of the inner penalty, as one of this multiple."""

        def rescaled(encoded: Any) -> Any:
            if encoded is None:
                return None
            constraints, to_lam, *lazy = encoded
            tighten = [lambda coef: rescaled(lazy[0](coef))] if lazy else []
            return constraints, lambda duals: to_lam(duals) / self.factor, *tighten

        return tuple(rescaled(encoding(b, t / self.factor)))


class Sum(Combination):
    """g(b) = left(b) + right(b)."""

    def __init__(self, left: Penalty, right: Penalty) -> None:
        self.left, self.right = left, right

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"

    def expression(self, b: Any) -> Any:
        for zero, rest in (self.left, self.right), (self.right, self.left):
            if isinstance(zero, Multiple) and zero.factor == 0:
                return joined(*expression_parts(rest, b))
        left, left_constraints = expression_parts(self.left, b)
        right, right_constraints = expression_parts(self.right, b)
        return joined(left + right, left_constraints + right_constraints)

    def _declared(self, p: int, read: Reader | None = None) -> Known:
        return self.left._known(p, read) + self.right._known(p, read)


def changed(penalty: Kind, /, **attributes: Any) -> Kind:
    """A copy with other attributes. It calls no constructor, as a subclass's may differ."""
    copy = object.__new__(type(penalty))
    vars(copy).update(vars(penalty), **attributes)
    return copy


def natural_size(penalty: Penalty) -> int:
    """The number of features that a penalty's parameters imply, or 0."""
    sizes = [0]
    for name, value in penalty.parameters.items():
        if isinstance(value, Penalty):
            sizes.append(natural_size(value))
        elif name == "edges" and isinstance(value, np.ndarray):
            sizes.append(int(value.max(initial=0)) + 1)
        else:
            sizes += getattr(value, "shape", ())[-1:]
    return max(sizes)


def expression_parts(penalty: Penalty, b: Any) -> tuple[Any, list[Any]]:
    """g(b) and the constraints on its auxiliary variables."""
    write = penalty._formulation if penalty._defines("_formulation") else penalty.expression
    written = write(b)
    if isinstance(written, tuple) and len(written) == 2:
        expression, constraints = written
        return expression, list(constraints) if isinstance(constraints, Sequence) else [constraints]
    return written, []


def joined(expression: Any, constraints: list[Any]) -> Any:
    """g alone, or with its constraints if it has any, as `Penalty.expression` returns it."""
    return (expression, constraints) if constraints else expression


def valid_encodings(penalty: Penalty) -> Mapping[str, Encoding]:
    """A penalty's encodings; none if they were written for another expression."""
    return {} if penalty._is_outdated("encodings") else penalty.encodings


def direct_encoding(penalty: Penalty) -> str:
    """The name of a penalty's plain constraint g(b) <= t."""
    return "direct" if penalty._is_outdated("direct_encoding") else penalty.direct_encoding


def for_each(penalty: Any, method: str, rows: Array) -> Array:
    """One of an applied penalty's scalar functions, on every row."""
    function = getattr(penalty, method)
    values = function(rows) if penalty.trusted else [function(row.copy()) for row in rows]
    return np.asarray(values, dtype=float).reshape(len(rows))


def encoding_names(penalty: Penalty) -> list[str]:
    """Every way to write this penalty's budget, the plain one first."""
    return list(dict.fromkeys([direct_encoding(penalty), *valid_encodings(penalty)]))


def as_written(penalty: Penalty, b: Any, t: float) -> tuple[Any, ...]:
    """The encoding g(b) <= t, whose dual is λ."""
    g, zeros = expression_parts(penalty, b)
    return [g <= t, *zeros], lambda duals: duals[0]


def written_encoding(penalty: Penalty, name: str | None) -> str | None:
    """The key in `penalty.encodings` that a user asked for; None for the plain g(b) <= t."""
    if name is None:
        return None
    if name not in encoding_names(penalty):
        known = ", ".join(encoding_names(penalty))
        raise InputError(f"encoding={name!r} is unknown for {penalty}; use one of: {known}")
    encoding = valid_encodings(penalty).get(name)
    return None if encoding is None or getattr(encoding, "func", None) is as_written else name


@cache
def _argument_names(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def _brief(value: Any) -> str:
    """A parameter's repr, or only its shape if it is large."""
    shape = getattr(value, "shape", (len(value),) if isinstance(value, list | tuple) else ())
    if len(shape) > 1 or (shape and shape[0] > 6):
        return f"<{' × '.join(map(str, shape))} values>"
    return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
